"""Read single steps of a built dataset's columns."""

from collections.abc import Iterator, Mapping

import numpy as np

from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import Domain


def frames_at(
    dataset: RobotDataset, domain: Domain, split: str, camera: str, steps: Mapping[int, np.ndarray]
) -> Iterator[tuple[int, list[bytes]]]:
    """The JPEG files at some rising `steps` of episodes, which are given by their rising positions in the split."""
    starts = domain.episodes[split].starts
    rows = np.concatenate([starts[:0], *(starts[position] + wanted for position, wanted in steps.items())])
    images = cells(dataset, domain, split, camera, rows)
    for position, wanted in steps.items():
        yield position, [next(images)["bytes"] for _ in wanted]


def cells(dataset: RobotDataset, domain: Domain, split: str, column: str, rows: np.ndarray) -> Iterator:
    """One column's values at rising `rows`."""
    start = 0
    for table in dataset.tables(domain.name, split, [column]):
        first, beyond = np.searchsorted(rows, [start, start + len(table)])
        yield from table[column].take(rows[first:beyond] - start).to_pylist()
        start += len(table)
