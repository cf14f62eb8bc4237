"""How many times real time `tours build` runs on a GPU, with many 720p videos and the machine's cores.

It needs no download and no data. The videos are rendered houses, and the models have the default sizes and random
weights. Loading them is timed apart. The floor only decodes and tracks a lap of the same videos, one on each core.
"""

import argparse
import os
import shutil
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest import mock

import av
import cv2
import torch

from benchmarks.folders import OUTPUT
from benchmarks.tours_speed import repeat
from lilymix import InverseActionConfig, InverseActionModel, TourSettings, build_tours
from lilymix.demo.houses import make_house
from lilymix.demo.rendering import Camera, Renderer
from lilymix.demo.walks import plan_walk
from lilymix.devices import default_device
from lilymix.tours.motion.tracking import DEFAULT_LENS, TRACKING_SIZE, TrackingFrame, track
from lilymix.tours.pipeline import collection
from lilymix.tours.pipeline.labelling import FrameLabeller
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.stages import STAGES
from lilymix.tours.video.frames import tracked_frames
from lilymix.tours.video.sources import find_sources
from lilymix.workers import available_cores, ordered_map, start_worker
from tests.support.random_models import save_detector, save_open_clip

HOUSES = 4
LAP_SECONDS = 40


def write_lap(folder: Path, seed: int) -> None:
    """Render a walk at 5 fps, and blend it up to 720p at 30 fps and 2.5 Mbit/s, as `tours_speed` does real clips."""
    house = make_house(seed)
    walk = plan_walk(house, fps=5)
    renderer = Renderer(house, Camera(640, 360))
    poses = list(zip(walk.positions, walk.headings, walk.elevations, strict=True))[: 5 * LAP_SECONDS + 1]
    scaled = (cv2.resize(renderer.render(*pose), (1280, 720)) for pose in poses)
    with av.open(str(folder / f"lap{seed}.mp4"), "w") as output:
        stream = output.add_stream("libx264", rate=30, options={"preset": "veryfast", "g": "150"})
        stream.width, stream.height, stream.bit_rate = 1280, 720, 2_500_000
        for first, second in pairwise(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420) for image in scaled):
            for step in range(6):
                blend = cv2.addWeighted(first, 1 - step / 6, second, step / 6, 0)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(blend, "yuv420p")))
        output.mux(stream.encode())


def write_inputs(folder: Path) -> None:
    folder.mkdir(parents=True)
    list(ordered_map(partial(write_lap, folder), range(HOUSES), min(HOUSES, available_cores())))
    save_open_clip(folder / "clip", "ViT-B-32-quickgelu")
    save_open_clip(folder / "siglip", "ViT-B-16-SigLIP")
    save_detector(folder / "detr", tiny=False)
    InverseActionModel(InverseActionConfig()).save_pretrained(folder / "actions")


def decode_and_track(video: Path) -> int:
    """The seconds of footage."""
    start_worker(available_cores())
    cv2.setNumThreads(0)
    previous, motion, seconds = None, None, 0
    for frame, count in tracked_frames(find_sources(video)[0]):
        picture = TrackingFrame(frame.rgb(TRACKING_SIZE))
        if previous is not None:
            motion = track(previous, picture, DEFAULT_LENS, motion)
        previous = picture
        seconds += count
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=Path, default=OUTPUT / "tours_gpu")
    parser.add_argument("--videos", type=int, default=16)
    parser.add_argument("--laps", type=int, default=9, help="Of 40 s each. The paper's videos last 6.4 minutes.")
    parser.add_argument("--num_proc", type=int)
    options = parser.parse_args()
    inputs = options.inputs
    if not (inputs / "actions").exists():
        shutil.rmtree(inputs, ignore_errors=True)
        write_inputs(inputs)

    settings = TourSettings(
        encoder=str(inputs / "clip"),
        room_model=str(inputs / "siglip"),
        detector=str(inputs / "detr"),
        action_model=str(inputs / "actions"),
        outdoor_threshold=1,  # random weights would keep frames from the detector
        num_proc=options.num_proc,
    )
    started = time.perf_counter()
    labeller = FrameLabeller(ResolvedSettings.from_settings(settings))
    labeller.load(STAGES)
    loading = time.perf_counter() - started

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(collection, "FrameLabeller", return_value=labeller):
        videos = [Path(folder, f"tour{number}.mp4") for number in range(options.videos)]
        for number, video in enumerate(videos):
            repeat(inputs / f"lap{number % HOUSES}.mp4", video, options.laps)
            with video.open("ab") as file:  # an empty MP4 box, or the build would skip it as a copy
                file.write((12).to_bytes(4) + b"free" + number.to_bytes(4))
        started, before = time.perf_counter(), os.times()
        totals = build_tours(videos, Path(folder, "youtube-vln"), settings).totals
        wall, after = time.perf_counter() - started, os.times()
        lap = [inputs / f"lap{number % HOUSES}.mp4" for number in range(available_cores())]
        started = time.perf_counter()
        floor = sum(ordered_map(decode_and_track, lap, len(lap))) / (time.perf_counter() - started)

    machine = torch.cuda.get_device_name() if default_device().type == "cuda" else default_device()
    print(f"{machine}, {available_cores()} cores: {totals.videos} videos, {totals.frames / 60:.0f} minutes of 720p")
    print(f"{wall:.1f} s, which is {totals.frames / settings.fps / wall:.0f} times real time; the floor is {floor:.0f}")
    print(f"Loading the models took another {loading:.1f} s")
    main_process, workers = (sum(after[at : at + 2]) - sum(before[at : at + 2]) for at in (0, 2))
    print(f"CPU seconds: {main_process:.0f} in the process with the models, {workers:.0f} in the workers")
    print(f"{totals.kept} of {totals.frames} frames kept, {totals.pairs} pairs; dropped: {dict(totals.drop_reasons)}")


if __name__ == "__main__":
    main()
