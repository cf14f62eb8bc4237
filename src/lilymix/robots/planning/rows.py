"""Turn a domain's episodes into Arrow rows. Each finished batch is a file, from which a killed build resumes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError
from lilymix.hub.output import replacing
from lilymix.robots.domain import SPLITS
from lilymix.robots.episode import Episode
from lilymix.robots.planning.domains import DomainPlan
from lilymix.sharing import shared_map
from lilymix.workers import batched

# Steps in a batch of work, and in a row group, without images and with them.
_BATCH_STEPS = (50_000, 2_000)
_GROUP_STEPS = (10_000, 250)


@dataclass(frozen=True)
class Batch:
    """Some consecutive episodes of a split. The batches do not depend on the number of processes."""

    plan: DomainPlan
    split: str
    positions: list[int]

    @property
    def steps(self) -> int:
        return sum(self.plan.domain.episodes[self.split].steps[position] for position in self.positions)


@dataclass(frozen=True, slots=True)
class RowGroup:
    """One of the tables in a batch's file."""

    file: Path
    number: int
    size: int
    """In bytes."""


def plan_batches(plan: DomainPlan, splits: Sequence[str] = SPLITS) -> list[Batch]:
    """It also downloads the videos that they need."""
    batches = []
    for split in splits:
        steps = plan.domain.episodes[split].steps
        plan.source.reader.fetch(plan.refs[split], list(plan.cameras.values()))
        parts = batched(range(len(steps)), steps.__getitem__, _BATCH_STEPS[bool(plan.cameras)])
        batches += [Batch(plan, split, positions) for positions in parts]
    return batches


def write_batches(batches: Sequence[Batch], folder: Path, num_proc: int | None) -> Iterator[list[RowGroup]]:
    """The row groups of each batch, which is written unless an earlier run has finished it."""
    folder.mkdir(parents=True, exist_ok=True)
    return shared_map(partial(_finish_batch, folder), batches, num_proc, "Converting", "steps", attrgetter("steps"))


def read_groups(groups: Sequence[RowGroup]) -> Iterator[pa.Table]:
    """`groups` must be consecutive."""
    for path, of_file in groupby(groups, attrgetter("file")):
        numbers = [group.number for group in of_file]
        with pa.OSFile(str(path)) as file:
            for rows in islice(pa.ipc.open_stream(file), numbers[0], numbers[-1] + 1):
                yield pa.Table.from_batches([rows])


def _finish_batch(folder: Path, batch: Batch) -> list[RowGroup]:
    path = folder / f"{batch.plan.fingerprint}-{batch.split}-{batch.positions[0]}-{batch.positions[-1]}.arrow"
    if not path.exists():
        with replacing(path) as unfinished:
            _write_batch(batch, unfinished)
    with pa.memory_map(str(path)) as file:
        return [RowGroup(path, number, rows.nbytes) for number, rows in enumerate(pa.ipc.open_stream(file))]


def _write_batch(batch: Batch, path: Path) -> None:
    plan = batch.plan
    schema, size = plan.domain.features.arrow_schema, _GROUP_STEPS[bool(plan.cameras)]
    listed = plan.domain.episodes[batch.split]
    refs = [plan.refs[batch.split][position] for position in batch.positions]
    with path.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        waiting: list[pa.RecordBatch] = []
        episodes = plan.source.read(refs, list(plan.cameras.values()))
        for episode, ref, position in zip(episodes, refs, batch.positions, strict=True):
            if len(episode) != listed.steps[position]:
                raise LilymixError(f"{plan.source.reader.where(ref)} changed during the build. Run it again.")
            for rows in _episode_rows(plan, episode, listed.index[position], ref.number, schema, size):
                waiting.append(rows)
                if sum(map(len, waiting)) >= size:
                    writer.write_batch(pa.concat_batches(waiting))
                    waiting.clear()
        if waiting:
            writer.write_batch(pa.concat_batches(waiting))


def _episode_rows(
    plan: DomainPlan, episode: Episode, index: int, number: int, schema: pa.Schema, size: int
) -> Iterator[pa.RecordBatch]:
    jpegs = {
        column: episode.cameras[key].jpegs(episode.kept, plan.domain.cameras[column])
        for column, key in plan.cameras.items()
    }
    for start in range(0, len(episode), size):
        rows = slice(start, min(start + size, len(episode)))
        count = rows.stop - start
        columns = {
            "episode_index": np.full(count, index),
            "frame_index": np.arange(start, rows.stop),
            "action": _vectors(episode.action[rows]),
            "state": _vectors(episode.state[rows]),
            "task": episode.tasks[rows],
            "source_episode": np.full(count, number),
        }
        for column, files in jpegs.items():
            columns[column] = [{"bytes": data, "path": None} for data in islice(files, count)]
        yield pa.RecordBatch.from_pydict(columns, schema)


def _vectors(values: np.ndarray) -> pa.Array:
    if not values.shape[1]:
        return pa.array([[]] * len(values), pa.list_(pa.float32()))
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
