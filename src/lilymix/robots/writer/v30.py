"""LeRobot v3.0: many episodes in each file, and an index that says where each lies."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lilymix.robots.readers.frames import Stretch
from lilymix.robots.writer.layout import Layout
from lilymix.robots.writer.rows import WrittenEpisode
from lilymix.robots.writer.video_files import VideoFile

CHUNK_FILES = 1000
DATA_MB, VIDEO_MB = 100, 200
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH = f"data/{_FILE}.parquet"
_VIDEO_PATH = f"videos/{{video_key}}/{_FILE}.mp4"
_EPISODES_PATH = f"meta/episodes/{_FILE}.parquet"
_GROUP_BYTES = 4_000_000
_GROUP_ENTRIES = 100


def write_v30(
    folder: Path,
    layout: Layout,
    episodes: Iterable[WrittenEpisode],
    delays: Mapping[str, int],
    notes: Sequence[Mapping[str, Any]],
) -> tuple[dict[str, Any], list[VideoFile]]:
    """Returns the entries of meta/info.json that are this version's, and the videos that are still to be written.

    Args:
        notes: Those of all episodes.
    """
    videos = {key: _Videos(key, layout.fps, delay) for key, delay in delays.items()}
    with closing(_Tables(folder, _DATA_PATH)) as data, closing(_Index(folder, notes)) as index:
        for episode in episodes:
            entry = episode.entry | _prefixed("data", data.add(episode.rows))
            entry |= {
                "dataset_from_index": episode.first_row,
                "dataset_to_index": episode.first_row + len(episode.rows),
            }
            for key, video in videos.items():
                entry |= _prefixed(f"videos/{key}", video.add(episode.stretches[key]))
            for key, stats in episode.stats.items():
                entry |= _prefixed(f"stats/{key}", stats)
            index.add(entry | _prefixed("meta/episodes", _place(0)), episode.notes)
    tasks = pd.DataFrame({"task_index": layout.tasks.values()}, pd.Index(layout.tasks, name="task"))
    tasks.to_parquet(folder / "meta/tasks.parquet")
    info = {
        "chunks_size": CHUNK_FILES,
        "data_files_size_in_mb": DATA_MB,
        "video_files_size_in_mb": VIDEO_MB,
        "data_path": _DATA_PATH,
        "video_path": _VIDEO_PATH if layout.videos else None,
    }
    return info, [file for camera in videos.values() for file in camera.files]


class _Tables:
    """Numbered Parquet files. An episode's rows stay in one file."""

    def __init__(self, folder: Path, template: str) -> None:
        self._folder, self._template = folder, template
        self._number = 0
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    @property
    def _path(self) -> Path:
        return self._folder / self._template.format(**_place(self._number))

    def add(self, rows: pa.RecordBatch) -> dict[str, int]:
        place = _place(self._number)
        self._waiting.append(rows)
        self._waiting_bytes += rows.nbytes
        if self._waiting_bytes >= min(_GROUP_BYTES, DATA_MB * 2**20):
            self.flush()
            if self._path.stat().st_size + _GROUP_BYTES >= DATA_MB * 2**20:
                self.close()
                self._number += 1
        return place

    def flush(self) -> None:
        if not self._waiting:
            return
        if self._writer is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = pq.ParquetWriter(self._path, self._waiting[0].schema)
        self._writer.write_table(pa.Table.from_batches(self._waiting).combine_chunks())
        self._waiting, self._waiting_bytes = [], 0

    def close(self) -> None:
        self.flush()
        if self._writer is not None:
            self._writer.close()
        self._writer = None


class _Index:
    """meta/episodes, with a column for each thing that the sources note about their episodes."""

    def __init__(self, folder: Path, notes: Sequence[Mapping[str, Any]]) -> None:
        self._path = folder / _EPISODES_PATH.format(**_place(0))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        keys = dict.fromkeys(key for noted in notes for key in noted)
        self._note_types = {key: _common_type([noted.get(key) for noted in notes]) for key in keys}
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[tuple[dict[str, Any], Mapping[str, Any]]] = []

    def add(self, entry: dict[str, Any], notes: Mapping[str, Any]) -> None:
        self._waiting.append((entry, notes))
        if len(self._waiting) == _GROUP_ENTRIES:
            self._flush()

    def _flush(self) -> None:
        table = pa.Table.from_pylist([entry for entry, _ in self._waiting])
        for key, kind in self._note_types.items():
            values = [notes.get(key) for _, notes in self._waiting]
            if kind is None:
                values = [json.dumps(value, default=str) for value in values]
            if key not in table.column_names:
                table = table.append_column(key, pa.array(values, kind))
        self._writer = self._writer or pq.ParquetWriter(self._path, table.schema)
        self._writer.write_table(table)
        self._waiting.clear()

    def close(self) -> None:
        if self._waiting:
            self._flush()
        if self._writer is not None:
            self._writer.close()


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
