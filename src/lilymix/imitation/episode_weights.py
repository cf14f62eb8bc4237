"""Within a domain: which episodes to draw more often, and which to put first in a subset.

Both are read from one table for each task. Its states are clustered into regions, and `dwell` (E, R) counts the steps
that each episode spends in each region.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from lilymix.imitation.selection import EpisodeSelection
from lilymix.robots.episode_table import action_digest
from lilymix.robots.statistics import evenly_spaced

REGIONS = 64
CLUSTERED_STEPS = 10_000
FEWEST_EPISODES = 10
PACE_POWER = 4
RARITY_POWER = 0.7
LEAST_WEIGHT, MOST_WEIGHT = 0.1, 2.5
MOST_ROUNDS = 500


def pace(dwell: np.ndarray) -> np.ndarray:
    """(E,) the steps that episodes usually need for the regions which this one crosses, over the steps that it took."""
    visited = dwell > 0
    return visited @ (dwell.sum(0) / visited.sum(0)) / dwell.sum(1)


def rarity(dwell: np.ndarray) -> np.ndarray:
    """(E,) higher for an episode whose regions few others visit."""
    visited = dwell > 0
    return visited @ visited.sum(0) ** -RARITY_POWER / visited.sum(1)


def cover_order(dwell: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """(E,) the episodes in the order in which each adds most to the cover of regions, for its cost (E,).

    A region counts by the steps that it usually takes to cross, and by the root of the number of episodes that visit
    it, so a stray one counts little. Each further visit to it adds less than the last.
    """
    visited = (dwell > 0).astype(np.float32)
    importance = (dwell.sum(0) / np.sqrt(visited.sum(0))).astype(np.float32)
    visits = np.zeros_like(importance)
    left = np.arange(len(dwell))
    order = []
    while len(left):
        gains = visited[left] @ (importance * (np.sqrt(visits + 1) - np.sqrt(visits))) / costs[left]
        best = np.argsort(-gains, kind="stable")[: math.ceil(len(dwell) / MOST_ROUNDS)]
        order.append(left[best])
        visits += visited[left[best]].sum(0)
        left = np.delete(left, best)
    return np.concatenate(order)


def weigh_episodes(selection: EpisodeSelection, name: str, review_weight: float) -> dict[str, float]:
    """By the digest of its actions, the weight of each kept training episode of a domain, unless that is 1."""
    listed = selection.kept.domains[name].episodes["train"]
    weights = np.ones(len(listed))
    for episodes, dwell in task_regions(selection, name, seed=0):
        paces, rarities = pace(dwell), rarity(dwell)
        merit = (paces / np.median(paces)) ** PACE_POWER * rarities / np.median(rarities)
        merit = merit.clip(LEAST_WEIGHT, MOST_WEIGHT)
        weights[episodes] = merit / np.average(merit, weights=dwell.sum(1))  # the task keeps its share
    for_review = {row.episode_index for row in selection.table.by_domain.get(name, ()) if row.verdict == "review"}
    weights[[index in for_review for index in listed.index]] *= review_weight
    digests = (action_digest(action) for action, _ in selection.kept.episodes(name))
    rounded = (float(f"{weight:.2g}") for weight in weights)
    return {digest: weight for digest, weight in zip(digests, rounded, strict=True) if weight != 1}


def cover_scores(selection: EpisodeSelection, name: str, seed: int) -> np.ndarray:
    """(E,) from 0 to 1. The episodes above any score cover the states best, and take an equal share of each task."""
    steps = np.array(selection.kept.domains[name].episodes["train"].steps)
    costs = steps / selection.weights_of(name)
    scores = np.random.default_rng(seed).random(len(steps))
    for episodes, dwell in task_regions(selection, name, seed):
        order = episodes[cover_order(dwell, costs[episodes])]
        scores[order] = 1 - (np.cumsum(steps[order]) - steps[order] / 2) / steps[order].sum()
    return scores


def task_regions(selection: EpisodeSelection, name: str, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each task of a domain that has a state and enough episodes: their positions (E,), and `dwell` (E, R)."""
    dataset = selection.kept
    domain = dataset.domains[name]
    if not domain.state_width:
        return
    offset, scale, live = domain.state_statistics.affine()
    if not live.any():
        return
    states = dataset.arrays(name)[1][dataset.trained_rows(name)]
    by_episode = np.split(states, np.cumsum(selection.trained_steps(name))[:-1])
    for episodes in _episodes_by_task(selection, name):
        if len(episodes) >= FEWEST_EPISODES:
            points = np.nan_to_num(
                (np.concatenate([by_episode[e] for e in episodes]) - offset) / scale, posinf=0, neginf=0
            )
            regions = _cluster(points[:, live], seed)
            owners = np.repeat(np.arange(len(episodes)), [len(by_episode[e]) for e in episodes])
            dwell = np.bincount(owners * REGIONS + regions, minlength=len(episodes) * REGIONS).reshape(-1, REGIONS)
            yield np.array(episodes), dwell[:, dwell.any(0)]


def _episodes_by_task(selection: EpisodeSelection, name: str) -> list[list[int]]:
    """An episode's task is that of its first step."""
    by_task = defaultdict(list)
    tables = selection.kept.tables(name, columns=["task", "frame_index"])
    tasks = (task for table in tables for task in table["task"].filter(table["frame_index"].to_numpy() == 0))
    for position, task in enumerate(tasks):
        by_task[task.as_py()].append(position)
    return list(by_task.values())


def _cluster(points: np.ndarray, seed: int) -> np.ndarray:
    """(N,) the region of each point."""
    sample = evenly_spaced(points, CLUSTERED_STEPS)
    with warnings.catch_warnings(action="ignore"):  # a cluster may end empty
        centres, _ = kmeans2(sample, min(REGIONS, len(sample)), 8, minit="points", seed=seed)
    return vq(points, centres)[0]
