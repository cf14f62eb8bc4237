"""Run lilymix commands in small batches, and note which process finishes each piece of work.

Under a launcher: `-m tests.support.pieces PLAN`, where the JSON file gives the `commands` and may name a process to
`stall`. That one then stops for ever just before it finishes its second piece, so that a test can kill its host there.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

from lilymix.robots import reopening
from lilymix.robots.checks import loading
from lilymix.robots.planning import rows, shards
from lilymix.robots.writer import rows as written_rows
from lilymix.robots.writer import survey, v30, video_files, videos
from lilymix_cli.main import main

# By where it lies in a work folder. Each appears there through a rename.
KINDS = {
    "batch": r"/batches/[^/]+\.arrow",
    "shard": r"/batches/[^/]+\.parquet",
    "footage": r"/footage/[^/]+\.arrow",
    "part": r"/parts/[^/]+\.mp4",
    "video": r"/parts/.+/videos/.+\.mp4",
    "frames": r"\.lilymix/frames/[^/]+",
    "tour": r"\.lilymix/videos/.+\.parquet",
}
PATIENCE = 240


def use_small_batches(patch):
    for module in (rows, loading, reopening):
        patch(module, "_BATCH_STEPS", (20, 20))
    patch(shards, "SHARD_BYTES", 1)
    patch(shards, "_JOB_BYTES", 1)
    patch(survey, "_BATCH_STEPS", 20)
    patch(videos, "PART_STEPS", 20)
    patch(written_rows, "PART_STEPS", 20)
    patch(v30, "VIDEO_MB", 0.001)
    patch(video_files, "_JOB_FRAMES", 1)


def watch_pieces(patch, finishing):
    """Call `finishing(kind, name)` just before each piece is put in place."""

    def watched(rename):
        def call(path, target):
            for kind, pattern in KINDS.items():
                if re.search(f"{pattern}$", str(target)):
                    finishing(kind, Path(target).name)
            return rename(path, target)

        return call

    patch(Path, "replace", watched(Path.replace))
    patch(Path, "rename", watched(Path.rename))


def watch_steps(patch, finishing):
    from transformers import Trainer

    training_step = Trainer.training_step

    def watched(trainer, *args, **kwargs):
        finishing("step", str(trainer.state.global_step))
        return training_step(trainer, *args, **kwargs)

    patch(Trainer, "training_step", watched)


def finished_pieces(folder, rank=None):
    """As (kind, name), of one process or of all."""
    files = sorted(folder.glob(f"pieces-{'*' if rank is None else rank}"))
    return [tuple(line.split()) for file in files for line in file.read_text().splitlines()]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def write_plan(folder, commands, stall=None):
    """The arguments by which a launcher runs them. `folder` gets the notes of the processes."""
    folder.mkdir(exist_ok=True)
    plan = {"commands": [list(map(str, command)) for command in commands], "stall": stall}
    (folder / "plan.json").write_text(json.dumps(plan))
    return "-m", "tests.support.pieces", folder / "plan.json"


def run_plan(file):
    plan, folder, rank = json.loads(file.read_text()), file.parent, int(os.environ["RANK"])

    def finishing(kind, name):
        if rank == plan["stall"] and finished_pieces(folder, rank):
            (folder / "stalled").touch()
            time.sleep(PATIENCE)
        # A quick process must not take all the pieces before the other has started.
        (folder / f"{number}-{kind}-{rank}").touch()
        wait_until((folder / f"{number}-{kind}-{1 - rank}").exists)
        with (folder / f"pieces-{rank}").open("a") as notes:
            print(kind, name, file=notes)
        if plan["stall"] == 1 - rank and kind != "step":
            wait_until((folder / "stalled").exists)

    use_small_batches(setattr)
    watch_pieces(setattr, finishing)
    if plan["commands"][0][1] == "train":
        watch_steps(setattr, finishing)
    codes = []
    for number, command in enumerate(plan["commands"]):  # noqa: B007 (`finishing` reads it)
        codes.append(main(command))
    return max(codes)


if __name__ == "__main__":
    sys.exit(run_plan(Path(sys.argv[1])))
