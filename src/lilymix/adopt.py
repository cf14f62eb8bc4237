"""`lilymix adopt`: a new dataset from one whose shards or metadata someone has edited."""

import logging
import operator
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lilymix.errors import LilymixError, first_line, format_list
from lilymix.hub.cards import RunRecord
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import OutputFolder
from lilymix.hub.stored import StoredDataset, open_dataset, open_unchecked
from lilymix.robots.dataset import KIND as ROBOTS
from lilymix.robots.domain import SPLITS, Domain, EpisodeList
from lilymix.robots.statistics import Moments, Statistics
from lilymix.textfiles import StrPath
from lilymix.tours.export import KIND as TOUR_STEPS
from lilymix.tours.pipeline.pairs import pairs_table
from lilymix.tours.pipeline.totals import Totals
from lilymix.tours.schema import ADDED_COLUMNS, FRAMES_FEATURES, PAIRS_FEATURES, cast_to_features
from lilymix.tours.schema import KIND as TOURS
from lilymix.vln.builders import FEATURES as ANNOTATION_FEATURES

logger = logging.getLogger(__name__)

_BATCH_ROWS = 1000
# No row can do without these. Others may be null: a dropped frame has no room.
_REQUIRED = {
    "episode_index", "frame_index", "source_episode", "action", "state", "video_id", "timestamp", "stretch_id",
    "instr_id", "scan", "instruction", "path",
}  # fmt: skip


def adopt_dataset(source: StrPath, output_dir: StrPath) -> StoredDataset:
    """Copy the rows as they are now into a new dataset, and work out its counts and statistics afresh.

    ```python
    from lilymix import adopt_dataset

    adopt_dataset("robots-edited", "robots-adopted")
    ```
    """
    stored = open_unchecked(source)
    if not (changed := stored.changed_files()):
        raise LilymixError(f"{source} is as lilymix wrote it, so there is nothing to adopt.")
    if stored.kind == TOUR_STEPS:
        raise LilymixError(f"{source} is an export, which `load_dataset` reads as it is. It cannot be adopted.")
    with OutputFolder(output_dir, stored.kind, inputs=[stored.path]) as output:
        writer = DatasetWriter(output)
        try:
            if stored.kind == ROBOTS:
                updates = _copy_robots(stored, writer)
            elif stored.kind == TOURS:
                redraw = not any(name in changed for names in stored.shards.get("pairs", {}).values() for name in names)
                updates = _copy_tours(stored, writer, redraw)
            else:
                updates = _copy_annotations(stored, writer)
        except KeyError as error:
            raise LilymixError(f"{stored.path / stored.metadata_file} has lost its {error}. Put it back.") from error
        run = RunRecord({"adopted from": stored.name}, notes=[f"Edited outside lilymix: {format_list(changed)}."])
        writer.commit(stored.metadata | updates, run, default_config="pairs" if stored.kind == TOURS else None)
    return open_dataset(output_dir)


def _tables(stored: StoredDataset, config: str, split: str, features: datasets.Features) -> Iterator[pa.Table]:
    """A split's rows in the dataset's own types, which pandas and other editors do not keep."""
    for path in stored.files(config, split) if split in stored.shards.get(config, ()) else ():
        try:
            with pq.ParquetFile(path) as file:
                if missing := [name for name in features if name not in (*file.schema_arrow.names, *ADDED_COLUMNS)]:
                    raise LilymixError(f"{path} has lost the column {format_list(missing)}. Put it back.")
                if extra := [name for name in file.schema_arrow.names if name not in features]:
                    logger.warning("%s: leaving out the added column %s.", path, format_list(extra))
                for batch in file.iter_batches(_BATCH_ROWS, columns=list(features)):
                    if empty := [name for name in features if name in _REQUIRED and batch[name].null_count]:
                        raise LilymixError(f"{path} has rows without {format_list(empty)}. Fill or delete them.")
                    yield cast_to_features(pa.Table.from_batches([batch]), features)
        except (pa.ArrowException, OSError) as error:
            raise LilymixError(
                f"{path} is damaged, or a column has another type or width than it had ({first_line(error)}). "
                "Mend it, or delete it and build the dataset again."
            ) from error


def _groups(
    stored: StoredDataset, config: str, split: str, features: datasets.Features, column: str
) -> Iterator[tuple[Any, pa.Table]]:
    """The rows of each episode or video, which must lie together."""

    def runs() -> Iterator[tuple[Any, pa.Table]]:
        for table in _tables(stored, config, split, features):
            encoded = pc.run_end_encode(table[column].combine_chunks())
            ends = encoded.run_ends.to_pylist()
            for value, start, end in zip(encoded.values.to_pylist(), [0, *ends], ends, strict=False):
                yield value, table.slice(start, end - start)

    seen = set()
    for value, parts in groupby(runs(), key=operator.itemgetter(0)):
        if value in seen:
            raise LilymixError(
                f"{stored.path}: in {config}, {split}, the rows of {column} {value!r} are apart. Sort them by it."
            )
        seen.add(value)
        yield value, pa.concat_tables(table for _, table in parts)


def _copy_annotations(stored: StoredDataset, writer: DatasetWriter) -> dict[str, Any]:
    for config, splits in stored.shards.items():
        for split in splits:
            writer.add_tables(config, split, ANNOTATION_FEATURES, _tables(stored, config, split, ANNOTATION_FEATURES))
    return {}


def _copy_tours(stored: StoredDataset, writer: DatasetWriter, redraw: bool) -> dict[str, Any]:
    """With `redraw`, the pairs are drawn from the frames again, so that a deleted video leaves none behind."""
    totals, videos = Totals(), []

    def pairs(split: str) -> Iterator[pa.Table]:
        edited = {} if redraw else dict(_groups(stored, "pairs", split, PAIRS_FEATURES, "video_id"))
        for video_id, frames in _groups(stored, "frames", split, FRAMES_FEATURES, "video_id"):
            if redraw:
                rows = pairs_table(frames, stored.metadata["templates"], stored.metadata["settings"]["seed"])
            else:
                rows = edited.pop(video_id, PAIRS_FEATURES.arrow_schema.empty_table())
            totals.add(own := Totals.of_video(frames, rows))
            videos.append(own.video_record(video_id, split))
            if len(rows):
                yield rows
        if edited:
            logger.warning("Leaving out the pairs of %s, whose frames are gone.", format_list(list(edited)))

    for split in stored.shards["frames"]:
        writer.add_tables("pairs", split, PAIRS_FEATURES, pairs(split))
        writer.add_tables("frames", split, FRAMES_FEATURES, _tables(stored, "frames", split, FRAMES_FEATURES))
    return {"totals": vars(totals), "videos": videos}


def _copy_robots(stored: StoredDataset, writer: DatasetWriter) -> dict[str, Any]:
    domains = []
    moments: dict[tuple[str, str], list[Moments]] = {}
    for domain in map(Domain.from_dict, stored.metadata["domains"]):
        episodes = {}
        for split in SPLITS:
            found = []
            for index, rows in _groups(stored, domain.name, split, domain.features, "episode_index"):
                found.append((index, len(rows), rows["source_episode"][0].as_py()))
                flat = [pc.list_flatten(rows[name]).to_numpy() for name in ("action", "state")]
                steps = np.hstack([values.reshape(len(rows), len(values) // len(rows)) for values in flat])
                if not np.isfinite(steps).all() and not stored.metadata["settings"].get("keep_non_finite"):
                    raise LilymixError(f"{stored.path}: episode {index} of {domain.name} holds a NaN or an infinity.")
                if split == "train":
                    moments.setdefault(domain.statistics_key, []).append(Moments.of(steps))
            episodes[split] = EpisodeList(*zip(*found, strict=True))
        if not episodes["train"]:
            logger.warning("Leaving out %s, which has no training episode left.", domain.name)
            continue
        for split in SPLITS:
            writer.add_tables(domain.name, split, domain.features, _tables(stored, domain.name, split, domain.features))
        full_size = round(domain.full_size * sum(episodes["train"].steps) / domain.size())
        gone = sum(len(domain.episodes[split]) - len(episodes[split]) for split in SPLITS)
        domains.append(
            replace(domain, episodes=episodes, full_size=full_size, full_episodes=domain.full_episodes - gone)
        )
    records = []
    for domain in domains:
        action, state = Statistics.of_steps(moments[domain.statistics_key], domain.action_names)
        records.append(replace(domain, action_statistics=action, state_statistics=state))
    return {"domains": [domain.to_dict() for domain in records]}
