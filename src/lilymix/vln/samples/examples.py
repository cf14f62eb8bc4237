"""One pre-training sample: a fresh path and its instruction, with the negatives made from them."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np

from lilymix.models.lily.processing_lily import Node, path_layout, tour_nodes, with_mean_token
from lilymix.tours.instructions import draw_instruction
from lilymix.tours.templates import TemplateBank
from lilymix.tours.tour import Tour
from lilymix.tours.trajectories import Trajectory, sample_trajectory
from lilymix.vln.samples.negatives import (
    Stop,
    Stops,
    insert_foreign_nodes,
    shuffle_nodes,
    shuffle_transitions,
    stops_of,
    swap_nodes,
)

# A row of the `pairs` config holds only key frames, so the scoring heads must be used to that.
KEY_FRAMES_ONLY_RATE = 0.25


class Kind(IntEnum):
    """What was done to a pair."""

    TRUE = 0
    MASKED = 1
    SHUFFLED_ROOMS = 2
    SWAPPED_NODES = 3
    SHUFFLED_NODES = 4
    SHUFFLED_TRANSITIONS = 5
    FOREIGN_NODES = 6


RANKING_NEGATIVES = (Kind.SHUFFLED_ROOMS, Kind.SHUFFLED_NODES, Kind.SWAPPED_NODES)
JUDGMENT_NEGATIVES = (Kind.SHUFFLED_TRANSITIONS, Kind.SHUFFLED_NODES, Kind.FOREIGN_NODES)


@dataclass(frozen=True)
class Pair:
    """An instruction with a path's N tokens: `features` (N, F), `locations` (N, 11) and `node_ids` (N,)."""

    kind: Kind
    text: str
    features: np.ndarray
    locations: np.ndarray
    node_ids: np.ndarray


@dataclass(frozen=True)
class Sample:
    """`view_classes` (N, C) is the class distribution of each token of the MASKED pair, which is not yet masked."""

    pairs: list[Pair]
    view_classes: np.ndarray


def draw_sample(
    tour: Tour, other: Tour | None, templates: TemplateBank, tasks: Collection[str], rng: np.random.Generator
) -> Sample:
    """Draw a path through `tour`, and make the pairs that `tasks` need. Foreign nodes come from `other`.

    The masked losses get a copy of the true pair to themselves. Otherwise its masks would mark it among the candidates.
    """
    trajectory = sample_trajectory(tour, rng)
    instruction = draw_instruction(trajectory, templates, rng)
    text, path = instruction.text, stops_of(trajectory)
    foreign = () if other is None else stops_of(sample_trajectory(other, rng))

    drawn: list[tuple[Kind, str, Stops | None]] = []
    if "ranking" in tasks:
        for _ in range(2):
            if (wrong := instruction.shuffle_rooms(rng)) is not None:
                drawn.append((Kind.SHUFFLED_ROOMS, wrong.text, path))
            drawn.append((Kind.SHUFFLED_NODES, text, shuffle_nodes(path, rng)))
            drawn.append((Kind.SWAPPED_NODES, text, swap_nodes(path, foreign, rng)))
    elif "judgment" in tasks:
        drawn.append((Kind.SHUFFLED_NODES, text, shuffle_nodes(path, rng)))
    if "judgment" in tasks:
        drawn.append((Kind.SHUFFLED_TRANSITIONS, text, shuffle_transitions(path, rng)))
        drawn.append((Kind.FOREIGN_NODES, text, insert_foreign_nodes(path, foreign, rng)))

    pairs = []
    if drawn:
        candidates = [(Kind.TRUE, text, path), *((kind, words, stops) for kind, words, stops in drawn if stops)]
        tours = {video.video_id: video for video in (tour, other) if video is not None}
        pairs = _in_true_layout(candidates, trajectory, tours, rng.random() < KEY_FRAMES_ONLY_RATE)
    if "language" in tasks or "vision" in tasks:
        nodes = _nodes(tour, trajectory, [len(stop.frames) for stop in path])
        features = np.concatenate([with_mean_token(node.features) for node in nodes])
        pairs.append(Pair(Kind.MASKED, text, features, *path_layout(nodes)))
    rows = [row for stop in path for row in (stop.frames[0], *stop.frames)]
    classes = np.concatenate([tour.room_probs[rows], tour.object_probs[rows]], axis=1, dtype=np.float32)
    return Sample(pairs, classes / classes.sum(1, keepdims=True))


def _in_true_layout(
    candidates: list[tuple[Kind, str, Stops]], trajectory: Trajectory, tours: dict[str, Tour], key_frames_only: bool
) -> list[Pair]:
    """Give every candidate the true path's locations and token counts, so that only what is seen tells them apart.

    A place in the path gets as many frames as every node that is put there can supply.
    """
    places = zip(*(stops for _, _, stops in candidates), strict=True)
    counts = [1 if key_frames_only else min(len(stop.frames) for stop in place) for place in places]
    layout = path_layout(_nodes(tours[trajectory.video_id], trajectory, counts))

    @cache
    def tokens(stop: Stop, count: int) -> np.ndarray:
        return with_mean_token(tours[stop.video_id].features[list(stop.frames[:count])])

    return [
        Pair(kind, text, np.concatenate(list(map(tokens, stops, counts))), *layout) for kind, text, stops in candidates
    ]


def _nodes(tour: Tour, trajectory: Trajectory, counts: list[int]) -> list[Node]:
    frames = [list(node.frames[:count]) for node, count in zip(trajectory.nodes, counts, strict=True)]
    return tour_nodes(
        [tour.features[rows] for rows in frames],
        [tour.headings[rows] for rows in frames],
        [node.heading for node in trajectory.nodes],
        [node.turn_known for node in trajectory.nodes],
    )
