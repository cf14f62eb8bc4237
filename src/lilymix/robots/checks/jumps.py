"""A value that leaps: a sensor glitched, a piece of the recording is missing, or the scene was reset."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import median_filter

from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.response import fit_response
from lilymix.robots.checks.signals import changes

# Of the range that a dimension covers in an episode. A person can flick a control.
_LEAST_JUMP = {"state": 0.25, "action": 0.55}
_LEAST_DEVIATIONS = 1.6


def find_jumps(peers: Peers, ratio: float) -> Iterator[Finding]:
    """A dimension that jumps in many episodes, such as a switch, is meant to. A tremor is no jump, and an object may
    fall or be knocked, so of the state only what the actions drive counts."""
    response = peers.once(fit_response)
    driven = np.unique(response.states) if response else peers.pose
    for part, episodes, scale, dimensions in (
        ("state", peers.states, peers.state_scale, driven),
        ("action", peers.actions, peers.action_scale, np.flatnonzero(~peers.grippers)),
    ):
        if not len(dimensions):
            continue
        tremor, largest, ranges = np.array([_extremes(values[:, dimensions]) for values in episodes]).transpose(1, 0, 2)
        wide = np.quantile(ranges, 0.9, axis=0)
        used = ranges >= 0.25 * wide
        usual = np.array([np.quantile(leaps[some], 0.6) for leaps, some in zip(largest.T, used.T, strict=True)])
        least = np.maximum(_LEAST_JUMP[part] * wide, _LEAST_DEVIATIONS * scale[dimensions])
        excess = largest / np.maximum(least, ratio * np.maximum(usual, tremor))
        for position in np.flatnonzero((excess > 1).any(1)).tolist():
            column = int(excess[position].argmax())
            dimension = int(dimensions[column])
            step = int(_leaps(episodes[position][:, [dimension]]).argmax())
            before, after = episodes[position][step : step + 2, dimension]
            reason = (
                f"The {part} {getattr(peers.layout, f'{part}_names')[dimension]} jumps from {before:.4g} to "
                f"{after:.4g} at step {peers.recorded_step(position, step + 1)}; the largest jump in an episode is "
                f"usually {usual[column]:.2g}."
            )
            value = float(ratio * excess[position, column])
            yield peers.finding(position, reason, (step, step + 2), value=value, shown_by=(part, dimension))


def find_resets(peers: Peers, ratio: float) -> Iterator[Finding]:
    """In one step the robot is back where episodes begin, `ratio` times as fast as it moves before and after."""
    scale = peers.state_scale[peers.pose]
    starts = np.array([state[0, peers.pose] for state in peers.states]) / scale
    starts = starts[:: 1 + len(starts) // 200]
    second = max(3, peers.layout.steps(1))
    usual_top = np.median([speed.max() for speed in peers.speeds])
    for position, speed in enumerate(peers.speeds):
        places = peers.states[position][:, peers.pose] / scale
        for step in (second + np.flatnonzero(speed[second:-second] > max(1.5, 2 * usual_top))).tolist():
            around = np.delete(speed[step - second : step + second], second).max()
            before, after = (
                np.linalg.norm(np.vstack([starts, places[0]]) - places[at], axis=1) for at in (step, step + 1)
            )
            if (
                speed[step] > ratio * around
                and np.median(after) < 0.75 * np.median(before)
                and after.min() < 0.4 * speed[step]
            ):
                recorded = peers.recorded_step(position, step + 1)
                reason = f"At step {recorded:,} the robot is back at its start in one step, as if a new take began."
                shown_by = "state", int(peers.pose[abs(peers.velocities[position][step]).argmax()])
                value = float(speed[step] / max(around, 1e-6))
                yield peers.finding(position, reason, (step, step + 2), value=value, shown_by=shown_by)
                break


def _extremes(values: np.ndarray) -> np.ndarray:
    """(3, W) the ninth decile of the leaps, the largest, and the range without glitches."""
    leaps = np.sort(_leaps(values), axis=0)
    return np.array([leaps[(len(leaps) - 1) * 9 // 10], leaps[-1], np.ptp(_median_filter(values), axis=0)])


def _leaps(values: np.ndarray) -> np.ndarray:
    """(T, W) the part of each change that the changes around it do not account for."""
    steps = changes(values)
    steps[[0, -1]] = 0  # the first command need not be where the robot stands
    leaps = abs(steps - _median_filter(steps))
    leaps[[0, -1]] = 0
    return leaps


def _median_filter(values: np.ndarray) -> np.ndarray:
    """Over five steps of (T, W). SciPy is many times faster in one dimension, so the columns are laid end to end."""
    padded = np.concatenate([values[:1], values[:1], values, values[-1:], values[-1:]]).T
    return median_filter(padded.ravel(), 5).reshape(padded.shape).T[2:-2]
