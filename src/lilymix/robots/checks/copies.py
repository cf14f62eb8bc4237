"""Copies, which count twice and are the most predictable data there is."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from lilymix.robots.checks.episodes import AuditedEpisode, group_by
from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.signals import spread

_PROJECTED = 10
_OUTLINE_POINTS = 8
_ROUNDING = 1e-5
_MOST_MISSES = 8  # a script's episodes all lie near each other, and a copy lies nearer still
_NEARER_THAN_MOTION = 0.1  # so that episodes in which the robot hardly moves are not all copies
# Consecutive values of noise differ by 1.4 of its deviations, and those of two takes' smooth difference by far less.
_NOISY = 1.0
_OTHER_SCENE = 12  # grey levels
_FEWEST_EXCERPTED = 20  # distinct steps; fewer can recur by chance, as a few discrete commands do


def find_copies(peers: Peers, most_distance: float) -> Iterator[Finding]:
    """Of equal `standing`, the smoothest is the original, since noise and rounding roughen a copy. Of exact copies, the
    first in the training split is."""
    scales = {}
    for episodes in group_by(peers.episodes, lambda episode: episode.layout.source):
        scales[episodes[0].layout.source] = np.concatenate(
            [spread([episode.action for episode in episodes]), spread([episode.state for episode in episodes])]
        )
    copies = [
        finding
        for episodes in group_by(peers.episodes, lambda episode: (len(episode), episode.task))
        if len(episodes) > 1
        for finding in _copies(episodes, scales, most_distance)
    ]
    yield from copies
    copied = {finding.episodes[0] for finding in copies}
    yield from _excerpts([episode for episode in peers.episodes if episode not in copied])


def _excerpts(episodes: Sequence[AuditedEpisode]) -> Iterator[Finding]:
    """Episodes whose every step is exactly one of another's, as after trimming it or keeping every other step."""
    steps = list(map(_step_hashes, episodes))
    counts = np.array([len(hashes) for hashes in steps])
    hashes, owners = np.concatenate(steps), np.repeat(np.arange(len(episodes)), counts)
    order = hashes.argsort()
    hashes, owners = hashes[order], owners[order]
    differs = hashes[1:] != hashes[:-1]
    has_own_step = np.zeros(len(episodes), bool)
    has_own_step[owners[np.append(True, differs) & np.append(differs, True)]] = True

    def rank(position: int) -> tuple[int, int, int, int]:
        return episodes[position].standing, -counts[position], len(episodes[position]), position

    for position in np.flatnonzero(~has_own_step & (counts >= _FEWEST_EXCERPTED)).tolist():
        excerpt = episodes[position]
        starts, stops = (hashes.searchsorted(steps[position], side) for side in ("left", "right"))
        rarest = (stops - starts).argmin()
        for other in sorted(owners[starts[rarest] : stops[rarest]].tolist(), key=rank):
            if other == position:
                break
            original = episodes[other]
            if _same_setting(original, excerpt) and np.isin(steps[position], steps[other]).all():
                yield Finding([excerpt], f"It repeats steps of episode {original.index} of {original.domain}.", 0.0)
                break


def _step_hashes(episode: AuditedEpisode) -> np.ndarray:
    """Of its distinct steps, sorted. `np.unique` takes several times as long."""
    bits = episode.numbers.astype(np.float32, copy=False).view(np.uint32)
    hashes = np.sort(bits.astype(np.uint64) @ _multipliers(bits.shape[1]))
    return hashes[np.append(True, hashes[1:] != hashes[:-1])]


@cache
def _multipliers(width: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64)


def _same_setting(original: AuditedEpisode, excerpt: AuditedEpisode) -> bool:
    """Their sampled frames are of different steps, so only the backgrounds are compared."""
    for camera in original.cameras.keys() & excerpt.cameras.keys():
        first, second = (np.median(episode.cameras[camera].samples, axis=0) for episode in (original, excerpt))
        if np.quantile(abs(first - second), 0.75) > _OTHER_SCENE:
            return False
    return original.task == excerpt.task


def _copies(episodes: Sequence[AuditedEpisode], scales: dict[str, np.ndarray], most: float) -> Iterator[Finding]:
    """Distances are in the deviations of the original's source, so no other source bears on them. A tree over a
    projection finds the candidates without an all-pairs search."""
    firsts = np.linspace(0, len(episodes[0]), min(_OUTLINE_POINTS, len(episodes[0])), endpoint=False).astype(int)
    counts = np.diff(firsts, append=len(episodes[0]))[:, None]
    outlines = np.array([np.add.reduceat(episode.numbers, firsts) / counts for episode in episodes], np.float32)
    projection = np.random.default_rng(0).normal(
        0, (_PROJECTED * outlines[0].size) ** -0.5, (*outlines.shape[1:], _PROJECTED)
    )
    near: dict[int, tuple[KDTree, np.ndarray]] = {}
    for positions in group_by(range(len(episodes)), lambda position: episodes[position].layout.source):
        scale = scales[episodes[positions[0]].layout.source]
        tree = KDTree(np.tensordot(outlines, projection / scale[:, None]))
        lonely = np.isinf(tree.query(tree.data[positions], [2], distance_upper_bound=2 * most)[0][:, 0])
        near |= {position: (tree, scale) for position, alone in zip(positions, lonely, strict=True) if not alone}

    def rank(position: int) -> tuple[int, float, bool]:
        values = episodes[position].numbers
        bends = abs(np.diff(values, 2, axis=0)) / values.std(0).clip(1e-12)
        # The root lets small, steady noise count.
        return episodes[position].standing, np.sqrt(bends).sum(), episodes[position].held_out

    undecided = np.ones(len(episodes), bool)
    for position in sorted(sorted(near), key=rank):
        if not undecided[position]:
            continue
        undecided[position] = False
        tree, scale = near[position]
        original = episodes[position]
        misses = 0
        for other in _nearest(tree, position, 2 * most):
            if undecided[other] and (distance := _distance(original, episodes[other], scale)) <= most:
                undecided[other] = False
                how = f"but for noise of {distance:.2%} of a standard deviation" if distance > _ROUNDING else "exactly"
                reason = f"It repeats episode {original.index} of {original.domain}, {how}."
                yield Finding([episodes[other]], reason, distance)
            elif (misses := misses + 1) > _MOST_MISSES:
                break


def _nearest(tree: KDTree, position: int, radius: float) -> Iterator[int]:
    """The others within `radius`, the nearest first."""
    seen = {position}
    count = 2 * _MOST_MISSES
    while True:
        found = tree.query(tree.data[position], count, distance_upper_bound=radius)[1].tolist()
        yield from (other for other in found if other not in seen and other < tree.n)
        if found[-1] == tree.n:
            return
        seen.update(found)
        count *= 4


def _distance(original: AuditedEpisode, other: AuditedEpisode, scale: np.ndarray) -> float:
    """Infinite unless they differ by noise alone. A script repeats a motion closely, or in another scene."""
    for camera in original.cameras.keys() & other.cameras.keys():
        difference = original.cameras[camera].samples.astype(int) - other.cameras[camera].samples
        if np.quantile(abs(difference), 0.99) > _OTHER_SCENE:
            return np.inf
    if not (live := np.isfinite(scale)).any():
        return 0.0 if np.array_equal(original.numbers, other.numbers) else np.inf
    values = original.numbers[:, live] / scale[live]
    difference = other.numbers[:, live] / scale[live] - values
    distance = float(np.sqrt((difference**2).mean()))
    if distance <= _ROUNDING:
        return distance
    is_slight = distance < _NEARER_THAN_MOTION * np.sqrt(values.var(0).mean())
    # Rounding leaves the same error for as long as a value rests, so only the steps that change count.
    changing = np.diff(values, axis=0) != 0
    is_noise = (np.diff(difference, axis=0)[changing] ** 2).sum() > _NOISY**2 * (difference[1:][changing] ** 2).sum()
    return distance if is_slight and is_noise else np.inf
