"""Single runs and beam search with `LilyForNavigation`. An agent gets `Query`s, which hold no goal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from lilymix.models.lily import LilyForNavigation, LilyProcessor
from lilymix.models.lily.attention_lily import Projections
from lilymix.models.lily.navigator_lily import encode_instructions, score_options, score_routes, start_map
from lilymix.models.lily.observation_lily import Observation
from lilymix.models.lily.route_lily import Route
from lilymix.vln.agents.ranking import refuse_nan
from lilymix.vln.environment import Environment
from lilymix.vln.matterport.annotations import Query
from lilymix.vln.matterport.predictions import NO_OBJECT, Candidates, Prediction


@dataclass(frozen=True)
class Hypothesis:
    route: Route
    log_probability: float
    object_id: str | None = None


class Agent:
    """Each method takes one batch of queries."""

    def __init__(
        self, model: LilyForNavigation, processor: LilyProcessor, env: Environment, max_steps: int | None = None
    ) -> None:
        self.model, self.processor, self.env = model, processor, env
        self.max_steps = min(max_steps or model.config.max_walk_steps, model.config.max_nodes - 1)

    def encode(self, queries: Sequence[Query]) -> list[Projections]:
        return encode_instructions(self.model, self.processor, [query.instruction for query in queries])

    def _start(self, query: Query) -> Observation:
        self.env.graphs[query.scan].path_indices([query.start], f"Instruction {query.instr_id}")
        return self.env.observe(query.scan, query.start)

    def _named(self, object_id: str | None) -> str | None:
        return object_id if self.env.objects is None else object_id or NO_OBJECT

    @torch.no_grad()
    def navigate(self, queries: Sequence[Query]) -> list[Prediction]:
        """One walk for each query, with every step back in it: the single-run protocol."""
        config, memory = self.model.config, self.encode(queries)
        active = {row: start_map(config, self._start(q), q.heading, self.max_steps) for row, q in enumerate(queries)}
        finished = {}
        while active:
            for (row, known), logits in zip(
                list(active.items()), score_options(self.model, active, memory), strict=True
            ):
                refuse_nan(torch.from_numpy(logits))
                query, option = (
                    queries[row],
                    known.choose(known.probabilities(logits, config.travel_cost), config.stop_threshold),
                )
                known.walk_to(option)
                if option.action:
                    known.arrive(option.route.extend(option.action, self.env.observe(query.scan, option.viewpoint)))
                else:
                    finished[row] = Prediction(
                        query.instr_id, tuple(known.path), self._named(known.object_ids[option.route])
                    )
                    del active[row]
        return [finished[row] for row in range(len(queries))]

    @torch.no_grad()
    def beam_search(self, queries: Sequence[Query], num_beams: int) -> list[Candidates]:
        """Up to `num_beams` likely paths for each query, without loops and each with an end of its own."""
        memory = self.encode(queries)
        starts = [Route(self._start(query), query.heading, self.max_steps, may_return=False) for query in queries]
        beams = [
            Beam(start, num_beams, partial(self.env.observe, q.scan)) for start, q in zip(starts, queries, strict=True)
        ]
        while rows := [row for row, beam in enumerate(beams) for _ in beam.active]:
            logits, objects = score_routes(self.model, [h.route for beam in beams for h in beam.active], rows, memory)
            scores = refuse_nan(logits.log_softmax(1))
            bounds = np.cumsum([0, *(len(beam.active) for beam in beams)])
            for beam, start, end in zip(beams, bounds, bounds[1:], strict=False):
                beam.advance(scores[start:end].tolist(), list(map(self._named, objects[start:end])))
        return [beam.candidates(query.instr_id) for beam, query in zip(beams, queries, strict=True)]


class Beam:
    """One query's search. Of two hypotheses at one viewpoint only the likelier stays, so the candidates differ."""

    def __init__(self, start: Route, width: int, observe: Callable[[str], Observation]) -> None:
        self.width, self.observe = width, observe
        self.active = [Hypothesis(start, 0.0)]
        self.stopped: list[Hypothesis] = []
        self.visited: list[tuple[str, ...]] = []

    def advance(self, log_probabilities: Sequence[Sequence[float]], objects: Sequence[str | None]) -> None:
        moves = []
        for hypothesis, scores, object_id in zip(self.active, log_probabilities, objects, strict=True):
            route, so_far = hypothesis.route, hypothesis.log_probability
            self.visited.append(route.viewpoints)
            self.stopped.append(Hypothesis(route, so_far + scores[0], object_id))
            moves += [(so_far + scores[action], route, action) for action in range(1, len(route.options))]
        ends: dict[str, Hypothesis] = {}
        for hypothesis in sorted(self.stopped, key=lambda h: -h.log_probability):
            ends.setdefault(hypothesis.route.viewpoints[-1], hypothesis)
        self.stopped = list(ends.values())[: self.width]

        # Every further step lowers a score, so a walk that is already below the last candidate can be dropped.
        floor = self.stopped[-1].log_probability if len(self.stopped) == self.width else -np.inf
        best: dict[str, Hypothesis] = {}
        for score, route, action in sorted(moves, key=lambda move: -move[0]):
            if score > floor and len(best) < self.width and route.options[action] not in best:
                best[route.options[action]] = Hypothesis(
                    route.extend(action, self.observe(route.options[action])), score
                )
        self.active = list(best.values())

    def candidates(self, instr_id: str) -> Candidates:
        return Candidates(
            instr_id,
            tuple(hypothesis.route.viewpoints for hypothesis in self.stopped),
            exploration_path(self.visited),
            tuple(round(hypothesis.log_probability, 4) for hypothesis in self.stopped),
            tuple(h.object_id for h in self.stopped if h.object_id is not None) or None,
        )


def exploration_path(visited: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """A walk from the start and back to it that sees the end of each path in turn, along edges already taken."""
    routes: dict[str, tuple[str, ...]] = {}
    for path in visited:
        routes.setdefault(path[-1], (*routes[path[-2]], path[-1]) if len(path) > 1 else path)
    here = visited[0]
    walk = list(here)
    for route in [*routes.values(), here]:
        shared = sum(a == b for a, b in zip(here, route, strict=False))
        walk += [*reversed(here[shared - 1 : -1]), *route[shared:]]
        here = route
    return tuple(walk)
