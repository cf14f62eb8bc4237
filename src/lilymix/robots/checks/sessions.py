"""What a group of episodes shares against the rest: other units, a moved zero, or another task's label."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from lilymix.robots.checks.episodes import AuditedEpisode, group_by
from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers, is_robot_pose
from lilymix.robots.checks.signals import extents, resample

OTHER_UNITS = 8.0
_UNITS = {57.3: "degrees and radians", 100: "centimetres and metres", 1000: "millimetres and metres"}
_FEWEST_OF_A_TASK = 5
_MOST_TASKS = 500


def split_by_units(episodes: Sequence[AuditedEpisode], least_ratio: float) -> tuple[np.ndarray, float]:
    """(N,) true for the fewer episodes beside a gap of `least_ratio` in the numbers' size, and the ratio of sizes.

    The size is that of the robot's pose, or else of the actions. It is the median over the dimensions, so that an
    episode which leaves some joints at zero is not small.
    """
    pose = np.flatnonzero([is_robot_pose(name) for name in episodes[0].layout.state_names])
    numbers = extents([episode.state if len(pose) else episode.action for episode in episodes])
    lows, highs = numbers[..., pose] if len(pose) else numbers
    sizes = _levels(np.maximum(-lows, highs))
    ordered = np.sort(sizes)
    gaps = np.diff(ordered)
    if len(gaps) and gaps.max() >= np.log(least_ratio):
        larger = sizes > ordered[gaps.argmax()]
        group = larger if larger.mean() <= 0.5 else ~larger
        ranges = _levels(highs - lows)
        by_size, by_range = (np.median(levels[group]) - np.median(levels[~group]) for levels in (sizes, ranges))
        if abs(by_size - by_range) < np.log(4):  # a unit scales the motion as it does the place
            return group, float(np.exp(by_size))
    return np.zeros(len(episodes), bool), 1.0


def _levels(measures: np.ndarray) -> np.ndarray:
    """(N,) from each episode's (W,), the logarithm of its typical ratio to the others'. Zeros do not count."""
    with np.errstate(invalid="ignore", divide="ignore"):
        logarithms = np.ma.masked_invalid(np.log(measures))
    return np.ma.median(logarithms - np.ma.median(logarithms, axis=0), axis=1).filled(0)


def find_other_units(peers: Peers, least_ratio: float) -> Iterator[Finding]:
    group, ratio = split_by_units(peers.episodes, least_ratio)
    if group.any():
        factor = max(ratio, 1 / ratio)
        like = [f", as between {units}" for size, units in _UNITS.items() if abs(np.log(factor / size)) < 0.25]
        reason = f"The numbers are {factor:.0f} times {'larger' if ratio > 1 else 'smaller'} than the others'"
        yield peers.group_finding(group, f"{reason}{''.join(like)}.", value=factor)


def find_moved_zeros(peers: Peers, least_shift: float) -> Iterator[Finding]:
    """A joint's whole course lies apart from the others', by one amount, of `least_shift` times its range or more."""
    dimensions = peers.pose[~peers.state_rotations.wrapping[peers.pose]]
    # Where it starts, its least and greatest value, and where it ends.
    starts, ends = ([state[at] for state in peers.states] for at in (0, -1))
    marks = np.stack([starts, peers.state_rotations.lows, peers.state_rotations.highs, ends], axis=1)
    reaches = np.median(marks[:, 2] - marks[:, 1], axis=0)
    found = []
    for dimension in dimensions.tolist():
        levels = marks[:, :, dimension].mean(1)
        ordered = np.sort(levels)
        above = levels > ordered[np.diff(ordered).argmax()]
        group = above if above.mean() <= 0.5 else ~above
        if group.sum() < 2:
            continue
        shifts = np.median(marks[group, :, dimension], axis=0) - np.median(marks[~group, :, dimension], axis=0)
        shift = float(np.median(shifts))
        apart = np.diff(ordered).max() > max(4 * levels[~group].std(), 4 * levels[group].std())
        # A joint that is hardly used may rest anywhere.
        large = abs(shift) > least_shift * max(reaches[dimension], np.median(reaches[dimensions]))
        if apart and large and abs(shifts - shift).max() < 0.35 * abs(shift):
            found.append((group, dimension, shift))
    for same in group_by(found, lambda each: each[0].tobytes()):
        moves = " and ".join(f"{peers.layout.state_names[dimension]} by {shift:+.3g}" for _, dimension, shift in same)
        reason = f"From start to end, the state is shifted against the others': {moves}. A zero may have moved."
        group, dimension, shift = same[0]
        yield peers.group_finding(group, reason, value=abs(shift) / reaches[dimension], shown_by=("state", dimension))


def find_wrong_tasks(peers: Peers, least_ratio: float) -> Iterator[Finding]:
    """Its course is a usual one for another task, and `least_ratio` times as far from its own task's."""
    tasks = group_by(range(len(peers)), lambda position: peers.episodes[position].task)
    tasks = sorted((task for task in tasks if len(task) >= _FEWEST_OF_A_TASK), key=len)[-_MOST_TASKS:]
    if len(tasks) < 2:
        return
    scale = peers.state_scale[peers.pose]
    courses = np.array([(resample(state[:, peers.pose], 16) / scale).ravel() for state in peers.states])
    distances = cdist(courses, [np.median(courses[task], axis=0) for task in tasks])
    usual = np.array([np.median(distances[task, number]) for number, task in enumerate(tasks)])
    nearest = distances.argmin(1)
    for number, task in enumerate(tasks):
        to_labelled, to_nearest = distances[task, number], distances[task].min(1)
        wrong = (to_labelled > least_ratio * np.maximum(to_nearest, usual[number])) & (
            to_nearest < 2 * usual[nearest[task]]
        )
        for other in np.unique(nearest[task][wrong]).tolist():
            members = np.isin(np.arange(len(peers)), np.array(task)[wrong]) & (nearest == other)
            label, likelier = (peers.episodes[tasks[each][0]].task for each in (number, other))
            reason = f"The label is {label!r}, but the robot moves as it does in {likelier!r}."
            ratio = float(np.median(distances[members, number] / distances[members, other].clip(1e-9)))
            yield peers.group_finding(members, reason, value=ratio)
