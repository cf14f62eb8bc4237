"""Steps in which nothing happens. A policy that imitates them learns to wait for ever."""

from collections.abc import Iterator

import numpy as np

from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.footage import MOVED
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.rotations import Rotations
from lilymix.robots.checks.signals import moving_range, pooled, runs

# Of the range that a dimension covers in an episode. In its middle, a motion this slight may be a careful insertion.
_STILL_AT_ENDS = 0.005
_STILL_IN_PAUSES = 0.002
_FIDGET = 0.02
_MOST_TOLERANCE = 0.04  # however noisy the dimension is
_SETTLED_SECONDS = 0.3
# Enough to show that the robot has arrived. More teaches a policy to stop wherever it is nearly done.
_KEPT_AFTER_SECONDS = 0.1
_WINDOW = 8


class Observed:
    """The episodes' actions, states and cameras, in units within which each counts as still.

    Attributes:
        fidget: (W,) in the same units, by how much an operator may stir before the motion begins.
        moving, motionless: The positions of the episodes in which something does more than stir, and of the others.
            Both are empty if nothing but actions was recorded, since a steady action may be a steady motion.
    """

    def __init__(self, peers: Peers, still: float = _STILL_AT_ENDS) -> None:
        # Not the peers themselves, which hold this: the cycle would keep their arrays after a trim has replaced them.
        self._actions = peers.actions
        self._states = peers.states
        self._cameras = peers.cameras
        least, reach = peers.once(_tolerances)
        shown = np.isfinite(least)
        tolerance = np.maximum(still * reach, least)[shown]
        fidget = np.maximum(1.5, _FIDGET * reach[shown] / tolerance)
        # The last column is the cameras'.
        self._columns = np.flatnonzero(np.append(shown, True))
        self._units = np.append(tolerance, 1).astype(np.float32)
        self._is_target = np.isin(self._columns, peers.targets[0])
        self.fidget = np.append(fidget, 1).astype(np.float32)

        ranges = np.hstack([peers.action_rotations.ranges, peers.state_rotations.ranges])[:, shown]
        moves = (ranges / tolerance > 2 * fidget).any(1)
        for footage in peers.cameras.values():
            moves[list(footage)] |= [each.moved[1:].any() for each in footage.values()]
        is_known = bool(shown[len(peers.layout.action_names) :].any() or peers.cameras)
        self.moving: list[int] = np.flatnonzero(moves & is_known).tolist()
        self.motionless: list[int] = np.flatnonzero(~moves & is_known).tolist()

    def values(self, position: int) -> np.ndarray:
        """(T, W) of one episode, from where it starts."""
        action, state = self._actions[position], self._states[position]
        pictures = np.zeros((1, len(action)), np.float32)
        if cameras := [footage[position].moved for footage in self._cameras.values() if position in footage]:
            pictures[0] = 3 * np.cumsum(np.sum(cameras, axis=0))
        numbers = np.concatenate([action.T, state.T, pictures])[self._columns].T
        return (numbers - numbers[0]) / self._units

    def only_targets_change(self, values: np.ndarray, step: int) -> bool:
        """From the step before to this one. Then both show one scene, and the one that commands a rest is a wait."""
        pair = values[max(step - 1, 0) : step + 1]
        change = abs(pair[-1] - pair[0])
        return bool(change.max() > 1 >= change[~self._is_target].max())


def _tolerances(peers: Peers) -> np.ndarray:
    return np.hstack([_tolerance(peers.action_rotations), _tolerance(peers.state_rotations)])


def _tolerance(series: Rotations) -> np.ndarray:
    """(2, W) by how much each dimension's sensor varies at rest, and its range in an episode that uses it.

    The first is infinite for a dimension that is constant, or nothing but noise.
    """
    stride = 1 + len(series.values) // 300
    sample = series.values[::stride]
    reach = np.quantile(series.ranges[::stride], 0.9, axis=0, method="higher")
    reach = np.where(reach > 0, reach, series.ranges.max(0))
    tolerance = np.zeros(len(reach))
    if len(steps := np.concatenate([np.diff(values, axis=0) for values in sample])) >= _WINDOW and len(reach):
        noise = 6 * _noise_at_rest(steps)
        # An encoder at rest flickers by a tick. A switch has a tick too, but it is the whole of its range.
        gaps = np.diff(np.sort(pooled(sample, 20_000), axis=0), axis=0)
        tick = np.where(gaps > 0, gaps, np.inf).min(0)
        flicker = np.where(tick < _MOST_TOLERANCE * reach, 1.5 * tick, 0)
        tolerance = np.maximum(noise.clip(0, _MOST_TOLERANCE * reach), flicker)
        if noise.any():
            tolerance[series.is_noise & (noise > 0)] = np.inf
    return np.array([np.where(reach > 0, tolerance, np.inf), reach])


def _noise_at_rest(steps: np.ndarray) -> np.ndarray:
    """(W,) the size of each sensor's noise from step to step, from the quietest stretches of its changes (N, W).

    Noise takes back half of each change at the next step. Where that is not so, the quietest stretches are motion.
    """
    windows = steps[: len(steps) // _WINDOW * _WINDOW].reshape(-1, _WINDOW, steps.shape[1]).astype(np.float64)
    quietest = np.argsort((windows**2).sum(1), axis=0)[: 1 + len(windows) // 5]
    quiet = np.take_along_axis(windows, quietest[:, None], axis=0)
    power = (quiet**2).mean((0, 1))
    taken_back = -(quiet[:, 1:] * quiet[:, :-1]).mean((0, 1))
    return np.where(taken_back > 0.2 * power, np.sqrt(power), 0)


def find_waits(peers: Peers, least_seconds: float) -> Iterator[Finding]:
    layout, observed = peers.layout, peers.once(Observed)
    settled = max(2, layout.steps(_SETTLED_SECONDS))
    for position in observed.moving:
        values = observed.values(position)
        opening = _opening_wait(values, observed.fidget, settled)
        opening += observed.only_targets_change(values, opening + 1)
        # No stirring is allowed for here, since the last slight motion may be what completes the task.
        closing = _first_beyond(values[::-1], 1)
        if not observed.only_targets_change(values, len(values) - closing):
            closing -= layout.steps(_KEPT_AFTER_SECONDS)
        if opening >= layout.steps(least_seconds):
            yield peers.finding(position, f"It opens with a wait of {opening:,} steps.", (0, opening))
        if closing >= layout.steps(least_seconds):
            steps = len(values) - closing, len(values)
            yield peers.finding(position, f"It closes with a wait of {closing:,} steps.", steps)


def _opening_wait(values: np.ndarray, fidget: np.ndarray, settled: int) -> int:
    """The steps before the last one at rest, of those in which nothing has left its place yet."""
    rests = np.flatnonzero(_rested(values[: _first_beyond(values, fidget)], settled))
    return int(rests[-1]) if len(rests) else 0


def find_pauses(peers: Peers, kept_seconds: float) -> Iterator[Finding]:
    kept = peers.layout.steps(kept_seconds)
    observed = Observed(peers, _STILL_IN_PAUSES)
    for position in observed.moving:
        values = observed.values(position)
        for first, beyond in runs(_rested(values, kept + 2)).tolist():
            start = first - kept - 1
            # A slow drift rests in every window, so each pause ends where it has left its own first place.
            while start + kept + 1 < beyond:
                length = _first_beyond(values[start:beyond], 1)
                if length > kept + 1:
                    steps = start + kept, start + length - 1
                    yield peers.finding(position, f"It pauses for {length - 1:,} steps.", steps)
                start += length


def _rested(values: np.ndarray, window: int) -> np.ndarray:
    """(T,) whether nothing has moved in the `window` steps that end with each."""
    rested = np.zeros(len(values), bool)
    # Comparing a window's two ends rules out most windows.
    if len(values) >= window and (abs(values[window - 1 :] - values[: 1 - window]).max(1) <= 1).any():
        rested[window - 1 :] = moving_range(values, window).max(1) <= 1
    return rested


def _first_beyond(values: np.ndarray, distance: float | np.ndarray) -> int:
    beyond = (abs(values - values[0]) > distance).any(1)
    return int(beyond.argmax()) if beyond.any() else len(values)


def find_motionless(peers: Peers, _: float) -> Iterator[Finding]:
    for position in peers.once(Observed).motionless:
        yield peers.finding(position, f"Nothing moves in its {peers.lengths[position]:,} steps.")


def find_stale_first_frames(peers: Peers, threshold: float) -> Iterator[Finding]:
    """The first picture or state is left over from before the reset, so the next one is `threshold` times as far."""
    for position in np.flatnonzero(peers.lengths >= 10).tolist():
        stale = [
            f"picture of {camera}"
            for camera, footage in peers.cameras.items()
            if position in footage and _is_stale_picture(peers, position, camera, threshold)
        ]
        if len(peers.pose):
            speed = peers.speeds[position]
            if speed[0] > max(1, threshold * speed[1:].max()):
                stale.append("state")
        if stale:
            yield peers.finding(position, f"Its first {stale[0]} is from before the episode began.", (0, 1))


def _is_stale_picture(peers: Peers, position: int, camera: str, threshold: float) -> bool:
    footage = peers.cameras[camera][position]
    if footage.peak[1] <= 2 * MOVED or footage.peak[1] < threshold * footage.peak[2:4].max():
        return False
    before = peers.cameras[camera].get(position - 1)
    from_last = np.inf if before is None else abs(before.samples[-1].astype(int) - footage.samples[0]).max()
    return footage.peak[1] > threshold * from_last or footage.change[1] > threshold * footage.change[2:].max()
