"""LeRobot draws steps uniformly, so weights become how many times each episode is written."""

from collections.abc import Mapping

import numpy as np

from lilymix.errors import LilymixError, format_list
from lilymix.fingerprints import stable_seed
from lilymix.mixing.allocation import repeat_episodes

# A share may miss its weight by two points, or by a tenth of the weight if that is less.
TOLERANCE, _RELATIVE_TOLERANCE = 0.02, 0.1
_NEGLIGIBLE = 0.0005
_GROWTH = 1.25


def choose_repeats(
    steps: Mapping[str, np.ndarray],
    within: Mapping[str, np.ndarray],
    weights: Mapping[str, float],
    total: int,
    fraction: float | None,
    seed: int,
) -> dict[str, np.ndarray]:
    """By domain, how often each episode is written, given their `steps` and their weights `within` the domain.

    `fraction` is of `total` steps. By default the size is that of the episodes, or as much more as whole episodes need
    to give the weights.
    """

    def draw(budget: float) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        repeats = {
            name: _repeat(steps[name], within[name], weights[name] * budget, stable_seed(seed, name))
            for name in weights
        }
        sizes = {name: int(repeats[name] @ steps[name]) for name in weights}
        shares = {name: size / max(1, sum(sizes.values())) for name, size in sizes.items()}
        return repeats, {name: share for name, share in shares.items() if abs(share - weights[name]) > tolerances[name]}

    most = TOLERANCE if fraction else TOLERANCE / 2
    tolerances = {name: np.clip(_RELATIVE_TOLERANCE * weight, _NEGLIGIBLE, most) for name, weight in weights.items()}
    budget = fraction * total if fraction else sum(int(lengths.sum()) for lengths in steps.values())
    repeats, missed = first = draw(budget)
    while missed:
        # Rounded as it is printed, so that the size which a refusal names will do.
        budget = float(f"{_GROWTH * budget / total:.2g}") * total
        repeats, missed = draw(budget)
    if fraction and first[1]:
        shares = format_list(f"{name} gets {share:.1%} for {weights[name]:.1%}" for name, share in first[1].items())
        raise LilymixError(
            f"At --fraction {fraction:g}, whole episodes cannot give the weights: {shares}. Use {budget / total:g}."
        )
    return repeats


def _repeat(lengths: np.ndarray, weights: np.ndarray, quota: float, seed: int) -> np.ndarray:
    """None at all, where that is nearer to the quota than one episode is."""
    repeats = repeat_episodes(lengths, weights, quota, np.random.default_rng(seed))
    return repeats * (repeats @ lengths < 2 * quota)
