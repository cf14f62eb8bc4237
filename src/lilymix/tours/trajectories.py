"""Paths through a tour: room nodes, the transition nodes between them, and the turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lilymix.errors import LilymixError
from lilymix.tours.motion.turns import Turn, turn_between
from lilymix.tours.schema import ROOM_NODE, TRANSITION_NODE
from lilymix.tours.tour import Tour, Visit

MIN_ROOMS, MAX_ROOMS = 2, 7
MIN_NODES, MAX_NODES = 4, 7
MAX_NEIGHBOURS = 10


@dataclass(frozen=True)
class TrajectoryNode:
    """A place on a path. Frames are row numbers within the tour."""

    kind: str
    frames: tuple[int, ...]  # the key frame, then its merged neighbours, nearest first
    heading: float  # the direction in which its room was entered, in degrees on the tour's scale
    turn_known: bool  # whether `heading` can be compared with the previous node's; true for the first

    @property
    def key(self) -> int:
        return self.frames[0]


@dataclass(frozen=True)
class Trajectory:
    video_id: str
    visits: tuple[Visit, ...]
    nodes: tuple[TrajectoryNode, ...]
    turns: tuple[Turn, ...]  # turns[i] joins visits[i] to visits[i + 1]

    @property
    def rooms(self) -> tuple[str, ...]:
        return tuple(visit.room for visit in self.visits)

    @property
    def objects(self) -> tuple[str | None, ...]:
        return tuple(visit.object for visit in self.visits)

    @property
    def actions(self) -> tuple[int | None, ...]:
        return tuple(turn.action for turn in self.turns)

    @property
    def rows(self) -> range:
        return walk_rows(self.visits)


def walk_rows(visits: Sequence[Visit]) -> range:
    """The frames of a path, dropped ones included: from entering the first room to stopping in the last."""
    return range(visits[0].frames[0], visits[-1].end + 1)


def sample_trajectory(tour: Tour, rng: np.random.Generator) -> Trajectory:
    """Draw a path of 2-7 consecutive rooms from one uncut stretch."""
    return build_trajectory(tour, sample_visits(tour, rng), rng)


def sample_visits(tour: Tour, rng: np.random.Generator) -> tuple[Visit, ...]:
    if not tour.stretches:
        raise LilymixError(f"The video {tour.video_id!r} holds no path: no uncut stretch of it shows two rooms.")
    steps = np.array([len(stretch) - 1 for stretch in tour.stretches])
    stretch = tour.stretches[rng.choice(len(steps), p=steps / steps.sum())]
    length = rng.integers(MIN_ROOMS, min(MAX_ROOMS, len(stretch)) + 1)
    start = rng.integers(len(stretch) - length + 1)
    return stretch[start : start + length]


def longest_paths(tour: Tour) -> list[tuple[Visit, ...]]:
    """List each stretch whole, or every run of seven rooms in it if it has more."""
    return [
        stretch[start : start + MAX_ROOMS]
        for stretch in tour.stretches
        for start in range(max(len(stretch) - MAX_ROOMS, 0) + 1)
    ]


def build_trajectory(tour: Tour, visits: Sequence[Visit], rng: np.random.Generator) -> Trajectory:
    """Make a path of consecutive visits, filled to 4-7 nodes as far as there are frames between its key frames."""
    wanted = rng.integers(max(MIN_NODES, len(visits)), MAX_NODES + 1) - len(visits)
    transitions = sample_transition_frames(visits, int(wanted), rng)
    turns = [turn_between(tour.track, a.arrival, b.arrival) for a, b in pairwise(visits)]
    nodes = []
    for index, visit in enumerate(visits):
        # A room's nodes share one heading, so that each turn shows whole between two nodes.
        passing = float(tour.headings[visit.key]) - (visit.arrival.aside or 0.0)
        heading = passing if visit.arrival.course is None else visit.arrival.course
        centres = sorted({visit.key, *transitions.intersection(visit.frames)})
        for centre, frames in zip(centres, merge_neighbours(visit.frames, centres), strict=True):
            known = centre != centres[0] or index == 0 or turns[index - 1].action is not None
            nodes.append(TrajectoryNode(ROOM_NODE if centre == visit.key else TRANSITION_NODE, frames, heading, known))
    return Trajectory(tour.video_id, tuple(visits), tuple(nodes), tuple(turns))


def sample_transition_frames(visits: Sequence[Visit], count: int, rng: np.random.Generator) -> set[int]:
    """Draw up to `count` kept frames from between the first and the last key frame.

    Frames far from a key frame are likelier: they show the way between rooms, and leave a room node its neighbours.
    """
    keys = np.array([visit.key for visit in visits])
    frames = np.concatenate([visit.frames for visit in visits])
    frames = frames[(frames > keys[0]) & (frames < keys[-1]) & ~np.isin(frames, keys)]
    if len(frames) <= count:
        return set(frames.tolist())
    distance = np.abs(frames[:, None] - keys).min(axis=1)
    return set(rng.choice(frames, size=count, replace=False, p=distance / distance.sum()).tolist())


def merge_neighbours(frames: Sequence[int], centres: Sequence[int]) -> list[tuple[int, ...]]:
    """Give each centre up to ten of the visit's frames that lie nearest to it, to imitate a panorama.

    No frame goes to two centres, so that two nodes of a short visit are never the same node.
    """
    rows = np.asarray(frames)
    distance = np.abs(rows[:, None] - np.asarray(centres))
    owner = distance.argmin(axis=1)
    nearest_first = np.argsort(distance.min(axis=1), kind="stable")
    rows, owner = rows[nearest_first], owner[nearest_first]
    return [tuple(rows[owner == index][: MAX_NEIGHBOURS + 1].tolist()) for index in range(len(centres))]
