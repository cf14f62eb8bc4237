"""Write sources whole with the LeRobot writer, read the result without lilymix, and run LeRobot itself."""

import json
import os
import subprocess

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lilymix import RobotsSettings, open_sources
from lilymix.hub.cards import RunRecord
from lilymix.robots.writer.cuts import Cut
from lilymix.robots.writer.dataset import Purpose, write_lerobot
from lilymix.robots.writer.settings import WriterSettings
from tests.support.processes import ROOT

COUNTERS = {"timestamp", "frame_index", "episode_index", "index", "task_index"}
ENVIRONMENTS = {"v3.0": ROOT / ".venv/lerobot", "v2.1": ROOT / ".venv/lerobot-v2.1"}


def rewrite(sources, folder, format="lerobot", ranges=None, repeats=1, reading=None, **settings):
    """`ranges` maps an episode's number to its ranges; by default all are written whole. Returns the layout."""
    cuts = [
        Cut(source, ref, ranges[ref.number] if ranges else ((0, len(episode)),), repeats)
        for source in open_sources(sources, RobotsSettings(**reading or {}))
        for ref, episode in zip(source.refs, source.read(), strict=True)
        if ranges is None or ref.number in ranges
    ]
    purpose = Purpose(RunRecord(), {}, "No way out.")
    return write_lerobot(cuts, folder, format, WriterSettings(**{"num_proc": 1, **settings}), purpose)[1]


def info_of(folder):
    return json.loads((folder / "meta/info.json").read_text())


def rows_of(folder):
    return pa.concat_tables(pq.read_table(file) for file in sorted(folder.glob("data/*/*.parquet")))


def frames_of(folder, key):
    """Each episode's frames, found by their times as LeRobot finds them."""
    info = info_of(folder)
    if info["codebase_version"] == "v2.1":
        return [list(_decode(file).values()) for file in sorted(folder.glob(f"videos/*/{key}/*.mp4"))]
    files, episodes = {}, []
    for entry in pd.read_parquet(folder / "meta/episodes").to_dict("records"):
        place = {name: entry[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
        file = folder / info["video_path"].format(video_key=key, **place)
        frames = files[file] = files.get(file) or _decode(file)
        times = entry[f"videos/{key}/from_timestamp"] + np.arange(entry["length"]) / info["fps"]
        episodes.append([frames.pop(round(time, 4)) for time in times.tolist()])  # no frame serves twice
    return episodes


def _decode(file):
    with av.open(file) as container:
        return {round(frame.time, 4): frame.to_image() for frame in container.decode(video=0)}


def run_in_lerobot(version, folder, *command):
    """torchcodec needs FFmpeg's libraries under their usual names, and PyAV's wheel has them under others."""
    libraries = folder / "ffmpeg"
    libraries.mkdir(exist_ok=True)
    bundled = list(ENVIRONMENTS["v3.0"].glob("lib/*/site-packages/av.libs/*"))
    for file in bundled:
        stem, _, version_number = file.name.partition(".so.")
        if stem.startswith(("libav", "libsw")):
            link = libraries / f"{stem.rpartition('-')[0]}.so.{version_number.partition('.')[0]}"
            link.unlink(missing_ok=True)
            link.symlink_to(file.resolve())
    paths = [libraries, *{file.parent for file in bundled}]
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "home"), "LD_LIBRARY_PATH": ":".join(map(str, paths))}
    program, *arguments = map(str, command)
    subprocess.run([ENVIRONMENTS[version] / "bin" / program, *arguments], check=True, env=env, cwd=folder)
