"""Open a built robot dataset."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, Self

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lilymix.errors import LilymixError, first_line
from lilymix.fingerprints import digest
from lilymix.hub.locations import hub_reference, locate
from lilymix.hub.output import CARD
from lilymix.hub.push import LEROBOT_KIND
from lilymix.hub.stored import StoredDataset, open_dataset, read_card_header
from lilymix.hub.upload import PushResult
from lilymix.hub.work_folder import work_folder
from lilymix.robots.action_kinds import Steps
from lilymix.robots.domain import Domain, EpisodeList
from lilymix.robots.statistics import Moments, Statistics
from lilymix.textfiles import StrPath, check_names, read_json

KIND = "robots"
# Where the sources were found. It lies in the work folder, since local paths must not be published with the dataset.
LOCATIONS_FILE = "sources.json"


class RobotDataset:
    """The output of `robots build` or `mix subset`, from a folder or a Hub id.

    ```python
    from lilymix import RobotDataset

    actions, states = RobotDataset("robots").episodes("careful")[0]
    ```
    """

    # By domain and `episode_index`, the starts and stops of the steps to train on, where some are to be skipped.
    kept_ranges: Mapping[str, Mapping[int, Sequence[Sequence[int]]]] = {}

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
        carried = (self.metadata.get("subset") or {}).get("kept_ranges", {})
        self.kept_ranges = {name: dict(episodes) for name, episodes in carried.items()}
        self._stored_as = {name: (self.stored, domain) for name, domain in self.domains.items()}
        self._row_groups: dict[tuple[Path, str, str], tuple[list[tuple[Path, int]], np.ndarray]] = {}

    def select(self, episodes: Mapping[str, Mapping[str, EpisodeList]], restate: bool = False) -> Self:
        """A view of some `episodes`, by domain and split. A domain that has no training episode is left out.

        Args:
            restate: Take the statistics afresh where episodes were left out, since faulty ones distort them.
        """
        view = copy.copy(self)
        view.domains = {name: self._narrow(name, splits) for name, splits in episodes.items() if splits["train"]}
        changed = {d.statistics_key for name, d in self.domains.items() if episodes.get(name) != d.episodes}
        view._restate(changed if restate else set())
        view.digest = digest(self.digest, episodes, restate) if changed else self.digest
        return view

    def join(self, other: "RobotDataset", prefix: str = "") -> Self:
        """A view of this dataset's domains and then the other's, whose names get a `prefix`."""
        view = copy.copy(self)
        view.domains = self.domains | {prefix + n: replace(d, name=prefix + n) for n, d in other.domains.items()}
        view._stored_as = self._stored_as | {prefix + name: other._stored_as[name] for name in other.domains}
        view.digest = digest(self.digest, other.digest)
        return view

    def push_to_hub(
        self, repo_id: str, private: bool = True, token: str | None = None, revision: str | None = None
    ) -> PushResult:
        """Publish the dataset with its card. A new repository is private unless `private=False`."""
        if self.digest != self.stored.digest:
            raise LilymixError(
                f"This is a view of {self.name}, and a push would publish all its episodes. Write the ones that you "
                "want with `make_subset`, and push that."
            )
        return self.stored.push_to_hub(repo_id, private, token, revision)

    def skipping(self, kept_ranges: Mapping[str, Mapping[int, Sequence[Sequence[int]]]]) -> Self:
        """A view with the same rows, of which training takes only `kept_ranges` in the episodes that those name.

        Its statistics are those of the steps that are trained on.
        """
        view = copy.copy(self)
        view.kept_ranges = kept_ranges
        view._restate({domain.statistics_key for name, domain in self.domains.items() if name in kept_ranges})
        view.digest = digest(self.digest, kept_ranges)
        return view

    def trained_rows(self, name: str, split: str = "train") -> np.ndarray:
        """(N,) false for the rows of a split that training skips."""
        listed = self.domain(name).episodes[split]
        trained = np.ones(sum(listed.steps), bool)
        for index, start, steps in zip(listed.index, listed.starts.tolist(), listed.steps, strict=True):
            ranges = self.kept_ranges.get(name, {}).get(index)
            if ranges and ranges[0][0] < steps:  # a subset may hold only the start of an episode
                episode = trained[start : start + steps]
                episode[:] = False
                for first, beyond in ranges:
                    episode[first:beyond] = True
        return trained

    def source_locations(self) -> dict[str, list[str]]:
        """By source, its format and paths, if the dataset was built on this machine."""
        file = work_folder(self.stored.path) / LOCATIONS_FILE
        return read_json(file) if file.is_file() else {}

    def normalization_of(self, name: str) -> str:
        return self._stored_as[name][0].metadata["normalization"]

    def _restate(self, statistics_keys: set[tuple[str, str]]) -> None:
        for key in statistics_keys:
            if domains := [domain for domain in self.domains.values() if domain.statistics_key == key]:
                moments = (each for domain in domains for each in self._trained_moments(domain))
                action, state = Statistics.of_steps(moments, domains[0].action_names)
                restated = {d.name: replace(d, action_statistics=action, state_statistics=state) for d in domains}
                self.domains = self.domains | restated

    def _trained_moments(self, domain: Domain) -> Iterator[Moments]:
        trained = np.split(self.trained_rows(domain.name), domain.episodes["train"].starts[1:])
        for steps, rows in zip(self.episodes(domain.name), trained, strict=True):
            yield Moments.of(np.hstack(steps)[rows])

    def _narrow(self, name: str, splits: Mapping[str, EpisodeList]) -> Domain:
        domain = self.domain(name)
        for split, listed in splits.items():
            if unknown := set(listed.index) - set(domain.episodes[split].index):
                raise LilymixError(f"The domain {name!r} has no {split} episode {min(unknown)}.")
        gone = sum(len(domain.episodes[split]) - len(listed) for split, listed in splits.items())
        full_size = round(domain.full_size * sum(splits["train"].steps) / domain.size())
        return replace(domain, episodes=dict(splits), full_size=full_size, full_episodes=domain.full_episodes - gone)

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
        """One stored split of a domain, whole and memory-mapped. An episode's rows are contiguous."""
        if not self.domain(name).size(split):
            raise LilymixError(f"The domain {name!r} of {self.name} has no {split} episodes.")
        return self.stored.load(name, split)

    def tables(
        self, name: str, split: str = "train", columns: list[str] | None = None, listed: EpisodeList | None = None
    ) -> Iterator[pa.Table]:
        """Stream a split of a domain, or the `listed` episodes of it, from its Parquet files a row group at a time."""
        if not (listed := self.domain(name).episodes[split] if listed is None else listed):
            return
        stored, whole = self._stored_as[name]
        groups, ends = self._find_row_groups(stored, whole.name, split)
        starts = whole.episodes[split].starts[[whole.episodes[split].positions[index] for index in listed.index]]
        firsts, lasts = (np.searchsorted(ends, rows, "right") for rows in (starts, starts + listed.steps - 1))
        needed = sorted({group for first, last in zip(firsts, lasts, strict=True) for group in range(first, last + 1)})
        wanted, steps, narrowed = pa.array(listed.index), pa.array(listed.steps), listed != whole.episodes[split]
        read = columns and [*dict.fromkeys([*columns, *["episode_index", "frame_index"] * narrowed])]
        for path, of_file in groupby((groups[number] for number in needed), lambda group: group[0]):
            with _parquet(path) as file:
                for _, group in of_file:
                    table = file.read_row_group(group, columns=read)
                    if narrowed:
                        lengths = steps.take(pc.index_in(table["episode_index"], wanted))
                        table = table.filter(pc.less(table["frame_index"], lengths))
                    yield table.select(columns or table.column_names)

    def _find_row_groups(
        self, stored: StoredDataset, name: str, split: str
    ) -> tuple[list[tuple[Path, int]], np.ndarray]:
        """Each row group's file and number in it, and the row before which it ends."""
        if (key := (stored.path, name, split)) not in self._row_groups:
            sizes: dict[tuple[Path, int], int] = {}
            for path in stored.files(name, split):
                with _parquet(path) as file:
                    sizes |= {(path, n): file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)}
            self._row_groups[key] = list(sizes), np.cumsum(list(sizes.values()))
        return self._row_groups[key]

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
                values[row : row + len(table)] = to_matrix(table[column])
            row += len(table)
        return action, state


def is_built(argument: StrPath) -> bool:
    """Whether a path or Hub id is a dataset that lilymix wrote, and not a raw source."""
    if not hub_reference(argument) and not os.path.isdir(argument):  # noqa: PTH112 (it may be NAME=SOURCE, of any length)
        return False
    folder = locate(argument, "dataset", [CARD])
    try:
        header = read_card_header(folder)
        return "configs" in header and header.get("lilymix", {}).get("kind") not in (None, LEROBOT_KIND)
    except LilymixError:  # a lab's own README, in any encoding
        return False


def to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """(N, width) a column of actions or states."""
    return column.combine_chunks().flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)


@contextmanager
def _parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        raise LilymixError(
            f"{path} is damaged: {first_line(error)} Delete it, then build or download the dataset again."
        ) from error
