"""LeRobot v2.1, which openpi and GR00T read: a file for each episode, and metadata in JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from lilymix.robots.readers.frames import Stretch
from lilymix.robots.writer.layout import Layout
from lilymix.robots.writer.rows import WrittenEpisode
from lilymix.robots.writer.video_files import VideoFile

CHUNK_EPISODES = 1000
_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


class V21Writer:
    """`stretches` has each episode's. `videos` are the files that are still to be written."""

    def __init__(self, folder: Path, layout: Layout, stretches: Sequence[Mapping[str, Stretch]]) -> None:
        self._folder, self._layout = folder, layout
        self._episodes = len(stretches)
        self.videos: list[VideoFile] = []
        for index, each in enumerate(stretches):
            for key, stretch in each.items():
                self.videos.append(VideoFile(_VIDEO_PATH.format(video_key=key, **_place(index)), stretch.delay))
                self.videos[-1].add(stretch)

    def write_rows(self, _: int, episodes: Iterable[WrittenEpisode]) -> tuple[str, str]:
        """Returns the part's lines of the index and of the statistics."""
        index, statistics = [], []
        for episode in episodes:
            path = self._folder / _DATA_PATH.format(**_place(episode.index))
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.Table.from_batches([episode.rows]), path)
            index.append(_line(episode.entry | episode.notes | episode.entry))
            statistics.append(_line({"episode_index": episode.index, "stats": episode.stats}))
        return "".join(index), "".join(statistics)

    def write_index(self, listings: Iterator[tuple[str, str]]) -> dict[str, Any]:
        """Takes what `write_rows` returned. Returns the entries of meta/info.json that are this version's."""
        with self._open("episodes") as index, self._open("episodes_stats") as statistics:
            for entries, stats in listings:
                index.write(entries)
                statistics.write(stats)
        with self._open("tasks") as tasks:
            tasks.writelines(_line({"task_index": number, "task": text}) for text, number in self._layout.tasks.items())
        return {
            "total_videos": len(self.videos),
            "total_chunks": -(-self._episodes // CHUNK_EPISODES),
            "chunks_size": CHUNK_EPISODES,
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if self._layout.videos else None,
        }

    def _open(self, name: str) -> TextIO:
        (self._folder / "meta").mkdir(exist_ok=True)
        return (self._folder / f"meta/{name}.jsonl").open("w", encoding="utf-8")


def _place(index: int) -> dict[str, int]:
    return {"episode_chunk": index // CHUNK_EPISODES, "episode_index": index}


def _line(entry: Mapping[str, Any]) -> str:
    return json.dumps(entry, default=str) + "\n"
