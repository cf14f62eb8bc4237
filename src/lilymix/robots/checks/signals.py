"""Small measures of series that several checks share."""

from collections.abc import Sequence

import numpy as np

from lilymix.robots.statistics import quantiles


def pooled(episodes: Sequence[np.ndarray], most: int = 200_000) -> np.ndarray:
    """(N, W) an even sample of the steps of all episodes."""
    stride = 1 + sum(map(len, episodes)) // most
    return np.concatenate([values[::stride].T for values in episodes], axis=1, dtype=np.float64).T


def spread(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """(W,) each dimension's deviation, which a few wild values do not inflate. Infinite for a constant one."""
    sample = pooled(episodes)
    if not sample.size:
        return np.ones(sample.shape[1])
    tamed = sample.clip(*quantiles(sample, [0.002, 0.998])).std(0)
    return np.where(tamed > np.maximum(1e-8, 1e-4 * np.abs(sample).mean(0)), tamed, np.inf)


def is_noise(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """(W,) true for a dimension that is constant in each episode, or whose steps have little to do with each other.

    Consecutive values of pure noise differ by 1.4 of its deviations.
    """
    steps = sum(squares(values[1:] - values[:-1]) for values in episodes)
    return np.asarray(steps >= 0.9**2 * sum(squares(centred(values)) for values in episodes))


# An audit calls the next few for every episode, and NumPy's own functions spend longer on their options than on one.
def squares(values: np.ndarray) -> np.ndarray:
    """(W,) the sum of the squares of each column of (T, W)."""
    return np.vecdot(values.T, values.T)


def centred(values: np.ndarray) -> np.ndarray:
    return values - np.add.reduce(values) / max(len(values), 1)


def deviations(values: np.ndarray) -> np.ndarray:
    """(W,) the standard deviation of each column of (T, W)."""
    return np.sqrt(squares(centred(values)) / len(values))


def norms(values: np.ndarray) -> np.ndarray:
    """(T,) the length of each row of (T, W)."""
    return np.sqrt(np.add.reduce(values * values, 1))


def rows_at(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """`values[steps]`, with each dimension's steps still side by side."""
    return values.T.take(steps, 1).T


def extents(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """(2, N, W) the least and the greatest value of each dimension in each episode."""
    return np.array([[extreme.reduce(values) for values in episodes] for extreme in (np.minimum, np.maximum)])


def largest_changes(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """(W,) the most by which each dimension changes from one step to the next."""
    return np.max([abs(values[1:] - values[:-1]).max(0, initial=0) for values in episodes], axis=0)


def moving_median(values: np.ndarray) -> np.ndarray:
    """Of the five steps around each of (T, W)."""
    padded = np.empty((len(values) + 4, values.shape[1]), values.dtype, "F")
    padded[:2], padded[2:-2], padded[-2:] = values[0], values, values[-1]
    line = padded.ravel("F")
    lower, higher = np.minimum(line[:-2], line[1:-1]), np.maximum(line[:-2], line[1:-1])
    # Of four steps, neither the least nor the greatest can be the median of five.
    first, second = np.maximum(lower[:-2], lower[2:]), np.minimum(higher[:-2], higher[2:])
    line[:-4] = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), line[4:]))
    return padded[:-4]


def moving_range(values: np.ndarray, window: int) -> np.ndarray:
    """(T - window + 1, W) the range of (T, W) in each `window` of steps."""
    lows = highs = values
    covered = 1
    while covered < window:
        shift = min(covered, window - covered)
        lows, highs = np.minimum(lows[shift:], lows[:-shift]), np.maximum(highs[shift:], highs[:-shift])
        covered += shift
    return highs - lows


def robust_z(values: np.ndarray, least_spread: float) -> np.ndarray:
    """How far above the usual each of `values` (N,) lies, in robust deviations of at least `least_spread`.

    The usual is the middle of the densest half, and the deviation is that of the values below it. So both hold even
    if a third of the values are faulty and high.
    """
    ordered = np.sort(values)
    half = len(values) // 2 + 1
    widths = ordered[half - 1 :] - ordered[: len(values) - half + 1]
    firsts = np.flatnonzero(widths <= 1.15 * widths.min())
    usual = ordered[firsts + half // 2].mean()
    below = usual - values[values <= usual]
    return (values - usual) / max(1.48 * np.median(below) if len(below) else 0, least_spread)


def runs(mask: np.ndarray) -> np.ndarray:
    """(R, 2) the start and stop of each run of true values."""
    padded = np.concatenate([[False], mask, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def longest_run(mask: np.ndarray) -> tuple[int, int]:
    edges = runs(mask)
    return tuple(edges[np.diff(edges).argmax()].tolist()) if len(edges) else (0, 0)


def resample(values: np.ndarray, points: int) -> np.ndarray:
    """(points, W) the course of `values` (T, W) from the first step to the last."""
    places = np.linspace(0, len(values) - 1, points)
    before = places.astype(int)
    return values[before] + (places - before)[:, None] * (values[np.ceil(places).astype(int)] - values[before])


def changes(values: np.ndarray) -> np.ndarray:
    """(T, W) the change to the next step; 0 at the last."""
    result = np.empty_like(values)
    np.subtract(values[1:], values[:-1], out=result[:-1])
    result[-1:] = 0
    return result


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(D,) between the columns of two arrays (T, D). 0 where either is constant."""
    first, second = centred(first), centred(second)
    return np.vecdot(first.T, second.T) / np.sqrt(squares(first) * squares(second) + 1e-6)


def aligned(leading: np.ndarray, following: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step of `leading` beside that of `following`, `lag` steps later."""
    steps = max(len(leading) - abs(lag), 0)
    return leading[max(-lag, 0) :][:steps], following[max(lag, 0) :][:steps]


class LagCurve:
    """The correlation of two series (T, D) at each lag of the second behind the first, up to `reach` steps either way.

    It is taken over the steps that overlap. Over all steps, a smooth motion would fit best at 0 whatever its lag.
    """

    def __init__(self, leading: np.ndarray, following: np.ndarray, reach: int) -> None:
        steps, width = leading.shape
        margin = reach + 1
        self.lags = np.arange(-margin, margin + 1)
        counts = np.maximum(steps - abs(self.lags), 1)
        # With the columns laid end to end, and zeros between them, one pass gives the products at every lag.
        padded = np.zeros((2, width, steps + 2 * margin), leading.dtype)
        padded[0, :, margin:-margin], padded[1, :, margin:-margin] = leading.T, following.T
        products = np.correlate(padded[1].ravel(), padded[0].ravel()[margin:-margin])
        sums = _window_sums(padded, steps)
        powers = _window_sums(np.add.reduce(padded * padded, 1), steps) - np.add.reduce(sums * sums, 1) / counts
        together = np.add.reduce(sums[0, :, ::-1] * sums[1]) / counts
        self.fits = (products - together) / np.sqrt(np.maximum(powers[0, ::-1] * powers[1], 1e-4))

        best = 1 + int(self.fits[1:-1].argmax())
        before, self.fit, after = self.fits[best - 1 : best + 2].tolist()
        fraction = (before - after) / min(2 * (before - 2 * self.fit + after), -1e-9)
        self.lag = float(self.lags[best]) + max(-0.5, min(0.5, fraction))

    def at(self, lag: float) -> float:
        return float(np.interp(lag, self.lags, self.fits))


def _window_sums(values: np.ndarray, window: int) -> np.ndarray:
    """Over each `window` of the last axis, which is not much longer than that."""
    first = np.add.reduce(values[..., :window], -1, keepdims=True)
    shifts = values[..., window:] - values[..., :-window]
    return np.concatenate([first, shifts], axis=-1, dtype=np.float64).cumsum(-1)
