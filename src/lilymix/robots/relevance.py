"""Find the dimensions of a wide state that bear on the actions. A small model learns the others by heart."""

from collections.abc import Sequence

import numpy as np

from lilymix.robots.action_kinds import Steps

NARROW = 32
_FEWEST_KEPT = 4
_SIGNIFICANT = 4.5  # standard errors: chance reaches it in about one of 100,000 pairs
_MOST_STRETCHES, _STRETCH = 400, 250


def relevant_states(episodes: Sequence[Steps]) -> np.ndarray:
    """(S,) true for each state dimension whose value or change goes with some action's, in episode after episode.

    A state of at most `NARROW` varying numbers is kept whole. With too few episodes to tell, the likeliest are kept.
    """
    varies = np.ptp([f(state, 0) for _, state in episodes for f in (np.min, np.max)], axis=0) > 0
    if varies.sum() <= NARROW:
        return varies
    stretches = [(a[i : i + _STRETCH], s[i : i + _STRETCH]) for a, s in episodes for i in range(0, len(a), _STRETCH)]
    stretches = stretches[:: 1 + len(stretches) // _MOST_STRETCHES]
    actions, states = (_centred([stretch[part] for stretch in stretches]) for part in (0, 1))
    total = squares = np.zeros((states[0].shape[1], actions[0].shape[1]))
    for action, state in zip(actions, states, strict=True):
        products = state.T @ action
        total, squares = total + products, squares + products**2
    errors = np.sqrt(np.maximum(squares - total**2 / len(stretches), 1e-30))
    evidence = (abs(total) / errors).max(1).reshape(2, -1).max(0) * varies
    fewest = _FEWEST_KEPT if len(stretches) >= 20 else NARROW
    return varies & (evidence >= min(_SIGNIFICANT, np.sort(evidence)[-fewest]))


def _centred(stretches: Sequence[np.ndarray]) -> list[np.ndarray]:
    """(T, 2 W) each stretch's values and their changes, less the mean of all."""
    both = [np.hstack([values, np.diff(values, axis=0, prepend=values[:1])]) for values in stretches]
    mean = sum(values.sum(0, dtype=np.float64) for values in both) / sum(map(len, both))
    return [values - np.float32(mean) for values in both]
