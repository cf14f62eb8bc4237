"""Commands on two hosts that share a folder. One host is lost in mid-run, and a rerun does only what was left."""

import os
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from lilymix.launch import RESUME_ADVICE
from tests.support import pieces
from tests.support.arm import arm_dataset
from tests.support.folders import contents
from tests.support.hosts import ADDRESSES
from tests.support.processes import ROOT
from tests.support.robots import make_episodes, numbered_frames, write_lerobot
from tests.support.tours import save_tiny_action_model, save_tiny_encoder, write_video

pytestmark = pytest.mark.slow


@pytest.fixture
def demos(tmp_path):
    return write_lerobot(tmp_path / "demos", make_episodes([20] * 8, cameras=["top"]))


@pytest.fixture
def alone(cli, monkeypatch):
    """Run a command in this process, and give the pieces of work that it did."""
    done = []
    pieces.use_small_batches(monkeypatch.setattr)
    pieces.watch_pieces(monkeypatch.setattr, lambda *piece: done.append(piece))
    pieces.watch_steps(monkeypatch.setattr, lambda *piece: done.append(piece))

    def run(*command):
        done.clear()
        result = cli(*command)
        assert result.code == 0, result.err
        return list(done)

    return run


@pytest.fixture
def lose_a_host(hosts, tmp_path):
    """Launch a command, and `end` one host in mid-run. Gives the finished pieces, and what the other host said."""

    def run(command, rank, end, env=None):
        notes = tmp_path / "first-run"
        hosts.launch(*pieces.write_plan(notes, [command], stall=rank), env=env)
        pieces.wait_until(lambda: (notes / "stalled").exists() or not hosts.are_running())
        assert hosts.are_running(), hosts.log(0) + hosts.log(1)
        end(rank)
        code, said = hosts.wait(1 - rank)
        assert code and RESUME_ADVICE in said, said
        assert pieces.finished_pieces(notes, 0) and pieces.finished_pieces(notes, 1)
        return pieces.finished_pieces(notes), said

    return run


def test_one_host_finishes_the_robots_build_of_two(hosts, lose_a_host, alone, demos, tmp_path):
    command = ["robots", "build", demos, "--num_proc", 1, "--output_dir"]
    finished, said = lose_a_host([*command, tmp_path / "two/robots"], 1, hosts.kill)
    assert "lilymix robots build: error: The connection to another process was lost" in said
    rest = alone(*command, tmp_path / "two/robots")
    assert sorted(finished + rest) == sorted(alone(*command, tmp_path / "one/robots"))
    assert [kind for kind, _ in rest].count("batch") == 1
    assert contents(tmp_path / "two/robots") == contents(tmp_path / "one/robots")


def test_two_hosts_finish_cleaning_after_the_main_one_fell_silent(hosts, lose_a_host, alone, demos, tmp_path):
    command = ["robots", "clean", demos, "--num_proc", 1, "--image_size", "16x24", "--output_dir"]
    silence = {"LILYMIX_SILENCE_SECONDS": "8"}
    finished, said = lose_a_host([*command, tmp_path / "two/cleaned"], 0, hosts.cut_power, silence)
    assert "Nothing was heard from the main machine for 8 seconds" in said
    # The one unfinished piece of the audit goes to either host, so neither may wait for the other to take one.
    (notes := tmp_path / "second-run").mkdir()
    for rank in range(2):
        (notes / f"0-footage-{rank}").touch()
    hosts.launch(*pieces.write_plan(notes, [[*command, tmp_path / "two/cleaned"]]))
    assert [hosts.wait(rank)[0] for rank in range(2)] == [0, 0], hosts.log(0) + hosts.log(1)
    assert sorted(finished + pieces.finished_pieces(notes)) == sorted(alone(*command, tmp_path / "one/cleaned"))
    for name in ("cleaned", "cleaned-audit"):
        assert contents(tmp_path / "two" / name) == contents(tmp_path / "one" / name)


def test_under_the_slurm_script_a_source_that_one_host_lacks_is_refused(hosts, demos, tmp_path):
    """That host would otherwise report its episodes' cameras as unreadable, and they would be dropped."""
    # Each host runs the script, with stand-ins for Slurm: this `srun` drops its options and starts the host's own task.
    (programs := tmp_path / "bin").mkdir()
    for name, text in {"scontrol": f"printf '%s\\n' {' '.join(ADDRESSES)}", "srun": 'shift 3; exec "$@"'}.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    slurm = {"SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "n[0-1]", "SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "1"}
    slurm["PATH"] = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    for rank, folder in enumerate([tmp_path, programs]):
        command = [ROOT / "examples/accelerate/slurm.sh", "robots", "audit", demos.name]
        hosts.start(rank, command, folder, slurm | {"SLURM_NODEID": str(rank)})
    for code, said in map(hosts.wait, range(2)):
        assert code and "does not see demos/" in said and "mount at the same path" in said, said
    assert not (tmp_path / "audit").exists()


def test_one_host_finishes_the_tours_build_of_two(hosts, lose_a_host, alone, tmp_path):
    for number in range(4):
        write_video(tmp_path / f"videos/{number}.mp4", numbered_frames(range(20 * number, 20 * number + 10)))
    models = ["--encoder", save_tiny_encoder(tmp_path / "clip"), "--detector", "none", "--room_model", "none"]
    models += ["--action_model", save_tiny_action_model(tmp_path / "actions")]
    command = ["tours", "build", tmp_path / "videos", *models, "--output_dir"]
    finished, _ = lose_a_host([*command, tmp_path / "two/tours"], 1, hosts.kill)
    rest = alone(*command, tmp_path / "two/tours")
    assert len(rest) == 1 and sorted(finished + rest) == sorted(alone(*command, tmp_path / "one/tours"))
    assert contents(tmp_path / "two/tours") == contents(tmp_path / "one/tours")


def test_one_host_finishes_the_training_of_two_with_the_whole_batch(hosts, lose_a_host, alone, tmp_path):
    command = ["policy", "train", arm_dataset(tmp_path / "arm").stored.path, "--hidden_size", 16, "--max_steps", 3]
    command += ["--save_steps", 1, "--per_device_train_batch_size"]
    lose_a_host([*command, 8, "--output_dir", tmp_path / "two"], 1, hosts.kill)
    assert alone(*command, 16, "--output_dir", tmp_path / "two") == [("step", "1"), ("step", "2")]
    alone(*command, 16, "--output_dir", tmp_path / "one")
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("two", "one"))
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)
