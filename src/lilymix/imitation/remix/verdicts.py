"""Turn each domain's signal into a factor on its prior weight."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from lilymix.imitation.remix.signals import Signal

# No signal is demonstrated only by this much data, and only if the signal is surely below this many nats.
FEWEST_EPISODES = 5
FEWEST_STEPS = 800
NO_SIGNAL = 0.25
# A competent operator with four times a peer's tremor has half its signal, so only less than this share counts.
PEER_MARGIN = 0.4
# A peer must have at least this many nats to be compared with.
MIN_PEER_SIGNAL = 0.25
LEAST_FACTOR = 0.01
# Demonstrations are smooth. Actions this rough, and far rougher than a peer's, carry noise whatever a camera saw.
ROUGH = 0.4


class Finding(StrEnum):
    SIGNAL = "signal"
    WEAK_SIGNAL = "weak_signal"
    NO_SIGNAL = "no_signal"
    CONSTANT = "constant"
    TOO_LITTLE_DATA = "too_little_data"
    CAMERA_LEFT_OUT = "camera_left_out"
    UNCERTAIN = "uncertain"
    NOT_JUDGED = "not_judged"


@dataclass(frozen=True)
class Evidence:
    """What is known about a domain.

    Args:
        size: Its stored training steps.
        robot: Equal for domains whose signals can be compared: the same action and state widths, rate and sight.
        camera_left_out: Its demonstrator had a camera, and the policies saw none.
        frozen_features_only: The policies saw nothing but a frozen camera's few features.
    """

    name: str
    signal: Signal
    size: int
    robot: tuple
    tasks: frozenset[str]
    roughness: float
    constant: bool = False
    camera_left_out: bool = False
    frozen_features_only: bool = False

    @property
    def is_enough(self) -> bool:
        return self.signal.episodes >= FEWEST_EPISODES and self.size >= FEWEST_STEPS

    @property
    def lacks_observations(self) -> bool:
        return self.camera_left_out or (self.frozen_features_only and self.roughness < ROUGH)


@dataclass(frozen=True)
class SignalVerdict:
    """`factor` multiplies the prior. `peer` is the domain against which a weak signal was measured."""

    finding: Finding
    factor: float = 1.0
    peer: str | None = None


def judge(domain: Evidence, domains: Sequence[Evidence], power: float) -> SignalVerdict:
    signal = domain.signal
    if domain.constant:
        return SignalVerdict(Finding.CONSTANT, 0.0)
    if domain.is_enough and not domain.lacks_observations and not signal.is_shown and signal.nats.high < NO_SIGNAL:
        return SignalVerdict(Finding.NO_SIGNAL, 0.0)
    peer = max((other for other in domains if is_comparable(other, domain)), key=_signal_lower_bound, default=None)
    share = max(signal.nats.high, 0.0) / (PEER_MARGIN * peer.signal.nats.value) if peer else 1
    if peer and power > 0 and share < 1 and signal.nats.high < _signal_lower_bound(peer):
        return SignalVerdict(Finding.WEAK_SIGNAL, max(LEAST_FACTOR, share**power), peer.name)
    if signal.is_shown:
        return SignalVerdict(Finding.SIGNAL)
    if domain.lacks_observations:
        return SignalVerdict(Finding.CAMERA_LEFT_OUT)
    return SignalVerdict(Finding.UNCERTAIN if domain.is_enough else Finding.TOO_LITTLE_DATA)


def score_scale(domain: Evidence, verdict: SignalVerdict) -> float:
    """How much the domain's excess loss counts in the proxy run. NaN holds the domain where its signal put it.

    Where nothing was shown to generalise, the proxy lags only what the reference learned by heart. And a lowered
    domain is hardly trained, so the proxy lags on it for that reason alone and would raise it again.
    """
    if verdict.finding is Finding.NOT_JUDGED:
        return 1.0
    return verdict.factor if domain.signal.is_shown and domain.size >= FEWEST_STEPS else math.nan


def is_comparable(peer: Evidence, domain: Evidence) -> bool:
    """Whether less signal than `peer` has means that `domain` is noisier, and not harder, smaller or out of sight."""
    if peer.robot != domain.robot or _signal_lower_bound(peer) < MIN_PEER_SIGNAL:
        return False
    if domain.roughness > max(ROUGH, min(2 * peer.roughness, (1 + peer.roughness) / 2)):
        return True
    return bool(peer.tasks & domain.tasks) and domain.is_enough and not domain.lacks_observations


def _signal_lower_bound(domain: Evidence) -> float:
    return domain.signal.nats.low
