"""One dimension that is dead, stuck or offset, or that runs the wrong way round."""

from collections.abc import Iterator

import numpy as np

from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.response import fit_response, response_of
from lilymix.robots.checks.rotations import Rotations
from lilymix.robots.checks.signals import aligned, correlations, deviations, longest_run, resample
from lilymix.robots.checks.timing import measure_timing

_STILL = 0.02  # of the dimension's usual range in an episode
_MOST = 0.6


class _Ranges:
    """How far each dimension moves in each episode. `ranges`, `moves` and `constant` are (N, W)."""

    def __init__(self, series: Rotations, scale: np.ndarray) -> None:
        self.episodes = series.values
        self.ranges = series.ranges
        self.usual = np.quantile(self.ranges, 0.6, axis=0)
        self.moves = (self.ranges > _STILL * self.usual) & (self.usual > 0.5 * scale)
        self.constant = self.ranges <= 1e-3 * self.usual
        self.prevalence = self.moves.mean(0)


def _ranges(peers: Peers) -> tuple[_Ranges, _Ranges]:
    return _Ranges(peers.action_rotations, peers.action_scale), _Ranges(peers.state_rotations, peers.state_scale)


def find_dead_sensors(peers: Peers, least_share: float) -> Iterator[Finding]:
    """A reading that keeps one exact value, for `least_share` of the episode, while the robot is told to move. Or a
    command that keeps one while the robot moves."""
    response = response_of(peers)
    # Only where the two go together in other episodes. A joint that is hardly used gives way under load.
    reach = np.quantile(peers.once(_ranges)[1].ranges[:, response.states], 0.9, axis=0)
    columns = np.flatnonzero(_goes_together(peers, 0.6) & (reach > 0.2 * np.median(reach)))
    for position in np.flatnonzero(peers.lengths >= max(10, peers.layout.steps(1))).tolist():
        yield from _dead_state(peers, position, least_share)
        if response.by_targets:
            yield from _dead_targets(peers, position, columns, reach[columns])
            yield from _dead_joints(peers, position, columns, reach[columns], least_share)
        else:
            yield from _dead_commands(peers, position)


def _dead_state(peers: Peers, position: int, least_share: float) -> Iterator[Finding]:
    response, steps = response_of(peers), int(peers.lengths[position])
    start, stop = longest_run(peers.speeds[position][:-1] == 0)
    margin = (stop - start) // 5  # at its ends, the commands lead the motion
    is_long = stop - start >= max(least_share * steps, peers.layout.steps(1))
    if is_long and response.commands[position][start + margin : stop - margin].std(0).max() > 0.5:
        reason = f"The state does not change for {stop - start:,} steps, while the actions go on."
        shown_by = "state", int(response.states[0])
        yield peers.finding(position, reason, (start, stop), value=(stop - start) / steps, shown_by=shown_by)


def _dead_commands(peers: Peers, position: int) -> Iterator[Finding]:
    """One dimension that is not zero may be an unnamed gripper. More might be what moves the robot."""
    response = response_of(peers)
    commanded = np.logical_or.reduce(peers.raw_actions[position])
    if commanded[response.dimensions].any() or (commanded & ~peers.grippers).sum() > 1:
        return
    if (motion := response.implied[position].std(0)).max() > 0.5:
        shown_by = "action", int(response.dimensions[motion.argmax()])
        yield peers.finding(position, "The actions that move the robot are all zero, and it moves.", shown_by=shown_by)


def _dead_targets(peers: Peers, position: int, columns: np.ndarray, reach: np.ndarray) -> Iterator[Finding]:
    response = response_of(peers)
    constant = peers.once(_ranges)[0].ranges[position, response.dimensions[columns]] == 0
    for column, usual in zip(columns[constant], reach[constant], strict=True):
        dimension = int(response.dimensions[column])
        target = peers.actions[position][0, dimension]
        distance = abs(peers.states[position][:, response.states[column]] - target)
        if (strayed := (distance - np.minimum.accumulate(distance)).max()) > 0.25 * usual:  # it may be on its way there
            name = peers.layout.action_names[dimension]
            reason = f"The target {name} stays at {target:.4g}, while its state moves away by {strayed:.3g}."
            yield peers.finding(position, reason, value=1, shown_by=("action", dimension))
            return


def _dead_joints(
    peers: Peers, position: int, columns: np.ndarray, reach: np.ndarray, least_share: float
) -> Iterator[Finding]:
    """A joint that is blocked, or at its limit, still gives way to one side."""
    response = response_of(peers)
    targets = peers.actions[position][:, response.dimensions[columns]]
    joints = peers.states[position][:, response.states[columns]]
    unchanged = joints[1:] == joints[:-1]
    gaps = (targets - joints)[1:] * unchanged
    both_sides = np.minimum(gaps.max(0), -gaps.min(0)) > 0.1 * reach
    suspects = (np.ptp(targets, axis=0) > 0.4 * reach) & (both_sides | unchanged.all(0))
    for number in np.flatnonzero(suspects & (unchanged.mean(0) >= least_share)).tolist():
        start, stop = longest_run(unchanged[:, number])
        gap = np.sort(gaps[start:stop, number])
        share = len(gap) / len(unchanged)
        lasts = min(gap[len(gap) * 4 // 5], -gap[len(gap) // 5]) > 0.1 * reach[number]
        if share == 1 or (lasts and share >= least_share):
            dimension = int(response.states[columns[number]])
            reason = (
                f"The state {peers.layout.state_names[dimension]} stays at {joints[start, number]:.4g} for "
                f"{len(gap):,} steps, while its target moves by {np.ptp(gap):.3g}."
            )
            yield peers.finding(position, reason, (start, stop), value=share, shown_by=("state", dimension))


def find_stuck(peers: Peers, prevalence: float) -> Iterator[Finding]:
    """A joint may simply not have been needed. So an action is stuck if it is a target that nearly all other episodes
    move, if no gripper moves though one usually does, or if the state shows its motion. A state is stuck if nearly
    all other episodes move it, and no action rests that could explain it."""
    action, state = peers.once(_ranges)
    stuck = action.constant & (action.prevalence >= prevalence)
    stuck[:, np.setdiff1d(np.arange(stuck.shape[1]), peers.targets[0])] = False
    stuck |= peers.grippers & (action.prevalence >= _MOST) & ~action.moves[:, peers.grippers].any(1, keepdims=True)
    if response := peers.once(fit_response):
        moved = (response.deviations[1] > 0.4) & state.moves[:, response.states]
        stuck[:, response.dimensions] |= moved & (action.ranges[:, response.dimensions] == 0)
    resting = (~action.moves & (action.prevalence >= _MOST)).any(1, keepdims=True)
    is_pose = np.isin(np.arange(len(state.usual)), peers.pose)
    for part, ranges, names, found in (
        ("action", action, peers.layout.action_names, stuck),
        (
            "state",
            state,
            peers.layout.state_names,
            state.constant & (state.prevalence >= prevalence) & is_pose & ~resting,
        ),
    ):
        for position in np.flatnonzero(found.any(1)).tolist():
            first, *others = np.flatnonzero(found[position]).tolist()
            reason = (
                f"The {part} {names[first]} stays at {ranges.episodes[position][0, first]:.4g}, though it usually "
                f"moves by {ranges.usual[first]:.3g}"
                + (f"; {len(others) + 1} dimensions are stuck in all." if others else ".")
            )
            yield peers.finding(position, reason, shown_by=(part, first))


def _fits(peers: Peers) -> np.ndarray:
    """(N, D) the correlation of each command with its motion, or 0 where either is slight."""
    response = response_of(peers)
    lag = round(peers.once(measure_timing).usual_lag)
    fits = np.zeros((len(peers), len(response.dimensions)))
    for position in np.flatnonzero(peers.lengths >= 10 + abs(lag)):
        commands, implied = aligned(response.commands[position], response.implied[position], lag)
        fits[position] = correlations(commands, implied) * (np.minimum(deviations(commands), deviations(implied)) > 0.2)
    return fits * (peers.once(measure_timing).shifts == 0)[:, None]


def _goes_together(peers: Peers, least_fit: float) -> np.ndarray:
    """(D,) whether a command and its motion correlate that well in a third of the episodes that use it."""
    fits = peers.once(_fits)
    return 3 * (fits > least_fit).sum(0) >= np.maximum(1, np.count_nonzero(fits, axis=0))


def find_opposed(peers: Peers, threshold: float) -> Iterator[Finding]:
    """A target that moves one way while its state moves the other."""
    if response_of(peers).by_targets:
        yield from _against_motion(peers, threshold)


def _against_motion(peers: Peers, threshold: float) -> Iterator[Finding]:
    # A loose relation reverses by chance.
    fits = peers.once(_fits) * _goes_together(peers, 0.6 if response_of(peers).by_targets else 0.85)
    for position in np.flatnonzero(fits.min(1) < threshold).tolist():
        dimension = int(response_of(peers).dimensions[fits[position].argmin()])
        yield _flipped(peers, position, dimension, "the motion of the state", fits[position].min())


def find_flipped(peers: Peers, threshold: float) -> Iterator[Finding]:
    """An action that runs against the motion that it usually brings, or a gripper that runs against its usual course
    from the wrong end of its range. The course alone would not do, since a task may be solved in several orders."""
    if (response := peers.once(fit_response)) and not response.by_targets:
        yield from _against_motion(peers, 2 * threshold)
    if not len(grippers := np.flatnonzero(peers.grippers)):
        return
    courses = np.array([resample(action[:, grippers], 32) for action in peers.actions]) / peers.action_scale[grippers]
    usual = np.median(courses, axis=0)
    likeness = np.array([correlations(course, usual) for course in courses])
    starts = abs(courses[:, 0] - usual[0])
    wrong_end = starts > np.maximum(6 * np.quantile(starts, 0.6, axis=0), 0.5 * np.ptp(usual, axis=0))
    beyond = np.maximum(courses.max(1) - usual.max(0), usual.min(0) - courses.min(1)) > 0.8 * np.ptp(usual, axis=0)
    has_course = (np.median(likeness, axis=0) > 0.6) & (np.ptp(usual, axis=0) > 1)  # an idle arm has none
    against = np.where((wrong_end | beyond) & has_course, likeness, 0)
    for position in np.flatnonzero(against.min(1) < threshold).tolist():
        dimension = int(grippers[against[position].argmin()])
        yield _flipped(peers, position, dimension, "its usual course", against[position].min())


def _flipped(peers: Peers, position: int, dimension: int, what: str, correlation: float) -> Finding:
    name = peers.layout.action_names[dimension]
    reason = f"The action {name} runs against {what}, with a correlation of {correlation:.2f}."
    return peers.finding(position, reason, value=float(correlation), shown_by=("action", dimension))


def find_offsets(peers: Peers, threshold: float) -> Iterator[Finding]:
    """A target that lies `threshold` times as far from its state as usual, for most of the episode."""
    actions, states = (dimensions[~peers.action_rotations.wrapping[peers.targets[0]]] for dimensions in peers.targets)
    pairs = zip(peers.raw_actions, peers.raw_states, strict=True)
    gaps = np.array([np.sort(abs(a[:, actions] - s[:, states]), axis=0)[len(a) * 3 // 10] for a, s in pairs])
    usual = np.quantile(gaps, 0.6, axis=0)
    excess = gaps / np.maximum(threshold * usual, peers.action_scale[actions])
    for position in np.flatnonzero((excess > 1).any(1)).tolist():
        worst = excess[position].argmax()
        reason = (
            f"The target {peers.layout.action_names[actions[worst]]} is mostly over {gaps[position, worst]:.3g} away "
            f"from its state; {usual[worst]:.2g} is usual."
        )
        ratio = float(threshold * excess[position, worst])
        yield peers.finding(position, reason, value=ratio, shown_by=("action", int(actions[worst])))
