"""A sample's pairs of an instruction and a path: the true pair, its masked copy and its negatives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from lilymix.models.lily.processing_lily import Node, path_layout, tour_nodes, with_mean_token
from lilymix.tours.dataset import TourDataset
from lilymix.tours.instructions import AnyInstruction
from lilymix.tours.language.checking import TURN, find_claims
from lilymix.tours.language.route import SIDES, Turn
from lilymix.tours.motion.outline import MIN_TURN_DEGREES
from lilymix.tours.tour import Tour
from lilymix.tours.trajectories import Trajectory
from lilymix.vln.samples import negatives
from lilymix.vln.samples.negatives import NodeContent, Nodes, PairKind, node_contents

# A row of the `pairs` config holds only key frames, so the scoring heads must be trained on that too.
KEY_FRAMES_ONLY_RATE = 0.25


@dataclass(frozen=True)
class Sample:
    """A true path with its instruction, and what its negatives and masks are drawn from."""

    trajectory: Trajectory
    instruction: AnyInstruction
    foreign: Nodes  # a path through another video; empty if there is none
    tours: Mapping[str, Tour]  # by video id
    rng: np.random.Generator
    mirrored: tuple[bool, ...]  # for each node, whether the instruction is that of its mirror image
    dataset: TourDataset

    def turn_labels(self, text: str) -> list[list[int]]:
        """(2, 2) the first and last turn to a side in `text`, and on the path: 0 none, 1 left or 2 right."""
        said = (claim.value for claim in find_claims(text, self.trajectory.rooms) if claim.kind == TURN)
        walked = (
            Turn(0, (after.heading - node.heading) * (-1 if mirrored else 1))
            for (node, after), mirrored in zip(pairwise(self.trajectory.nodes), self.mirrored, strict=False)
            if after.turn_known and abs(after.heading - node.heading) >= MIN_TURN_DEGREES
        )
        sides = (
            [1 + SIDES.index(turn) for turn in turns if turn in SIDES] or [0]
            for turns in (said, (turn.direction for turn in walked))
        )
        return [[turns[0], turns[-1]] for turns in sides]

    def vision_labels(self) -> np.ndarray:
        """(N, C) the class distribution of each token of the MASKED pair."""
        tour = self.tours[self.trajectory.video_id]
        rows = [row for node in self.trajectory.nodes for row in (node.frames[0], *node.frames)]
        classes = np.concatenate([tour.room_probs[rows], tour.object_probs[rows]], axis=1, dtype=np.float32)
        return classes / classes.sum(1, keepdims=True)


@dataclass(frozen=True)
class Pair:
    kind: PairKind
    text: str
    tokens: tuple[np.ndarray, np.ndarray, np.ndarray]  # the path's features (N, F), locations (N, 11) and node ids (N,)


def make_pairs(sample: Sample, tasks: Collection[str]) -> list[Pair]:
    """The pairs that `tasks` need, not yet masked.

    The masked losses get a copy of the true pair to themselves. Otherwise its masks would mark it among the candidates.
    """
    text, path, rng = sample.instruction.text, node_contents(sample.trajectory), sample.rng
    drawn: list[tuple[PairKind, str, Nodes | None]] = []
    if "ranking" in tasks:
        for _ in range(2):
            if (wrong := sample.instruction.shuffle_rooms(rng)) is not None:
                drawn.append((PairKind.SHUFFLED_ROOMS, wrong.text, path))
            drawn.append((PairKind.SHUFFLED_NODES, text, negatives.shuffle_nodes(path, rng)))
            drawn.append((PairKind.SWAPPED_NODES, text, negatives.swap_nodes(path, sample.foreign, rng)))
        if (wrong := sample.instruction.flip_turn(rng)) is not None:
            drawn.append((PairKind.FLIPPED_TURN, wrong.text, path))
    elif "judgment" in tasks:
        drawn.append((PairKind.SHUFFLED_NODES, text, negatives.shuffle_nodes(path, rng)))
    if "judgment" in tasks:
        drawn.append((PairKind.SHUFFLED_TRANSITIONS, text, negatives.shuffle_transitions(path, rng)))
        drawn.append((PairKind.FOREIGN_NODES, text, negatives.insert_foreign_nodes(path, sample.foreign, rng)))

    is_masked = "language" in tasks or "vision" in tasks
    pairs = []
    if drawn or not is_masked:  # every sample has a pair, even if only its walks are learned
        candidates = [(PairKind.TRUE, text, path), *((kind, words, nodes) for kind, words, nodes in drawn if nodes)]
        pairs += _in_true_layout(sample, candidates, key_frames_only=rng.random() < KEY_FRAMES_ONLY_RATE)
    if is_masked:
        pairs += _in_true_layout(sample, [(PairKind.MASKED, text, path)], key_frames_only=False)
    return pairs


def _in_true_layout(
    sample: Sample, candidates: Sequence[tuple[PairKind, str, Nodes]], key_frames_only: bool
) -> list[Pair]:
    """Give every candidate the true path's locations and token counts, so that only features and words tell them apart.

    A position in the path gets as many frames as every node that is put there can supply.
    """
    positions = zip(*(nodes for _, _, nodes in candidates), strict=True)
    counts = [1 if key_frames_only else min(len(node.frames) for node in position) for position in positions]
    tour, true_nodes = sample.tours[sample.trajectory.video_id], sample.trajectory.nodes
    frames = [list(node.frames[:count]) for node, count in zip(true_nodes, counts, strict=True)]
    true_path = tour_nodes(
        [tour.features[rows] for rows in frames],
        [tour.headings[rows] for rows in frames],
        [node.heading for node in true_nodes],
        [node.turn_known for node in true_nodes],
    )
    flagged = zip(true_path, sample.mirrored, strict=True)
    layout = path_layout([_mirror(node) if mirrored else node for node, mirrored in flagged])

    @cache
    def features(node: NodeContent, count: int) -> np.ndarray:
        return with_mean_token(sample.tours[node.video_id].features[list(node.frames[:count])])

    return [
        Pair(kind, text, (np.concatenate(list(map(features, nodes, counts))), *layout))
        for kind, text, nodes in candidates
    ]


def _mirror(node: Node) -> Node:
    return replace(node, headings=np.negative(node.headings), next_heading=-node.next_heading)
