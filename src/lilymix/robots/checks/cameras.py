"""A camera that is dead, slow, out of step with the robot, or in another camera's place."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from lilymix.robots.checks.episodes import group_by
from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.footage import Footage
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.signals import LagCurve, longest_run, runs

_REPEATED = 2  # grey levels by which a codec may change a frame that it was given twice
_FEWEST_OF_A_TASK = 10
_MOST_FITTED = 200


def expected_changes(peers: Peers) -> dict[str, dict[int, np.ndarray]]:
    """For each camera and episode, (T,) the change of picture that the robot's motion usually brings.

    It is fitted, since a wrist camera does not see the other arm move.
    """
    expected = {}
    for camera, footage in peers.cameras.items():
        weights = np.ones(len(peers.pose))
        if len(peers.pose):
            sample = [position for position in footage if footage[position].moved.any()]
            sample = sample[:: 1 + len(sample) // _MOST_FITTED]
            if sample:
                speeds = np.concatenate([abs(peers.velocities[position]) for position in sample])
                seen = np.concatenate([np.roll(footage[position].change, -1) for position in sample])
                fitted = _fit_weights(speeds, seen)
                weights = fitted if fitted.any() else weights
        expected[camera] = {position: np.roll(abs(peers.velocities[position]) @ weights, 1) for position in footage}
    return expected


def _fit_weights(speeds: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """(D,) non-negative, beside a constant for the camera's noise. A penalty keeps joints at rest from getting any."""
    penalty = 0.1 * np.linalg.norm(speeds, axis=0).max() * np.eye(speeds.shape[1], speeds.shape[1] + 1)
    inputs = np.vstack([np.column_stack([speeds, np.ones(len(speeds))]), penalty])
    return nnls(inputs, np.pad(seen, (0, len(penalty))))[0][:-1]


@dataclass(frozen=True)
class _Outage:
    """The `share` of an episode in which a camera is blank, or of the robot's motion in which it is frozen."""

    share: float
    steps: tuple[int, int]
    what: str


def _outages(peers: Peers) -> dict[str, dict[int, _Outage]]:
    outages = {}
    for camera, expected in peers.once(expected_changes).items():
        usual_motion = float(np.quantile([motion.sum() for motion in expected.values()], 0.9))
        outages[camera] = {
            position: _outage(footage, expected[position], usual_motion, peers.layout.steps(1))
            for position, footage in peers.cameras[camera].items()
        }
    return outages


def _outage(footage: Footage, expected: np.ndarray, usual_motion: float, second: int) -> _Outage:
    if footage.error:
        return _Outage(1, (0, len(expected)), f"cannot be read ({footage.error.rstrip('.')})")
    frozen = np.zeros(len(expected), bool)
    for start, stop in runs(~footage.moved).tolist():
        # A camera that wakes makes up at once for all that it missed. An arm comes back into view bit by bit.
        wakes = stop + 1 >= len(frozen) or footage.change[stop] > 2 * footage.change[stop + 1]
        frozen[start:stop] = stop - start >= second and wakes
    unseen = float(expected[frozen].sum() / max(expected.sum(), 0.3 * usual_motion, 1e-9))
    blank = float(footage.blank.mean())
    if blank and blank >= 0.8 * unseen:
        return _Outage(blank, longest_run(footage.blank), f"is blank in {blank:.0%} of the steps")
    return _Outage(unseen, longest_run(frozen), f"stands still during {unseen:.0%} of the robot's motion")


def _dead(peers: Peers, least_share: float) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """For each camera, (N,) the episodes in which it failed, and (N,) those that were recorded without it.

    It was not in use where it shows nothing in a whole task, or in most episodes if another camera works in them.
    """
    shares = {camera: np.full(len(peers), np.nan) for camera in peers.cameras}
    for camera, outages in peers.once(_outages).items():
        shares[camera][list(outages)] = [outage.share for outage in outages.values()]
    has_picture = np.any([values < least_share for values in shares.values()], axis=0)
    tasks = group_by(range(len(peers)), lambda position: peers.episodes[position].task)
    for camera, values in shares.items():
        best = np.full(len(peers), np.nanquantile(values, 0.1, method="lower"))
        for task in tasks:
            if np.isfinite(values[task]).sum() >= _FEWEST_OF_A_TASK:
                best[task] = np.nanquantile(values[task], 0.1, method="lower")
        optional = peers.layout.pads_cameras or (values > 0.9).mean() > 0.5
        unused = (values > 0.9) & ((best > 0.9) | (has_picture & optional))
        yield camera, (values >= least_share + 2 * best) & ~unused, unused


def find_dead_cameras(peers: Peers, least_share: float) -> Iterator[Finding]:
    for camera, failed, _ in _dead(peers, least_share):
        for position in np.flatnonzero(failed).tolist():
            outage = peers.once(_outages)[camera][position]
            yield peers.finding(position, f"The camera {camera} {outage.what}.", outage.steps, value=outage.share)


def find_unused_cameras(peers: Peers, least_share: float) -> Iterator[Finding]:
    for camera, _, unused in _dead(peers, least_share):
        footage = [peers.cameras[camera][position] for position in np.flatnonzero(unused).tolist()]
        if footage and np.median([each.moved.sum() for each in footage]) < 1:
            what = "is blank" if np.median([each.blank.mean() for each in footage]) > 0.5 else "shows one picture"
            what = "cannot be read" if all(each.error for each in footage) else what
            yield peers.group_finding(unused, f"The camera {camera} {what} throughout.")


def find_slow_cameras(peers: Peers, least_repeated: float) -> Iterator[Finding]:
    for camera, expected in peers.once(expected_changes).items():
        brisk = np.quantile(np.concatenate(list(expected.values())), 0.6)
        repeated = np.full(len(peers), np.nan)
        for position, footage in peers.cameras[camera].items():
            if footage.moved.any() and (steps := expected[position] > brisk).sum() >= 5:
                # A picture that changes a little at every step is not slow, though it may see little of the robot.
                faint = max(_REPEATED, 0.05 * footage.peak.max())
                repeated[position] = (footage.peak[steps] <= faint).mean()
        if (slow := repeated >= least_repeated).any():
            if slow.sum() >= 0.8 * np.isfinite(repeated).sum():
                slow = np.isin(np.arange(len(peers)), list(expected))
            share = float(np.nanmean(repeated[slow]))
            rate = f", so it runs at about {(1 - share) * peers.layout.fps:.1g} Hz" if peers.layout.fps else ""
            reason = f"The camera {camera} repeats its picture in {share:.0%} of the steps in which the robot moves"
            yield peers.group_finding(slow, f"{reason}{rate}.", value=share)


def find_video_lag(peers: Peers, least_seconds: float) -> Iterator[Finding]:
    least = max(2.5, least_seconds * peers.layout.steps(1))
    found = []
    for camera, expected in peers.once(expected_changes).items():
        curves = {}
        for position, footage in peers.cameras[camera].items():
            if peers.lengths[position] >= 30 and peers.once(_outages)[camera][position].share < 0.2:
                motion, seen = _course(expected[position]), _course(footage.change)
                if motion.std() > 0.2 * motion.mean() and seen.std() > 0:  # a steady motion has no moment to match
                    reach = min(peers.layout.steps(1.5), len(seen) // 4)
                    curves[position] = LagCurve(motion / motion.std(), seen / seen.std(), reach)
        if not curves or (good := np.quantile([curve.fit for curve in curves.values()], 0.75)) < 0.6:
            continue
        lags = np.zeros(len(peers))
        for position, curve in curves.items():
            if curve.fit > max(0.9 * good, curve.at(0) + 0.5 * (1 - curve.at(0))):
                lags[position] = curve.lag
        for members, word in (lags >= least, "behind"), (lags <= -least, "ahead of"):
            if members.any():
                throughout = members.sum() >= 0.8 * len(curves)
                found.append((members | throughout, word, camera, abs(float(np.median(lags[members])))))
    for same in group_by(found, lambda each: (each[0].tobytes(), each[1])):
        members, word, _, steps = same[0]
        reason = f"The pictures of {' and '.join(each[2] for each in same)} are {steps:.0f} steps {word} the state."
        yield peers.group_finding(members, reason, value=steps / peers.layout.steps(1))


def _course(changes: np.ndarray) -> np.ndarray:
    """(T - 2, 1) without a stale first frame. The root keeps one quick movement from deciding alone."""
    return np.sqrt(uniform_filter1d(changes[2:], 3).clip(0))[:, None]


def find_swapped_cameras(peers: Peers, least_ratio: float) -> Iterator[Finding]:
    """Each of two cameras' views is `least_ratio` times nearer to the other camera's usual view than to its own."""
    for first, second in combinations(peers.cameras, 2):
        pair = peers.cameras[first], peers.cameras[second]
        both = [at for at in pair[0] if at in pair[1] and not any(footage[at].blank.any() for footage in pair)]
        if len(both) < 3:
            continue
        views = [np.array([footage[at].samples.mean(0, np.float32).ravel() for at in both]) for footage in pair]
        straight, crossed = np.hstack(views), np.hstack(views[::-1])
        sample = straight[:: 1 + len(both) // _MOST_FITTED]
        usual = sample[np.median(cdist(sample, sample, "cityblock"), axis=1).argmin()]
        ratios = abs(straight - usual).sum(1) / abs(crossed - usual).sum(1).clip(1)
        if (swapped := ratios > least_ratio).any():
            members = np.isin(np.arange(len(peers)), np.array(both)[swapped])
            reason = f"The cameras {first} and {second} have changed places, against the other episodes."
            yield peers.group_finding(members, reason, value=float(np.median(ratios[swapped])))
