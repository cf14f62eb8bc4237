"""Two launched processes share the episodes and videos of each command, and write what one process writes."""

import os

import pytest

from lilymix import MixtureWeights, RobotsSettings, audit_robots, build_robots, share_work
from lilymix.robots.checks.footage import Footage
from lilymix.sharing import shared_maps
from tests.support import pieces
from tests.support.folders import contents
from tests.support.processes import accelerate_launch
from tests.support.robots import make_episodes, write_lerobot

MAPS = """
import os, time
from lilymix import LilymixError, share_work
from lilymix.sharing import shared_map

def square(number):
    time.sleep(0.3 if number == 23 else 0.05)
    if number in (23, 24):
        raise LilymixError(f"{number} is faulty")
    return number * number if number < 100 else os._exit(1)

def squares(*span):
    return list(shared_map(square, range(*span), 2, "Squaring", "numbers", lambda _: 1))

def outcome(*span):
    try:
        return share_work(lambda: squares(*span))
    except LilymixError as error:
        return error

said = [outcome(20, 40), outcome(100, 109), outcome(9)]
os.write(1, "".join(f"{os.environ['RANK']}: {each}\\n" for each in said).encode())
"""


def test_without_a_launcher_the_work_is_simply_done():
    assert share_work(lambda: 7) == 7


def test_several_maps_each_get_their_own_results():
    maps = [(sum, [[1, 2], [3]]), (min, []), (max, [[4, 5]])]
    assert list(shared_maps(maps, 2, "Reducing", "numbers")) == [[3, 3], [], [5]]


@pytest.mark.parametrize("is_built", [False, True])
def test_workers_share_an_audit_of_sources_that_are_one_batch_each(is_built, tmp_path, monkeypatch):
    data = [
        write_lerobot(tmp_path / f"lab{seed}", make_episodes([10], cameras=["top"], seed=seed)) for seed in range(2)
    ]
    data = build_robots(data, tmp_path / "robots") if is_built else data
    audit_robots(data, tmp_path / "alone", RobotsSettings(num_proc=1))
    decode = Footage.of

    def decode_side_by_side(*arguments):
        (tmp_path / f"worker-{os.getpid()}").touch()
        pieces.wait_until(lambda: len(list(tmp_path.glob("worker-*"))) == 2)
        return decode(*arguments)

    monkeypatch.setattr(pieces, "PATIENCE", 30)
    monkeypatch.setattr(Footage, "of", decode_side_by_side)
    audit_robots(data, tmp_path / "shared", RobotsSettings(num_proc=2))
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


@pytest.mark.slow
def test_results_keep_their_order_and_the_first_error_stops_every_process(torchrun, tmp_path):
    (tmp_path / "maps.py").write_text(MAPS)
    died = "A worker process died, most likely for lack of memory. Lower --num_proc."
    assert sorted(torchrun(tmp_path / "maps.py").splitlines()) == [
        "0: 23 is faulty",
        f"0: {died}",
        "0: [0, 1, 4, 9, 16, 25, 36, 49, 64]",
        "1: None",
        "1: The main process has stopped: 23 is faulty",
        f"1: The main process has stopped: {died}",
    ]


@pytest.mark.slow
def test_two_processes_share_each_command_and_write_what_one_does(artefacts, cli, tmp_path, monkeypatch):
    demos = write_lerobot(tmp_path / "demos", make_episodes([20] * 8, cameras=["top"]), "v3.0")
    MixtureWeights({"demos": 1}).save_pretrained(tmp_path / "mix")

    def commands(folder):
        lerobot = ["--dataset", folder / "robots", "--format", "lerobot-v2.1", "--image_size", "16x24"]
        by_output = {
            "robots": ["robots", "build", demos],
            "raw-audit": ["robots", "audit", demos],
            "built-audit": ["robots", "audit", folder / "robots"],
            "cleaned": ["robots", "clean", demos],
            "mixed": ["mix", "export", tmp_path / "mix", *lerobot],
            "steps": ["tours", "export", artefacts / "youtube-vln", "--videos", artefacts / "sources/tours"],
        }
        return {name: [*words, "--num_proc", 1, "--output_dir", folder / name] for name, words in by_output.items()}

    printed = accelerate_launch(*pieces.write_plan(tmp_path / "notes", commands(tmp_path / "two").values()))
    assert printed.count("Wrote ") == 6
    done = []
    pieces.use_small_batches(monkeypatch.setattr)
    pieces.watch_pieces(monkeypatch.setattr, lambda kind, name: done.append(kind))
    for name, command in commands(tmp_path / "one").items():
        assert cli(*command).code == 0
        assert contents(tmp_path / "two" / name) == contents(tmp_path / "one" / name), name
    assert sorted(kind for kind, _ in pieces.finished_pieces(tmp_path / "notes")) == sorted(done)
    for rank in range(2):
        assert {kind for kind, _ in pieces.finished_pieces(tmp_path / "notes", rank)} == pieces.KINDS.keys() - {"tour"}
