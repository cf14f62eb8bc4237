"""Every command that uses a model, in bfloat16 on the accelerator, against float32 on the CPU: `make test-gpu`.

With LILYMIX_TEST_DEVICE=cpu, bfloat16 on the CPU stands in for the accelerator, which tries these tests themselves.
"""

import json
import os
import shutil

import datasets
import h5py
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from lilymix.demo.arm import ENVIRONMENT
from tests.support.artefacts import commands
from tests.support.navigation import write_example_inputs

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True) or os.environ.get("LILYMIX_TEST_DEVICE")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not ACCELERATOR, reason="no accelerator was found, so nothing was tested on one"),
]
BF16 = ["--bf16", "true", *["--use_cpu"] * (ACCELERATOR == "cpu")]
CAMERA = ["--backbone", "small", "--image_size", 40]  # its last feature map does not divide into the grid


@pytest.fixture
def both(python, tmp_path):
    """Run a command each way, and give its two output folders."""

    def run(*words, trains=False):
        folders = tmp_path / "accelerator", tmp_path / "cpu"
        python("-m", "lilymix", *words, *BF16 * trains, "--output_dir", folders[0])
        python("-m", "tests.support.on_cpu", *words, "--output_dir", folders[1])
        return folders

    return run


def cosine(first, second):
    first, second = (np.asarray(each, np.float64) for each in (first, second))
    return ((first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)).min()


def assert_trained_alike(*folders):
    ours, theirs = (np.concatenate([*map(np.ravel, load_file(f / "model.safetensors").values())]) for f in folders)
    assert np.isfinite(ours).all() and cosine(ours, theirs) > 0.99
    ours, theirs = (json.loads((folder / "lilymix.json").read_text())["results"] for folder in folders)
    for name in (name for name in theirs if name.endswith(" loss") or "nats" in name):
        assert ours[name] == pytest.approx(theirs[name], rel=0.1), name


def test_tours_build(artefacts, both):
    ours, theirs = (
        datasets.load_dataset(str(folder), "frames", split="train").with_format("numpy")[:]
        for folder in both(*commands(artefacts)["youtube-vln"])
    )
    assert cosine(ours["features"], theirs["features"]) > 0.99 and np.mean(ours["room"] == theirs["room"]) > 0.9


def test_actions_train(artefacts, both):
    assert_trained_alike(*both("actions", "train", artefacts / "sources/tours", "--max_steps", 4, trains=True))


@pytest.mark.parametrize("name", ["lily", "agent", "ranker", "policy"])
def test_training(artefacts, both, name):
    more = {
        "ranker": ["--candidates", artefacts / "predictions/train/candidates.json"],
        "policy": ["--observe", "all", *CAMERA],
    }
    assert_trained_alike(*both(*commands(artefacts)[name], *more.get(name, []), trains=True))


@pytest.mark.parametrize("flags", [["--method", "paper", *CAMERA], ["--image_size", 64]])
def test_mix_learn(artefacts, both, flags):
    folders = both("mix", "learn", artefacts / "robots", "--max_steps", 20, "--hidden_size", 16, *flags, trains=True)
    ours, theirs = (json.loads((folder / "weights.json").read_text())["weights"] for folder in folders)
    assert ours == pytest.approx(theirs, abs=0.03)


def test_vln_features(artefacts, both, tmp_path):
    write_example_inputs(inputs := shutil.copytree(artefacts, tmp_path / "inputs"), artefacts)
    folders = both("vln", "features", inputs / "scans", "--connectivity", inputs / "connectivity")
    with h5py.File(folders[0] / "views.hdf5") as ours, h5py.File(folders[1] / "views.hdf5") as theirs:
        assert cosine(ours["room_a"], theirs["room_a"]) > 0.99


def test_vln_predict(artefacts, both):
    folders = both(*commands(artefacts)["predictions"], "--split", "train")
    ours, theirs = (json.loads((folder / "train/predictions.json").read_text()) for folder in folders)
    assert np.mean([a["trajectory"][-1][0] == b["trajectory"][-1][0] for a, b in zip(ours, theirs, strict=True)]) > 0.8


def test_policy_eval(artefacts, python):
    words = ["policy", "eval", artefacts / "policy", "--env", ENVIRONMENT, "--episodes", 10, "--json"]
    ours, theirs = (json.loads(python("-m", module, *words)) for module in ("lilymix", "tests.support.on_cpu"))
    assert ours["success_rate"] == pytest.approx(theirs["success_rate"], abs=0.2)
