"""Lower an episode's rate, keeping what its actions mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lilymix.robots.action_kinds import VELOCITY_NAME
from lilymix.robots.statistics import GRIPPER_NAME


@dataclass(frozen=True)
class Resampling:
    ratio: float
    """Recorded steps for each stored one; over 1."""
    rules: tuple[str, ...]
    """How each action dimension takes in the steps that are skipped: `hold`, `sum`, `mean` or `pulse`."""

    def kept_steps(self, steps: int) -> np.ndarray:
        """The recorded step nearest to each tick of the slower clock."""
        ticks = np.floor(np.arange(np.ceil(steps / self.ratio) + 1) * self.ratio + 0.5 - 1e-9).astype(np.int64)
        return ticks[ticks < steps]

    def actions(self, action: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """(len(kept), A): the action that leads from each kept step to the next."""
        total = np.add.reduceat(action.astype(np.float64), kept)
        high, low = np.maximum.reduceat(action, kept), np.minimum.reduceat(action, kept)
        merged = {
            "hold": action[kept],
            "sum": total,
            "mean": total / np.diff(kept, append=len(action))[:, None],
            "pulse": np.where(high >= -low, high, low),
        }
        return np.column_stack([merged[rule][:, d] for d, rule in enumerate(self.rules)]).astype(np.float32)


def merging_rules(kind: str, action: np.ndarray, names: Sequence[str]) -> tuple[str, ...]:
    """A rule for each dimension, from a sample of actions (N, A).

    Displacements add up, or the arm would fall short; velocities average; targets and grippers are levels, of which
    the kept step's own is right; a command to open or close lasts one step, and must not be skipped.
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
