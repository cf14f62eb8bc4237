"""Action labels: teacher forcing along the true path, and DAgger's expert on the agent's own map."""

from collections.abc import Callable

from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.map_lily import Map, Option
from lilymix.models.lily.observation_lily import Observation
from lilymix.models.lily.route_lily import Route
from lilymix.vln.agents.dataset import NavigationExample
from lilymix.vln.matterport.graphs import Graph

# A true path that is this many metres longer than the shortest one is a route to follow, as in R4R and RxR.
DETOUR = 1.0


def teacher_forcing(own: Map, path: list[str], observe: Callable[[str], Observation]) -> list[tuple[Route, int]]:
    """Each route along the true path with its action, as far as the options allow. The map's own routes are reused."""
    decisions: list[tuple[Route, int]] = []
    route = own.routes[(path[0],)]
    for name in path[1:]:
        if name not in route.options:
            return decisions
        decisions.append((route, action := route.options.index(name)))
        route = own.routes.get((*route.viewpoints, name)) or route.extend(action, observe(name))
    return [*decisions, (route, 0)]


def expert_option(own: Map, example: NavigationExample, graph: Graph) -> int:
    """Which of the map's options to take, or IGNORE if none will do."""
    first, goal = example.path[0], example.path[-1]
    if graph.length(example.path) > graph.distances[first, goal] + DETOUR:
        return along_true_path(own.options, tuple(graph.viewpoints[node] for node in example.path))
    to_goal = graph.distances[goal]

    def cost(option: Option) -> float:
        """The metres still to walk, plus the length of the option's route once it is led on to the goal."""
        return option.distance + option.route.lengths[option.action] + 2 * to_goal[graph.index[option.viewpoint]]

    useful = [row for row, o in enumerate(own.options) if o.action or o.viewpoint == graph.viewpoints[goal]]
    return min(useful, key=lambda row: cost(own.options[row]), default=IGNORE)


def along_true_path(options: list[Option], path: tuple[str, ...]) -> int:
    """The option that leads on from the longest part of the true path that has been walked, or stops at its end."""
    for row, option in enumerate(options):
        route = option.route.viewpoints
        if (*route, option.viewpoint) == path[: len(route) + 1] if option.action else route == path:
            return row
    return IGNORE


def object_label(route: Route, object_id: str | None) -> int:
    """The target's index among the visible objects, wherever it is visible."""
    visible = () if route.observation.objects is None else route.observation.objects.object_ids
    return visible.index(object_id) if object_id in visible else IGNORE
