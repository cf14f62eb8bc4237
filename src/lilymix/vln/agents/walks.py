"""A walk in progress, and the navigation head's inputs for the decision at its end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from lilymix.models.lily import encode_locations
from lilymix.models.lily.modeling_heads import HISTORY, MOVE, RETURN, STOP
from lilymix.models.lily.processing_lily import pad_rows
from lilymix.vln.agents.world import Surroundings, World
from lilymix.vln.features.store import Sight
from lilymix.vln.matterport.annotations import Query
from lilymix.vln.matterport.graphs import Graph
from lilymix.vln.metrics import SUCCESS_DISTANCE

# The columns of a token's description. The four of odometry are the step's length and rise, then the distance walked
# and the straight line from the start.
TURN, ELEVATION, NODE, KIND = range(4)
ODOMETRY = slice(4, 8)


@dataclass(frozen=True, eq=False)
class Walk:
    """Action 0 stops, and action i moves to `options[i]`."""

    world: World
    graph: Graph
    path: tuple[int, ...]
    heading: float
    max_steps: int
    may_return: bool  # whether a visited viewpoint is an option. No edge is ever taken twice in one direction
    walked: float = 0.0
    before: "tuple[Walk, int] | None" = None  # the walk one step earlier, and the action taken there

    @classmethod
    def start(cls, world: World, query: Query, max_steps: int, may_return: bool = True) -> "Walk":
        graph = world.graphs[query.scan]
        path = tuple(graph.walk([query.start], f"Instruction {query.instr_id}"))
        return cls(world, graph, path, query.heading, max_steps, may_return)

    @cached_property
    def _around(self) -> Surroundings:
        return self.world.surroundings(self.graph, self.path[-1])

    @cached_property
    def _allowed(self) -> list[int]:
        if len(self.path) > self.max_steps:
            return [0]
        barred = {b for a, b in pairwise(self.path) if a == self.path[-1]} if self.may_return else set(self.path)
        return [row for row, node in enumerate(self._around.nodes.tolist()) if row == 0 or node not in barred]

    @cached_property
    def options(self) -> list[int]:
        """Where each action leads."""
        return self._around.nodes[self._allowed].tolist()

    @cached_property
    def tokens(self) -> tuple[np.ndarray, np.ndarray]:
        """Features (N, F) and descriptions (N, 8): the options, then the first panorama and each view walked into."""
        around, allowed = self._around, self._allowed
        rows = np.empty((len(allowed), 8), dtype=np.float32)
        rows[:, :NODE] = around.directions[allowed] - (self.heading, 0.0)
        rows[:, NODE] = len(self.path) - 1
        rows[:, KIND] = [RETURN if node in self.path else MOVE for node in self.options]
        rows[0, [TURN, KIND]] = 0.0, STOP
        odometry = rows[:, ODOMETRY]
        odometry[:, :2] = around.offsets[allowed]
        odometry[:, 2] = self.walked + odometry[:, 0]
        odometry[:, 3] = np.linalg.norm(self.graph.positions[self.options] - self.graph.positions[self.path[0]], axis=1)
        odometry /= SUCCESS_DISTANCE
        features = around.features[allowed]
        if self.before is None:
            past_features, past_rows = features[:1], rows[:1]
        else:
            previous, action = self.before
            kept = [*range(len(previous.options), len(previous.tokens[1])), action]
            past_features, past_rows = (array[kept] for array in previous.tokens)
        rows = np.concatenate([rows, past_rows])
        rows[len(allowed) :, KIND] = HISTORY
        return np.concatenate([features, past_features]), rows

    @cached_property
    def objects(self) -> Sight | None:
        store = self.world.objects
        return None if store is None else store.at(self.graph.scan, self.graph.viewpoints[self.path[-1]])

    @property
    def viewpoints(self) -> tuple[str, ...]:
        return tuple(self.graph.viewpoints[node] for node in self.path)

    def move(self, action: int) -> "Walk":
        row = self._allowed[action]
        heading, length = float(self._around.directions[row, 0]), float(self._around.offsets[row, 0])
        path = (*self.path, self.options[action])
        return Walk(
            self.world, self.graph, path, heading, self.max_steps, self.may_return, self.walked + length, (self, action)
        )


def observe(walks: Sequence[Walk], instruction_ids: Sequence[int], device: torch.device) -> dict[str, torch.Tensor]:
    """`LilyForNavigation`'s visual inputs for the decisions at the ends of the walks."""
    features, rows = (pad_rows(arrays) for arrays in zip(*(walk.tokens for walk in walks), strict=True))
    lengths = np.array([len(walk.tokens[1]) for walk in walks])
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
    if sights := [walk.objects for walk in walks if walk.objects is not None]:
        batch |= _object_inputs(sights, np.array([walk.heading for walk in walks])[:, None])
    return {name: torch.from_numpy(array).to(device) for name, array in batch.items()}


def _object_inputs(sights: Sequence[Sight], headings: np.ndarray) -> dict[str, np.ndarray]:
    # One slot of padding keeps the shapes valid when no object is in sight anywhere.
    def padded(name: str) -> np.ndarray:
        arrays = [getattr(sight, name) for sight in sights]
        return pad_rows([*arrays, np.zeros((1, *arrays[0].shape[1:]), arrays[0].dtype)])[:-1]

    features = padded("features")
    counts = np.array([len(sight.object_ids) for sight in sights])
    locations = encode_locations(padded("headings"), padded("elevations"), headings, headings, padded("boxes"))
    mask = np.arange(features.shape[1]) < counts[:, None]
    return {"object_features": features, "object_locations": locations, "object_mask": mask}
