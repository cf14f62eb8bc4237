"""Open a built robot dataset."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lilymix.errors import LilymixError, first_line
from lilymix.hub.stored import open_dataset
from lilymix.robots.action_kinds import Steps
from lilymix.robots.domain import Domain
from lilymix.textfiles import check_names

KIND = "robots"


class RobotDataset:
    """The output of `robots build` or `mix subset`, from a folder or a Hub id.

    ```python
    from lilymix import RobotDataset

    actions, states = RobotDataset("robots").episodes("careful")[0]
    ```
    """

    def __init__(self, source: str | PathLike[str]) -> None:
        self.stored = open_dataset(source, KIND)
        self.name: str = self.stored.name
        self.digest: str = self.stored.digest
        self.metadata: dict[str, Any] = self.stored.metadata
        try:
            self.domains: dict[str, Domain] = {d["name"]: Domain.from_dict(d) for d in self.metadata["domains"]}
            self.normalization: str = self.metadata["normalization"]
        except (KeyError, TypeError, ValueError) as error:
            raise LilymixError(f"The metadata of {source} is damaged ({error!r}). Build the dataset again.") from error
        self.weights: dict[str, float] | None = self.metadata.get("weights")

    @property
    def action_width(self) -> int:
        """The width to which every domain's actions are padded."""
        return max(domain.action_width for domain in self.domains.values())

    @property
    def state_width(self) -> int:
        return max(domain.state_width for domain in self.domains.values())

    def domain(self, name: str) -> Domain:
        check_names([name], list(self.domains), "domain", self.name)
        return self.domains[name]

    def rows(self, name: str, split: str = "train") -> datasets.Dataset:
        """One split of a domain, memory-mapped. An episode's rows are contiguous."""
        if not self.domain(name).size(split):
            raise LilymixError(f"The domain {name!r} of {self.name} has no {split} episodes.")
        return self.stored.load(name, split)

    def tables(self, name: str, split: str = "train", columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Stream one split of a domain from its Parquet files, a row group at a time."""
        if not self.domain(name).size(split):
            return
        for path in self.stored.files(name, split):
            try:
                with pq.ParquetFile(path) as file:
                    for group in range(file.num_row_groups):
                        yield file.read_row_group(group, columns=columns)
            except (pa.ArrowInvalid, OSError) as error:
                raise LilymixError(
                    f"{path} is damaged: {first_line(error)} Delete it, then build or download the dataset again."
                ) from error

    def episodes(self, name: str, split: str = "train") -> list[Steps]:
        """Each episode's raw actions (T, A) and states (T, S), in the order of `Domain.episodes`."""
        listed = self.domain(name).episodes[split]
        parts = (np.split(values, listed.starts[1:]) for values in self.arrays(name, split))
        return list(zip(*parts, strict=True))[: len(listed)]

    def arrays(self, name: str, split: str = "train") -> tuple[np.ndarray, np.ndarray]:
        """The raw actions (N, A) and states (N, S) of a split, at the domain's own widths. No image is read."""
        domain = self.domain(name)
        action = np.empty((domain.size(split), domain.action_width), np.float32)
        state = np.empty((domain.size(split), domain.state_width), np.float32)
        row = 0
        for table in self.tables(name, split, ["action", "state"]):
            for column, values in (("action", action), ("state", state)):
                flat = table[column].combine_chunks().flatten().to_numpy()
                values[row : row + len(table)] = flat.reshape(len(table), values.shape[1])
            row += len(table)
        return action, state
