"""Write simulated data as H.264 videos and LeRobot v2.1 datasets, so that they are read like a user's files."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CAMERA = "observation.images.top"
CHUNK_SIZE = 1000
DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


@dataclass(frozen=True)
class SimulatedEpisode:
    """One episode: `states` (T, S), the `actions` (T, A) taken in them and, if filmed, RGB `frames` (T, H, W, 3)."""

    operator: str
    states: np.ndarray
    actions: np.ndarray
    success: bool
    frames: np.ndarray | None = None


def write_lerobot(
    folder: Path,
    demonstrations: Iterable[SimulatedEpisode],
    *,
    task: str,
    fps: int,
    state_names: Sequence[str],
    action_names: Sequence[str],
) -> None:
    """Write `demonstrations` into `folder`, with each episode's operator in a column named `operator`."""
    features: dict[str, dict[str, Any]] = {
        "observation.state": {"dtype": "float32", "shape": [len(state_names)], "names": list(state_names)},
        "action": {"dtype": "float32", "shape": [len(action_names)], "names": list(action_names)},
        "operator": {"dtype": "string", "shape": [1], "names": None},
        "timestamp": {"dtype": "float32", "shape": [1], "names": None},
    }
    for counter in ("frame_index", "episode_index", "index", "task_index"):
        features[counter] = {"dtype": "int64", "shape": [1], "names": None}

    episodes, statistics, total = [], [], 0
    for index, episode in enumerate(demonstrations):
        place = {"episode_chunk": index // CHUNK_SIZE, "episode_index": index, "video_key": CAMERA}
        data_file = folder / DATA_PATH.format(**place)
        data_file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(_episode_table(episode, index, total, fps), data_file)
        if episode.frames is not None:
            frames = (av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in episode.frames)
            write_h264(folder / VIDEO_PATH.format(**place), frames, episode.frames.shape[1:3], fps, "veryfast")
            shape = list(episode.frames.shape[1:])
            features[CAMERA] = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
        episodes.append({"episode_index": index, "tasks": [task], "length": len(episode.actions)})
        columns = {"observation.state": episode.states, "action": episode.actions}
        statistics.append({"episode_index": index, "stats": {key: _summary(rows) for key, rows in columns.items()}})
        total += len(episode.actions)

    info = {
        "codebase_version": "v2.1",
        "robot_type": "simulated",
        "total_episodes": len(episodes),
        "total_frames": total,
        "total_tasks": 1,
        "total_videos": len(episodes) if CAMERA in features else 0,
        "total_chunks": -(-len(episodes) // CHUNK_SIZE),
        "chunks_size": CHUNK_SIZE,
        "fps": fps,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if CAMERA in features else None,
        "features": features,
    }
    meta = folder / "meta"
    meta.mkdir(parents=True, exist_ok=True)
    tables = {"episodes": episodes, "episodes_stats": statistics, "tasks": [{"task_index": 0, "task": task}]}
    for name, lines in tables.items():
        (meta / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    # Readers recognise a dataset by this file, so it comes last.
    (meta / "info.json").write_text(json.dumps(info, indent=2), encoding="utf-8")


def _episode_table(episode: SimulatedEpisode, index: int, first_row: int, fps: int) -> pa.Table:
    steps = np.arange(len(episode.actions))
    return pa.table(
        {
            "observation.state": pa.array(episode.states.tolist(), pa.list_(pa.float32())),
            "action": pa.array(episode.actions.tolist(), pa.list_(pa.float32())),
            "operator": [episode.operator] * len(steps),
            "timestamp": (steps / fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full_like(steps, index),
            "index": first_row + steps,
            "task_index": np.zeros_like(steps),
        }
    )


def _summary(rows: np.ndarray) -> dict[str, list[float]]:
    summary = {name: getattr(rows, name)(axis=0).tolist() for name in ("min", "max", "mean", "std")}
    return summary | {"count": [len(rows)]}


def write_h264(path: Path, frames: Iterable[av.VideoFrame], shape: tuple[int, ...], fps: int, preset: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        # One thread and code that is the same on all processors make the bytes the same in every run.
        options = {"crf": "20", "preset": preset, "threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", rate=fps, options=options)
        stream.height, stream.width, stream.pix_fmt = *shape, "yuv420p"
        for frame in frames:
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
