"""What an episode's own record shows: a failure, values that are not numbers, and arrays that were never filled."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from lilymix.robots.checks.episodes import AuditedEpisode, group_by
from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers, is_robot_pose
from lilymix.robots.checks.signals import pooled


def find_failures(peers: Peers, _: float) -> Iterator[Finding]:
    for episodes in group_by(peers.episodes, lambda episode: episode.layout.source):
        if _tells_failures(episodes):
            reason = f"Its source records it as a failure, by {episodes[0].layout.success_from}."
            yield from (Finding([episode], reason) for episode in episodes if episode.success is False)


def find_no_success(peers: Peers, _: float) -> Iterator[Finding]:
    for episodes in group_by(peers.episodes, lambda episode: episode.layout.source):
        if not _tells_failures(episodes) and any(episode.success is False for episode in episodes):
            flag = episodes[0].layout.success_from
            yield Finding(episodes, f"By {flag}, no episode succeeds. So it is taken as never filled in.")


def _tells_failures(episodes: list[AuditedEpisode]) -> bool:
    """A flag that is never raised may be a mere default. A folder such as `failure/` was somebody's choice."""
    return any(episode.success for episode in episodes) or (episodes[0].layout.success_from or "").endswith("/")


def find_non_finite(peers: Peers, _: float) -> Iterator[Finding]:
    for episode in peers.episodes:
        for part, values in ("action", episode.action), ("state", episode.state):
            if not np.isfinite(values).all():
                places = np.argwhere(~np.isfinite(values)).tolist()
                step, dimension = places[0]
                reason = f"Its {part} is NaN or infinite in {len(places):,} places, first at step {step}."
                yield Finding([episode], reason, len(places), (step, places[-1][0] + 1), (part, dimension))


def find_wild_values(peers: Peers, ratio: float) -> Iterator[Finding]:
    """A value `ratio` times any usual one, as a driver writes on an error. It would swamp the statistics."""
    pose = np.flatnonzero([is_robot_pose(name) for name in peers.layout.state_names])
    # A switch may be 0 or 255 beside small motions, and seldom be used.
    actions = np.flatnonzero([len(np.unique(column)) > 2 for column in pooled(peers.raw_actions, 20_000).T])
    for part, episodes, dimensions in ("action", peers.raw_actions, actions), ("state", peers.raw_states, pose):
        sizes = [abs(values[:, dimensions]).max(1, initial=0) for values in episodes]
        for size in sizes:
            size[~np.isfinite(size)] = 0
        levels, largest = np.array([np.sort(size).take(((len(size) - 1) * 9 // 10, -1)) for size in sizes]).T
        usual = np.maximum(levels, np.median(largest) if len(peers) > 2 else 0)
        for position in np.flatnonzero((usual > 0) & (largest / ratio > usual)).tolist():
            step = int(sizes[position].argmax())
            dimension = int(dimensions[abs(episodes[position][step, dimensions]).argmax()])
            reason = (
                f"Its {part} {getattr(peers.layout, f'{part}_names')[dimension]} is "
                f"{episodes[position][step, dimension]:.4g} at step {step}, where up to {usual[position]:.3g} is usual."
            )
            excess = float(largest[position]) / float(usual[position])
            yield peers.finding(position, reason, (step, step + 1), value=excess, shown_by=(part, dimension))


def find_zeroed(peers: Peers, threshold: float) -> Iterator[Finding]:
    """All the actions, or an array of the robot's pose that is zero in under `threshold` of the others' steps.

    An absent object, a velocity, or an arm that rests at its zero may be zero throughout.
    """
    for episode in peers.episodes:
        if not episode.action.any():
            yield Finding([episode], "Every one of its actions is zero.", shown_by=("action", 0))
    names = peers.layout.state_names
    arrays = group_by(range(len(names)), lambda dimension: _array_name(names[dimension]))
    for dimensions in arrays:
        name = _array_name(names[dimensions[0]])
        if len(dimensions) < 2 or not is_robot_pose(name):
            continue
        zero: list[Any] = [~state[:, dimensions].any(1) for state in peers.raw_states]
        filled = [steps for steps in zero if not steps.all()]
        if filled and np.concatenate(filled).mean() < threshold and np.mean([steps[0] for steps in filled]) < 0.5:
            for position in (position for position, steps in enumerate(zero) if steps.all()):
                reason = f"Its {name} is zero at every step, and is filled in {len(filled):,} other episodes."
                yield peers.finding(position, reason, shown_by=("state", dimensions[0]))


def find_padding(peers: Peers, _: float) -> Iterator[Finding]:
    for position, (action, state) in enumerate(zip(peers.raw_actions, peers.raw_states, strict=True)):
        if state.shape[1] > 1 and state[0].any() and not state[-1].any() and not action[-1].any():
            start = int(np.flatnonzero(state.any(1) | action.any(1))[-1]) + 1
            yield peers.finding(position, f"Its last {len(state) - start:,} steps are all zeros.", (start, len(state)))


def find_wraps(peers: Peers, _: float) -> Iterator[Finding]:
    for part, rotations, names in (
        ("action", peers.action_rotations, peers.layout.action_names),
        ("state", peers.state_rotations, peers.layout.state_names),
    ):
        for (what, dimension), steps in rotations.breaks.items():
            reason = f"{what.format(names[dimension])} in the {part}. "
            reason += "The recording is sound, but a policy may learn better from numbers that do not leap."
            yield Finding([peers.episodes[position] for position in steps], reason, shown_by=(part, dimension))


def _array_name(dimension_name: str) -> str:
    """`obs/eef_pos` of `obs/eef_pos[2]`. Dimensions that have names of their own count as one array."""
    return match[1] if (match := re.fullmatch(r"(.*)\[\d+\]", dimension_name)) else "state"
