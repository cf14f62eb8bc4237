"""Walking and beam search with `LilyForNavigation`. An agent gets `Query`s, which hold no goal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lilymix.models.lily import LilyForNavigation, LilyProcessor
from lilymix.models.lily.layers_lily import Projections
from lilymix.vln.agents.ranking import checked_scores
from lilymix.vln.agents.walks import Walk, observe
from lilymix.vln.agents.world import World
from lilymix.vln.matterport.annotations import Query
from lilymix.vln.matterport.predictions import NO_OBJECT, Candidates, Prediction

# R2R's and REVERIE's true paths take at most 9.
MAX_STEPS = 15


@dataclass(frozen=True)
class Hypothesis:
    walk: Walk
    log_probability: float
    object_id: str | None = None


class Agent:
    """Each method takes one batch of queries."""

    def __init__(
        self, model: LilyForNavigation, processor: LilyProcessor, world: World, max_steps: int = MAX_STEPS
    ) -> None:
        self.model, self.processor, self.world = model, processor, world
        self.max_steps = min(max_steps, model.config.max_nodes - 1)

    def read(self, queries: Sequence[Query]) -> list[Projections]:
        text = self.processor.encode_text([query.instruction for query in queries])
        return self.model.encode_instructions(**{k: torch.from_numpy(v).to(self.model.device) for k, v in text.items()})

    @torch.no_grad()
    def decide(
        self, walks: Sequence[Walk], instruction_ids: Sequence[int], memory: list[Projections]
    ) -> tuple[torch.Tensor, list[str | None]]:
        """Log probabilities (S, N) of the actions, and the object that each walk would name if it stopped."""
        output = self.model(**observe(walks, instruction_ids, self.model.device), memory=memory)
        objects: list[str | None] = [None] * len(walks)
        if output.object_logits is not None:
            for row, (walk, best) in enumerate(zip(walks, output.object_logits.argmax(1).tolist(), strict=True)):
                objects[row] = walk.objects.object_ids[best] if walk.objects and walk.objects.object_ids else NO_OBJECT
        return checked_scores(output.logits.log_softmax(1).cpu()), objects

    def roll_out(
        self, starts: Sequence[Walk], memory: list[Projections], sample: bool = False
    ) -> list[tuple[Walk, str | None]]:
        """Walk until each stops, by the likeliest or by sampled actions. Gives each whole walk and its object."""
        active, finished = dict(enumerate(starts)), {}
        while active:
            log_probabilities, objects = self.decide(list(active.values()), list(active), memory)
            actions = log_probabilities.exp().multinomial(1)[:, 0] if sample else log_probabilities.argmax(1)
            moving = {}
            for (row, walk), action, object_id in zip(active.items(), actions.tolist(), objects, strict=True):
                if action == 0:
                    finished[row] = (walk, object_id)
                else:
                    moving[row] = walk.move(action)
            active = moving
        return [finished[row] for row in range(len(starts))]

    @torch.no_grad()
    def navigate(self, queries: Sequence[Query]) -> list[Prediction]:
        """One walk for each query, with no search: the single-run protocol."""
        starts = [Walk.start(self.world, query, self.max_steps) for query in queries]
        ends = self.roll_out(starts, self.read(queries))
        return [Prediction(q.instr_id, walk.viewpoints, found) for q, (walk, found) in zip(queries, ends, strict=True)]

    @torch.no_grad()
    def beam_search(self, queries: Sequence[Query], num_beams: int) -> list[Candidates]:
        """Up to `num_beams` likely paths for each query, without loops and each with an end of its own."""
        memory = self.read(queries)
        beams = [Beam(Walk.start(self.world, query, self.max_steps, may_return=False), num_beams) for query in queries]
        while rows := [row for row, beam in enumerate(beams) for _ in beam.active]:
            scores, objects = self.decide([h.walk for beam in beams for h in beam.active], rows, memory)
            bounds = np.cumsum([0, *(len(beam.active) for beam in beams)])
            for beam, start, end in zip(beams, bounds, bounds[1:], strict=False):
                beam.advance(scores[start:end].tolist(), objects[start:end])
        return [beam.candidates(query.instr_id) for beam, query in zip(beams, queries, strict=True)]


class Beam:
    """One query's search. Of two hypotheses at one viewpoint only the likelier stays, so the candidates differ."""

    def __init__(self, start: Walk, width: int) -> None:
        self.width = width
        self.active = [Hypothesis(start, 0.0)]
        self.stopped: list[Hypothesis] = []
        self.visited: list[tuple[str, ...]] = []

    def advance(self, log_probabilities: Sequence[Sequence[float]], objects: Sequence[str | None]) -> None:
        moves = []
        for hypothesis, scores, object_id in zip(self.active, log_probabilities, objects, strict=True):
            walk, so_far = hypothesis.walk, hypothesis.log_probability
            self.visited.append(walk.viewpoints)
            self.stopped.append(Hypothesis(walk, so_far + scores[0], object_id))
            moves += [(so_far + scores[action], walk, action) for action in range(1, len(walk.options))]
        ends: dict[int, Hypothesis] = {}
        for hypothesis in sorted(self.stopped, key=lambda h: -h.log_probability):
            ends.setdefault(hypothesis.walk.path[-1], hypothesis)
        self.stopped = list(ends.values())[: self.width]

        # Every further step lowers a score, so a walk that is already below the last candidate can be dropped.
        floor = self.stopped[-1].log_probability if len(self.stopped) == self.width else -np.inf
        places: dict[int, Hypothesis] = {}
        for score, walk, action in sorted(moves, key=lambda move: -move[0]):
            if score > floor and len(places) < self.width and walk.options[action] not in places:
                places[walk.options[action]] = Hypothesis(walk.move(action), score)
        self.active = list(places.values())

    def candidates(self, instr_id: str) -> Candidates:
        return Candidates(
            instr_id,
            tuple(hypothesis.walk.viewpoints for hypothesis in self.stopped),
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
