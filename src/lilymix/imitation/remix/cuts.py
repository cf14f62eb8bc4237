"""Let Group DRO move a weight only as far as another cut of the same data would agree.

Each domain is cut into consecutive parts, which the proxy run weighs separately. How much the parts of one domain
disagree is how much of a difference between domains could be chance.
"""

import math

import numpy as np
import scipy.stats

from lilymix.imitation.remix.signals import CONFIDENCE

MOST_CUTS, FEWEST_CUTS = 6, 3
# All parts of a domain share one embedding and one scale, whose luck with the seed moves them together by this much.
SEED_NOISE = math.log(1.1)


def cut_domains(domains: np.ndarray, count: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """For sorted `domains` (N,): the part of each example (N,), and the domain of each part (P,)."""
    sizes = np.bincount(domains, minlength=count)
    cuts = np.minimum(sizes, np.clip(batch_size // (4 * count), FEWEST_CUTS, MOST_CUTS))
    within = np.arange(len(domains)) - (np.cumsum(sizes) - sizes)[domains]
    return (np.cumsum(cuts) - cuts)[domains] + within * cuts[domains] // sizes[domains], np.repeat(
        np.arange(count), cuts
    )


def sure_moves(prior: np.ndarray, learned: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """(D,) the part of each domain's log change of weight that is sure, from the weights (P,) of its parts."""
    moves, drawn = np.zeros(owners.max() + 1), np.unique(owners[prior > 0])
    for domain in drawn:
        before, after = prior[owners == domain], learned[owners == domain]
        if len(before) > 1:
            quantile = scipy.stats.t.ppf(1 - (1 - CONFIDENCE) / 2 / len(drawn), len(before) - 1)
            margin = quantile * scipy.stats.sem(np.log(after / before)) + SEED_NOISE
            move = math.log(after.sum() / before.sum())
            moves[domain] = math.copysign(max(abs(move) - margin, 0), move)
    return moves
