"""LeRobot v3.0: many episodes in each file, and an index that says where each lies."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lilymix.hub.dataset_writer import DICTIONARY_BYTES
from lilymix.robots.readers.frames import Stretch
from lilymix.robots.writer.layout import Layout
from lilymix.robots.writer.rows import WrittenEpisode
from lilymix.robots.writer.video_files import VideoFile
from lilymix.workers import stream_batches

CHUNK_FILES = 1000
DATA_MB, VIDEO_MB = 100, 200
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH = f"data/{_FILE}.parquet"
_VIDEO_PATH = f"videos/{{video_key}}/{_FILE}.mp4"
_EPISODES_PATH = f"meta/episodes/{_FILE}.parquet"
_GROUP_BYTES = 4_000_000
_GROUP_ENTRIES = 500


class V30Writer:
    """Each part's rows are one file.

    Args:
        stretches: For each episode, those of its videos.
        notes: Those of all episodes.

    Attributes:
        videos: The files that are still to be written.
    """

    def __init__(
        self,
        folder: Path,
        layout: Layout,
        stretches: Sequence[Mapping[str, Stretch]],
        notes: Sequence[Mapping[str, Any]],
    ) -> None:
        self._folder, self._layout = folder, layout
        keys = dict.fromkeys(key for noted in notes for key in noted)
        self._note_types = {key: _common_type([noted.get(key) for noted in notes]) for key in keys}
        self._in_videos: list[dict[str, Any]] = [{} for _ in stretches]
        self.videos: list[VideoFile] = []
        for key in layout.videos:
            camera = _Videos(key, layout.fps, max(each[key].delay for each in stretches))
            for entry, each in zip(self._in_videos, stretches, strict=True):
                entry |= _prefixed(f"videos/{key}", camera.add(each[key]))
            self.videos += camera.files

    def write_rows(self, number: int, episodes: Iterable[WrittenEpisode]) -> pa.Table:
        """Returns the part's rows of meta/episodes."""
        path = self._folder / _DATA_PATH.format(**_place(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        groups = stream_batches(episodes, lambda episode: episode.rows.nbytes, _GROUP_BYTES)
        first = next(groups)
        listed = []
        with pq.ParquetWriter(path, first[0].rows.schema, dictionary_pagesize_limit=DICTIONARY_BYTES) as file:
            for group in chain([first], groups):
                file.write_table(pa.Table.from_batches([episode.rows for episode in group]).combine_chunks())
                listed.append(self._listing(number, group))
        return pa.concat_tables(listed).combine_chunks()

    def write_index(self, listings: Iterator[pa.Table]) -> dict[str, Any]:
        """Takes what `write_rows` returned. Returns the entries of meta/info.json that are this version's."""
        path = self._folder / _EPISODES_PATH.format(**_place(0))
        path.parent.mkdir(parents=True, exist_ok=True)
        groups = map(pa.concat_tables, stream_batches(listings, len, _GROUP_ENTRIES))
        first = next(groups)
        with pq.ParquetWriter(path, first.schema) as file:
            for group in chain([first], groups):
                file.write_table(group)
        layout = self._layout
        tasks = pd.DataFrame({"task_index": layout.tasks.values()}, pd.Index(layout.tasks, name="task"))
        tasks.to_parquet(self._folder / "meta/tasks.parquet")
        return {
            "chunks_size": CHUNK_FILES,
            "data_files_size_in_mb": DATA_MB,
            "video_files_size_in_mb": VIDEO_MB,
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if layout.videos else None,
        }

    def _listing(self, number: int, episodes: Sequence[WrittenEpisode]) -> pa.Table:
        """With a column for each thing that the sources note about their episodes."""
        table = pa.Table.from_pylist([self._entry(number, episode) for episode in episodes])
        for key, kind in self._note_types.items():
            values = [episode.notes.get(key) for episode in episodes]
            if kind is None:
                values = [json.dumps(value, default=str) for value in values]
            if key not in table.column_names:
                table = table.append_column(key, pa.array(values, kind))
        return table

    def _entry(self, number: int, episode: WrittenEpisode) -> dict[str, Any]:
        entry = episode.entry | _prefixed("data", _place(number))
        entry["dataset_from_index"] = episode.first_row
        entry["dataset_to_index"] = episode.first_row + len(episode.rows)
        entry |= self._in_videos[episode.index]
        for key, stats in episode.stats.items():
            entry |= _prefixed(f"stats/{key}", stats)
        return entry | _prefixed("meta/episodes", _place(0))


class _Videos:
    """One camera's numbered files, in which each episode has a stretch to itself."""

    def __init__(self, key: str, fps: float, delay: int) -> None:
        self._key, self._fps, self._delay = key, fps, delay
        self.files: list[VideoFile] = []

    def add(self, stretch: Stretch) -> dict[str, float]:
        if not self.files or self.files[-1].size >= VIDEO_MB * 2**20:
            name = _VIDEO_PATH.format(video_key=self._key, **_place(len(self.files)))
            self.files.append(VideoFile(name, self._delay))
        first = self.files[-1].add(stretch)
        times = {"from_timestamp": first / self._fps, "to_timestamp": (first + stretch.steps) / self._fps}
        return _place(len(self.files) - 1) | times


def _common_type(values: list[Any]) -> pa.DataType | None:
    """None where they have none that Parquet can hold, and are written as JSON."""
    try:
        kind = pa.array(values).type
    except (pa.ArrowException, OverflowError):
        return None
    return None if "struct<>" in str(kind) else kind


def _place(number: int) -> dict[str, int]:
    return {"chunk_index": number // CHUNK_FILES, "file_index": number % CHUNK_FILES}


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
