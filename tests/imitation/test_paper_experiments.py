"""Re-Mix's two experiments, by the commands of docs/differences.md."""

import json
import re
import shlex

import numpy as np
import pytest

from lilymix import LilymixError, MixtureWeights, RobotsSettings, build_robots
from lilymix.imitation.named_weights import resolve_weights
from lilymix.robots.sources.bridge_scenes import SCENES
from tests.support.processes import ROOT
from tests.support.robot_formats import write_rlds

COLLECTIONS = ("numpy_256/bridge_data_v2", "numpy_256/rss", "numpy_256/bridge_data_v1/berkeley", "numpy_256/icra/lab")
BY_SCENE = RobotsSettings(split_by=["bridge_scene"], preset=["auto"])


def bridge_episode(rng, folder, steps=8):
    state = rng.normal(size=(steps, 7)).cumsum(0).astype(np.float32)
    return {
        "steps/observation/state": state,
        "steps/observation/image_0": rng.integers(256, size=(steps, 32, 32, 3), dtype=np.uint8),
        "steps/action": rng.random((steps, 7), np.float32).round(),
        "episode_metadata/file_path": f"/nfs/bridge_data_all/{folder}/put_carrot_on_plate/train/out.npy",
    }


def write_bridge(folder, places):
    rng = np.random.default_rng(0)
    episodes = [bridge_episode(rng, place) for place in places]
    encodings = {"steps/observation/image_0": "png"}
    return write_rlds(folder, {"train": episodes}, "bridge_dataset", per_shard=20, encodings=encodings)


def test_every_folder_of_bridge_goes_to_its_scene_and_gets_the_papers_weight(tmp_path):
    folders = [folder for scene in SCENES for folder in scene.folders]
    places = [f"{COLLECTIONS[number % 4]}/{folder}" for number, folder in enumerate(folders)]
    source = write_bridge(tmp_path / "bridge", [*places, "scripted_numpy_256/2022-12-08_pnp_rigid_objects"])
    dataset = build_robots([source], tmp_path / "robots", BY_SCENE)
    assert (len(dataset.domains), len(folders)) == (32, 42)
    laundry = dataset.domain("datacol2_laundry_machine")
    numbers = sorted(number for listed in laundry.episodes.values() for number in listed.source)
    assert [folders[number] for number in numbers] == ["datacol2_laundry_machine", "laundry_machine"]
    assert "none of the paper's scenes: 1." in " ".join(laundry.findings)
    remix, by_size = (resolve_weights(dataset, name) for name in ("bridge-remix", "bridge-size"))
    assert (remix["toykitchen2"], by_size["toykitchen2"]) == pytest.approx((0.09618, 0.18729), abs=1e-4)
    assert (remix["toysink4"], by_size["toysink4"]) == pytest.approx((0.00002, 0.00290), abs=1e-5)
    assert sum(scene.remix for scene in SCENES) == pytest.approx(100, abs=0.02)


def test_real_bridge_episodes_are_found_in_their_scene(shared_data, tmp_path):
    dataset = build_robots([shared_data / "robots" / "rlds_bridge"], tmp_path / "robots", BY_SCENE)
    assert {name: domain.full_episodes for name, domain in dataset.domains.items()} == {"datacol2_toysink2": 25}
    assert resolve_weights(dataset, "bridge-remix") == {"datacol2_toysink2": 1}


def test_a_source_without_paths_cannot_be_cut_by_scene(tmp_path):
    with pytest.raises(LilymixError, match="episode_metadata/file_path"):
        build_robots([ROOT / "tests/fixtures/v2/lerobot"], tmp_path, RobotsSettings(split_by=["bridge_scene"]))


@pytest.mark.slow
def test_the_documented_commands_train_the_papers_policies(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    places = [f"{COLLECTIONS[0]}/{scene}" for scene in ("toykitchen2", "toysink3") for _ in range(6)]
    write_bridge(tmp_path / "open_x" / "bridge_dataset", places)
    write_bridge(tmp_path / "open_x" / "other", places[::-1][:6])
    write_bridge(tmp_path / "target", places[:3])
    text = (ROOT / "docs" / "differences.md").read_text().replace("\\\n", "")
    for line in re.findall(r"(?m)^(?:accelerate launch -m )?lilymix (.*)", text):
        tiny = ["--max_steps", 2, "--per_device_train_batch_size", 2] if "--max_steps" in line else []
        words = shlex.split(line.replace("resnet34", "resnet18"))
        result = cli(*words, *tiny, *(["--image_size", 32] if tiny else []))
        assert result.code == 0, (line, result.err)
    rtx, bridge, reference = (
        json.loads((tmp_path / name / "config.json").read_text())
        for name in ("rtx-policy", "bridge-policy", "bridge-mix/reference")
    )
    for policy in (rtx, bridge):
        assert (policy["state_width"], policy["history"], policy["goal"]) == (0, 2, True)
        assert policy["backbone"].startswith("resnet50")
    assert (rtx["horizon"], rtx["diffusion_steps"]) == (4, 50)
    assert (reference["num_bins"], reference["binning"]) == (128, "uniform")
    assert MixtureWeights.from_pretrained("bridge-mix").weights.keys() == {"toykitchen2", "toysink3_bww"}
