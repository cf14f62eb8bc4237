"""An agent's map: the viewpoints that it has visited and seen, the routes that it has scored, and where to go next."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .observation_lily import Observation
from .route_lily import UNIT, Route

TRAVEL_SIZE = 5
# Stops this near one another are all but the same answer, and so support each other.
STOP_RADIUS = 3.0


class Option(NamedTuple):
    """To walk to `viewpoint`, which lies `distance` metres away, and to stop (action 0) or look around there."""

    route: Route
    action: int
    viewpoint: str
    distance: float


class Map:
    """One walk. It knows only the observations that it was given, and `path` has every viewpoint walked through.

    Each observation ends a route from the start. Any action of any such route stays an option until it is taken, so
    the agent can go back. Without `backtracks`, only the actions of the latest route are options.
    """

    def __init__(self, start: Route, max_moves: int, backtracks: bool = True) -> None:
        self.max_moves, self.backtracks = max_moves, backtracks
        self.routes: dict[tuple[str, ...], Route] = {}
        self.path = list(start.viewpoints)
        self.visited: dict[str, Observation] = {}
        self.scores: dict[Route, list[float]] = {}  # for each action, the logits summed along the route
        self.object_ids: dict[Route, str | None] = {}  # what the agent would name at each route's end
        self.arrive(start)

    def arrive(self, route: Route) -> None:
        """Add a route that ends where the agent stands."""
        self.route = self.routes[route.viewpoints] = route
        self.visited[route.viewpoints[-1]] = route.observation
        self._distances, self._parents = self._shortest_ways()
        self.options = self._options()

    def _shortest_ways(self) -> tuple[dict[str, float], dict[str, str]]:
        """Dijkstra from here, through visited viewpoints only."""
        distances: dict[str, float] = {}
        parents: dict[str, str] = {}
        queue = [(0.0, self.path[-1], "")]
        while queue:
            distance, name, parent = heapq.heappop(queue)
            if name in distances:
                continue
            distances[name], parents[name] = distance, parent
            if name in self.visited:
                for other, length in self.visited[name].edges.items():
                    if other not in distances:
                        heapq.heappush(queue, (distance + length, other, name))
        return distances, parents

    def _options(self) -> list[Option]:
        here, may_move = self.path[-1], len(self.routes) <= self.max_moves
        return [
            Option(route, action, name, self._distances[name])
            for route in (self.routes.values() if self.backtracks else [self.route])
            for action, name in enumerate(route.options)
            if name in self._distances  # a one-way edge may have cut it off
            and (action == 0 or (may_move and name != here and (*route.viewpoints, name) not in self.routes))
        ]

    def record(self, logits: Sequence[float], object_id: str | None) -> None:
        """Keep the model's output for the latest route."""
        previous = self.route.previous
        so_far = self.scores[previous[0]][previous[1]] if previous else 0.0
        self.scores[self.route] = [so_far + logit for logit in logits]
        self.object_ids[self.route] = object_id

    def travel(self) -> np.ndarray:
        """(O, TRAVEL_SIZE): what each option asks of the agent from where it stands."""
        progress = len(self.routes) / 10
        rows = [
            (o.distance / (3 * UNIT), o.route is self.route, o.viewpoint in self.visited, o.action == 0, progress)
            for o in self.options
        ]
        return np.array(rows, dtype=np.float32)

    def probabilities(self, logits: np.ndarray, travel_cost: float) -> np.ndarray:
        """(O,), after `travel_cost` is taken from a logit for each metre to an option of an earlier route."""
        logits = logits - travel_cost * np.array([o.distance * (o.route is not self.route) for o in self.options])
        weights = np.exp(logits - logits.max())
        return weights / weights.sum()

    def choose(self, probabilities: np.ndarray, stop_threshold: float) -> Option:
        """The likeliest move; or the best stop, if all stops together are likelier than `stop_threshold`."""
        if not self.backtracks:
            return self.options[int(probabilities.argmax())]
        stops = np.array([option.action == 0 for option in self.options])
        if not stops.all() and probabilities[stops].sum() <= stop_threshold:
            return self.options[int(np.where(stops, -math.inf, probabilities).argmax())]
        ends = [option for option in self.options if option.action == 0]
        positions = np.array([option.route.observation.positions[0] for option in ends])
        near = np.linalg.norm(positions[:, None] - positions, axis=-1) < STOP_RADIUS
        return ends[int(((near + 0.3 * np.eye(len(ends))) @ probabilities[stops]).argmax())]

    def walk_to(self, option: Option) -> list[str]:
        """Take the shortest known way, and give its viewpoints. A walk without backtracking takes the edge itself."""
        way, name = [], option.viewpoint
        while name != self.path[-1]:
            way.append(name)
            name = self._parents[name] if self.backtracks else self.path[-1]
        self.path += way[::-1]
        return way[::-1]
