"""Tell absolute targets from relative motion, by how actions follow the state."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lilymix.robots.statistics import GRIPPER_NAME, Statistics

# A target repeats a state when what is left after subtracting it is under this share of the target's variance.
_REPEATS = 0.5
# An action copies a state if it is this much nearer to it, in squared distance, than the neighbouring step's is.
_COPIES = 0.01
_CORRELATED = 0.5
_MAX_LAG = 3
_MAX_PAIRS = 10_000_000  # of an action and a state dimension, over all episodes: bounds the memory at any width
VELOCITY_NAME = re.compile(r"(?<![a-z])(q?vel|velocity|velocities|speed|twist|v[xyz])(?![a-z])", re.IGNORECASE)
_DELTA_NAME = re.compile(r"(?<![a-z])(deltas?|rel|displacement|world_vector|d[xyz])(?![a-z])", re.IGNORECASE)

Steps = tuple[np.ndarray, np.ndarray]  # one episode's actions (T, A) and states (T, S)


@dataclass(frozen=True)
class ActionKind:
    kind: str
    repeats_state: tuple[int | None, ...]
    copies: str | None = None
    """`state` or `next state`, where the action is nothing else."""


def infer_action_kind(
    episodes: Sequence[Steps],
    statistics: Statistics,
    action_names: Sequence[str],
    state_names: Sequence[str],
    told: str | None = None,
) -> ActionKind:
    """`statistics` are those of the actions in `episodes`. `told` is the kind, if the user gave it."""
    moving = np.flatnonzero(statistics.live & ~statistics.binary)
    repeats: list[int | None] = [None] * len(action_names)
    names = [action_names[dimension] for dimension in moving.tolist()]
    arm = np.array([not GRIPPER_NAME.search(name) for name in names], dtype=bool)
    arm = arm if arm.any() else ~arm
    is_relative = np.array([bool(VELOCITY_NAME.search(name) or _DELTA_NAME.search(name)) for name in names], dtype=bool)
    if len(moving) and state_names and told != "relative":
        left = _unexplained(episodes, moving) / statistics.std[moving, None] ** 2
        # A velocity command repeats a measured velocity, but is no target for a position.
        left[:, [bool(VELOCITY_NAME.search(name)) for name in state_names]] = np.inf
        best = _best_matches(left, moving)
        share = left[np.arange(len(moving)), best]
        if told or (share[arm] < _REPEATS).mean() >= 0.5:
            for dimension, state in zip(moving[share < 1], best[share < 1], strict=True):
                repeats[dimension] = int(state)
            return ActionKind("absolute", tuple(repeats), copied_state(episodes, repeats))
        is_relative |= _follows_motion(episodes, moving)
    judged = "relative" if len(moving) and is_relative[arm].mean() >= 1 / 3 else "unknown"
    return ActionKind(told or judged, tuple(repeats))


def copied_state(episodes: Iterable[Steps], repeats_state: Sequence[int | None]) -> str | None:
    """`state` or `next state` if most targets are that and nothing else, as where a recorder logs no command."""
    targets = [dimension for dimension, state in enumerate(repeats_state) if state is not None]
    states = [state for state in repeats_state if state is not None]
    gaps = np.zeros((2, len(targets)))
    for action, state in episodes:
        for lag in (0, 1):
            gap = action[:-1, targets].astype(np.float64) - state[lag : len(state) - 1 + lag, states]
            gaps[lag] += (gap**2).sum(axis=0)
    for lag, name in enumerate(("state", "next state")):
        if 2 * (gaps[lag] < _COPIES * gaps[1 - lag]).sum() > len(targets):
            return name
    return None


def next_actions(action: np.ndarray) -> np.ndarray:
    """(T, A) the target that each step really had, where the recorded `action` only copies the present state."""
    return np.concatenate([action[1:], action[-1:]])


def _unexplained(episodes: Sequence[Steps], dimensions: np.ndarray) -> np.ndarray:
    """(A, S): the mean square of action - state about its usual offset, in the typical episode.

    Medians keep a minority of junk episodes from changing the verdict on a source.
    """
    means, variances = [], []
    for action, state in episodes[: max(1, _MAX_PAIRS // (len(dimensions) * episodes[0][1].shape[1]))]:
        a, s = action[:, dimensions].astype(np.float64), state.astype(np.float64)
        means.append(a.mean(axis=0)[:, None] - s.mean(axis=0))
        a, s = a - a.mean(axis=0), s - s.mean(axis=0)
        variances.append((a.var(axis=0)[:, None] + s.var(axis=0) - 2 * a.T @ s / len(a)).astype(np.float32))
    return np.median(np.array(variances) + (np.array(means) - np.median(means, axis=0)) ** 2, axis=0)


def _best_matches(left: np.ndarray, dimensions: np.ndarray) -> np.ndarray:
    """Each action's state dimension. Fingers move alike, so where most pairs lie in one order, all keep to it."""
    best = left.argmin(axis=1)
    shifts, counts = np.unique(best - dimensions, return_counts=True)
    in_order = (dimensions + shifts[counts.argmax()]).clip(0, left.shape[1] - 1)
    rows = np.arange(len(best))
    keeps = (counts.max() * 2 >= len(best)) & (left[rows, in_order] <= np.minimum(1, 2 * left[rows, best] + 0.1))
    chosen = np.where(keeps, in_order, best)
    # Out of order, a weak likeness is chance.
    left[rows[(chosen != in_order) & (left[rows, chosen] >= _REPEATS)]] = np.inf
    return chosen


def _follows_motion(episodes: Sequence[Steps], dimensions: np.ndarray) -> np.ndarray:
    """(A,): whether some state changes as the action says, at once or a few steps later."""
    follows = np.zeros(len(dimensions), dtype=bool)
    for lag in range(_MAX_LAG):
        usable = [(a, s) for a, s in episodes if len(a) > lag + 1]
        if sum(len(a) - lag - 1 for a, _ in usable) < 20:
            break
        action = _standard(np.concatenate([a[: len(a) - lag - 1, dimensions] for a, _ in usable]))
        motion = _standard(np.concatenate([np.diff(s[lag:], axis=0) for _, s in usable]))
        follows |= np.abs(action.T @ motion / len(action)).max(axis=1) > _CORRELATED
    return follows


def _standard(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64)
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-12)
