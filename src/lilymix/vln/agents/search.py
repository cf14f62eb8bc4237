"""Greedy navigation and beam search with `LilyForNavigation`. An agent gets `Query`s, which hold no goal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lilymix.models.lily import LilyForNavigation, LilyProcessor
from lilymix.models.lily.layers_lily import Projections
from lilymix.vln.agents.environment import Environment
from lilymix.vln.agents.ranking import refuse_nan
from lilymix.vln.agents.state import AgentState, observe
from lilymix.vln.matterport.annotations import Query
from lilymix.vln.matterport.predictions import NO_OBJECT, Candidates, Prediction

# R2R's and REVERIE's true paths take at most 9.
MAX_STEPS = 15


@dataclass(frozen=True)
class Hypothesis:
    state: AgentState
    log_probability: float
    object_id: str | None = None


class Agent:
    """Each method takes one batch of queries."""

    def __init__(
        self, model: LilyForNavigation, processor: LilyProcessor, env: Environment, max_steps: int = MAX_STEPS
    ) -> None:
        self.model, self.processor, self.env = model, processor, env
        self.max_steps = min(max_steps, model.config.max_nodes - 1)

    def encode(self, queries: Sequence[Query]) -> list[Projections]:
        text = self.processor.encode_text([query.instruction for query in queries])
        input_ids, attention_mask = (torch.from_numpy(array).to(self.model.device) for array in text.values())
        return self.model.encode_instructions(input_ids, attention_mask)

    @torch.no_grad()
    def decide(
        self, states: Sequence[AgentState], instruction_ids: Sequence[int], memory: list[Projections]
    ) -> tuple[torch.Tensor, list[str | None]]:
        """Log probabilities (S, N) of the actions, and the object that the agent would name if it stopped."""
        output = self.model(**observe(states, instruction_ids, self.model.device), memory=memory)
        objects: list[str | None] = [None] * len(states)
        if output.object_logits is not None:
            for row, best in enumerate(output.object_logits.argmax(1).tolist()):
                visible = states[row].objects
                objects[row] = visible.object_ids[best] if visible and visible.object_ids else NO_OBJECT
        return refuse_nan(output.logits.log_softmax(1).cpu()), objects

    def roll_out(
        self, starts: Sequence[AgentState], memory: list[Projections], sample: bool = False
    ) -> list[tuple[AgentState, str | None]]:
        """Walk until each stops, by the likeliest or by sampled actions. Gives each last state and its object."""
        active, finished = dict(enumerate(starts)), {}
        while active:
            log_probabilities, objects = self.decide(list(active.values()), list(active), memory)
            actions = log_probabilities.exp().multinomial(1)[:, 0] if sample else log_probabilities.argmax(1)
            moving = {}
            for (row, state), action, object_id in zip(active.items(), actions.tolist(), objects, strict=True):
                if action == 0:
                    finished[row] = (state, object_id)
                else:
                    moving[row] = state.move(action)
            active = moving
        return [finished[row] for row in range(len(starts))]

    @torch.no_grad()
    def navigate(self, queries: Sequence[Query]) -> list[Prediction]:
        """One walk for each query, with no search: the single-run protocol."""
        starts = [AgentState.start(self.env, query, self.max_steps) for query in queries]
        ends = self.roll_out(starts, self.encode(queries))
        return [Prediction(q.instr_id, end.viewpoints, found) for q, (end, found) in zip(queries, ends, strict=True)]

    @torch.no_grad()
    def beam_search(self, queries: Sequence[Query], num_beams: int) -> list[Candidates]:
        """Up to `num_beams` likely paths for each query, without loops and each with an end of its own."""
        memory = self.encode(queries)
        beams = [Beam(AgentState.start(self.env, q, self.max_steps, may_return=False), num_beams) for q in queries]
        while rows := [row for row, beam in enumerate(beams) for _ in beam.active]:
            scores, objects = self.decide([h.state for beam in beams for h in beam.active], rows, memory)
            bounds = np.cumsum([0, *(len(beam.active) for beam in beams)])
            for beam, start, end in zip(beams, bounds, bounds[1:], strict=False):
                beam.advance(scores[start:end].tolist(), objects[start:end])
        return [beam.candidates(query.instr_id) for beam, query in zip(beams, queries, strict=True)]


class Beam:
    """One query's search. Of two hypotheses at one viewpoint only the likelier stays, so the candidates differ."""

    def __init__(self, start: AgentState, width: int) -> None:
        self.width = width
        self.active = [Hypothesis(start, 0.0)]
        self.stopped: list[Hypothesis] = []
        self.visited: list[tuple[str, ...]] = []

    def advance(self, log_probabilities: Sequence[Sequence[float]], objects: Sequence[str | None]) -> None:
        moves = []
        for hypothesis, scores, object_id in zip(self.active, log_probabilities, objects, strict=True):
            state, so_far = hypothesis.state, hypothesis.log_probability
            self.visited.append(state.viewpoints)
            self.stopped.append(Hypothesis(state, so_far + scores[0], object_id))
            moves += [(so_far + scores[action], state, action) for action in range(1, len(state.options))]
        ends: dict[int, Hypothesis] = {}
        for hypothesis in sorted(self.stopped, key=lambda h: -h.log_probability):
            ends.setdefault(hypothesis.state.path[-1], hypothesis)
        self.stopped = list(ends.values())[: self.width]

        # Every further step lowers a score, so a walk that is already below the last candidate can be dropped.
        floor = self.stopped[-1].log_probability if len(self.stopped) == self.width else -np.inf
        best: dict[int, Hypothesis] = {}
        for score, state, action in sorted(moves, key=lambda move: -move[0]):
            if score > floor and len(best) < self.width and state.options[action] not in best:
                best[state.options[action]] = Hypothesis(state.move(action), score)
        self.active = list(best.values())

    def candidates(self, instr_id: str) -> Candidates:
        return Candidates(
            instr_id,
            tuple(hypothesis.state.viewpoints for hypothesis in self.stopped),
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
