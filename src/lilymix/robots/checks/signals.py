"""Small measures of series that several checks share."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def pooled(episodes: Sequence[np.ndarray], most: int = 200_000) -> np.ndarray:
    """(N, W) an even sample of the steps of all episodes."""
    stride = 1 + sum(map(len, episodes)) // most
    return np.concatenate([values[::stride] for values in episodes]).astype(np.float64)


def spread(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """(W,) each dimension's deviation, which a few wild values do not inflate. Infinite for a constant one."""
    sample = pooled(episodes)
    if not sample.size:
        return np.ones(sample.shape[1])
    tamed = sample.clip(*np.quantile(sample, [0.002, 0.998], axis=0)).std(0)
    return np.where(tamed > np.maximum(1e-8, 1e-4 * np.abs(sample).mean(0)), tamed, np.inf)


def is_noise(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """(W,) true for a dimension that is constant in each episode, or whose steps have little to do with each other.

    Consecutive values of pure noise differ by 1.4 of its deviations.
    """
    steps = sum((np.diff(values, axis=0) ** 2).sum(0) for values in episodes)
    return np.asarray(steps >= 0.9**2 * sum(len(values) * values.var(0) for values in episodes))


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
    result = np.zeros_like(values)
    np.subtract(values[1:], values[:-1], out=result[:-1])
    return result


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(D,) between the columns of two arrays (T, D). 0 where either is constant."""
    first, second = (values - values.sum(0) / max(len(values), 1) for values in (first, second))
    return (first * second).sum(0) / np.sqrt((first**2).sum(0) * (second**2).sum(0) + 1e-6)


def aligned(leading: np.ndarray, following: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step of `leading` beside that of `following`, `lag` steps later."""
    steps = max(len(leading) - abs(lag), 0)
    return leading[max(-lag, 0) :][:steps], following[max(lag, 0) :][:steps]


class LagCurve:
    """The correlation of two series (T, D) at each lag of the second behind the first, up to `reach` steps either way.

    It is taken over the steps that overlap. Over all steps, a smooth motion would fit best at 0 whatever its lag.
    """

    def __init__(self, leading: np.ndarray, following: np.ndarray, reach: int) -> None:
        steps = len(leading)
        self.lags = np.arange(-reach - 1, reach + 2)
        counts = (steps - abs(self.lags)).clip(1)
        sums, squares = [], []
        for values, lags in ((leading, -self.lags), (following, self.lags)):
            moments = np.zeros((steps + 1, values.shape[1] + 1))
            np.cumsum(np.column_stack([values, (values**2).sum(1)]), axis=0, dtype=np.float64, out=moments[1:])
            overlap = moments[(steps + lags).clip(0, steps)] - moments[lags.clip(0, steps)]
            sums.append(overlap[:, :-1])
            squares.append(overlap[:, -1] - (sums[-1] ** 2).sum(1) / counts)
        padded = np.zeros((steps + len(self.lags) - 1, following.shape[1]), following.dtype)
        padded[reach + 1 :][:steps] = following
        products = np.einsum("ldt,td->l", sliding_window_view(padded, steps, axis=0), leading)
        self.fits = (products - (sums[0] * sums[1]).sum(1) / counts) / np.sqrt((squares[0] * squares[1]).clip(1e-4))

        best = 1 + int(self.fits[1:-1].argmax())
        before, self.fit, after = self.fits[best - 1 : best + 2].tolist()
        fraction = (before - after) / min(2 * (before - 2 * self.fit + after), -1e-9)
        self.lag = float(self.lags[best]) + max(-0.5, min(0.5, fraction))

    def at(self, lag: float) -> float:
        return float(np.interp(lag, self.lags, self.fits))
