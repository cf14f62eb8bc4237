"""An agent's state during an episode, and the navigation head's inputs for its next decision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from lilymix.models.lily import encode_locations
from lilymix.models.lily.modeling_heads import HISTORY, MOVE, RETURN, STOP
from lilymix.models.lily.processing_lily import pad_rows
from lilymix.vln.agents.environment import Environment, Neighbours
from lilymix.vln.features.store import ViewpointFeatures
from lilymix.vln.matterport.annotations import Query
from lilymix.vln.matterport.graphs import Graph
from lilymix.vln.metrics import SUCCESS_DISTANCE

# The columns of a token's description. The four of odometry are the step's length and rise, then the distance walked
# and the straight line from the start.
TURN, ELEVATION, NODE, KIND = range(4)
ODOMETRY = slice(4, 8)


@dataclass(frozen=True, eq=False)
class AgentState:
    """Action 0 stops, and action i moves to `options[i]`."""

    env: Environment
    graph: Graph
    path: tuple[int, ...]
    heading: float
    max_steps: int
    may_return: bool  # whether a visited viewpoint is an option. No edge is ever taken twice in one direction
    walked: float = 0.0
    previous: "tuple[AgentState, int] | None" = None  # the state one step earlier, and the action taken there

    @classmethod
    def start(cls, env: Environment, query: Query, max_steps: int, may_return: bool = True) -> "AgentState":
        graph = env.graphs[query.scan]
        path = tuple(graph.path_indices([query.start], f"Instruction {query.instr_id}"))
        return cls(env, graph, path, query.heading, max_steps, may_return)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return self.env.neighbours(self.graph, self.path[-1])

    @cached_property
    def _allowed(self) -> list[int]:
        if len(self.path) > self.max_steps:
            return [0]
        excluded = {b for a, b in pairwise(self.path) if a == self.path[-1]} if self.may_return else set(self.path)
        return [row for row, node in enumerate(self._neighbours.nodes.tolist()) if row == 0 or node not in excluded]

    @cached_property
    def options(self) -> list[int]:
        """Where each action leads."""
        return self._neighbours.nodes[self._allowed].tolist()

    @cached_property
    def tokens(self) -> tuple[np.ndarray, np.ndarray]:
        """Features (N, F) and descriptions (N, 8): the options, then the first panorama and each view walked into."""
        neighbours, allowed = self._neighbours, self._allowed
        rows = np.empty((len(allowed), 8), dtype=np.float32)
        rows[:, :NODE] = neighbours.directions[allowed] - (self.heading, 0.0)
        rows[:, NODE] = len(self.path) - 1
        rows[:, KIND] = [RETURN if node in self.path else MOVE for node in self.options]
        rows[0, [TURN, KIND]] = 0.0, STOP
        odometry = rows[:, ODOMETRY]
        odometry[:, :2] = neighbours.offsets[allowed]
        odometry[:, 2] = self.walked + odometry[:, 0]
        odometry[:, 3] = np.linalg.norm(self.graph.positions[self.options] - self.graph.positions[self.path[0]], axis=1)
        odometry /= SUCCESS_DISTANCE
        features = neighbours.features[allowed]
        if self.previous is None:
            past_features, past_rows = features[:1], rows[:1]
        else:
            previous, action = self.previous
            kept = [*range(len(previous.options), len(previous.tokens[1])), action]
            past_features, past_rows = (array[kept] for array in previous.tokens)
        rows = np.concatenate([rows, past_rows])
        rows[len(allowed) :, KIND] = HISTORY
        return np.concatenate([features, past_features]), rows

    @cached_property
    def objects(self) -> ViewpointFeatures | None:
        store = self.env.objects
        return None if store is None else store.at(self.graph.scan, self.graph.viewpoints[self.path[-1]])

    @property
    def viewpoints(self) -> tuple[str, ...]:
        return tuple(self.graph.viewpoints[node] for node in self.path)

    def move(self, action: int) -> "AgentState":
        row = self._allowed[action]
        heading, length = float(self._neighbours.directions[row, 0]), float(self._neighbours.offsets[row, 0])
        path = (*self.path, self.options[action])
        return replace(self, path=path, heading=heading, walked=self.walked + length, previous=(self, action))


def observe(
    states: Sequence[AgentState], instruction_ids: Sequence[int], device: torch.device
) -> dict[str, torch.Tensor]:
    """`LilyForNavigation`'s visual inputs for the decisions in these states."""
    features, rows = (pad_rows(arrays) for arrays in zip(*(state.tokens for state in states), strict=True))
    lengths = np.array([len(state.tokens[1]) for state in states])
    batch = {
        "visual_features": features,
        # Each token is the view in the direction of its own step.
        "visual_locations": encode_locations(rows[..., TURN], rows[..., ELEVATION], 0.0, rows[..., TURN]),
        "node_ids": rows[..., NODE].astype(np.int64),
        "visual_attention_mask": np.arange(rows.shape[1]) < lengths[:, None],
        "token_kinds": rows[..., KIND].astype(np.int64),
        "odometry": rows[..., ODOMETRY],
        "instruction_ids": np.array(instruction_ids, dtype=np.int64),
    }
    if objects := [state.objects for state in states if state.objects is not None]:
        batch |= _object_inputs(objects, np.array([state.heading for state in states])[:, None])
    return {name: torch.from_numpy(array).to(device) for name, array in batch.items()}


def _object_inputs(objects: Sequence[ViewpointFeatures], headings: np.ndarray) -> dict[str, np.ndarray]:
    # One slot of padding keeps the shapes valid when no object is visible anywhere.
    def padded(name: str) -> np.ndarray:
        arrays = [getattr(found, name) for found in objects]
        return pad_rows([*arrays, np.zeros((1, *arrays[0].shape[1:]), arrays[0].dtype)])[:-1]

    features = padded("features")
    counts = np.array([len(found.object_ids) for found in objects])
    locations = encode_locations(padded("headings"), padded("elevations"), headings, headings, padded("boxes"))
    mask = np.arange(features.shape[1]) < counts[:, None]
    return {"object_features": features, "object_locations": locations, "object_mask": mask}
