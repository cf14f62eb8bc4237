"""`lilymix adopt`: a new dataset from one whose shards or metadata someone has edited."""

import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from lilymix.robots.dataset import to_matrix
from lilymix.robots.domain import SPLITS, Domain, EpisodeList, unbroken_runs
from lilymix.robots.statistics import Moments, Statistics
from lilymix.textfiles import StrPath
from lilymix.tours.loaded import cut_at_gaps, gaps
from lilymix.tours.pipeline.pairs import pairs_table
from lilymix.tours.pipeline.totals import Totals
from lilymix.tours.schema import ADDED_COLUMNS, FRAMES_FEATURES, PAIRS_FEATURES, cast_to_features
from lilymix.tours.schema import KIND as TOURS
from lilymix.vln.builders import FEATURES as ANNOTATION_FEATURES
from lilymix.workers import stream_batches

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
    if stored.kind not in _COPIERS:
        raise LilymixError(
            f"{source} is a {stored.kind} dataset, which `load_dataset` reads as it is. It cannot be adopted, as only "
            f"these can: {format_list(_COPIERS)}."
        )
    with OutputFolder(output_dir, stored.kind, inputs=[stored.path]) as output:
        writer = DatasetWriter(output)
        try:
            updates = _COPIERS[stored.kind](stored, changed, writer)
        except KeyError as error:
            raise LilymixError(f"{stored.path / stored.metadata_file} has lost its {error}. Put it back.") from error
        run = RunRecord({"adopted from": stored.name}, notes=[f"Edited outside lilymix: {format_list(changed)}."])
        writer.commit(stored.metadata | updates, run, default_config="pairs" if stored.kind == TOURS else None)
    return open_dataset(output_dir)


def _tables(
    stored: StoredDataset, config: str, split: str, features: datasets.Features, columns: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """A split's rows, or only these `columns`, in the dataset's own types, which pandas and other editors lose."""
    wanted = datasets.Features({name: features[name] for name in columns or features})
    for path in stored.files(config, split) if split in stored.shards.get(config, ()) else ():
        try:
            with pq.ParquetFile(path) as file:
                if missing := [name for name in features if name not in (*file.schema_arrow.names, *ADDED_COLUMNS)]:
                    raise LilymixError(f"{path} has lost the column {format_list(missing)}. Put it back.")
                if extra := [name for name in file.schema_arrow.names if name not in features]:
                    logger.warning("%s: leaving out the added column %s.", path, format_list(extra))
                for batch in file.iter_batches(_BATCH_ROWS, columns=list(wanted)):
                    if empty := [name for name in wanted if name in _REQUIRED and batch[name].null_count]:
                        raise LilymixError(f"{path} has rows without {format_list(empty)}. Fill or delete them.")
                    yield cast_to_features(pa.Table.from_batches([batch]), wanted)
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
                f"{stored.path}: in {config}, {split}, the rows of {column} {value!r} are apart. Sort the rows by "
                f"{column}."
            )
        seen.add(value)
        yield value, pa.concat_tables(table for _, table in parts)


def _in_order(rows: pa.Table, column: str, what: str) -> pa.Table:
    """An episode's or a video's rows by their step or time, which sorting by episode or video alone scrambles."""
    times = rows[column].to_numpy()
    order = np.argsort(times, kind="stable")
    if len(repeated := times[order][1:][np.diff(times[order]) == 0]):
        raise LilymixError(
            f"{what} has {column} {repeated[0]} more than once. Delete the repeated rows, or number them apart if they "
            "are another recording."
        )
    return rows.take(order)


def _copy_annotations(stored: StoredDataset, changed: Sequence[str], writer: DatasetWriter) -> dict[str, Any]:
    for config, splits in stored.shards.items():
        for split in splits:
            writer.add_tables(config, split, ANNOTATION_FEATURES, _tables(stored, config, split, ANNOTATION_FEATURES))
    return {}


def _copy_tours(stored: StoredDataset, changed: Sequence[str], writer: DatasetWriter) -> dict[str, Any]:
    """Pairs that were not edited are drawn from the frames again, so that a deleted video leaves none behind."""
    redraw = not any(name in changed for names in stored.shards.get("pairs", {}).values() for name in names)
    totals = Totals()
    videos = []

    def videos_of(split: str) -> Iterator[tuple[str, pa.Table]]:
        for video_id, rows in _groups(stored, "frames", split, FRAMES_FEATURES, "video_id"):
            frames = _in_order(rows, "timestamp", f"{stored.path}: the video {video_id!r}")
            after_gap = gaps(frames["timestamp"].to_numpy(), stored.metadata["settings"]["fps"])
            yield video_id, cut_at_gaps(frames, after_gap) if after_gap.any() else frames

    def pairs(split: str) -> Iterator[pa.Table]:
        edited = {} if redraw else dict(_groups(stored, "pairs", split, PAIRS_FEATURES, "video_id"))
        for video_id, frames in videos_of(split):
            if redraw:
                rows = pairs_table(frames, stored.metadata["templates"], stored.metadata["settings"]["seed"])
            else:
                rows = edited.pop(video_id, PAIRS_FEATURES.arrow_schema.empty_table())
            of_video = Totals.of_video(frames, rows)
            totals.add(of_video)
            videos.append(of_video.video_record(video_id, split))
            if len(rows):
                yield rows
        if edited:
            logger.warning("Leaving out the pairs of %s, whose frames are gone.", format_list(list(edited)))

    for split in stored.shards["frames"]:
        writer.add_tables("pairs", split, PAIRS_FEATURES, pairs(split))
        writer.add_tables("frames", split, FRAMES_FEATURES, (frames for _, frames in videos_of(split)))
    return {"totals": vars(totals), "videos": videos}


def _robot_episodes(
    stored: StoredDataset, domain: Domain, split: str, first_spare: int, parents: list[int]
) -> Iterator[pa.Table]:
    """Each unbroken run of steps as an episode whose `frame_index` starts at 0.

    A run after a gap is numbered from `first_spare` on, and the index of its whole episode is added to `parents`.
    """
    for index, rows in _groups(stored, domain.name, split, domain.features, "episode_index"):
        rows = _in_order(rows, "frame_index", f"{stored.path}: episode {index} of {domain.name}")
        for run in unbroken_runs(rows["frame_index"].to_numpy()):
            length = run.stop - run.start
            numbered = {"episode_index": np.full(length, index), "frame_index": np.arange(length)}
            if run.start:
                numbered["episode_index"][:] = first_spare + len(parents)
                parents.append(index)
            yield pa.table({name: numbered.get(name, rows[name][run]) for name in rows.column_names}, rows.schema)


def _with_parts(by_index: tuple[Any, ...], first_spare: int, parents: list[int], unknown: Any) -> tuple[Any, ...]:
    """What is known of each episode, with the same for the parts that were split from them."""
    if not by_index:
        return by_index
    padded = by_index + (unknown,) * (first_spare - len(by_index))
    return padded[:first_spare] + tuple(padded[parent] for parent in parents)


def _first_spare_index(stored: StoredDataset, domain: Domain) -> int:
    """Above every `episode_index` that the domain has had, or that an edit gave it."""
    taken = [index for listed in domain.episodes.values() for index in listed.index]
    for split in SPLITS:
        tables = _tables(stored, domain.name, split, domain.features, ["episode_index"])
        taken += [pc.max(table["episode_index"]).as_py() for table in tables]
    return max(taken) + 1


def _row_groups(episodes: Iterable[pa.Table]) -> Iterator[pa.Table]:
    return map(pa.concat_tables, stream_batches(episodes, len, _BATCH_ROWS))


def _copy_robots(stored: StoredDataset, changed: Sequence[str], writer: DatasetWriter) -> dict[str, Any]:
    domains = []
    moments: dict[tuple[str, str], list[Moments]] = {}
    for domain in map(Domain.from_dict, stored.metadata["domains"]):
        episodes = {}
        first_spare = _first_spare_index(stored, domain)
        parents: list[int] = []
        for split in SPLITS:
            found = []
            for rows in _robot_episodes(stored, domain, split, first_spare, parents):
                index = rows["episode_index"][0].as_py()
                found.append((index, len(rows), rows["source_episode"][0].as_py()))
                steps = np.hstack([to_matrix(rows[name]) for name in ("action", "state")])
                if not np.isfinite(steps).all() and not stored.metadata["settings"].get("keep_non_finite"):
                    raise LilymixError(f"{stored.path}: episode {index} of {domain.name} holds a NaN or an infinity.")
                if split == "train":
                    moments.setdefault(domain.statistics_key, []).append(Moments.of(steps))
            episodes[split] = EpisodeList(*zip(*found, strict=True))
        if not episodes["train"]:
            logger.warning("Leaving out %s, which has no training episode left.", domain.name)
            continue
        if parents:
            logger.warning(
                "%s: steps are missing in %d places. A new episode starts at each.", domain.name, len(parents)
            )
        written: list[int] = []
        for split in SPLITS:
            tables = _row_groups(_robot_episodes(stored, domain, split, first_spare, written))
            writer.add_tables(domain.name, split, domain.features, tables)
        full_size = round(domain.full_size * sum(episodes["train"].steps) / domain.size())
        gone = sum(len(domain.episodes[split]) - len(episodes[split]) for split in SPLITS)
        domains.append(
            replace(
                domain,
                episodes=episodes,
                full_size=full_size,
                full_episodes=domain.full_episodes - gone,
                source_files=_with_parts(domain.source_files, first_spare, parents, ""),
                successes=_with_parts(domain.successes, first_spare, parents, None),
            )
        )
    records = []
    for domain in domains:
        action, state = Statistics.of_steps(moments[domain.statistics_key], domain.action_names)
        records.append(replace(domain, action_statistics=action, state_statistics=state))
    return {"domains": [domain.to_dict() for domain in records]}


_COPIERS: dict[str, Callable[[StoredDataset, Sequence[str], DatasetWriter], dict[str, Any]]] = {
    ROBOTS: _copy_robots,
    TOURS: _copy_tours,
    "r2r": _copy_annotations,
    "reverie": _copy_annotations,
}
