"""A value that leaps: a sensor glitched, a piece of the recording is missing, or the scene was reset."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.response import fit_response
from lilymix.robots.checks.signals import changes, moving_median, norms

# Of the range that a dimension covers in an episode. A person can flick a control.
_LEAST_JUMP = {"state": 0.25, "action": 0.55}
_LEAST_DEVIATIONS = 1.6


def find_jumps(peers: Peers, ratio: float) -> Iterator[Finding]:
    """A dimension that jumps in many episodes, such as a switch, is meant to. A tremor is no jump, and an object may
    fall or be knocked, so of the state only what the actions drive counts."""
    response = peers.once(fit_response)
    driven = np.unique(response.states) if response else peers.pose
    for part, series, scale, judged in (
        ("state", peers.state_rotations, peers.state_scale, driven),
        ("action", peers.action_rotations, peers.action_scale, np.flatnonzero(~peers.grippers)),
    ):
        # A leap is the difference of two changes, so a smooth dimension has none.
        dimensions = judged[2 * series.largest_changes[judged] > _LEAST_DEVIATIONS * scale[judged]]
        if not len(dimensions):
            continue
        episodes = series.values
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
    """The arm leaps, `ratio` times as fast as it moves before and after, to where episodes begin or from where they
    end. A leap between two other places is a piece of one take that is missing."""
    scale = peers.state_scale[peers.moving]
    sample = peers.states[:: 1 + len(peers) // 200]
    starts, ends = (np.array([state[at, peers.moving] for state in sample]) / scale for at in (0, -1))
    second = max(3, peers.layout.steps(1))
    speeds = [norms(velocity[:, peers.arm]) for velocity in peers.velocities]
    least = max(0.8, 2 * np.median([speed.max() for speed in speeds]))
    for position, speed in enumerate(speeds):
        for step in (second + np.flatnonzero(speed[second:-second] > least)).tolist():
            first, before, after = peers.states[position][[0, step, step + 1]][:, peers.moving] / scale
            around = np.delete(speed[step - second : step + second], second).max()
            if speed[step] <= ratio * around or (abs(after - before) > 0.25).sum() < 2:  # one may be a gripper
                continue
            to_start = cdist([before, after], np.vstack([starts, first])).min(1)
            to_end = cdist([before, after], ends).min(1)
            if to_start[1] < 0.4 * to_start[0] or to_end[0] < 0.4 * to_end[1]:
                recorded = peers.recorded_step(position, step + 1)
                reason = f"At step {recorded:,} the scene is put back in one step, as if a new take began."
                value = float(speed[step] / max(around, 1e-6))
                shown_by = "state", int(peers.moving[abs(after - before).argmax()])
                yield peers.finding(position, reason, (step, step + 2), value=value, shown_by=shown_by)
                break


def _extremes(values: np.ndarray) -> np.ndarray:
    """(3, W) the ninth decile of the leaps, the largest, and the range without glitches."""
    leaps = np.sort(_leaps(values), axis=0)
    smooth = moving_median(values)
    return np.array([leaps[(len(leaps) - 1) * 9 // 10], leaps[-1], smooth.max(0) - smooth.min(0)])


def _leaps(values: np.ndarray) -> np.ndarray:
    """(T, W) the part of each change that the changes around it do not account for."""
    steps = changes(values)
    steps[0] = 0  # the first command need not be where the robot stands
    leaps = abs(steps - moving_median(steps))
    leaps[0] = leaps[-1] = 0
    return leaps
