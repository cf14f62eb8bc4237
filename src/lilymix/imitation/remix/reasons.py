"""Say in plain words why a domain has its weight."""

from lilymix.imitation.remix.run import SeedResult
from lilymix.imitation.remix.signals import Finding, Signal, Verdict
from lilymix.imitation.remix.target import OTHER_ROBOT, TargetFit
from lilymix.mixing.weights import percent

# Weights within this ratio of each other count as level.
LEVEL = 1.05


def explain(outcome: SeedResult, domain: int, prior: float, guarded: float, learned: float, final: float) -> str:
    """A weight goes from `prior` to `guarded` by signal, to `learned` by the proxy, and to `final` by the bounds."""
    if prior == 0:
        return "Its prior is zero" + (f", and its floor holds it at {percent(final)}." if final > 0 else ".")
    verdict = outcome.verdicts[domain]
    causes = [_signal_cause(outcome.signals[domain], verdict)]
    if guarded > prior * LEVEL:
        causes.append("it takes over weight from domains with less signal")
    if outcome.fits and guarded > 0:
        causes.append(_target_cause(outcome.fits[domain]))
    elif not _is_level(guarded, learned):
        causes.append(f"it has {'more' if learned > guarded else 'less'} left to teach than the other domains")
    if abs(final - learned) > 1e-6:
        causes.append(f"the floors and caps moved it from {percent(learned)}")
    listed = "; ".join(filter(None, causes))
    return f"{_movement(prior, final)}: {listed}." if listed else f"{_movement(prior, final)}."


def _is_level(before: float, after: float) -> bool:
    return before / LEVEL <= after <= before * LEVEL


def _movement(prior: float, final: float) -> str:
    if final == 0:
        return f"No weight, down from {percent(prior)}"
    if _is_level(prior, final):
        return f"Level at {percent(final)}"
    return f"{'Up' if final > prior else 'Down'} from {percent(prior)} to {percent(final)}"


def _signal_cause(signal: Signal, verdict: Verdict) -> str:
    shown = f"a signal of {max(signal.nats.value, 0):.1f}"
    if verdict.peer:
        return (
            f"its actions are much harder to predict than those of {verdict.peer.name} on the same task "
            f"({shown} against {verdict.peer.nats.value:.1f})"
        )
    if verdict.finding is Finding.NO_SIGNAL:
        return "on held-out episodes, its actions could be predicted no better than a blind guess"
    return f"its actions can be predicted ({shown})" if verdict.finding is Finding.SIGNAL else ""


def _target_cause(fit: TargetFit) -> str:
    if fit is OTHER_ROBOT:
        return "its actions or states have other dimensions than the target's, so it is of another robot"
    if fit.gap.value <= 0:
        return "it explains the target's actions best"
    if fit.factor == 1:
        return "it explains the target's actions about as well as the best domain"
    return f"it explains the target's actions {fit.gap.value:.2f} nats worse than the best domain"
