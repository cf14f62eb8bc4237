"""One tiny artefact of every kind, made from the demo's data by the commands that users run.

`python -m tests.support.artefacts tests/fixtures/vN` keeps them as the fixtures of a new format version.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from lilymix import MixtureWeights
from lilymix.demo.arm import write_demonstrations
from lilymix.demo.houses import make_house
from lilymix.demo.navigation import export_navigation
from lilymix.demo.walks import write_tour
from lilymix.hub.output import PRIVATE
from lilymix.vln.builders import build_annotations
from lilymix_cli.main import main
from tests.support.lily import save_tiny_lily
from tests.support.probe import probe_dataset, probe_model
from tests.support.tours import save_tiny_action_model, save_tiny_encoder

KINDS = {
    "youtube-vln": "dataset",
    "robots": "dataset",
    "r2r": "dataset",
    "reverie": "dataset",
    "lily": "model",
    "agent": "model",
    "ranker": "model",
    "inverse-action": "model",
    "mix/reference": "model",
    "policy": "model",
    "mix": "weights",
}


def run(*args):
    assert main([str(arg) for arg in args]) == 0


def commands(folder):
    """Quick forms of the long commands, on the inputs in `folder`, without their --output_dir."""
    sources, houses = folder / "sources", folder / "sources" / "navigation"
    steps = ["--max_steps", 6, "--save_steps", 2, "--disable_tqdm", "true"]
    world = ["--task", "r2r", "--annotations", houses, "--connectivity", houses / "connectivity"]
    world += ["--features", houses / "views.hdf5"]
    tuning = [*world, *steps, "--model_name_or_path", folder / "lily", "--per_device_train_batch_size", 2]
    tuning += ["--eval_strategy", "no"]
    tours = [sources / "tours", "--fps", 0.5, "--detector", "none", "--room_model", "none"]
    tours += ["--action_model", folder / "inverse-action"]
    lily = ["--dataset", folder / "youtube-vln", "--init_from", sources / "tiny-lily", "--eval_samples", 2]
    policy = ["--hidden_size", 8, "--per_device_train_batch_size", 16, *steps]
    return {
        "youtube-vln": ["tours", "build", *tours],
        "lily": ["vln", "pretrain", *lily, "--per_device_train_batch_size", 2, *steps],
        "agent": ["vln", "finetune", *tuning],
        "predictions": ["vln", "predict", *world, "--model_name_or_path", folder / "agent", "--max_walk_steps", 5],
        "ranker": ["vln", "finetune", *tuning, "--head", "ranking"],
        "robots": ["robots", "build", sources / "arm", "--split_by", "operator", "--image_size", 16],
        "mix": ["mix", "learn", folder / "robots", "--method", "paper", "--no_images", *policy],
        "subset": ["mix", "subset", folder / "robots", "--weights", folder / "mix", "--fraction", 0.5],
        "policy": ["policy", "train", folder / "robots", "--observe", "state", "--num_layers", 1, *policy],
    }


def make_artefacts(folder):
    sources = folder / "sources"
    (sources / "tours").mkdir(parents=True)
    for seed in range(2):
        write_tour(make_house(seed), sources / "tours" / f"house_{seed}.mp4")
    write_demonstrations(sources / "arm", episodes=3)
    encoder = str(save_tiny_encoder(sources / "tiny-encoder"))
    export_navigation(sources / "navigation", [0], [1], encoder, level_views_only=True)
    save_tiny_lily(sources / "tiny-lily")
    save_tiny_action_model(folder / "inverse-action")

    for task in ("r2r", "reverie"):
        build_annotations(task, sources / "navigation", folder / task)
    for name, args in commands(folder).items():
        if name == "predictions":
            args = [*args, "--split", "train", "--num_beams", 4]
        if name == "ranker":
            args = [*args, "--candidates", folder / "predictions" / "train" / "candidates.json"]
        run(*args, "--output_dir", folder / name)
    return folder


def probe(folder, name):
    if KINDS[name] == "weights":
        return MixtureWeights.from_pretrained(folder / name).weights
    return (probe_dataset if KINDS[name] == "dataset" else probe_model)(str(folder / name))


def keep_as_fixtures(target):
    with tempfile.TemporaryDirectory() as temporary:
        folder = make_artefacts(Path(temporary))
        # A model's copy of the code is for users without lilymix; the fixtures are opened by today's classes.
        left_out = shutil.ignore_patterns(PRIVATE, "*.py", "report.html")
        for name in (name for name in KINDS if "/" not in name):
            shutil.copytree(folder / name, target / name, ignore=left_out)
        expected = {name: probe(folder, name) for name in KINDS}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (target / "expected.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    keep_as_fixtures(Path(sys.argv[1]))
