"""The statistics by which LeRobot normalises, of the rows as they are written."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from lilymix.robots.limits import MAX_STATE_WIDTH
from lilymix.robots.readers.columns import to_numbers
from lilymix.robots.statistics import Moments, quantiles
from lilymix.robots.writer.columns import shape_of

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_NAMES = ("min", "max", "mean", "std", *_QUANTILES)
_SAMPLED_ROWS, _SAMPLED_NUMBERS = 50_000, 4_000_000

Stats = dict[str, dict[str, list[Any]]]


class Tally:
    """Exact moments of some features side by side, and quantiles from a sample of bounded size."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], rows: int, seed: int) -> None:
        self.shapes = shapes
        width = sum(map(math.prod, shapes.values()))
        self._sampled = min(_SAMPLED_ROWS, _SAMPLED_NUMBERS // width) / rows
        self._rng = np.random.default_rng(seed)
        self._moments: Moments | None = None
        self._sample: list[np.ndarray] = []

    def add(self, values: np.ndarray, steps: int) -> Stats:
        """Take in one episode's values (N, D), and return its own statistics."""
        values = np.asfortranarray(values)
        moments = Moments.of(values)
        if not (finite := np.isfinite(values)).all():
            values = np.where(finite, values, moments.table[0])
        sample = values[self._rng.random(len(values)) < self._sampled]
        self._sample.append(sample if len(sample) or self._sample else values[:1])
        self._moments = moments if self._moments is None else self._moments + moments
        return self._describe(moments, values, steps)

    def merge(self, other: "Tally") -> None:
        assert self._moments and other._moments
        self._moments += other._moments
        self._sample += other._sample

    def total(self, steps: int) -> Stats:
        assert self._moments
        return self._describe(self._moments, np.concatenate(self._sample), steps)

    def _describe(self, moments: Moments, sample: np.ndarray, steps: int) -> Stats:
        mean, squares, least, most = moments.table[:4]
        levels = quantiles(sample, list(_QUANTILES.values()))
        table = np.vstack([least, most, mean, np.sqrt(squares / moments.count), levels])
        stats, start = {}, 0
        for key, shape in self.shapes.items():
            rows = table[:, start : start + math.prod(shape)].reshape(-1, *shape).tolist()
            stats[key] = dict(zip(_NAMES, rows, strict=True)) | {"count": [steps]}
            start += math.prod(shape)
        return stats


class DatasetStatistics:
    """Of every column of numbers, and of each colour camera from 0 to 1. `steps` and `pixels` are the dataset's."""

    def __init__(self, schema: pa.Schema, cameras: list[str], steps: int, pixels: int, seed: int) -> None:
        shapes = {column.name: shape_of(column.type) for column in schema}
        numeric = {key: shape or (1,) for key, shape in shapes.items() if shape is not None}
        narrow = {key: shape for key, shape in numeric.items() if math.prod(shape) <= MAX_STATE_WIDTH}
        self._rows = Tally(narrow, steps, seed)
        self._cameras = {key: Tally({key: (3, 1, 1)}, pixels, seed) for key in cameras}
        self._steps = steps

    def add(self, table: pa.RecordBatch, pixels: Mapping[str, np.ndarray]) -> Stats:
        values = np.hstack([to_numbers(table[key], key) for key in self._rows.shapes], dtype=np.float64)
        stats = self._rows.add(values, len(table))
        for key, tally in self._cameras.items():
            stats |= tally.add(pixels[key] / 255, len(table))
        return stats

    def merge(self, other: "DatasetStatistics") -> None:
        self._rows.merge(other._rows)
        for key, tally in self._cameras.items():
            tally.merge(other._cameras[key])

    def total(self) -> Stats:
        tallies = (self._rows, *self._cameras.values())
        return {key: stats for tally in tallies for key, stats in tally.total(self._steps).items()}
