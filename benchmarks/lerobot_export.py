"""`mix export --format lerobot` against its floor, at one size and at ten times that.

python -m benchmarks.lerobot_export

The floor rewrites the Parquet files, and copies or transcodes the videos' packets with the export's codec and options.
Both run in one forked process, so start-up is not timed.
"""

import tempfile
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import pyarrow.parquet as pq

import lilymix.imitation.lerobot_export  # noqa: F401 (imported before the fork)
from benchmarks.folders import DATA, OUTPUT
from benchmarks.measuring import measure
from benchmarks.robots_build import EPISODE_STEPS, write_lerobot
from lilymix import LeRobotSettings, RobotsSettings, build_robots, export_lerobot
from lilymix.robots.writer.videos import ENCODER, ENCODER_OPTIONS


def transcode(source: Path, target: Path, encoder: str = ENCODER, options: dict[str, str] = ENCODER_OPTIONS) -> None:
    with av.open(source) as read, av.open(target, "w") as written:
        video = read.streams.video[0]
        stream = written.add_stream(encoder, video.average_rate, options)
        stream.width, stream.height, stream.pix_fmt = video.width, video.height, "yuv420p"
        for number, frame in enumerate(read.decode(video)):
            frame.pts, frame.time_base = number, 1 / Fraction(video.average_rate)
            frame.pict_type = av.video.frame.PictureType.NONE
            written.mux(stream.encode(frame))
        written.mux(stream.encode())


def remux(source: Path, target: Path) -> None:
    with av.open(source) as read, av.open(target, "w") as written:
        stream = written.add_stream_from_template(read.streams.video[0])
        for packet in read.demux(video=0):
            if packet.size:
                packet.stream = stream
                written.mux(packet)


def floor(source: Path, folder: Path, encodes: bool) -> None:
    for file in source.glob("data/*/*.parquet"):
        pq.write_table(pq.read_table(file, use_threads=False), folder / "floor.parquet")
    for file in source.rglob("*.mp4"):
        (transcode if encodes else remux)(file, folder / "floor.mp4")


def write_mpeg4(folder: Path, count: int) -> None:
    """LeRobot cannot edit this codec, so the export encodes it. All the videos are links to one file."""
    write_lerobot(folder, count, (640, 480))
    video = next(folder.rglob("*.mp4"))
    transcode(video, converted := folder.with_name("mpeg4.mp4"), "mpeg4", {"b": "2M"})
    video.write_bytes(converted.read_bytes())


def compare(name: str, source: Path, folder: Path, encodes: bool = False) -> None:
    building = RobotsSettings(validation_fraction=0, image_size=32)
    measure(partial(build_robots, source, folder / "robots", building))
    least = measure(partial(floor, source, folder, encodes))[1]
    settings = LeRobotSettings(num_proc=1)
    _, cpu, peak = measure(partial(export_lerobot, "size", folder / "robots", folder / "mixed", settings))
    print(f"| {name} | {least:.2f} | {cpu:.2f} | {peak:,.0f} |", flush=True)


def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    generated = {
        "steps without a camera": (write_lerobot, 400),
        "frames of 640x480, copied": (partial(write_lerobot, frame_size=(640, 480)), 8),
        "frames of 640x480, encoded": (write_mpeg4, 2),
    }
    print("| Source | Floor, CPU s | Export, CPU s | Peak MB |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory(dir=OUTPUT) as name:
        compare("cr5: 18,039 frames of 128x96, copied", DATA / "robots/lerobot_v21_cr5", Path(name, "cr5"))
    for what, (write, usual) in generated.items():
        for count in (usual, 10 * usual):
            with tempfile.TemporaryDirectory(dir=OUTPUT) as name:
                measure(partial(write, source := Path(name, "source"), count))
                compare(f"{EPISODE_STEPS * count:,} {what}", source, Path(name), write is write_mpeg4)


if __name__ == "__main__":
    main()
