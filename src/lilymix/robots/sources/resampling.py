"""Lower an episode's rate, keeping what its actions mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lilymix.robots.action_kinds import VELOCITY_NAME
from lilymix.robots.statistics import GRIPPER_NAME

_JUMP = 5  # times the motion in the same direction just before and after


@dataclass(frozen=True)
class Resampling:
    ratio: float
    """Recorded steps for each stored one; over 1."""
    rules: tuple[str, ...]
    """How each action dimension takes in the steps that are skipped: `hold`, `sum`, `mean` or `pulse`."""

    def kept_steps(self, steps: int) -> np.ndarray:
        """The recorded step nearest to each tick of the slower clock."""
        return np.floor(self.ticks(steps) + 0.5 - 1e-9).astype(np.int64)

    def ticks(self, steps: int) -> np.ndarray:
        """When the slower clock ticks, in recorded steps."""
        ticks = np.round(np.arange(np.ceil(steps / self.ratio) + 1) * self.ratio, 6)
        return ticks[ticks <= steps - 0.5]

    def levels(self, values: np.ndarray) -> np.ndarray:
        """(ticks, D): positions or targets (T, D) at each tick.

        From 30 to 20 Hz, the nearest steps lie one and two apart in turn, which makes smooth motion shake. So a tick
        between two steps gets a value between theirs, except across a jump, as when a gripper closes or an angle wraps.
        """
        ticks = self.ticks(len(values))
        before = ticks.astype(np.int64)
        share = (ticks - before)[:, None]
        with np.errstate(invalid="ignore"):
            change = np.pad(np.diff(values.astype(np.float64), axis=0), ((1, 2), (0, 0)))
            earlier, across, later = (change[before + shift] for shift in range(3))
            is_smooth = np.abs(across) <= _JUMP * np.maximum(earlier * np.sign(across), later * np.sign(across))
            between = values[before] + share * across
        return np.where(is_smooth, between, values[self.kept_steps(len(values))])

    def actions(self, action: np.ndarray) -> np.ndarray:
        """(ticks, A): the action that leads from each tick to the next."""
        bounds = np.append(self.ticks(len(action)), len(action))
        travelled = np.pad(action.astype(np.float64).cumsum(axis=0), ((1, 0), (0, 0)))
        at_bounds = [np.interp(bounds, np.arange(len(travelled)), dimension) for dimension in travelled.T]
        total = np.diff(at_bounds).T
        kept = self.kept_steps(len(action))
        high = np.maximum.reduceat(action, kept)
        low = np.minimum.reduceat(action, kept)
        merged = {
            "hold": self.levels(action),
            "sum": total,
            "mean": total / np.diff(bounds)[:, None],
            "pulse": np.where(high >= -low, high, low),
        }
        return np.column_stack([merged[rule][:, d] for d, rule in enumerate(self.rules)])


def merging_rules(kind: str, action: np.ndarray, names: Sequence[str]) -> tuple[str, ...]:
    """A rule for each dimension, from a sample of actions (N, A).

    Displacements add up, or the arm would fall short; velocities average; targets and grippers are levels, of which
    the value at the tick is right; a command to open or close lasts one step, and must not be skipped.
    """
    rules = []
    for values, name in zip(action.T, names, strict=True):
        low, high = values.min(), values.max()
        at_an_end = np.minimum(values - low, high - values) <= 0.05 * (high - low)
        is_two_level = at_an_end.mean() > 0.8 and high > 0.9 and (-0.1 < low < 0.1 or low < -0.9)
        if GRIPPER_NAME.search(name):
            rules.append("pulse" if low < 0 < high and (values == 0).mean() > 0.5 else "hold")
        elif kind != "relative" or is_two_level or low == high:
            rules.append("hold")
        else:
            rules.append("mean" if VELOCITY_NAME.search(name) else "sum")
    return tuple(rules)
