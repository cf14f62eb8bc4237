"""A route from the start to one viewpoint, and the navigation head's inputs for the decision at its end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from .observation_lily import Observation, Views
from .processing_lily import encode_locations, pad_rows

# What a visual token of the navigation head stands for. All but HISTORY are options.
HISTORY, STOP, MOVE, RETURN = range(4)
ODOMETRY_SIZE, GEOMETRY_SIZE = 4, 9
UNIT = 3.0  # metres

# The columns that describe a token's step. WALKED is the route's length after it, DETOUR how much of that the best way
# seen from the route would save, BEARING its heading against the first one, and OFFSET its end against the start.
HEADING, ELEVATION, LENGTH, RISE, TURN, NODE, KIND, WALKED, DETOUR, BEARING = range(10)
OFFSET = slice(10, 13)


@dataclass(frozen=True, eq=False)
class Route:
    """Action 0 stops at its end, and action i extends it to `options[i]`. No edge is taken twice in one direction."""

    observation: Observation
    heading: float
    max_steps: int
    may_return: bool = True  # whether a viewpoint on the route is an option
    previous: "tuple[Route, int] | None" = field(default=None, repr=False)  # one step shorter, and the action taken
    walked: float = 0.0

    @cached_property
    def viewpoints(self) -> tuple[str, ...]:
        return (*(self.previous[0].viewpoints if self.previous else ()), self.observation.viewpoints[0])

    @cached_property
    def decisions(self) -> "tuple[tuple[Route, int], ...]":
        """Each shorter route, with the action that leads on to this one."""
        return (*self.previous[0].decisions, self.previous) if self.previous else ()

    @cached_property
    def _allowed(self) -> list[int]:
        path = self.viewpoints
        if len(path) > self.max_steps:
            return [0]
        excluded = {b for a, b in pairwise(path) if a == path[-1]} if self.may_return else set(path)
        return [row for row, name in enumerate(self.observation.viewpoints) if row == 0 or name not in excluded]

    @cached_property
    def options(self) -> list[str]:
        """Where each action leads."""
        return [self.observation.viewpoints[row] for row in self._allowed]

    @cached_property
    def lengths(self) -> list[float]:
        """The route's length after each action."""
        return [self.walked + self.observation.edges.get(name, 0.0) for name in self.options]

    @cached_property
    def _shortest(self) -> dict[str, float]:
        known = dict(self.previous[0]._shortest) if self.previous else {}
        for name, length in zip(self.options, self.lengths, strict=True):
            known[name] = min(length, known.get(name, length))
        return known

    @cached_property
    def tokens(self) -> tuple[np.ndarray, np.ndarray]:
        """Features (N, F) and descriptions (N, 13): the options, then the first panorama and each view walked into."""
        seen, allowed = self.observation, self._allowed
        start = self.decisions[0][0] if self.previous else self
        rows = np.empty((len(allowed), OFFSET.stop), dtype=np.float32)
        rows[:, :TURN] = seen.steps[allowed]
        rows[0, HEADING] = self.heading
        rows[:, TURN], rows[:, BEARING] = rows[:, HEADING] - self.heading, rows[:, HEADING] - start.heading
        rows[:, NODE] = len(self.viewpoints) - 1
        rows[:, KIND] = [STOP, *(RETURN if name in self.viewpoints else MOVE for name in self.options[1:])]
        rows[:, WALKED] = self.lengths
        rows[:, DETOUR] = [own - self._shortest[name] for name, own in zip(self.options, self.lengths, strict=True)]
        rows[:, OFFSET] = seen.positions[allowed] - start.observation.positions[0]
        features = seen.features[allowed]
        if self.previous is None:
            past_features, past_rows = features[:1], rows[:1]
        else:
            previous, action = self.previous
            kept = [*range(len(previous.options), len(previous.tokens[1])), action]
            past_features, past_rows = (array[kept] for array in previous.tokens)
        rows = np.concatenate([rows, past_rows])
        rows[len(allowed) :, KIND] = HISTORY
        return np.concatenate([features, past_features]), rows

    def extend(self, action: int, observation: Observation) -> "Route":
        """`observation` is that of `options[action]`."""
        heading = float(self.observation.steps[self._allowed[action], 0])
        return Route(observation, heading, self.max_steps, self.may_return, (self, action), self.lengths[action])


def decision_inputs(routes: Sequence[Route], instruction_ids: Sequence[int], use_map: bool) -> dict[str, torch.Tensor]:
    """`LilyForNavigation`'s visual inputs for the decisions at the ends of these routes, on the CPU."""
    features, rows = (pad_rows(arrays) for arrays in zip(*(route.tokens for route in routes), strict=True))
    headings = np.array([route.heading for route in routes], dtype=np.float32)[:, None]
    straight = np.linalg.norm(rows[..., OFFSET], axis=-1, keepdims=True)
    batch = {
        "visual_features": features,
        # Each token is the view in the direction of its own step.
        "visual_locations": encode_locations(rows[..., TURN], rows[..., ELEVATION], 0.0, rows[..., TURN]),
        "node_ids": rows[..., NODE].astype(np.int64),
        "visual_attention_mask": _mask([len(route.tokens[1]) for route in routes], rows.shape[1]),
        "token_kinds": rows[..., KIND].astype(np.int64),
        "odometry": np.concatenate([rows[..., [LENGTH, RISE, WALKED]], straight], axis=-1) / UNIT,
        "instruction_ids": np.array(instruction_ids, dtype=np.int64),
    }
    if use_map:
        batch["geometry"] = _geometry(rows)
        batch |= _panorama_inputs([route.observation.panorama for route in routes], headings)
    if objects := [route.observation.objects for route in routes if route.observation.objects is not None]:
        batch |= _object_inputs(objects, headings)
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def _mask(counts: Sequence[int], width: int) -> np.ndarray:
    return np.arange(width) < np.array(counts)[:, None]


def _geometry(rows: np.ndarray) -> np.ndarray:
    """Where each step lies against the start, in numbers that do not depend on the building's north."""
    x, y, z = np.moveaxis(rows[..., OFFSET], -1, 0) / UNIT
    sin, cos = np.sin(rows[..., HEADING]), np.cos(rows[..., HEADING])
    ahead, aside, detour = (x * sin + y * cos) / 2, (x * cos - y * sin) / 2, rows[..., DETOUR] / UNIT
    waves = [wave(angle) for angle in (rows[..., BEARING], 2 * rows[..., TURN]) for wave in (np.sin, np.cos)]
    return np.stack([ahead, aside, 2 * z.clip(-1, 1), detour.clip(0, 1), np.tanh(50 * detour), *waves], axis=-1)


def _panorama_inputs(panoramas: Sequence[Views], headings: np.ndarray) -> dict[str, np.ndarray]:
    angles = (pad_rows([views.headings for views in panoramas]) - headings, pad_rows([v.elevations for v in panoramas]))
    orientations = np.stack([wave(angle) for angle in angles for wave in (np.sin, np.cos)], axis=-1, dtype=np.float32)
    return {
        "panorama_features": pad_rows([views.features for views in panoramas]),
        "panorama_orientations": orientations,
        "panorama_mask": _mask([len(views.features) for views in panoramas], orientations.shape[1]),
    }


def _object_inputs(objects: Sequence[Views], headings: np.ndarray) -> dict[str, np.ndarray]:
    # One slot of padding keeps the shapes valid when no object is visible anywhere.
    def padded(name: str) -> np.ndarray:
        arrays = [getattr(found, name) for found in objects]
        return pad_rows([*arrays, np.zeros((1, *arrays[0].shape[1:]), arrays[0].dtype)])[:-1]

    features = padded("features")
    locations = encode_locations(padded("headings"), padded("elevations"), headings, headings, padded("boxes"))
    mask = _mask([len(found.object_ids) for found in objects], features.shape[1])
    return {"object_features": features, "object_locations": locations, "object_mask": mask}
