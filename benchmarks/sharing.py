"""How evenly two launched processes share each command's CPU time, and whether they write what one process writes.

python -m benchmarks.sharing DATASET VIDEOS

DATASET is the output of `tours build` on that folder of videos. The robot data are generated. Start-up is not timed.
"""

import argparse
import contextlib
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.folders import OUTPUT
from benchmarks.robots_build import EPISODE_STEPS, write_lerobot
from benchmarks.tours_export import repeat
from lilymix.launch import process_count
from lilymix.processes import Processes
from lilymix_cli.main import SHARED
from lilymix_cli.main import main as run_command
from tests.support.folders import contents
from tests.support.processes import accelerate_launch, python

# The frames and their size. The long dataset is only copied, and fills several video files.
DATASETS = {"short": (20_000, (320, 240)), "long": (400_000, (640, 480))}
SMALL_SOURCES, SMALL_EPISODES = 12, 10
COPIES = 10  # of each tour


def commands(folder: Path, output: Path) -> dict[str, list]:
    """An export is of the dataset that the build before it wrote."""

    def export(build: int) -> list:
        return ["mix", "export", "size", "--dataset", output / str(build), "--format", "lerobot"]

    numbers = [folder / "long", "--no_images"]
    return {
        "`robots build`": ["robots", "build", folder / "short"],
        "`robots audit`": ["robots", "audit", folder / "short"],
        "`robots clean`": ["robots", "clean", folder / "short"],
        "`mix export`, encoding the video": [*export(0), "--image_size", "120x160"],
        "`tours export`": ["tours", "export", folder / "tours", "--videos", folder / "videos"],
        "`robots build`, without a camera": ["robots", "build", *numbers],
        "`robots audit`, without a camera": ["robots", "audit", *numbers],
        "`robots clean`, without a camera": ["robots", "clean", *numbers],
        "`mix export`, copying the video": export(5),
        "`robots build` of small sources": ["robots", "build", folder / "many"],
        "`robots audit` of small sources": ["robots", "audit", folder / "many"],
        "`robots clean` of small sources": ["robots", "clean", folder / "many"],
    }


def run_all(folder: Path) -> None:
    """In each process. It leaves its seconds for each command in a file."""
    for command in SHARED:
        importlib.import_module(f"lilymix_cli.commands.{command.replace(' ', '_')}")
    rank, output = Processes().rank, folder / f"by-{process_count()}"
    seconds = []
    for number, words in enumerate(commands(folder, output).values()):
        start = sum(os.times()[:4])
        with contextlib.redirect_stdout(sys.stderr):
            if run_command([*map(str, words), "--num_proc", "1", "--output_dir", str(output / str(number))]):
                sys.exit(1)
        seconds.append(sum(os.times()[:4]) - start)
    (folder / f"{rank}-of-{process_count()}.json").write_text(json.dumps(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=os.path.abspath)
    parser.add_argument("videos", type=os.path.abspath)
    parser.add_argument("--run_in", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run_in:
        run_all(args.run_in)
        return
    OUTPUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=OUTPUT) as name:
        folder = Path(name).resolve()
        for source, (frames, size) in DATASETS.items():
            write_lerobot(folder / source, frames // EPISODE_STEPS, size)
        for seed in range(SMALL_SOURCES):
            write_lerobot(folder / f"many/lab{seed}", SMALL_EPISODES, DATASETS["short"][1], seed)
        repeat(args.dataset, [args.videos], COPIES, folder)
        for launch in (python, accelerate_launch):
            launch("-m", "benchmarks.sharing", args.dataset, args.videos, "--run_in", folder)
        times = [json.loads((folder / f"{each}.json").read_text()) for each in ("0-of-1", "0-of-2", "1-of-2")]
        print("| Command | One process | The main one of two | The other | The main one's share | Same files |")
        print("|---|---:|---:|---:|---:|---|")
        rows = zip(commands(folder, folder), *times, strict=True)
        for number, (title, alone, first, second) in enumerate(rows):
            is_same = contents(folder / f"by-1/{number}") == contents(folder / f"by-2/{number}")
            figures = f"{alone:.1f} | {first:.1f} | {second:.1f} | {first / (first + second):.0%}"
            print(f"| {title} | {figures} | {'Yes' if is_same else 'No'} |")


if __name__ == "__main__":
    main()
