"""LeRobot itself on what we write. Each frame shows the number that its row holds in `code`."""

import json

import numpy as np
import pytest

from tests.support.lerobot import ENVIRONMENTS, rewrite, run_in_lerobot
from tests.support.robot_formats import build, write_robomimic
from tests.support.robots import frame_code, make_episodes, write_lerobot

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not ENVIRONMENTS["v2.1"].exists(), reason="`make test-all` installs LeRobot"),
]

CHECK = """
import json, sys
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

def opened(root, backend="torchcodec"):
    return LeRobotDataset("local/data", root=root, video_backend=backend)

def check(dataset):
    codes = []
    for row in range(len(dataset)):
        item = dataset[row]
        blocks = item["observation.images.top"][0].reshape(2, 16, 6, 8).mean((1, 3)).ravel().numpy()
        codes.append(int(item["code"]))
        assert ((blocks > 0.5) << np.arange(12)).sum() == codes[-1], (dataset.root, row)
        assert item["task"] == "pick up the cube"
    return codes
"""
EDIT = """
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets, split_dataset

found = {}
for name in sys.argv[1:]:
    dataset = opened(name)
    parts = split_dataset(dataset, {"even": [0, 2, 4], "odd": [1, 3, 5]}, f"{name}-split")
    edited = {
        "whole": dataset,
        "pyav": opened(name, "pyav"),
        "deleted": delete_episodes(dataset, [0, 3], f"{name}-deleted", "local/deleted"),
        "merged": merge_datasets([dataset, opened(name)], "local/merged", f"{name}-merged"),
        **parts,
    }
    found[name] = {how: check(result) for how, result in edited.items()}
json.dump(found, open("found.json", "w"))
"""
RANGES = {0: ((0, 20),), 1: ((9, 17),), 2: ((3, 18),)}


@pytest.fixture
def sources(tmp_path):
    episodes = make_episodes([20, 20, 20], cameras=["top"])
    for number, episode in enumerate(episodes):
        episode["columns"] = {"code": frame_code(number, 0, np.arange(20))}
        episode["extra"] = episode["columns"] | {"sim/pose": np.ones((20, 4, 4)), "note": np.array([b"text"] * 20)}
    return {
        "copied": write_lerobot(tmp_path / "sources/video", episodes),
        "encoded": write_robomimic(
            tmp_path / "sources/arrays.hdf5", episodes, attributes={"task": episodes[0]["task"]}
        ),
        "images": write_lerobot(tmp_path / "sources/images", episodes, videos=False),
    }


def codes(episodes, repeats=2):
    return [
        code for n in episodes for code in frame_code(n // repeats, 0, np.arange(*RANGES[n // repeats][0])).tolist()
    ]


def test_lerobot_opens_deletes_from_splits_and_merges_repeated_and_trimmed_episodes(sources, tmp_path):
    for name, source in sources.items():
        layout = rewrite(source, tmp_path / name, ranges=RANGES, repeats=2, reading={"source_fps": ["10"]})
        assert bool(layout.copied) == (name == "copied")
    run_in_lerobot("v3.0", tmp_path, "python", "-c", CHECK + EDIT, *sources)
    expected = dict.fromkeys(("whole", "pyav"), codes(range(6))) | {"deleted": codes([1, 2, 4, 5])}
    expected |= {"merged": 2 * codes(range(6)), "even": codes([0, 2, 4]), "odd": codes([1, 3, 5])}
    assert json.loads((tmp_path / "found.json").read_text()) == dict.fromkeys(sources, expected)


def test_a_lerobot_of_its_time_opens_v21(sources, tmp_path):
    for name, source in sources.items():
        ranges = None if name == "copied" else RANGES
        rewrite(source, tmp_path / name, "lerobot-v2.1", ranges, reading={"source_fps": ["10"]})
    script = "json.dump({name: check(opened(name)) for name in sys.argv[1:]}, open('found.json', 'w'))"
    run_in_lerobot("v2.1", tmp_path, "python", "-c", CHECK + script, *sources)
    whole = [code for number in range(3) for code in frame_code(number, 0, np.arange(20)).tolist()]
    expected = dict.fromkeys(sources, codes(range(3), 1)) | {"copied": whole}
    assert json.loads((tmp_path / "found.json").read_text()) == expected


def test_lerobot_trains_with_the_line_that_the_export_prints(sources, tmp_path, cli):
    dataset = build([sources["copied"], sources["encoded"]], tmp_path / "robots", source_fps=["10"]).stored.path
    result = cli(
        "mix", "export", "equal", "--dataset", dataset, "--format", "lerobot", "--output_dir", tmp_path / "mix"
    )
    flags = {"policy.pretrained_backbone_weights": "null", "policy.device": "cpu", "policy.dim_model": 32}
    flags |= {"policy.dim_feedforward": 32, "policy.chunk_size": 4, "policy.n_action_steps": 4}
    flags |= {"steps": 3, "batch_size": 2, "num_workers": 0, "output_dir": tmp_path / "act"}
    command = result.out.splitlines()[-1].split()
    run_in_lerobot("v3.0", tmp_path, *command, *(f"--{flag}={value}" for flag, value in flags.items()))
    assert list(tmp_path.glob("act/checkpoints/*3/pretrained_model/model.safetensors"))
