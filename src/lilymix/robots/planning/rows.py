"""Turn a domain's episodes into Arrow rows. Each finished batch is a file, from which a killed build resumes."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from tqdm.auto import tqdm

from lilymix.errors import LilymixError
from lilymix.robots.episode import Episode
from lilymix.robots.planning.domains import DomainPlan
from lilymix.workers import batched, ordered_map

# Steps in a batch of work, and in a row group, without images and with them.
_BATCH_STEPS = (50_000, 2_000)
_GROUP_STEPS = (10_000, 250)


def split_tables(plan: DomainPlan, split: str, work_dir: Path, num_proc: int | None) -> Iterator[pa.Table]:
    """The split's rows in order, one table for each row group. The tables do not depend on `num_proc`."""
    steps = plan.domain.episodes[split].steps
    batches = batched(range(len(steps)), steps.__getitem__, _BATCH_STEPS[bool(plan.cameras)])
    plan.source.reader.fetch(plan.refs[split], list(plan.cameras.values()))
    work_dir.mkdir(parents=True, exist_ok=True)
    with tqdm(total=sum(steps), desc=f"Writing {plan.domain.name}", unit=" steps", disable=None, delay=1) as progress:
        for path in ordered_map(partial(_write_batch, plan, split, work_dir), batches, num_proc):
            with pa.OSFile(str(path)) as file:
                for batch in pa.ipc.open_stream(file):
                    yield pa.Table.from_batches([batch])
                    progress.update(len(batch))


def _write_batch(plan: DomainPlan, split: str, folder: Path, positions: list[int]) -> Path:
    path = folder / f"{plan.fingerprint}-{split}-{positions[0]}-{positions[-1]}.arrow"
    if path.exists():
        return path
    schema, size = plan.domain.features.arrow_schema, _GROUP_STEPS[bool(plan.cameras)]
    listed, refs = plan.domain.episodes[split], [plan.refs[split][position] for position in positions]
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        with pa.ipc.new_stream(file, schema) as writer:
            waiting: list[pa.RecordBatch] = []
            episodes = plan.source.read(refs, list(plan.cameras.values()))
            for episode, ref, position in zip(episodes, refs, positions, strict=True):
                if len(episode) != listed.steps[position]:
                    raise LilymixError(f"{plan.source.reader.where(ref)} changed during the build. Run it again.")
                for rows in _episode_rows(plan, episode, listed.index[position], ref.number, schema, size):
                    waiting.append(rows)
                    if sum(map(len, waiting)) >= size:
                        writer.write_batch(pa.concat_batches(waiting))
                        waiting.clear()
            if waiting:
                writer.write_batch(pa.concat_batches(waiting))
        file.flush()
        os.fsync(file.fileno())
    return unfinished.replace(path)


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
