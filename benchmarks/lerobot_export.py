"""`mix export --format lerobot` against decoding and encoding its frames alone, at one size and at ten times that.

python -m benchmarks.lerobot_export

Both run in one forked process, so start-up is not timed. The floor has the export's codec and options.
"""

import tempfile
from fractions import Fraction
from functools import partial
from pathlib import Path

import av

from benchmarks.human_data import DATA, OUTPUT
from benchmarks.measuring import measure
from benchmarks.robots_build import write_lerobot
from lilymix import LeRobotSettings, RobotsSettings, build_robots, export_lerobot
from lilymix.robots.writer.videos import ENCODER, ENCODER_OPTIONS


def transcode(source: Path, target: Path) -> None:
    for file in sorted(source.rglob("*.mp4")):
        with av.open(file) as read, av.open(target, "w") as written:
            video, stream = read.streams.video[0], written.add_stream(ENCODER, 30, ENCODER_OPTIONS)
            stream.width, stream.height, stream.pix_fmt = video.width, video.height, "yuv420p"
            for number, frame in enumerate(read.decode(video)):
                frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, 30), av.video.frame.PictureType.NONE
                written.mux(stream.encode(frame))
            written.mux(stream.encode())


def compare(name: str, source: Path, folder: Path) -> None:
    measure(partial(build_robots, source, folder / "robots", RobotsSettings(validation_fraction=0)))
    floor = measure(partial(transcode, source, folder / "floor.mp4"))[1]
    settings = LeRobotSettings(num_proc=1)
    _, cpu, peak = measure(partial(export_lerobot, "size", folder / "robots", folder / "mixed", settings))
    print(f"| {name} | {floor:.1f} | {cpu:.1f} | {cpu / floor:.2f} | {peak:,.0f} |", flush=True)


def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    print("| Source | Floor, CPU s | Export, CPU s | Ratio | Peak MB |\n|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory(dir=OUTPUT) as name:
        compare("cr5: 18,039 frames of 128x96", DATA / "robots/lerobot_v21_cr5", Path(name, "cr5"))
        for count in (8, 80):
            folder = Path(name, str(count))
            measure(partial(write_lerobot, folder / "source", count, (640, 480)))
            compare(f"Generated: {250 * count:,} frames of 640x480", folder / "source", folder)


if __name__ == "__main__":
    main()
