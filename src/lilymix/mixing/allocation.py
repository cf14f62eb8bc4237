"""Re-Mix's subsets: how a budget of steps is divided among domains, and which episodes fill each share."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike


def allocate(weights: Mapping[str, float], sizes: Mapping[str, int], budget: float) -> dict[str, float]:
    """The steps that each domain of `sizes` gets out of `budget`, given `weights` that sum to 1.

    A domain gets its weight's share of the budget, or all that it has if that is less. What is left over is shared
    equally among the domains with room, again and again. A domain of weight zero gets nothing, so the total falls
    short of the budget when the others hold too little.
    """
    quotas = {name: min(float(size), weights[name] * budget) for name, size in sizes.items()}
    remainder = max(budget - sum(quotas.values()), 0.0)
    # Serving the domain with the least room first gives the outcome of the repeated sharing in one pass.
    waiting = sorted((name for name in sizes if weights[name] > 0), key=lambda name: sizes[name] - quotas[name])
    for served, name in enumerate(waiting):
        topped_up = min(float(sizes[name]), quotas[name] + remainder / (len(waiting) - served))
        remainder = max(remainder - (topped_up - quotas[name]), 0.0)
        quotas[name] = topped_up
    return quotas


def repeat_episodes(lengths: np.ndarray, weights: np.ndarray, quota: float, rng: np.random.Generator) -> np.ndarray:
    """How often to take each episode, in proportion to its weight, so that their steps come nearest to `quota`.

    Copies are dealt out as Sainte-Laguë deals seats, and chance decides between equals.
    """
    most = np.ceil(weights * quota / (weights @ lengths)).astype(int) + 1
    episodes = rng.permutation(len(lengths))
    copies = np.repeat(episodes, most[episodes])
    earlier = np.concatenate([np.arange(count) for count in most[episodes]])
    dealt = copies[np.argsort((earlier + 0.5) / weights[copies], kind="stable")]
    taken = np.argmin(np.abs(np.cumsum(lengths[dealt]) - quota)) + 1
    return np.bincount(dealt[:taken], minlength=len(lengths))


def draw_episodes(
    lengths: Sequence[int] | np.ndarray, quota: float, rng: np.random.Generator, scores: ArrayLike | None = None
) -> np.ndarray:
    """Sorted positions in `lengths` of whole episodes, drawn at random until their steps come nearest to `quota`.

    With `scores`, the best go first and chance decides between equals. A positive quota gets at least one episode.
    From the same generator state, a larger quota extends a smaller one.
    """
    order = rng.permutation(len(lengths))
    if scores is not None:
        order = order[np.argsort(-np.asarray(scores)[order], kind="stable")]
    if quota <= 0 or not len(order):
        return order[:0]
    totals = np.cumsum(np.asarray(lengths)[order])
    return np.sort(order[: np.argmin(np.abs(totals - quota)) + 1])
