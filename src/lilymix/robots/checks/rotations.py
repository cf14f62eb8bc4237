"""Find the rotations among a robot's numbers, and write them so that a small turn is a small change.

They are recognised by their values, since most files do not name them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from lilymix.robots.checks.signals import extents, is_noise, largest_changes, pooled

_TURNS = (2 * np.pi, 360.0)
_ENCODER_TURNS = (2.0**12, 2.0**14, 2.0**16)


class Rotations:
    """Episodes (T, W) with each quaternion, rotation vector and wrapping angle made continuous.

    Attributes:
        values: The episodes. Those that needed no change are not copied.
        blocks: The dimensions of each quaternion, rotation vector and matrix.
        wrapping: (W,) true for the dimensions of those, and for angles that wrap.
        lows, highs: (N, W) the least and the greatest of `values` in each episode.
        largest_changes: (W,) from one step of `values` to the next.
        breaks: By what happened and its first dimension, the episodes in which it did and the first step there.
    """

    def __init__(self, episodes: Sequence[np.ndarray]) -> None:
        self.values = list(episodes)
        self.blocks: list[slice] = []
        self.wrapping = np.zeros(episodes[0].shape[1], bool)
        self.breaks: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
        sample = pooled(episodes, 2000)
        self._claim(_matrices(sample))
        for block in self._claim(_quaternions(sample)):
            self._mend_quaternion(block, sample[:, block])
        lows, highs = extents(episodes)
        spans = highs.max(0) - lows.min(0)
        leaps = largest_changes(episodes)
        for turn in _TURNS:
            for block in self._claim(_rotation_vectors(episodes, leaps * (spans < 1.01 * turn), turn)):
                self._mend_rotation_vector(block, turn)
        for turn in _TURNS + _ENCODER_TURNS:
            for dimension in np.flatnonzero((leaps > 0.85 * turn) & (spans < 1.01 * turn) & ~self.wrapping).tolist():
                if len(np.unique(sample[:, dimension])) > 3:  # a switch leaps across its range too
                    self._mend_angle(dimension, turn, sample[:, dimension])
        self.lows, self.highs = extents(self.values) if self.wrapping.any() else (lows, highs)
        self.largest_changes = largest_changes(self.values) if self.wrapping.any() else leaps

    @property
    def ranges(self) -> np.ndarray:
        """(N, W) how far each dimension moves in each episode."""
        return self.highs - self.lows

    @cached_property
    def is_noise(self) -> np.ndarray:
        return is_noise(self.values)

    def _claim(self, candidates: Iterator[tuple[float, slice]]) -> list[slice]:
        """Of blocks that overlap, the one with the least error."""
        claimed = []
        for _, block in sorted(candidates, key=lambda candidate: candidate[0]):
            if not self.wrapping[block].any():
                self.wrapping[block] = True
                claimed.append(block)
        self.blocks += claimed
        return claimed

    def _mend_quaternion(self, block: slice, sample: np.ndarray) -> None:
        usual = np.linalg.eigh(sample.T @ sample)[1][:, -1]
        for episode, values in enumerate(self.values):
            quaternions = values[:, block]
            flips = (quaternions[1:] * quaternions[:-1]).sum(1) < 0
            continuous = quaternions * (1 - 2 * _odd(flips))
            continuous *= 1 if continuous.sum(0) @ usual >= 0 else -1
            self._put(episode, block, continuous, "The quaternion at {} changes sign", flips)

    def _mend_rotation_vector(self, block: slice, turn: float) -> None:
        usual = None
        for episode, values in enumerate(self.values):
            vectors = values[:, block]
            flips = _passes_half_turn(vectors, turn)
            other_way = _other_way(vectors, turn)
            continuous = np.where(_odd(flips), other_way, vectors)
            if np.linalg.norm(vectors, axis=1).min() > turn / 4:
                usual = continuous.mean(0) if usual is None else usual
                continuous = (
                    continuous if continuous.mean(0) @ usual >= 0 else np.where(_odd(flips), vectors, other_way)
                )
            self._put(episode, block, continuous, "The rotation vector at {} passes half a turn", flips)

    def _mend_angle(self, dimension: int, turn: float, sample: np.ndarray) -> None:
        self.wrapping[dimension] = True
        usual = turn / (2 * np.pi) * np.angle(np.exp(2j * np.pi * sample / turn).mean()) % turn
        usual -= turn * (usual > sample.max())
        for episode, values in enumerate(self.values):
            angles = np.unwrap(values[:, dimension], period=turn)
            angles -= turn * np.round((angles.mean() - usual) / turn)
            wraps = abs(np.diff(values[:, dimension])) > turn / 2
            self._put(episode, slice(dimension, dimension + 1), angles[:, None], "The angle {} wraps round", wraps)

    def _put(self, episode: int, block: slice, mended: np.ndarray, what: str, breaks: np.ndarray) -> None:
        if not np.array_equal(self.values[episode][:, block], mended):
            self.values[episode] = self.values[episode].copy("F")
            self.values[episode][:, block] = mended
        if breaks.any():
            self.breaks[what, block.start][episode] = int(breaks.argmax()) + 1


def _odd(flips: np.ndarray) -> np.ndarray:
    """(T, 1) whether an odd number of `flips` (T - 1,) came before each step."""
    return (np.append(0, np.cumsum(flips)) % 2 == 1)[:, None]


def _unit_windows(sample: np.ndarray, width: int, squared_norm: float) -> list[slice]:
    totals = np.cumsum(np.pad(sample.clip(-2, 2) ** 2, ((0, 0), (1, 0))), axis=1)
    errors = abs(totals[:, width:] - totals[:, :-width] - squared_norm)
    return [slice(first, first + width) for first in np.flatnonzero((errors < 0.02).mean(0) > 0.95).tolist()]


def _matrices(sample: np.ndarray) -> Iterator[tuple[float, slice]]:
    for block in _unit_windows(sample, 9, 3):
        matrices = sample[:, block].reshape(-1, 3, 3)
        if (error := np.median(abs(matrices @ matrices.mT - np.eye(3)).max((1, 2)))) < 0.01:
            yield error, block


def _quaternions(sample: np.ndarray) -> Iterator[tuple[float, slice]]:
    """Three small numbers beside a gripper of 1 or -1 have a norm near 1 too, but do not make up for each other."""
    for block in _unit_windows(sample, 4, 1):
        squares = sample[:, block] ** 2
        if (error := np.median(abs(squares.sum(1) - 1))) < 0.1 * squares.std(0).max():
            yield error, block


def _rotation_vectors(episodes: Sequence[np.ndarray], leaps: np.ndarray, turn: float) -> Iterator[tuple[float, slice]]:
    """Only those that pass half a turn somewhere. Unlike Euler angles, they are never longer than that."""
    for block in (slice(first, first + 3) for first in range(len(leaps) - 2)):
        if not 0.5 * turn < leaps[block].max() < 1.01 * turn:
            continue
        vectors = np.concatenate([values[:, block] for values in episodes])
        if np.linalg.norm(vectors, axis=1).max() < 0.5005 * turn and (flips := _passes_half_turn(vectors, turn)).any():
            before, after = vectors[:-1][flips], vectors[1:][flips]
            as_vector = np.median(np.linalg.norm(_other_way(after, turn) - before, axis=1))
            as_angles = np.median(np.linalg.norm((after - before + turn / 2) % turn - turn / 2, axis=1))
            if as_vector < 0.9 * as_angles:
                yield float(as_vector / as_angles), block


def _other_way(vectors: np.ndarray, turn: float) -> np.ndarray:
    """The same rotations, as turns the other way round."""
    return vectors * (1 - turn / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9))


def _passes_half_turn(vectors: np.ndarray, turn: float) -> np.ndarray:
    return (vectors[1:] * vectors[:-1]).sum(1) < -0.7 * (turn / 2) ** 2
