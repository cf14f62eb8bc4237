"""Spoilt copies of a path, for ranking and trajectory judgment.

Each function keeps the path's length, and returns None if the path allows no negative of its kind. A reordering counts
only if it changes the rooms walked through, so that exchanging two views of one kitchen is never called wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from lilymix.tours.schema import ROOM_NODE
from lilymix.tours.trajectories import Trajectory

# Random orders tried before the search turns to single moves, of which there are few enough to try all.
RANDOM_TRIES = 8


@dataclass(frozen=True)
class Stop:
    """A node, as much of it as can be moved to another place in a path."""

    video_id: str
    frames: tuple[int, ...]
    room: str
    is_room_node: bool


Stops = tuple[Stop, ...]


def stops_of(trajectory: Trajectory) -> Stops:
    rooms = {frame: visit.room for visit in trajectory.visits for frame in visit.frames}
    return tuple(
        Stop(trajectory.video_id, node.frames, rooms[node.key], node.kind == ROOM_NODE) for node in trajectory.nodes
    )


def rooms_walked(path: Sequence[Stop]) -> list[str]:
    return [room for room, _ in groupby(stop.room for stop in path)]


def shuffle_nodes(path: Stops, rng: np.random.Generator) -> Stops | None:
    """All nodes in another order."""
    return _reorder(path, lambda: _shuffled(path, rng), _single_moves(range(len(path)), range(len(path))), rng)


def shuffle_transitions(path: Stops, rng: np.random.Generator) -> Stops | None:
    """The room nodes in their order, with the transition nodes at other places between the first and the last."""
    inner = path[1:-1]

    def draw() -> Stops:
        rooms = (stop for stop in inner if stop.is_room_node)
        return (path[0], *(next(rooms) if stop.is_room_node else stop for stop in _shuffled(inner, rng)), path[-1])

    transitions = _transition_places(path)
    return _reorder(path, draw, _single_moves(transitions, range(1, len(path) - 1)), rng) if transitions else None


def insert_foreign_nodes(path: Stops, foreign: Stops, rng: np.random.Generator) -> Stops | None:
    """The room nodes in their order, with another video's nodes between them in place of the transition nodes."""
    others = _shuffled(_from_elsewhere(path, foreign), rng)
    places = rng.permutation(_transition_places(path)).tolist()
    return _replace(path, dict(zip(places, others, strict=False)))


def swap_nodes(path: Stops, foreign: Stops, rng: np.random.Generator) -> Stops | None:
    """Some room nodes replaced by another video's nodes, which show other rooms wherever it has any."""
    others = list(_shuffled(_from_elsewhere(path, foreign), rng))
    places = rng.permutation([place for place, stop in enumerate(path) if stop.is_room_node]).tolist()
    swaps = {}
    for place in places[: min(int(rng.integers(1, len(places) + 1)), len(others))]:
        swaps[place] = next((other for other in others if other.room != path[place].room), others[0])
        others.remove(swaps[place])
    return _replace(path, swaps)


def _reorder(
    path: Stops, draw: Callable[[], Stops], moves: Sequence[tuple[int, int]], rng: np.random.Generator
) -> Stops | None:
    walked = rooms_walked(path)
    for _ in range(RANDOM_TRIES):
        if rooms_walked(candidate := draw()) != walked:
            return candidate
    for index in rng.permutation(len(moves)):
        start, end = moves[index]
        moved = list(path)
        moved.insert(end, moved.pop(start))
        if rooms_walked(moved) != walked:
            return tuple(moved)
    return None


def _single_moves(starts: Sequence[int], ends: Sequence[int]) -> list[tuple[int, int]]:
    return [(start, end) for start in starts for end in ends if start != end]


def _transition_places(path: Stops) -> list[int]:
    return [place for place, stop in enumerate(path) if not stop.is_room_node]


def _shuffled(stops: Stops, rng: np.random.Generator) -> Stops:
    return tuple(stops[index] for index in rng.permutation(len(stops)))


def _from_elsewhere(path: Stops, foreign: Stops) -> Stops:
    return tuple(stop for stop in foreign if stop.video_id != path[0].video_id)


def _replace(path: Stops, replacements: dict[int, Stop]) -> Stops | None:
    return tuple(replacements.get(place, stop) for place, stop in enumerate(path)) if replacements else None
