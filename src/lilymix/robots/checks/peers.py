"""Comparable episodes, and the measures of their motion that several checks share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lilymix.robots.domain import Domain
from lilymix.robots.relevance import relevant_states
from lilymix.robots.statistics import GRIPPER_NAME

FEWEST_PEERS = 10
_MOST_DIMENSIONS = 64
_HAND = re.compile(rf"{GRIPPER_NAME.pattern}|hand|thumb", re.IGNORECASE)
# Consecutive steps of a dimension that holds only sensor noise differ by 1.4 of its deviations.
_NOISY = 0.9


@dataclass(frozen=True)
class EpisodeFault:
    """Why an episode should not be trained on. `start` and `stop` are the steps that show it."""

    check: str
    reason: str
    start: int = 0
    stop: int | None = None
    shown_by: tuple[str, int] | None = None
    """`action` or `state`, and the dimension of it that shows the fault best."""
    camera: str | None = None


Flagged = Iterator[tuple[int, EpisodeFault]]  # by position among the peers


class Peers:
    """Episodes of the robot that `domain` describes. Actions are (T, A) and states (T, S), as stored."""

    def __init__(self, domain: Domain, actions: Sequence[np.ndarray], states: Sequence[np.ndarray]) -> None:
        self.raw_actions, self.raw_states = actions, states
        self.action_names, self.state_names = domain.action_names, domain.state_names
        self.repeats_state = domain.repeats_state
        self.grippers = domain.action_statistics.binary | [bool(_HAND.search(name)) for name in domain.action_names]

    def __len__(self) -> int:
        return len(self.raw_actions)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(action) for action in self.raw_actions])

    @cached_property
    def states(self) -> list[np.ndarray]:
        return unwrap_angles(self.raw_states)

    @cached_property
    def is_target(self) -> np.ndarray:
        return np.array([state is not None for state in self.repeats_state])

    @cached_property
    def actions(self) -> list[np.ndarray]:
        return unwrap_angles(self.raw_actions, self.is_target)

    @cached_property
    def action_scale(self) -> np.ndarray:
        return spread(self.raw_actions)

    @cached_property
    def state_scale(self) -> np.ndarray:
        return spread(self.raw_states)

    @cached_property
    def moving(self) -> np.ndarray:
        """The state dimensions that show motion: not those that are constant, irrelevant or mostly sensor noise."""
        varies = np.isfinite(self.state_scale) & relevant_states(list(zip(self.actions, self.states, strict=True)))
        changes = sum((np.diff(state, axis=0) ** 2).sum(0) for state in self.states)
        variation = sum(len(state) * state.var(0) for state in self.states)
        smooth = varies & (changes < _NOISY**2 * variation)
        return np.flatnonzero(smooth if smooth.any() else varies)[:_MOST_DIMENSIONS]

    @cached_property
    def velocities(self) -> list[np.ndarray]:
        """(T, moving) the change to the next step, in deviations of the state; 0 at the last."""
        scale = self.state_scale[self.moving]
        return [np.diff(s[:, self.moving], axis=0, append=s[-1:, self.moving]) / scale for s in self.states]

    @cached_property
    def speeds(self) -> list[np.ndarray]:
        return [np.linalg.norm(velocity, axis=1) for velocity in self.velocities]

    @cached_property
    def usual_speed(self) -> float:
        """Of a robot that is under way."""
        return float(np.median([np.quantile(speed, 0.75) for speed in self.speeds]))


def spread(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """(W,) each dimension's deviation, which a few wild values do not inflate. Infinite for a constant one."""
    sample = np.concatenate([values[:: 1 + len(values) * len(episodes) // 200_000] for values in episodes])
    sample = sample.astype(np.float64)
    tamed = sample.clip(*np.quantile(sample, [0.002, 0.998], axis=0)).std(0)
    return np.where(tamed > np.maximum(1e-8, 1e-4 * np.abs(sample).mean(0)), tamed, np.inf)


def unwrap_angles(episodes: Sequence[np.ndarray], wanted: np.ndarray | bool = True) -> list[np.ndarray]:
    """Undo the step of a full turn, in radians or degrees, that an angle takes where it passes the end of its range."""
    low, high = np.min([e.min(0) for e in episodes], axis=0), np.max([e.max(0) for e in episodes], axis=0)
    turn = np.select([abs((high - low) / full - 1) < 0.03 for full in (2 * np.pi, 360)], [2 * np.pi, 360], np.inf)
    if not (angles := np.flatnonzero(np.isfinite(turn) & wanted)).size:
        return list(episodes)
    unwrapped = [values.copy() for values in episodes]
    for values in unwrapped:
        turns = np.diff(values[:, angles], axis=0) / turn[angles]
        values[1:, angles] -= np.cumsum(np.where(abs(turns) > 0.85, np.round(turns), 0), axis=0) * turn[angles]
    return unwrapped


def robust_z(values: np.ndarray, least_spread: float) -> np.ndarray:
    """How far above the usual each of `values` (N,) lies, in robust deviations of at least `least_spread`.

    The usual is the middle of the densest half, and the deviation is that of the values below it. So both hold even
    if a third of the values are faulty and high.
    """
    ordered, half = np.sort(values), len(values) // 2 + 1
    widths = ordered[half - 1 :] - ordered[: len(values) - half + 1]
    firsts = np.flatnonzero(widths <= 1.15 * widths.min())
    usual = ordered[firsts + half // 2].mean()
    below = usual - values[values <= usual]
    return (values - usual) / max(1.48 * np.median(below) if len(below) else 0, least_spread)


def longest_run(mask: np.ndarray) -> tuple[int, int]:
    """The start and stop of the longest run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return tuple(edges[np.diff(edges).argmax()].tolist()) if len(edges) else (0, 0)


def resample(values: np.ndarray, points: int) -> np.ndarray:
    """(points, W) the course of `values` (T, W) from the first step to the last."""
    places = np.linspace(0, len(values) - 1, points)
    before = places.astype(int)
    return values[before] + (places - before)[:, None] * (values[np.ceil(places).astype(int)] - values[before])
