"""Write some episodes as one file of each kind: rows, episode records and a video for each camera."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lilymix.hub.output import replace_file
from lilymix.imitation.lerobot.features import Features, pixel_format
from lilymix.imitation.lerobot.frames import DomainReader, ExportedEpisode
from lilymix.imitation.lerobot.statistics import Summary, describe
from lilymix.robots.domain import EpisodeList
from lilymix.robots.readers.frames import Size

CHUNK_FILES = 1000
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA_PATH, VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_EPISODES_PATH = f"meta/episodes/{_FILE}.parquet"
# Training reads frames at random, so every second one is a key frame, as in LeRobot's own videos.
ENCODER, ENCODER_OPTIONS = "libx264", {"crf": "20", "preset": "veryfast", "g": "2", "bf": "0", "threads": "1"}
_FRAMES_PER_SAMPLE, _PIXELS_PER_SIDE = 25, 8


@dataclass(frozen=True)
class Part:
    """Each of the `listed` episodes is written `repeats` times, and its copies share one stretch of video."""

    number: int
    reader: DomainReader
    listed: EpisodeList
    repeats: np.ndarray
    first_episode: int
    first_row: int

    @property
    def place(self) -> dict[str, int]:
        return {"chunk_index": self.number // CHUNK_FILES, "file_index": self.number % CHUNK_FILES}


class VideoWriter:
    def __init__(self, file: Path, size: Size, fps: float, stack: ExitStack) -> None:
        self.container = stack.enter_context(av.open(f"file:{file}", "w", "mp4"))
        rate = Fraction(fps).limit_denominator(1001)
        self.stream = self.container.add_stream(ENCODER, rate, ENCODER_OPTIONS)
        (self.stream.height, self.stream.width), self.stream.pix_fmt = size, pixel_format(size)

    def write(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """(N, 3) some of their pixels, from 0 to 1."""
        pixels = []
        for step, image in enumerate(images):
            self.container.mux(self.stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            if step % _FRAMES_PER_SAMPLE == 0:
                rows, columns = (max(1, side // _PIXELS_PER_SIDE) for side in image.shape[:2])
                pixels.append(image[rows // 2 :: rows, columns // 2 :: columns].reshape(-1, 3))
        return np.concatenate(pixels) / 255

    def flush(self) -> None:
        self.container.mux(self.stream.encode())


def write_part(folder: Path, features: Features, tasks: Mapping[str, int], sampled: float, part: Part) -> Path:
    """Write under `folder`/files. Returns the file of its summaries, which marks it as finished.

    Args:
        sampled: The share of the values that the summaries keep for quantiles.
    """
    if (marker := folder / f"{part.number}.json").exists():
        return marker
    names = {"data": DATA_PATH, "episodes": _EPISODES_PATH} | dict.fromkeys(features.videos, VIDEO_PATH)
    files = {key: folder / "files" / name.format(video_key=key, **part.place) for key, name in names.items()}
    for file in files.values():
        file.parent.mkdir(parents=True, exist_ok=True)
    rng, row = np.random.default_rng(part.number), part.first_row
    records: list[dict[str, Any]] = []
    summaries: dict[str, Summary] = {}
    with ExitStack() as stack:
        videos = {key: VideoWriter(files[key], size, features.fps, stack) for key, size in features.videos.items()}
        tables = []
        episodes = part.reader.read(part.listed, features.videos)
        for episode, start, repeats in zip(episodes, part.listed.starts, part.repeats.tolist(), strict=True):
            values = {key: episode.steps[key != "action"] for key in features.vectors}
            values |= {key: video.write(episode.frames[key]) for key, video in videos.items()}
            record = _record(part, features, episode, int(start), values)
            for key, own in values.items():
                summary = Summary.of(own, repeats, sampled, rng)
                summaries[key] = summaries[key] + summary if key in summaries else summary
            for _ in range(repeats):
                index, end = part.first_episode + len(records), row + record["length"]
                records.append({"episode_index": index, "dataset_from_index": row, "dataset_to_index": end} | record)
                tables.append(_rows(features, episode, index, row, tasks))
                row = end
        for video in videos.values():
            video.flush()
    pq.write_table(pa.concat_tables(tables), files["data"], row_group_size=10_000)
    pq.write_table(pa.Table.from_pylist(records), files["episodes"])
    for file in files.values():
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
    replace_file(marker, json.dumps({key: summary.to_lists() for key, summary in summaries.items()}))
    return marker


def _rows(features: Features, episode: ExportedEpisode, index: int, row: int, tasks: Mapping[str, int]) -> pa.Table:
    frames, columns = np.arange(len(episode.tasks)), {}
    for key, names in features.vectors.items():
        flat = episode.steps[key != "action"].ravel()
        # LeRobot stores a feature of one number as a scalar.
        columns[key] = pa.FixedSizeListArray.from_arrays(flat, len(names)) if len(names) > 1 else flat
    return pa.table(
        columns
        | {
            "timestamp": (frames / features.fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full(len(frames), index),
            "index": row + frames,
            "task_index": [tasks[task] for task in episode.tasks],
        }
    )


def _record(
    part: Part, features: Features, episode: ExportedEpisode, start: int, values: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    length = len(episode.tasks)
    record: dict[str, Any] = {"tasks": list(dict.fromkeys(episode.tasks)), "length": length}
    for kind in ("data", "meta/episodes", *(f"videos/{key}" for key in features.videos)):
        record |= {f"{kind}/{name}": number for name, number in part.place.items()}
    for key in features.videos:
        record[f"videos/{key}/from_timestamp"] = start / features.fps
        record[f"videos/{key}/to_timestamp"] = (start + length) / features.fps
    for key, own in values.items():
        described = describe(Summary.of(own), length, key in features.videos)
        record |= {f"stats/{key}/{name}": value for name, value in described.items()}
    return record
