"""Actions that are out of step with the motion, or have nothing to do with it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.response import response_of
from lilymix.robots.checks.signals import LagCurve, aligned, correlations

_MOST_SHIFT = 30
_LEAST_GAIN = 0.25  # of what the fit lacks as recorded
_FEWEST_STEPS = 20
# A motion cannot come this many steps before its command. Some recorders do log the action a step after the state.
_IMPOSSIBLE_LAG = -1.9
_THROUGHOUT = 0.85
_ACTIVE = 0.25  # of the usual deviation


@dataclass(frozen=True)
class Timing:
    """Each array is (N,)."""

    curves: list[LagCurve]
    usual_lag: float
    good_fit: float
    active: np.ndarray
    """Whether the episode has enough commands or motion to be judged."""
    shifts: np.ndarray
    """By how many steps the actions are late, or 0 where moving them would not mend the fit."""


def measure_timing(peers: Peers) -> Timing:
    response = response_of(peers)
    pairs = list(zip(response.commands, response.implied, strict=True))
    curves = [LagCurve(commands, implied, min(_MOST_SHIFT, len(commands) // 3)) for commands, implied in pairs]
    lags, fits = np.array([(curve.lag, curve.fit) for curve in curves]).T
    activity = response.deviations.max((0, 2))
    active = (activity > _ACTIVE) & (peers.lengths >= _FEWEST_STEPS)
    good_fit = float(np.quantile(fits[active], 0.75)) if active.any() else 0.0
    clear = active & (fits > max(0.4, 0.7 * good_fit))
    possible = clear & (lags > _IMPOSSIBLE_LAG)
    # However many episodes have an impossible lag, they do not set what is usual.
    usual, noise = 0.0, 0.0
    if possible.sum() > 0.15 * clear.sum():
        usual = float(np.median(lags[possible]))
        noise = 1.48 * np.quantile(abs(lags[possible] - usual), 0.35)
        usual = float(np.median(lags[possible & (abs(lags - usual) <= max(1.5, 3 * noise))].tolist() or usual))
    recorded = np.array([curve.at(usual) for curve in curves])
    mended = clear & (fits > recorded + _LEAST_GAIN * (1 - recorded)) & (abs(usual - lags) > 4 * noise)
    return Timing(curves, usual, good_fit, active, np.where(mended, usual - lags, 0))


def dead_time(commands: np.ndarray, implied: np.ndarray, lags: np.ndarray) -> int:
    """After which of `lags` the motion (T, D) begins to answer the commands (T, D).

    Each step's motion is fitted by the motion before it and one command. So a sluggish arm, whose motion matches its
    commands best at a long lag, still has a short dead time.
    """

    def unexplained(lag: int) -> float:
        command, motions = aligned(commands[1:], np.stack([implied[1:], implied[:-1]], axis=-1), lag)
        motion, before = motions.reshape(-1, 2).T
        causes = np.column_stack([before, command.ravel()])
        left = motion - causes @ np.linalg.lstsq(causes, motion)[0]
        return float(left @ left / max(motion @ motion, 1e-9))

    return min(lags.tolist(), key=unexplained)


def _moves_before_its_commands(peers: Peers, least_steps: float) -> np.ndarray:
    """(N,) late against its peers in a way that no other arm, controller or link explains."""
    response, timing = response_of(peers), peers.once(measure_timing)
    late = timing.shifts >= least_steps
    for position in np.flatnonzero(late):
        lags = timing.curves[position].lags
        late[position] = dead_time(response.commands[position], response.implied[position], lags) < 0
    return late


def find_out_of_step(peers: Peers, least_steps: float) -> Iterator[Finding]:
    timing = peers.once(measure_timing)
    if (wrong := _moves_before_its_commands(peers, least_steps)).mean() < _THROUGHOUT:
        yield from (_shifted(peers, position) for position in np.flatnonzero(wrong).tolist())
    elif response_of(peers).by_targets:  # a recorder may filter a velocity, but a target in the past is no command
        steps = float(np.median(timing.shifts[wrong]))
        yield peers.group_finding(wrong, f"The targets are where the robot was {steps:.0f} steps before.", value=steps)


def find_other_latency(peers: Peers, least_steps: float) -> Iterator[Finding]:
    shifts = peers.once(measure_timing).shifts
    for members, word in (shifts >= least_steps, "later"), (shifts <= -least_steps, "earlier"):
        if members.any():
            steps = abs(float(np.median(shifts[members])))
            throughout = members.mean() >= _THROUGHOUT
            than = "than the motion that they command" if throughout else "against the motion than the others'"
            reason = f"The actions come {steps:.0f} steps {word} {than}."
            yield peers.group_finding(members | throughout, reason, value=steps)


def _shifted(peers: Peers, position: int) -> Finding:
    timing = peers.once(measure_timing)
    shift, curve = float(timing.shifts[position]), timing.curves[position]
    reason = (
        f"Its actions are {shift:.0f} steps late: moved by that much, they match "
        f"the motion with a correlation of {curve.fit:.2f}, and as recorded with {curve.at(timing.usual_lag):.2f}."
    )
    return peers.finding(position, reason, value=shift, shown_by=_busiest(peers, position))


def find_unrelated(peers: Peers, threshold: float) -> Iterator[Finding]:
    """Its actions fit its motion under `threshold` times as well as is usual, at any lag."""
    response, timing = response_of(peers), peers.once(measure_timing)
    if timing.good_fit < 0.6:
        return
    fits = np.array([curve.fit for curve in timing.curves])
    lag = round(timing.usual_lag)
    for position in np.flatnonzero(timing.active & (fits < threshold * timing.good_fit)).tolist():
        commands, implied = aligned(response.commands[position], response.implied[position], lag)
        fit = max(fits[position], _coarse_fit(commands, implied))
        if not response.by_targets:
            fit = max(fit, _fit_of_its_own(*aligned(response.commands[position], peers.velocities[position], lag)))
        if fit < threshold * timing.good_fit:
            reason = (
                f"Its actions do not match its motion: their correlation is {fit:.2f}, where {timing.good_fit:.2f} "
                "is usual."
            )
            yield peers.finding(position, reason, value=fit / timing.good_fit, shown_by=_busiest(peers, position))


def _coarse_fit(commands: np.ndarray, implied: np.ndarray) -> float:
    """Their correlation over stretches of several steps, which an operator's tremor does not lower."""
    smooth = (uniform_filter1d(values, 1 + len(commands) // 15, axis=0) for values in (commands, implied))
    return float(correlations(*((values - values.mean(0)).reshape(-1, 1) for values in smooth))[0])


def _fit_of_its_own(commands: np.ndarray, velocities: np.ndarray) -> float:
    """The correlation under a linear model of this episode alone, less what its freedom would fit by chance."""
    commands, velocities = (values - values.mean(0) for values in (commands, velocities))
    model, _, rank, _ = np.linalg.lstsq(velocities, commands)
    left = ((commands - velocities @ model) ** 2).sum() / max((commands**2).sum(), 1e-9)
    freedom = len(commands) - rank - 1
    return float(np.sqrt(max(0, 1 - left * (len(commands) - 1) / freedom))) if freedom > 0 else 1.0


def _busiest(peers: Peers, position: int) -> tuple[str, int]:
    response = response_of(peers)
    return "action", int(response.dimensions[response.commands[position].var(0).argmax()])
