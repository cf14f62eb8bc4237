"""The guard against junk: a domain's signal, and the factor that it puts on the domain's weight."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import scipy.stats

from lilymix.imitation.remix.reference import Reference

CONFIDENCE = 0.95
FEWEST_GROUPS = 4
# Of fewer steps than this, the reference may learn nothing that holds for other episodes, however good they are.
FEWEST_STEPS = 800
# Swapping actions tells nothing about those that stay the same through an episode.
LEAST_MOVED = 0.1
# In nats. Less than the first is no signal, however certain. Honest demonstrations have several times the second.
NEGLIGIBLE, CLEAR = 0.02, 1.0
# Competent people at one task differ in signal by up to 45%, so only less than this share of a peer's counts.
PEER_MARGIN = 0.5
LEAST_FACTOR = 0.01


class Finding(StrEnum):
    SIGNAL = "signal"
    WEAK_SIGNAL = "weak_signal"
    NO_SIGNAL = "no_signal"
    NOT_JUDGED = "not_judged"


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Signal:
    """How many `nats` better the reference predicts a domain's held-out actions than those of other steps.

    Args:
        episodes: How many were held out.
        is_measured: False if the domain is too small, or its actions too steady, for the number to mean anything.
        sees_all: Whether the policies saw what its demonstrator saw.
        robot: Equal for domains whose signals compare: the same action and state widths, rate and sight.
    """

    name: str
    nats: Estimate
    episodes: int
    is_measured: bool
    sees_all: bool
    robot: tuple
    tasks: frozenset[str]


@dataclass(frozen=True)
class Verdict:
    """`factor` multiplies the prior. A weak signal was measured against that of the `peer`."""

    finding: Finding
    factor: float = 1.0
    peer: Signal | None = None

    @property
    def lag_scale(self) -> float:
        """How much the proxy's lag on the domain counts. NaN holds the domain at its prior.

        A lowered domain is hardly trained, so the proxy would lag on it for that reason alone and raise it again. And
        where nothing was shown to generalise, it lags only what the reference learned by heart.
        """
        return math.nan if self.finding is Finding.NOT_JUDGED else self.factor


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


def measure_signal(reference: Reference, domain: int, tasks: frozenset[str]) -> Signal:
    """Compare each held-out action with actions from elsewhere in its episode, under the last checkpoint.

    That gives no credit for recognising the episode, and it still shows in a reference that has overfitted.
    """
    args, held = reference.trial.args, reference.trial.held_out
    record = held.records[domain]
    in_domain = held.domains == domain
    episodes = held.row_episodes[held.rows[in_domain]]
    gains = (reference.swapped - reference.losses[-1])[:, in_domain]
    moves = in_domain.any() and reference.moved[in_domain].mean() >= LEAST_MOVED
    sees_state = args.state and record.state_width > 0
    sees_camera = args.images and record.primary_camera is not None
    has_camera = bool(record.cameras or record.cameras_left_out)
    # The few features of a frozen camera are enough only beside a state.
    sees_all = bool(sees_state or args.train_backbone) if sees_camera else sees_state and not has_camera
    return Signal(
        record.name,
        estimate(min(gains, key=np.sum), episodes),
        len(np.unique(episodes)),
        is_measured=bool(moves) and record.size() >= FEWEST_STEPS,
        sees_all=sees_all,
        robot=(record.robot, record.action_width, record.state_width, round(record.fps or 0), sees_camera, sees_all),
        tasks=tasks or frozenset([f"of {record.robot}"] if record.robot else []),
    )


def guard_against_junk(domain: Signal, domains: Sequence[Signal], power: float) -> Verdict:
    """Doubt counts for the domain: it is judged by the top of its interval, against the peer of the surest signal."""
    if not domain.is_measured:
        return Verdict(Finding.NOT_JUDGED)
    peers = [other for other in domains if other.robot == domain.robot and other.tasks & domain.tasks]
    best = max(peers, key=lambda peer: peer.nats.low, default=domain)
    is_learnable = best.nats.low >= CLEAR
    is_shown = domain.nats.low > NEGLIGIBLE
    if not is_shown and domain.nats.high < CLEAR and (domain.sees_all or is_learnable):
        return Verdict(Finding.NO_SIGNAL, 0.0)
    if is_learnable and (factor := min(1, domain.nats.high / (PEER_MARGIN * best.nats.value)) ** power) < 1:
        return Verdict(Finding.WEAK_SIGNAL, max(factor, LEAST_FACTOR), best)
    return Verdict(Finding.SIGNAL if is_shown else Finding.NOT_JUDGED)
