"""Measure a domain's signal: how many nats the reference gains on held-out steps over a guess that sees nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.stats

from lilymix.imitation.remix.reference import Reference

CONFIDENCE = 0.95
# Less than this many nats is no signal, however certain.
NEGLIGIBLE = 0.02
FEWEST_GROUPS = 4
# The shuffle tells nothing about actions that stay the same through an episode.
LEAST_MOVED = 0.1


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Signal:
    """`nats` is the signal. `timing` is how much the last checkpoint prefers each action at its own step to elsewhere.

    A reference that has overfitted can lose to the blind guess and still show by `timing` that there is something
    to learn.
    """

    nats: Estimate
    timing: Estimate
    episodes: int

    @property
    def is_shown(self) -> bool:
        return max(self.nats.low, self.timing.low) > NEGLIGIBLE


def estimate(values: np.ndarray, episodes: np.ndarray) -> Estimate:
    """The mean of `values` (N,). Steps of one episode are not independent, so the interval counts episodes.

    With very few episodes it counts consecutive stretches instead.
    """
    if len(values) < FEWEST_GROUPS:
        return Estimate(float(values.mean()) if len(values) else 0.0, -math.inf, math.inf)
    groups = np.unique(episodes, return_inverse=True)[1]
    if groups.max() + 1 < FEWEST_GROUPS:
        stretches = min(2 * FEWEST_GROUPS, len(values))
        groups = np.arange(len(values)) * stretches // len(values)
    count, mean = groups.max() + 1, float(values.mean())
    error = math.sqrt((np.bincount(groups, values - mean) ** 2).sum() * count / (count - 1)) / len(values)
    margin = float(scipy.stats.t.ppf((1 + CONFIDENCE) / 2, count - 1)) * error
    return Estimate(mean, mean - margin, mean + margin)


def measure_signal(folds: Sequence[Reference], domain: int) -> Signal:
    """Pool the held-out steps of all folds, each scored by the domain's best checkpoint of that fold.

    There are two blind guesses, and the signal is the lesser gain. One is the domain's action histogram. The other
    is an action from elsewhere in the same episode, which gives no credit for merely recognising the episode.
    """
    columns = []
    for fold in folds:
        held = fold.trial.held_out
        own = held.domains == domain
        losses, shuffled = fold.losses[:, own], fold.shuffled[:, own]
        best = losses.sum(1).argmin()
        gains = fold.blind[own] - losses[best], shuffled[best] - losses[best], shuffled[-1] - losses[-1]
        columns.append((*gains, fold.moved[own], held.row_episodes[held.rows[own]]))
    over_histogram, over_shuffle, timing, moved, episodes = map(np.concatenate, zip(*columns, strict=True))
    nats = estimate(over_histogram, episodes)
    if len(moved) and moved.mean() >= LEAST_MOVED:
        nats = min(nats, estimate(over_shuffle, episodes), key=lambda gain: gain.value)
    return Signal(nats, estimate(timing, episodes), len(np.unique(episodes)))
