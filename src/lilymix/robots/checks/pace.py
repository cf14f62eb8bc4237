"""An episode that is shorter, quicker, slower or more hesitant than others of its task."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial.distance import cdist

from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.signals import longest_run, norms, robust_z, runs

_STILL = 0.06  # of the usual speed
_SHORTEST_SPELL_SECONDS = 0.5
_MOST_COMPARED = 500
_MOST_FOLLOWED = 60
_NEIGHBOUR = 3
_UNFINISHED = 0.3


@dataclass(frozen=True)
class Pace:
    """(N,) the logarithm of each episode's time in motion, top speed and distance, over the median one's."""

    time: np.ndarray
    speed: np.ndarray
    distance: np.ndarray
    whole: np.ndarray
    """Whether it covers a fair part of the usual distance. Only those episodes set what is usual."""
    idle: list[np.ndarray]
    """(T,) whether the step lies in a spell in which the robot stands still."""


def measure_pace(peers: Peers) -> Pace:
    measures, idle = [], []
    shortest = peers.layout.steps(_SHORTEST_SPELL_SECONDS)
    for velocity in peers.velocities:
        speed = norms(uniform_filter1d(velocity.T, 3).T)  # jitter about one place is still
        idle.append(np.zeros(len(speed), bool))
        for start, stop in runs(speed <= _STILL * peers.usual_speed).tolist():
            idle[-1][start:stop] = stop - start >= shortest
        active = np.sort(speed if idle[-1].all() else speed[~idle[-1]])
        measures.append((len(active), active[len(active) * 9 // 10], active.sum()))
    logarithms = np.log(np.array(measures) + 1e-9)
    whole = logarithms[:, 2] >= np.quantile(logarithms[:, 2], 0.7) - np.log(2)
    time, speed, distance = (logarithms - np.median(logarithms[whole], axis=0)).T
    return Pace(time, speed, distance, whole, idle)


def find_hesitant(peers: Peers, least_delay: float) -> Iterator[Finding]:
    idle = peers.once(measure_pace).idle
    shares = np.array([steps.mean() for steps in idle])
    delays = -np.log(np.maximum(1 - shares, 0.01))  # how many times longer the episode is than its motion
    for position in np.flatnonzero(robust_z(delays, np.log(least_delay) / 4) > 4).tolist():
        reason = (
            f"The robot stands still in {shares[position]:.0%} of the steps that are not skipped; "
            f"{np.median(shares):.0%} is usual."
        )
        delay = float(np.exp(delays[position] - np.median(delays)))
        yield peers.finding(position, reason, longest_run(idle[position]), value=delay)


def _stands_out(pace: Pace, logarithms: np.ndarray, least_ratio: float) -> np.ndarray:
    """Where operators differ widely, it takes more."""
    return logarithms > max(np.log(least_ratio), 2.7 * np.median(abs(logarithms[pace.whole])))


def find_slow(peers: Peers, least_duration: float) -> Iterator[Finding]:
    """Long alone may be a hard start. Long and slow, or long and far, is the operator."""
    pace = peers.once(measure_pace)
    slow = (pace.time > 0) & _stands_out(pace, pace.time - pace.speed, least_duration**2)
    far = (pace.time > np.log(least_duration)) & _stands_out(pace, pace.time + pace.distance, least_duration**3)
    for position in np.flatnonzero(slow | far).tolist():
        time, speed, distance = np.exp([pace.time[position], pace.speed[position], pace.distance[position]]).tolist()
        how = f"at {speed:.0%} of the usual speed" if slow[position] else f"by a way {distance:.1f} times as long"
        reason = f"The robot moves for {time:.1f} times as long as usual, {how}."
        yield peers.finding(position, reason, value=time)


def find_fast(peers: Peers, least_speed: float) -> Iterator[Finding]:
    pace = peers.once(measure_pace)
    quick = (pace.speed > np.log(least_speed)) & (pace.time < -np.log(least_speed)) & (pace.distance > np.log(0.7))
    if (fast := quick & _stands_out(pace, pace.speed - pace.time, least_speed**2)).any():
        speed, time = np.exp(np.median([pace.speed[fast], pace.time[fast]], axis=1)).tolist()
        reason = (
            f"The robot moves at {speed:.1f} times the usual speed, for {time:.0%} of the usual time. A control loop "
            "that ran slower than its stated rate looks like this, and so does a quick operator."
        )
        yield peers.group_finding(fast, reason, value=speed)


def find_cut_short(peers: Peers, most_length: float) -> Iterator[Finding]:
    """Short alone may be an easy start, so the shorter an episode is, the less oddly it needs to end.

    The longer episodes are the measure, since a recording that was cut can only have become shorter.
    """
    lengths, distances = peers.lengths, np.exp(peers.once(measure_pace).distance)
    complete = np.flatnonzero(lengths >= np.quantile(lengths, 0.6))
    complete = complete[:: 1 + len(complete) // _MOST_COMPARED]
    usual = np.quantile(lengths, 0.65)
    short = np.maximum(-robust_z(np.log(lengths), 0.12), np.log(usual / lengths) / 0.3)
    ends = np.array([state[-1, peers.moving] for state in peers.states]) / peers.state_scale[peers.moving]
    # A dimension counts for more where the task's goal pins it down, whichever of several goals that is.
    gaps = np.sort(ends[complete], axis=0)
    span = max(1, len(complete) // 5)
    tightness = np.maximum(np.median(gaps[span:] - gaps[:-span], axis=0), 0.02)
    nearest = np.partition(cdist(ends / tightness, ends[complete] / tightness), _NEIGHBOUR, axis=1)[:, _NEIGHBOUR]
    ratios = np.log((nearest + 1) / (np.median(nearest[complete]) + 1))
    odd = ratios.clip(0) / max(0.2, 1.48 * np.median(abs(ratios[complete])))
    covers_less = distances < most_length
    for position in np.flatnonzero((lengths < most_length * usual) & covers_less & (short + odd > 6)).tolist():
        steps = int(lengths[position])
        if (remaining := _remaining_steps(peers, position, complete, tightness)) < _UNFINISHED * steps:
            continue  # a quick operator among slow ones
        farthest = abs((ends[position] - np.median(ends[complete], axis=0)) / tightness).argmax()
        reason = (
            f"It stops after {steps} steps where {usual:.0f} are usual, in a state from which other episodes go on "
            f"for {remaining:.0f} more."
        )
        last = max(0, steps - max(2, steps // 10)), steps
        shown_by = "state", int(peers.moving[farthest])
        yield peers.finding(position, reason, last, value=float(steps / usual), shown_by=shown_by)


def _remaining_steps(peers: Peers, position: int, complete: np.ndarray, tightness: np.ndarray) -> float:
    """How long the complete episodes that come nearest to this one's last state go on from there."""
    scale = peers.state_scale[peers.moving] * tightness
    end = peers.states[position][-1, peers.moving]
    nearest = []
    for other in complete[:: 1 + len(complete) // _MOST_FOLLOWED]:
        distances = np.linalg.norm((peers.states[other][:, peers.moving] - end) / scale, axis=1)
        nearest.append((distances.min(), distances[::-1].argmin()))
    return float(np.median([steps for _, steps in sorted(nearest)[: max(3, len(nearest) // 5)]]))
