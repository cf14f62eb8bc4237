"""A value that is not finite, or that leaps, as where a sensor glitched or a piece of the recording is missing."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from lilymix.robots.action_kinds import Steps
from lilymix.robots.checks.peers import EpisodeFault, Flagged, Peers

# Of the range that a dimension covers in an episode. A person can flick a control.
_LEAST_JUMP = {"state": 0.25, "action": 0.55}
_LEAST_DEVIATIONS = 1.6
_RATIO = 4


def find_non_finite(episodes: Sequence[Steps]) -> Flagged:
    for episode, steps in enumerate(episodes):
        for part, values in zip(("action", "state"), steps, strict=True):
            if len(places := np.argwhere(~np.isfinite(values))):
                step, dimension = places[0].tolist()
                reason = f"Its {part} is NaN or infinite in {len(places):,} places, first at step {step}."
                yield (
                    episode,
                    EpisodeFault("not finite", reason, step, int(places[-1, 0]) + 1, shown_by=(part, dimension)),
                )


def find_jumps(peers: Peers) -> Flagged:
    """A dimension that jumps in many episodes, such as a switch, is meant to. A tremor is no jump."""
    for part, episodes, names in (
        ("state", peers.states, peers.state_names),
        ("action", peers.actions, peers.action_names),
    ):
        if not names:
            continue
        leaps = (np.sort(_leaps(values), axis=0) for values in episodes)
        tremor, largest = np.array([own[[(len(own) - 1) * 9 // 10, -1]] for own in leaps]).transpose(1, 0, 2)
        ranges = np.array([np.ptp(_median_filter(values), axis=0) for values in episodes])  # without their glitches
        wide = np.quantile(ranges, 0.9, axis=0)
        used = ranges >= 0.25 * wide
        usual = np.array([np.quantile(own[some], 0.6) for own, some in zip(largest.T, used.T, strict=True)])
        least = np.maximum(_LEAST_JUMP[part] * wide, _LEAST_DEVIATIONS * getattr(peers, f"{part}_scale"))
        excess = largest / np.maximum(least, _RATIO * np.maximum(usual, tremor))
        for episode in np.flatnonzero((excess > 1).any(1)).tolist():
            dimension = int(excess[episode].argmax())
            step = int(_leaps(episodes[episode])[:, dimension].argmax())
            before, after = episodes[episode][step : step + 2, dimension]
            reason = (
                f"The {part} {names[dimension]} jumps from {before:.4g} to {after:.4g} at step {step + 1}; the largest "
                f"jump in an episode is usually {usual[dimension]:.2g}."
            )
            yield episode, EpisodeFault("jump", reason, step, step + 2, shown_by=(part, dimension))


def _leaps(values: np.ndarray) -> np.ndarray:
    """(T, W) the part of each change that the changes around it do not account for."""
    changes = np.diff(values, axis=0, append=values[-1:])
    changes[0] = 0  # many recorders begin with a stale reading
    return abs(changes - _median_filter(changes))


def _median_filter(values: np.ndarray) -> np.ndarray:
    """Over five steps of (T, W). SciPy is many times faster in one dimension, so the columns are laid end to end."""
    padded = np.concatenate([values[:1], values[:1], values, values[-1:], values[-1:]]).T
    return median_filter(padded.ravel(), 5).reshape(padded.shape).T[2:-2]
