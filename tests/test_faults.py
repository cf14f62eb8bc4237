"""Each long command is killed, run twice at once and short of disk, over a previous output and a user's file."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

from lilymix.hub.output import PRIVATE
from tests.support.artefacts import commands
from tests.support.faults import Command, copy_output
from tests.support.folders import RECORDS, contents
from tests.support.navigation import write_graph, write_json
from tests.support.vilbert import CONFIG, save_checkpoint

pytestmark = pytest.mark.slow

OUTPUTS = (
    "youtube-vln", "inverse-action", "lily", "converted", "features", "agent", "predictions", "ranker", "ranked",
    "robots", "mix", "subset", "policy",
)  # fmt: skip


@dataclass
class Case:
    name: str
    args: list
    previous: Path
    uninterrupted: dict
    steps: list

    def copy_previous(self, parent):
        return copy_output(self.previous, parent / self.previous.name)


def add_building(root, scan):
    write_graph(root / "graphs", scan, {"a": (0, 0, 0)}, [])
    (root / "scans" / scan / "a").mkdir(parents=True)
    for view in range(36):
        Image.new("RGB", (32, 24), (7 * view, ord(scan[0]), 0)).save(root / "scans" / scan / "a" / f"{view}.png")


@pytest.fixture(scope="module", params=OUTPUTS)
def case(request, artefacts, tmp_path_factory):
    name, root = request.param, tmp_path_factory.mktemp("faults")
    known = commands(artefacts)
    tiny_encoder = ["--encoder", artefacts / "sources" / "tiny-encoder", "--outdoor_threshold", 1]
    known["youtube-vln"] += tiny_encoder
    quick = ["--max_windows", 2, "--max_steps", 4, "--save_steps", 2]
    known["inverse-action"] = ["actions", "train", artefacts / "sources" / "tours" / "house_0.mp4", *quick]
    known["features"] = ["vln", "features", root / "scans", "--connectivity", root / "graphs", *tiny_encoder[:2]]
    candidates = ["--candidates", artefacts / "predictions" / "train" / "candidates.json"]
    known["ranker"] += candidates
    known["ranked"] = [*known["predictions"], "--split", "train", *candidates, "--model_name_or_path"]
    known["ranked"] += [artefacts / "ranker"]
    known["converted"] = ["vln", "convert", root / "checkpoint.bin", "--vilbert_config", root / "sizes.json"]
    save_checkpoint(root / "checkpoint.bin")
    write_json(root / "sizes.json", CONFIG)
    changes = {
        "youtube-vln": ["--fps", 0.4],
        "converted": ["--encoder_name", "regions"],
        "features": [],
        "predictions": ["--max_walk_steps", 2, "--stop_threshold", 1],
        "ranked": ["--count_exploration"],
    }
    change = changes.get(name, ["--seed", 7])
    add_building(root, "one")

    previous = root / "previous" / "output"
    assert Command(known[name], previous).finish().code == 0
    (previous / "notes.txt").write_text("the user's own")
    add_building(root, "two")
    args = [*known[name], *change]
    whole = Command(args, copy_output(previous, root / "whole" / "output")).finish()
    assert whole.code == 0, whole.said
    uninterrupted = contents(root / "whole" / "output")
    assert {file.name for file in (root / "whole" / "output").rglob(f"{PRIVATE}/*")} <= RECORDS
    assert uninterrupted["notes.txt"] == b"the user's own" and uninterrupted != contents(previous)
    return Case(name, args, previous, uninterrupted, whole.steps)


def test_a_kill_leaves_a_whole_output_and_a_rerun_gives_the_uninterrupted_one(case, tmp_path):
    published = [i for i, (_, path) in enumerate(case.steps) if PRIVATE not in path]
    # In the work, and then while files change: before the switch and after it. test_output.py tries each such step.
    points = [published[0] // 2, published[len(published) // 4], published[3 * len(published) // 4]]
    for point in sorted(set(points)):
        folder = case.copy_previous(tmp_path / str(point))
        assert Command(case.args, folder, at=point).finish().code == -signal.SIGKILL
        assert contents(folder) == (case.uninterrupted if point == points[-1] else contents(case.previous))
        rerun = Command(case.args, folder).finish()
        assert rerun.code == 0, rerun.said
        assert contents(folder) == case.uninterrupted, case.steps[point]


def test_a_second_run_into_the_folder_is_refused_and_the_first_finishes(case, tmp_path):
    folder = case.copy_previous(tmp_path)
    staging = next(i for i, (_, path) in enumerate(case.steps) if f"{PRIVATE}/stage" in path)
    first = Command(case.args, folder, at=staging, send=signal.SIGSTOP)
    first.wait_until_stopped()
    try:
        second = Command(case.args, folder).finish()
    finally:
        os.kill(first.process.pid, signal.SIGCONT)
    assert second.code == 1 and "Another lilymix command is writing" in second.said
    assert first.finish().code == 0 and contents(folder) == case.uninterrupted


def test_a_full_disk_is_named_and_loses_nothing(case, tmp_path):
    folder = case.copy_previous(tmp_path)
    room = sum(map(len, case.uninterrupted.values())) // 2
    result = Command(case.args, folder, free_bytes=room).finish()
    if result.code == "no private disk":
        pytest.skip("this system does not let a process mount a small disk of its own")
    assert result.code == 1 and "No space" in result.said, result.said
    assert contents(tmp_path / "on-the-full-disk") == contents(case.previous)

    folder = copy_output(tmp_path / "on-the-full-disk", tmp_path / "freed" / "output")
    assert Command(case.args, folder).finish().code == 0
    assert contents(folder) == case.uninterrupted
