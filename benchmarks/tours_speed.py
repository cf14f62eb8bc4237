"""Time `tours build` on 720p video beside a stage-by-stage baseline and the machine's floor, start-up aside.

python -m benchmarks.tours_speed --minutes 10
"""

import argparse
import resource
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice, pairwise
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.folders import DATA, OUTPUT
from lilymix.devices import default_device
from lilymix.hub.work_folder import work_folder
from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.action_model.default import default_action_model
from lilymix.tours.build import build_tours
from lilymix.tours.encoder import BATCH_SIZE, ImageEncoder
from lilymix.tours.labels.detector import Detector
from lilymix.tours.labels.vocabulary import OBJECTS, ROOMS
from lilymix.tours.motion.matching import FrameMatcher
from lilymix.tours.motion.tracking import DEFAULT_LENS, TRACKING_SIZE, TrackingFrame, track
from lilymix.tours.pipeline import collection
from lilymix.tours.pipeline.frames_table import RoomModel
from lilymix.tours.pipeline.labelling import FrameLabeller
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.settings import TourSettings
from lilymix.tours.video.frames import tracked_frames
from lilymix.tours.video.sources import find_sources

FOLDER = OUTPUT / "tours_speed"
# Two minutes of real footage: two hand-held walks, a drone indoors and in a garden, and a person who comes and goes.
SCENES = [
    ("tours/office_loop.mp4", 0, 40),
    ("posed/walk.mp4", 0, 35),
    ("tours_dense/villa_flythrough.mp4", 5, 35),
    ("not_tours/people_come_and_go.mp4", 5, 20),
]
LAP_MINUTES = 2


def write_lap(data: Path, path: Path) -> None:
    """Scale the scenes to 720p and blend them up to 30 fps, at 2.5 Mbit/s with B-frames as a video site would."""
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", rate=30, options={"preset": "veryfast", "g": "150"})
        stream.width, stream.height, stream.bit_rate = 1280, 720, 2_500_000
        for name, start, stop in SCENES:
            with av.open(str(data / name)) as clip:
                rate = round(clip.streams.video[0].average_rate)
                frames = islice(clip.decode(video=0), start * rate, stop * rate + 1)
                for first, second in pairwise(f.to_ndarray(width=1280, height=720, format="yuv420p") for f in frames):
                    for share in np.arange(30 // rate) * rate / 30:
                        blend = cv2.addWeighted(first, 1 - share, second, share, 0)
                        output.mux(stream.encode(av.VideoFrame.from_ndarray(blend, "yuv420p")))
        output.mux(stream.encode())


def repeat(clip: Path, path: Path, times: int) -> None:
    with av.open(str(path), "w") as output:
        for index in range(times):
            with av.open(str(clip)) as source:
                if index == 0:
                    stream = output.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.size:
                        shift = index * source.streams.video[0].duration
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)


def floor(video: Path, encoder: ImageEncoder) -> None:
    """Decoding, tracking at 5 fps and batched CLIP, with nothing else."""
    previous, motion, batch = None, None, []
    for frame, count in tracked_frames(find_sources(video)[0]):
        picture = TrackingFrame(frame.rgb(TRACKING_SIZE))
        if previous is not None:
            motion = track(previous, picture, DEFAULT_LENS, motion)
        previous = picture
        if count:
            batch.append(frame.rgb())
        if len(batch) == BATCH_SIZE:
            encoder.embed(batch)
            batch = []
    encoder.embed(batch)


class Baseline:
    """The same models in float32, one pass each over JPEGs on disk, at batch 1, the detector at its default size."""

    def __init__(self, action_model: Path) -> None:
        self.device, name = default_device(), TourSettings().detector
        self.encoder = ImageEncoder(dtype=torch.float32)
        self.processor = transformers.AutoImageProcessor.from_pretrained(name)
        self.detector = transformers.AutoModelForObjectDetection.from_pretrained(name).to(self.device)
        self.actions = InverseActionModel.from_pretrained(action_model).to(self.device)
        for labels in (ROOMS.labels, OBJECTS.labels):
            self.encoder.probabilities(np.ones((1, self.encoder.feature_size)), labels)

    @torch.inference_mode()
    def run(self, video: Path, seconds: int) -> None:
        with tempfile.TemporaryDirectory() as folder, av.open(str(video)) as container:
            files: list[Path] = []
            for frame in container.decode(video=0):
                if frame.time >= seconds:
                    break
                if frame.time >= len(files):
                    files.append(Path(folder, f"{len(files)}.jpg"))
                    frame.to_image().save(files[-1])
            for file in files:
                self.detector(**self.processor(Image.open(file), return_tensors="pt").to(self.device)).logits.cpu()
            for file in files:
                features = self.encoder.embed([np.array(Image.open(file))])
                for labels in (ROOMS.labels, OBJECTS.labels):
                    self.encoder.probabilities(features, labels)
            for pair in pairwise(files):
                frames = (torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)[None] for file in pair)
                self.actions(*(frame.to(self.device) for frame in frames)).logits.cpu()


def timed(work: Callable[[], object]) -> np.ndarray:
    """Wall and process CPU seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - start


@contextmanager
def time_beyond_the_floor() -> Iterator[Counter]:
    """The CPU seconds of the models that the floor does not run. With several threads, only the caller's count."""
    spent: Counter = Counter()

    def counted(name: str, method: Callable) -> Callable:
        def call(*args: object) -> object:
            start, result = time.thread_time(), method(*args)
            spent[name] += time.thread_time() - start
            return result

        return call

    with ExitStack() as stack:
        for name, owner, method in [
            ("detector", Detector, "look"),
            ("room model", RoomModel, "check"),
            ("action model", FrameMatcher, "compare"),
        ]:
            stack.enter_context(mock.patch.object(owner, method, counted(name, getattr(owner, method))))
        yield spent


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--baseline_seconds", type=int, default=8, help="The baseline runs this much and is scaled.")
    parser.add_argument("--room_model", default=TourSettings.room_model)
    parser.add_argument("--detector", default=TourSettings.detector)
    parser.add_argument("--action_model", type=Path, help="By default one is trained first, outside the timing.")
    arguments = parser.parse_args()

    FOLDER.mkdir(parents=True, exist_ok=True)
    lap, video, dataset = FOLDER / "lap.mp4", FOLDER / "tour.mp4", FOLDER / "youtube-vln"
    if not lap.exists():
        write_lap(arguments.data, FOLDER / "unfinished.mp4")
        (FOLDER / "unfinished.mp4").rename(lap)
    repeat(lap, video, arguments.minutes // LAP_MINUTES)
    arguments.action_model = arguments.action_model or default_action_model()
    settings = TourSettings(
        action_model=str(arguments.action_model), room_model=arguments.room_model, detector=arguments.detector
    )
    labeller = FrameLabeller(ResolvedSettings.from_settings(settings))

    with mock.patch.object(collection, "FrameLabeller", return_value=labeller):
        shutil.rmtree(dataset, ignore_errors=True)
        build_tours(lap, dataset, settings)  # also the warm-up
        peak_at_one_lap = peak_gigabytes()
        built = []
        with time_beyond_the_floor() as models:
            ours = timed(lambda: built.append(build_tours(video, dataset, settings)))
    peak = peak_gigabytes()
    least = timed(lambda: floor(video, labeller.encoder))
    precision = labeller.encoder.dtype
    del labeller.encoder, labeller.room_model, labeller.detector
    baseline = Baseline(arguments.action_model)
    plain = timed(lambda: baseline.run(video, arguments.baseline_seconds))
    plain *= 60 * arguments.minutes / arguments.baseline_seconds

    print(f"{arguments.minutes} min of 720p on {default_device()}, {torch.get_num_threads()} threads, {precision}")
    print("| | Wall s | CPU s | Wall, times ours | CPU, times ours |\n|---|---:|---:|---:|---:|")
    for name, spent in [
        (f"Baseline, scaled from {arguments.baseline_seconds} s", plain),
        ("Ours", ours),
        ("Floor", least),
    ]:
        print(f"| {name} | {spent[0]:.0f} | {spent[1]:.0f} | {spent[0] / ours[0]:.2f} | {spent[1] / ours[1]:.2f} |")
    print("Of ours, in CPU seconds:", ", ".join(f"{name} {seconds:.0f}" for name, seconds in models.items()))
    print(f"Peak memory: {peak_at_one_lap:.2f} GB after {LAP_MINUTES} minutes, {peak:.2f} GB after {arguments.minutes}")
    published = sum(file.stat().st_size for file in dataset.glob("data/*/*.parquet"))
    state = max(file.stat().st_size for file in work_folder(dataset).glob("videos/*.parquet"))
    print(f"Disk: {published / 1e6:.2f} MB published, {state / 1e6:.2f} MB of resume state")
    print(f"Dropped: {dict(built[0].totals.drop_reasons)} of {built[0].totals.frames} frames")


if __name__ == "__main__":
    main()
