"""Negative paths for pre-training.

Trajectory judgment has three: `shuffle_transitions`, `shuffle_nodes` and `insert_foreign_nodes`. Path ranking uses
`shuffle_nodes` and `swap_nodes`.

Each function keeps the path's length, and returns None if the path allows no negative of its kind. A reordering counts
only if it changes the sequence of rooms, so that exchanging two views of one kitchen is never called wrong.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby, product

import numpy as np

from lilymix.tours.schema import ROOM_NODE
from lilymix.tours.trajectories import Trajectory

# Random orders tried before the search turns to single moves, of which there are few enough to try all.
RANDOM_TRIES = 8


class PairKind(IntEnum):
    """What was done to a pair of an instruction and a path."""

    TRUE = 0
    MASKED = 1
    SHUFFLED_ROOMS = 2
    SWAPPED_NODES = 3
    SHUFFLED_NODES = 4
    SHUFFLED_TRANSITIONS = 5
    FOREIGN_NODES = 6
    FLIPPED_TURN = 7


RANKING_NEGATIVES = (PairKind.SHUFFLED_ROOMS, PairKind.SHUFFLED_NODES, PairKind.SWAPPED_NODES, PairKind.FLIPPED_TURN)
JUDGMENT_NEGATIVES = (PairKind.SHUFFLED_TRANSITIONS, PairKind.SHUFFLED_NODES, PairKind.FOREIGN_NODES)


@dataclass(frozen=True)
class NodeContent:
    """What a node shows. A negative moves this to another position, and leaves the path's headings as they are."""

    video_id: str
    frames: tuple[int, ...]
    room: str
    is_room_node: bool


Nodes = tuple[NodeContent, ...]


def node_contents(trajectory: Trajectory) -> Nodes:
    rooms = {frame: visit.room for visit in trajectory.visits for frame in visit.frames}
    return tuple(
        NodeContent(trajectory.video_id, node.frames, rooms[node.key], node.kind == ROOM_NODE)
        for node in trajectory.nodes
    )


def room_sequence(path: Sequence[NodeContent]) -> list[str]:
    return [room for room, _ in groupby(node.room for node in path)]


def shuffle_nodes(path: Nodes, rng: np.random.Generator) -> Nodes | None:
    """All nodes in another order."""
    return _reorder(path, lambda: _shuffled(path, rng), product(range(len(path)), repeat=2), rng)


def shuffle_transitions(path: Nodes, rng: np.random.Generator) -> Nodes | None:
    """The room nodes in their order, with the transition nodes at other positions between the first and the last."""
    inner = path[1:-1]

    def draw() -> Nodes:
        rooms = (node for node in inner if node.is_room_node)
        return (path[0], *(next(rooms) if node.is_room_node else node for node in _shuffled(inner, rng)), path[-1])

    transitions = _transition_positions(path)
    return _reorder(path, draw, product(transitions, range(1, len(path) - 1)), rng) if transitions else None


def insert_foreign_nodes(path: Nodes, foreign: Nodes, rng: np.random.Generator) -> Nodes | None:
    """The room nodes in their order, with another video's nodes between them in place of the transition nodes."""
    others = _shuffled(_from_other_videos(path, foreign), rng)
    positions = rng.permutation(_transition_positions(path)).tolist()
    return _replace(path, dict(zip(positions, others, strict=False)))


def swap_nodes(path: Nodes, foreign: Nodes, rng: np.random.Generator) -> Nodes | None:
    """Some room nodes replaced by another video's nodes, which show other rooms wherever it has any."""
    others = list(_shuffled(_from_other_videos(path, foreign), rng))
    positions = rng.permutation([position for position, node in enumerate(path) if node.is_room_node]).tolist()
    swaps = {}
    for position in positions[: min(int(rng.integers(1, len(positions) + 1)), len(others))]:
        swaps[position] = next((other for other in others if other.room != path[position].room), others[0])
        others.remove(swaps[position])
    return _replace(path, swaps)


def _reorder(
    path: Nodes, draw: Callable[[], Nodes], moves: Iterable[tuple[int, ...]], rng: np.random.Generator
) -> Nodes | None:
    rooms = room_sequence(path)
    for _ in range(RANDOM_TRIES):
        if room_sequence(candidate := draw()) != rooms:
            return candidate
    for start, end in rng.permutation([move for move in moves if move[0] != move[1]]):
        moved = list(path)
        moved.insert(end, moved.pop(start))
        if room_sequence(moved) != rooms:
            return tuple(moved)
    return None


def _transition_positions(path: Nodes) -> list[int]:
    return [position for position, node in enumerate(path) if not node.is_room_node]


def _shuffled(nodes: Nodes, rng: np.random.Generator) -> Nodes:
    return tuple(nodes[index] for index in rng.permutation(len(nodes)))


def _from_other_videos(path: Nodes, foreign: Nodes) -> Nodes:
    return tuple(node for node in foreign if node.video_id != path[0].video_id)


def _replace(path: Nodes, replacements: dict[int, NodeContent]) -> Nodes | None:
    return tuple(replacements.get(position, node) for position, node in enumerate(path)) if replacements else None
