"""Say in plain words why a domain has its weight."""

from lilymix.imitation.remix.signals import NEGLIGIBLE
from lilymix.imitation.remix.target import OTHER_ROBOT, TargetFit
from lilymix.imitation.remix.verdicts import Evidence, Finding, SignalVerdict
from lilymix.mixing.weights import percent

# Weights within this ratio of each other count as level.
LEVEL = 1.05
NO_DIFFERENCE = "no difference shown"


def explain(signal: str, difference: str, prior: float, learned: float, final: float, factor: float) -> str:
    """A weight goes from `prior` to `learned`, and to `final` by the bounds. `factor` is from its own evidence."""
    if prior == 0:
        return "Its prior is zero" + (f", and its floor holds it at {percent(final)}." if final > 0 else ".")
    causes = [signal, difference]
    if (learned > prior * LEVEL and factor <= 1) or (learned < prior / LEVEL and factor >= 1):
        causes.append(f"it {'takes over weight from' if learned > prior else 'gives up weight to'} other domains")
    if abs(final - learned) > 1e-6:
        causes.append(f"the floors and caps moved it from {percent(learned)}")
    return f"{_movement(prior, final)}: {'; '.join(filter(None, causes))}."


def proxy_cause(move: float) -> str:
    """`move` is the log of the factor by which the proxy run changed the weight."""
    if not move:
        return f"{NO_DIFFERENCE} in what it has left to teach"
    more = "more" if move > 0 else "less"
    return f"the proxy lagged the reference {more} here than elsewhere, so it has {more} left to teach"


def target_cause(fit: TargetFit) -> str:
    if fit is OTHER_ROBOT:
        return "its actions or states have other dimensions than the target's, so it is of another robot"
    if fit.gap.value <= 0:
        return "it explains the target's actions best"
    if fit.factor == 1:
        return f"{NO_DIFFERENCE} from the domain that explains the target's actions best"
    return f"it explains the target's actions {fit.gap.value:.2f} nats worse than the best domain"


def _movement(prior: float, final: float) -> str:
    if final == 0:
        return f"No weight, down from {percent(prior)}"
    if prior / LEVEL <= final <= prior * LEVEL:
        return f"Level at {percent(final)}"
    return f"{'Up' if final > prior else 'Down'} from {percent(prior)} to {percent(final)}"


def signal_cause(evidence: Evidence, verdict: SignalVerdict, peer_signal: float) -> str:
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
