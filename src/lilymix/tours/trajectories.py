"""Paths through a tour: room nodes, the transition nodes between them, and the turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from lilymix.errors import LilymixError
from lilymix.tours.events.video import route_in_video
from lilymix.tours.language.route import Route, Turn
from lilymix.tours.motion.outline import Leg, main_legs, track_legs
from lilymix.tours.motion.turns import RoomTurn, turn_between, wrap
from lilymix.tours.schema import ROOM_NODE, STANDING, TRANSITION_NODE
from lilymix.tours.tour import Tour, Visit

MIN_ROOMS, MAX_ROOMS = 2, 7
MIN_NODES, MAX_NODES = 4, 7
MAX_NEIGHBOURS = 10


@dataclass(frozen=True)
class TrajectoryNode:
    """A place on a path. Frames are row numbers within the tour."""

    kind: str
    frames: tuple[int, ...]  # the key frame, then its merged neighbours, nearest first
    heading: float  # the direction of travel there, in degrees on the tour's scale; in the first node, the opening view
    turn_known: bool  # whether `heading` can be compared with the previous node's; true for the first

    @property
    def key(self) -> int:
        return self.frames[0]


@dataclass(frozen=True)
class Trajectory:
    video_id: str
    visits: tuple[Visit, ...]
    nodes: tuple[TrajectoryNode, ...]
    turns: tuple[RoomTurn, ...]  # turns[i] joins visits[i] to visits[i + 1]
    rows: range  # the frames that its instruction describes, dropped ones included
    route: Route

    @property
    def rooms(self) -> tuple[str, ...]:
        return tuple(visit.room for visit in self.visits)

    @property
    def objects(self) -> tuple[str | None, ...]:
        return tuple(visit.object for visit in self.visits)

    @property
    def actions(self) -> tuple[int | None, ...]:
        return tuple(turn.action for turn in self.turns)


def path_rows(tour: Tour, visits: Sequence[Visit]) -> range:
    """From the first room's door to the stop. In the last room of a stretch, that is where the walking ends."""
    first, last = visits[0], visits[-1]
    end = last.end
    if any(stretch[-1] is last for stretch in tour.stretches):
        end = max([end, *(row for row in last.frames if tour.track.motions[row] != STANDING)])
    return range(max(row for row in first.frames if row <= min(first.arrival.door, first.key)), end + 1)


def sample_trajectory(tour: Tour, rng: np.random.Generator) -> Trajectory:
    """Draw a path of 2-7 consecutive rooms from one uncut stretch, or its walk if it stays in one room."""
    return build_trajectory(tour, sample_visits(tour, rng), rng)


def sample_visits(tour: Tour, rng: np.random.Generator) -> tuple[Visit, ...]:
    if not tour.stretches:
        raise LilymixError(f"The video {tour.video_id!r} holds no path: the camera walks in no uncut stretch of it.")
    steps = np.array([max(len(stretch) - 1, 1) for stretch in tour.stretches])
    stretch = tour.stretches[rng.choice(len(steps), p=steps / steps.sum())]
    length = rng.integers(min(MIN_ROOMS, len(stretch)), min(MAX_ROOMS, len(stretch)) + 1)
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
    rows = path_rows(tour, visits)
    legs = main_legs(track_legs(tour.track, rows))
    wanted = rng.integers(max(MIN_NODES, len(visits)), MAX_NODES + 1) - len(visits)
    route = route_in_video(tour, visits, rows, legs)
    corners = np.searchsorted(tour.timestamps, [event.time for event in route.events if isinstance(event, Turn)])
    transitions = sample_transition_frames(visits, rows, corners.tolist(), int(wanted), rng)
    kinds, merged = [], []
    for visit in visits:
        centres = sorted({visit.key, *transitions.intersection(visit.frames)})
        kinds += [ROOM_NODE if centre == visit.key else TRANSITION_NODE for centre in centres]
        merged += merge_neighbours([row for row in visit.frames if row in rows], centres)
    courses = _node_courses(tour, [frames[0] for frames in merged], rows, legs)
    nodes = (TrajectoryNode(kind, frames, *course) for kind, frames, course in zip(kinds, merged, courses, strict=True))
    turns = (turn_between(tour.track, a.arrival, b.arrival) for a, b in pairwise(visits))
    return Trajectory(tour.video_id, tuple(visits), tuple(nodes), tuple(turns), rows, route)


def _node_courses(tour: Tour, keys: Sequence[int], rows: range, legs: Sequence[Leg]) -> list[tuple[float, bool]]:
    """Each node's heading and whether its turn is known. A turn shows whole between two nodes."""
    heading = float(tour.headings[rows[0]])
    courses = [(heading, True)]
    for before, key in pairwise([rows[0], *keys[1:-1], rows[-1]][: len(keys)]):
        for leg in legs:
            if before <= leg.first < key:
                heading += float(wrap(leg.course - heading))
        courses.append((heading, bool(legs) and tour.track.is_measured(before, key)))
    return courses


def sample_transition_frames(
    visits: Sequence[Visit], rows: range, turns: Sequence[int], count: int, rng: np.random.Generator
) -> set[int]:
    """Draw `count` kept frames from between the first and the last key frame, or from a walk within one room.

    Two turns between the same nodes would show as their sum, so a frame between each two `turns` goes first, as far as
    a path may have nodes. Of the rest, frames far from a key frame are likelier: they show the way between rooms, and
    leave a room node its neighbours.
    """
    keys = np.array([visit.key for visit in visits])
    first, last = (keys[0], keys[-1]) if len(visits) > 1 else (rows[0], rows[-1])
    frames = np.concatenate([visit.frames for visit in visits])
    frames = frames[(frames >= first) & (frames <= last) & ~np.isin(frames, keys)]
    # This shuffle takes each next frame with odds in proportion to its distance.
    frames = frames[np.argsort(rng.exponential(size=len(frames)) / np.abs(frames[:, None] - keys).min(axis=1))]
    between = np.searchsorted(turns, frames)
    lacking = np.setdiff1d(np.arange(1, len(turns)), np.searchsorted(turns, keys[1:-1]))
    needed = [int(frames[between == leg][0]) for leg in np.intersect1d(lacking, between)]
    drawn = dict.fromkeys([*needed, *frames.tolist()])
    return set(islice(drawn, min(max(count, len(needed)), MAX_NODES - len(visits))))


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
