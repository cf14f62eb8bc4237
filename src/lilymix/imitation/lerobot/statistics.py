"""The statistics by which LeRobot normalises, of the rows as they are written."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_QUANTILES = (1, 10, 50, 90, 99)


@dataclass(frozen=True)
class Summary:
    """Exact moments and bounds, each (D,), and a `sample` (N, D) for quantiles."""

    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    least: np.ndarray
    most: np.ndarray
    sample: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, repeats: int = 1, sampled: float = 1, rng: np.random.Generator | None = None
    ) -> "Summary":
        exact, sample = values.astype(np.float64), values
        if rng is not None:
            sample = np.repeat(values, rng.binomial(repeats, sampled, len(values)), axis=0)
        return cls(np.array(len(values) * repeats), exact.mean(0), exact.var(0), exact.min(0), exact.max(0), sample)

    def __add__(self, other: "Summary") -> "Summary":
        share, gap = other.count / (self.count + other.count), other.mean - self.mean
        return Summary(
            self.count + other.count,
            self.mean + share * gap,
            (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap**2,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
            np.concatenate([self.sample, other.sample]),
        )

    def to_lists(self) -> list[Any]:
        return [values.tolist() for values in vars(self).values()]

    @classmethod
    def from_lists(cls, lists: list[Any]) -> "Summary":
        *exact, sample = map(np.array, lists)
        return cls(*exact, sample.reshape(-1, len(exact[1])))  # type: ignore[call-arg]


def describe(summary: Summary, steps: int, is_video: bool) -> dict[str, list[Any]]:
    """One feature's entry of meta/stats.json. A video's values are (3, 1, 1)."""
    values = {"min": summary.least, "max": summary.most, "mean": summary.mean, "std": np.sqrt(summary.variance)}
    quantiles = np.percentile(summary.sample.astype(np.float64), _QUANTILES, axis=0)
    values |= {f"q{level:02d}": row for level, row in zip(_QUANTILES, quantiles, strict=True)}
    return {name: (row[:, None, None] if is_video else row).tolist() for name, row in values.items()} | {
        "count": [steps]
    }
