"""LeRobot v2.1, which openpi and GR00T read: a file for each episode, and metadata in JSON Lines."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from lilymix.robots.writer.layout import Layout
from lilymix.robots.writer.rows import WrittenEpisode
from lilymix.robots.writer.video_files import VideoFile

CHUNK_EPISODES = 1000
_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def write_v21(
    folder: Path, layout: Layout, episodes: Iterable[WrittenEpisode]
) -> tuple[dict[str, Any], list[VideoFile]]:
    """Returns the entries of meta/info.json that are this version's, and the videos that are still to be written."""
    count = 0
    videos = []
    with _lines(folder, "episodes") as index, _lines(folder, "episodes_stats") as statistics:
        for episode in episodes:
            place = {"episode_chunk": episode.index // CHUNK_EPISODES, "episode_index": episode.index}
            path = folder / _DATA_PATH.format(**place)
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.Table.from_batches([episode.rows]), path)
            for key, stretch in episode.stretches.items():
                videos.append(VideoFile(_VIDEO_PATH.format(video_key=key, **place), stretch.delay))
                videos[-1].add(stretch)
            _write_line(index, episode.entry | episode.notes | episode.entry)
            _write_line(statistics, {"episode_index": episode.index, "stats": episode.stats})
            count += 1
    with _lines(folder, "tasks") as tasks:
        for text, number in layout.tasks.items():
            _write_line(tasks, {"task_index": number, "task": text})
    info = {
        "total_videos": count * len(layout.videos),
        "total_chunks": -(-count // CHUNK_EPISODES),
        "chunks_size": CHUNK_EPISODES,
        "data_path": _DATA_PATH,
        "video_path": _VIDEO_PATH if layout.videos else None,
    }
    return info, videos


def _lines(folder: Path, name: str) -> TextIO:
    (folder / "meta").mkdir(exist_ok=True)
    return (folder / f"meta/{name}.jsonl").open("w", encoding="utf-8")


def _write_line(file: TextIO, entry: Mapping[str, Any]) -> None:
    file.write(json.dumps(entry, default=str) + "\n")
