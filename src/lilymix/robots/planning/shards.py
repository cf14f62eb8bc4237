"""Join the row groups of finished batches into Parquet shards, several shards at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

import datasets

from lilymix.fingerprints import digest
from lilymix.hub.dataset_writer import SHARD_BYTES, writing_shard
from lilymix.hub.output import replacing
from lilymix.robots.domain import Domain
from lilymix.robots.planning.rows import RowGroup, read_groups
from lilymix.sharing import shared_map
from lilymix.workers import batched

_JOB_BYTES = 50_000_000  # smaller shards are written together


@dataclass(frozen=True)
class Shard:
    split: str
    features: datasets.Features
    groups: list[RowGroup]

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)

    def file(self, folder: Path) -> Path:
        """Named after its first batch, and so after the plan that it belongs to."""
        places = [(group.file.name, group.number) for group in self.groups]
        return folder / f"{self.groups[0].file.stem}-{digest(places)}.parquet"


def plan_shards(domain: Domain, groups: Mapping[str, Sequence[RowGroup]]) -> list[Shard]:
    """`groups` are by split."""
    return [
        Shard(split, domain.features, part)
        for split in groups
        for part in batched(groups[split], attrgetter("size"), SHARD_BYTES)
    ]


def write_shards(shards: Sequence[Shard], folder: Path, num_proc: int | None) -> None:
    """Give each its `file` in `folder`, unless an earlier run has."""
    jobs = batched(shards, attrgetter("size"), _JOB_BYTES)
    list(shared_map(partial(_write, folder), jobs, num_proc, "Writing", "shards"))


def _write(folder: Path, shards: list[Shard]) -> None:
    for shard in shards:
        if shard.file(folder).exists():
            continue
        with replacing(shard.file(folder)) as path, writing_shard(path, shard.features) as write:
            for table in read_groups(shard.groups):
                write(table)
