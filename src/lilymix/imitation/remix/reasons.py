"""Say in plain words why a domain has its weight."""

import math

from lilymix.imitation.remix.signals import NEGLIGIBLE
from lilymix.imitation.remix.verdicts import Evidence, Finding, SignalVerdict, score_scale
from lilymix.mixing.weights import percent

# Weights within this ratio of each other count as level.
LEVEL = 1.05


def explain(
    evidence: Evidence,
    verdict: SignalVerdict,
    peer_signal: float,
    prior: float,
    start: float,
    learned: float,
    final: float,
) -> str:
    """A weight goes from `prior` to `start` by signal, to `learned` by the proxy, and to `final` by the bounds."""
    if prior == 0:
        return "Its prior is zero" + (f", and its floor holds it at {percent(final)}." if final > 0 else ".")
    causes = [_signal_cause(evidence, verdict, peer_signal)]
    if verdict.factor == 1 and start > LEVEL * prior:
        causes.append("it takes over weight from domains with less signal")
    if learned > LEVEL * start:
        causes.append("the proxy lagged the reference more here than elsewhere, so it has more left to teach")
    elif learned < start / LEVEL:
        causes.append("the proxy lagged the reference less here than elsewhere, so it has less left to teach")
    elif verdict.factor == 1 and math.isnan(score_scale(evidence, verdict)):
        causes.append("with so little evidence, the proxy run does not move it")
    elif verdict.factor == 1 and start <= LEVEL * prior:
        causes.append("the proxy lagged the reference about as much here as elsewhere")
    if abs(final - learned) > 1e-6:
        causes.append(f"the floors and caps moved it from {percent(learned)}")
    return f"{_movement(prior, final)}: {'; '.join(filter(None, causes))}."


def _movement(prior: float, final: float) -> str:
    if final == 0:
        return f"No weight, down from {percent(prior)}"
    if prior / LEVEL <= final <= prior * LEVEL:
        return f"Level at {percent(final)}"
    return f"{'Up' if final > prior else 'Down'} from {percent(prior)} to {percent(final)}"


def _signal_cause(evidence: Evidence, verdict: SignalVerdict, peer_signal: float) -> str:
    nats, episodes = evidence.signal.nats, evidence.signal.episodes
    shown = f"{max(nats.value, 0):.2f} nats of signal"
    by_timing = "the reference knows which action belongs to which step, though it gains little over a blind guess"
    return {
        Finding.SIGNAL: f"{'its actions can be predicted' if nats.low > NEGLIGIBLE else by_timing} ({shown})",
        Finding.WEAK_SIGNAL: (
            f"its actions are much harder to predict than those of {verdict.peer} on the same robot "
            f"({shown} against {peer_signal:.2f})"
        ),
        Finding.NO_SIGNAL: (
            f"on {episodes} held-out episodes, the reference predicted its actions no better than a blind guess"
        ),
        Finding.CONSTANT: "its actions never change",
        Finding.TOO_LITTLE_DATA: "it has too little data to tell whether its actions can be predicted",
        Finding.CAMERA_LEFT_OUT: "it showed no signal, but the policies did not see all that its camera saw",
        Finding.UNCERTAIN: "its held-out episodes disagree on whether its actions can be predicted",
        Finding.NOT_JUDGED: "",
    }[verdict.finding]
