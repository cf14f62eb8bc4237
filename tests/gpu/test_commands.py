"""Every command that uses a model, in bfloat16 on the accelerator, against float32 on the CPU: `make test-gpu`.

Without an accelerator, `make test-emulated-gpu` runs them on an emulated CUDA GPU.
"""

import json
import os
from functools import partial

import datasets
import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

from lilymix.demo.arm import ENVIRONMENT
from lilymix.vln.matterport.annotations import load_split
from tests.support.frames import write_tours
from tests.support.lily import save_tiny_lily
from tests.support.navigation import task_flags, write_graph, write_json
from tests.support.processes import free_port
from tests.support.random_models import save_detector
from tests.support.steps import HEADS
from tests.support.tours import save_tiny_action_model

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True) or os.environ.get("LILYMIX_TEST_DEVICE")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not ACCELERATOR, reason="no accelerator was found, so nothing was tested on one"),
]
ON_ACCELERATOR = "tests.support.emulated_cuda" if ACCELERATOR == "emulated" else "lilymix"
ON_CPU = "tests.support.on_cpu"
CAMERA = ["--backbone", "small", "--image_size", 40]  # its last feature map does not divide into the grid
STEPS = ["--max_steps", 6, "--save_steps", 2, "--disable_tqdm", "true"]
POLICY = [*STEPS, "--hidden_size", 8, "--num_layers", 1, "--per_device_train_batch_size", 16]


@pytest.fixture
def both(python, tmp_path):
    """Run a command each way, and give its two output folders."""

    def run(*words, flags=()):
        folders = tmp_path / "accelerator", tmp_path / "cpu"
        python("-m", ON_ACCELERATOR, *words, *flags, "--output_dir", folders[0])
        python("-m", ON_CPU, *words, "--output_dir", folders[1])
        return folders

    return run


@pytest.fixture(params=[["--cuda_graphs", "false"], []], ids=["plain steps", "graphs"])
def trained(both, request):
    """The same for a training command, which runs in bfloat16 on the accelerator."""
    return partial(both, flags=["--bf16", "true", *request.param])


def cosine(first, second):
    first, second = (np.asarray(each, np.float64) for each in (first, second))
    return ((first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)).min()


def weights_of(folder):
    return np.concatenate([np.ravel(array) for _, array in sorted(load_file(folder / "model.safetensors").items())])


def assert_trained_alike(*folders):
    ours, theirs = map(weights_of, folders)
    assert np.isfinite(ours).all() and cosine(ours, theirs) > 0.99
    ours, theirs = (json.loads((folder / "lilymix.json").read_text())["results"] for folder in folders)
    for name in (name for name in theirs if name.endswith(" loss") or "nats" in name):
        assert ours[name] == pytest.approx(theirs[name], rel=0.1), name


def test_tours_build(videos, encoder, both, tmp_path):
    models = ["--encoder", encoder, "--room_model", "none", "--detector", save_detector(tmp_path / "detector")]
    models += ["--action_model", save_tiny_action_model(tmp_path / "actions")]
    ours, theirs = (
        datasets.load_dataset(str(folder), "frames", split="train").with_format("numpy")[:]
        for folder in both("tours", "build", videos, *models, "--outdoor_threshold", 1)
    )
    assert cosine(ours["features"], theirs["features"]) > 0.99
    assert cosine(ours["room_probs"], theirs["room_probs"]) > 0.99
    np.testing.assert_allclose(ours["heading"], theirs["heading"], atol=1)


def test_actions_train(videos, resnet, trained):
    flags = ["--backbone", resnet, "--max_windows", 8, "--max_steps", 4]
    assert_trained_alike(*trained("actions", "train", videos, *flags))


@pytest.mark.parametrize("flags", [["--gradient_accumulation_steps", 2], ["--learn_weights", "--weight_steps", 2]])
def test_vln_pretrain(trained, tmp_path, flags):
    tours = [write_tours(tmp_path / f"tours{seed}", seed=seed) for seed in range(2)]
    start = ["--init_from", save_tiny_lily(tmp_path / "lily", **HEADS), "--eval_samples", 8]
    assert_trained_alike(*trained("vln", "pretrain", "--dataset", *tours, *start, *STEPS, *flags))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_launched_graphs_train_as_plain_steps_on_one_gpu_do(python, tmp_path):
    """On two GPUs if there are two. One alone is wrapped for distributed training all the same."""
    count = min(torch.cuda.device_count(), 2)
    start = save_tiny_lily(tmp_path / "lily", **HEADS)
    words = ["-m", "lilymix", "vln", "pretrain", "--dataset", write_tours(tmp_path / "tours"), "--init_from", start]
    words += [*STEPS, "--eval_samples", 8, "--per_device_train_batch_size"]
    launch = ["-m", "torch.distributed.run", "--nproc_per_node", count, "--master_addr", "127.0.0.1"]
    python(*launch, "--master_port", free_port(), *words, 4 // count, "--output_dir", tmp_path / "launched")
    python(*words, 4, "--cuda_graphs", "false", "--output_dir", tmp_path / "plain")
    before, launched, plain = (weights_of(tmp_path / name) for name in ("lily", "launched", "plain"))
    assert cosine(launched - before, plain - before) > 0.9


def finetuning(task, name="r2r"):
    flags = ["--model_name_or_path", task / "lily", "--per_device_train_batch_size", 4, "--eval_strategy", "no"]
    return ["vln", "finetune", *task_flags(task, name), *STEPS, *flags]


def test_vln_finetune_and_predict(task, trained, python, tmp_path):
    agents = trained(*finetuning(task, "reverie"))
    assert_trained_alike(*agents)
    walks = []
    for module in (ON_ACCELERATOR, ON_CPU):
        flags = [*task_flags(task, "reverie"), "--model_name_or_path", agents[0], "--split", "train"]
        python("-m", module, "vln", "predict", *flags, "--output_dir", tmp_path / module)
        walks.append(json.loads((tmp_path / module / "train/predictions.json").read_text()))
    assert np.mean([a["trajectory"][-1][0] == b["trajectory"][-1][0] for a, b in zip(*walks, strict=True)]) > 0.8


def test_vln_finetune_a_ranker(task, trained, tmp_path):
    records = [{"instr_id": e.instr_id, "ranked_paths": [e.path[:1], e.path]} for e in load_split(task, "r2r", "train")]
    candidates = write_json(tmp_path / "candidates.json", records)
    assert_trained_alike(*trained(*finetuning(task), "--head", "ranking", "--candidates", candidates))


def test_vln_features(encoder, both, tmp_path):
    write_graph(tmp_path / "connectivity", "room", {"a": (0, 0, 0)}, [])
    (tmp_path / "scans" / "room").mkdir(parents=True)
    skybox = np.random.default_rng(0).integers(256, size=(16, 6 * 16, 3), dtype=np.uint8)
    Image.fromarray(skybox).save(tmp_path / "scans" / "room" / "a_skybox_small.jpg")
    flags = ["--connectivity", tmp_path / "connectivity", "--encoder", encoder]
    folders = both("vln", "features", tmp_path / "scans", *flags)
    with h5py.File(folders[0] / "views.hdf5") as ours, h5py.File(folders[1] / "views.hdf5") as theirs:
        assert cosine(ours["room_a"], theirs["room_a"]) > 0.99


@pytest.mark.parametrize("frozen", [False, True], ids=["trained camera", "frozen camera"])
def test_mix_learn(robots, resnet, trained, frozen):
    flags = ["--backbone", f"local-dir:{resnet}", "--image_size", 64] if frozen else ["--method", "paper", *CAMERA]
    folders = trained("mix", "learn", robots, "--max_steps", 20, "--hidden_size", 16, *flags)
    ours, theirs = (json.loads((folder / "weights.json").read_text())["weights"] for folder in folders)
    assert ours == pytest.approx(theirs, abs=0.03)


def test_policy_train_with_a_camera(robots, trained):
    assert_trained_alike(*trained("policy", "train", robots, "--observe", "all", *CAMERA, *POLICY))


def test_policy_train_and_eval(robots, trained, python):
    policies = trained("policy", "train", robots, "--observe", "state", *POLICY)
    assert_trained_alike(*policies)
    words = ["policy", "eval", policies[0], "--env", ENVIRONMENT, "--episodes", 2, "--json"]
    ours, theirs = (json.loads(python("-m", module, *words)) for module in (ON_ACCELERATOR, ON_CPU))
    assert ours["success_rate"] == pytest.approx(theirs["success_rate"], abs=0.2)
