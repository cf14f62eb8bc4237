"""Per-dimension statistics of actions and states, gathered in one streaming pass."""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any, Self

import numpy as np

NORMALIZATIONS = ("gaussian", "bounds", "none")
GRIPPER_NAME = re.compile(r"grip|finger|claw|jaw|suction|grasp", re.IGNORECASE)

# A dimension whose whole range is a few float32 rounding steps carries no information, and dividing by its
# deviation would turn the rounding into unit noise.
_CONSTANT_RANGE = 1e-8
_CONSTANT_RELATIVE_RANGE = 4 * float(np.finfo(np.float32).eps)
# A gripper command that a network gave misses 0 and 1 by this much, and is still open or closed.
_LEVEL_TOLERANCE = 1e-4


def evenly_spaced(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of `rows`, evenly spaced."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(np.int64)]


def quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """(shares, D) of (N, D). `np.quantile` takes several times as long as sorting does."""
    ordered = np.sort(np.asfortranarray(values), axis=0)
    places = np.multiply(shares, len(values) - 1)
    below, above = ordered[places.astype(int)], ordered[np.ceil(places).astype(int)]
    return below + (above - below) * (places % 1)[:, None]


@dataclass(frozen=True, slots=True)
class Moments:
    """A summary of some steps that can be merged with another without seeing the steps again.

    `table` is (6, D): mean, sum of squared deviations, minimum, maximum, and whether every value is in {0, 1} and
    in {-1, 1}. One array keeps the summary of an episode small, since a collection has very many.
    """

    count: int
    table: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Summarise `values` (T, D), T > 0. One that is not finite counts as its column's median."""
        values = np.asfortranarray(values, np.float64)
        if not (finite := np.isfinite(values)).all():
            values = np.where(finite, values, np.ma.median(np.ma.array(values, mask=~finite), axis=0).filled(0))
        mean = values.mean(axis=0)
        deviations = values - mean
        rows = [mean, np.einsum("td,td->d", deviations, deviations), values.min(axis=0), values.max(axis=0)]
        for middle, half in ((0.5, 0.5), (0.0, 1.0)):
            at_levels = np.abs(np.abs(values[0] - middle) - half) <= _LEVEL_TOLERANCE
            if at_levels.any():  # the first step rules out most dimensions
                gaps = np.abs(np.abs(values[:, at_levels] - middle) - half)
                at_levels[at_levels] = (gaps <= _LEVEL_TOLERANCE).all(axis=0)
            rows.append(at_levels)
        return cls(len(values), np.stack(rows))

    def __add__(self, other: "Moments") -> "Moments":
        """Chan's pairwise update, which stays exact where the mean is large beside the deviation."""
        count = self.count + other.count
        shift = other.table[0] - self.table[0]
        table = np.minimum(self.table, other.table)
        table[0] = self.table[0] + shift * other.count / count
        table[1] = self.table[1] + other.table[1] + shift**2 * self.count * other.count / count
        table[3] = np.maximum(self.table[3], other.table[3])
        return Moments(count, table)


@dataclass(frozen=True, eq=False)
class Statistics:
    """What is needed to normalise one source's actions or states. Every array is (D,)."""

    mean: np.ndarray
    std: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    live: np.ndarray
    """False for a constant dimension."""
    binary: np.ndarray
    """True for a binary gripper, which is never normalised."""

    @classmethod
    def from_moments(cls, moments: Moments, names: Sequence[str] = (), find_grippers: bool = False) -> Self:
        """Finish a pass. Where some dimensions are named as grippers, no other can be one."""
        mean, squares, minimum, maximum, zero_one, plus_minus = moments.table
        live = maximum - minimum > np.maximum(_CONSTANT_RANGE, _CONSTANT_RELATIVE_RANGE * np.abs(mean))
        both_levels = maximum - minimum > 0.5
        live &= both_levels | (plus_minus == 0)  # stuck at -1 or at 1
        binary = both_levels & (zero_one + plus_minus > 0) & find_grippers
        named = np.array([bool(GRIPPER_NAME.search(name)) for name in names], dtype=bool)
        if named.any():
            binary &= named
        return cls(mean, np.sqrt(squares / moments.count), minimum, maximum, live, binary)

    def affine(self, method: str = "gaussian", width: int | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `offset`, `scale` and `mask`, each (width,), such that normalised = (raw - offset) / scale.

        Padding and constant dimensions are masked out; a constant normalises to 0 and comes back as itself.
        """
        offset, scale = {
            "gaussian": (self.mean, self.std),
            "bounds": ((self.maximum + self.minimum) / 2, (self.maximum - self.minimum) / 2),
            "none": (np.zeros_like(self.mean), np.ones_like(self.mean)),
        }[method]
        offset = np.where(self.binary, 0.0, np.where(self.live, offset, self.mean))
        scale = np.where(self.live & ~self.binary, scale, 1.0)
        padding = (0, 0 if width is None else width - len(offset))
        return (
            np.pad(offset, padding).astype(np.float32),
            np.pad(scale, padding, constant_values=1.0).astype(np.float32),
            np.pad(self.live, padding),
        )

    @classmethod
    def of_steps(cls, moments: Iterable[Moments], action_names: Sequence[str]) -> tuple[Self, Self]:
        """Of the actions and of the states, from the `moments` of both side by side."""
        total = reduce(operator.add, moments)
        action, state = (Moments(total.count, table) for table in np.hsplit(total.table, [len(action_names)]))
        return cls.from_moments(action, action_names, find_grippers=True), cls.from_moments(state)

    def to_dict(self) -> dict[str, list[Any]]:
        return {field.name: getattr(self, field.name).tolist() for field in fields(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, list[Any]]) -> Self:
        flags = ("live", "binary")
        return cls(**{f.name: np.array(stored[f.name], bool if f.name in flags else np.float64) for f in fields(cls)})
