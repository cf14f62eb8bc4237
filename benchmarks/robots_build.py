"""Time and peak memory of `robots build` at one size and at ten times that size.

python -m benchmarks.robots_build                                      # 100,000 and 1,000,000 steps, three formats
python -m benchmarks.robots_build --formats video --steps 2000 20000   # with a 640x480 camera

Sources are generated: random walks of 14 actions and 14 states in episodes of 250 steps. The camera pans over a
texture. Each build runs in a forked process, so that start-up is not timed and its peak memory is its own.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import datasets
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.folders import OUTPUT
from benchmarks.measuring import measure
from lilymix.robots.build import build_robots
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.settings import RobotsSettings
from tests.support.robot_formats import write_rlds
from tests.support.robots import vectors

EPISODE_STEPS, WIDTH, FPS = 250, 14, 25
EPISODES_PER_FILE = 100
CAMERA = "observation.images.top"


def episodes(count: int, seed: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(seed)
    for _ in range(count):
        action = rng.normal(size=(EPISODE_STEPS, WIDTH)).astype(np.float32)
        yield action, np.cumsum(action, axis=0) - action


def write_lerobot(folder: Path, count: int, frame_size: tuple[int, int] | None = None, seed: int = 0) -> None:
    """v3.0. Every episode's video is a link to the same file, since encoding them all would take longest."""
    for part in ("data/chunk-000", "meta/episodes/chunk-000", f"videos/{CAMERA}/chunk-000"):
        (folder / part).mkdir(parents=True)
    tables, listed = [], []
    for number, (action, state) in enumerate(episodes(count, seed)):
        columns = {"action": vectors(action), "observation.state": vectors(state)}
        columns |= {"episode_index": np.full(EPISODE_STEPS, number), "frame_index": np.arange(EPISODE_STEPS)}
        tables.append(pa.table(columns))
        if len(tables) == EPISODES_PER_FILE or number == count - 1:
            path = folder / f"data/chunk-000/file-{number // EPISODES_PER_FILE:03d}.parquet"
            pq.write_table(pa.concat_tables(tables), path)
            tables.clear()
        clip = {"chunk_index": 0, "file_index": number, "from_timestamp": 0.0, "to_timestamp": EPISODE_STEPS / FPS}
        listed.append({"episode_index": number} | {f"videos/{CAMERA}/{key}": value for key, value in clip.items()})
    pq.write_table(pa.Table.from_pylist(listed), folder / "meta/episodes/chunk-000/file-000.parquet")
    template = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    features = {CAMERA: {"dtype": "video"}} if frame_size else {}
    (folder / "meta/info.json").write_text(json.dumps({"fps": FPS, "video_path": template, "features": features}))
    if frame_size:
        paths = [folder / template.format(video_key=CAMERA, chunk_index=0, file_index=n) for n in range(count)]
        write_pan(paths[0], *frame_size)
        for path in paths[1:]:
            path.hardlink_to(paths[0])


def write_pan(path: Path, width: int, height: int) -> None:
    """H.264 with a key frame every second frame, as LeRobot records."""
    patches = np.random.default_rng(0).integers(0, 256, (12, 24, 3), dtype=np.uint8)
    texture = np.asarray(Image.fromarray(patches).resize((width + EPISODE_STEPS, height), Image.Resampling.BICUBIC))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=FPS, options={"g": "2", "crf": "30", "preset": "veryfast"})
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        for step in range(EPISODE_STEPS):
            pixels = np.ascontiguousarray(texture[:, step : step + width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def write_tfrecords(folder: Path, count: int) -> None:
    flat = [{"steps/action": action, "steps/observation/state": state} for action, state in episodes(count)]
    write_rlds(folder, {"train": flat}, per_shard=EPISODES_PER_FILE)


def write_hdf5(folder: Path, count: int) -> None:
    folder.mkdir()
    with h5py.File(folder / "demos.hdf5", "w") as file:
        for number, (action, state) in enumerate(episodes(count)):
            file[f"data/demo_{number}/actions"], file[f"data/demo_{number}/obs/joint_pos"] = action, state


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    formats = ["lerobot", "rlds", "hdf5"]
    parser.add_argument("--formats", nargs="+", choices=[*formats, "video"], default=formats)
    parser.add_argument("--steps", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--frame_size", nargs=2, type=int, default=[640, 480], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--num_proc", type=int, default=2)
    arguments = parser.parse_args()
    datasets.disable_progress_bars()
    writers = {"lerobot": write_lerobot, "rlds": write_tfrecords, "hdf5": write_hdf5}
    writers["video"] = partial(write_lerobot, frame_size=tuple(arguments.frame_size))
    settings = RobotsSettings(num_proc=arguments.num_proc)

    OUTPUT.mkdir(exist_ok=True)
    print("| Source | Steps | Wall s | CPU s | CPU µs a step | Peak MB | Bytes a step |", flush=True)
    print("|---|---:|---:|---:|---:|---:|---:|", flush=True)
    for name in arguments.formats:
        for steps in arguments.steps:
            folder = Path(tempfile.mkdtemp(dir=OUTPUT))
            try:
                measure(partial(writers[name], folder / "source", steps // EPISODE_STEPS))
                wall, cpu, peak = measure(partial(build_robots, folder / "source", folder / "robots", settings))
                rows = sum(RobotDataset(folder / "robots").stored.configs["source"].values())
                size = sum(file.stat().st_size for file in (folder / "robots/data").rglob("*.parquet"))
            finally:
                shutil.rmtree(folder)
            figures = f"{wall:.1f} | {cpu:.1f} | {cpu / rows * 1e6:.1f} | {peak:.0f} | {size / rows:,.0f}"
            print(f"| {name} | {rows:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
