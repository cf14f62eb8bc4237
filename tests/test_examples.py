"""The example scripts as models to copy. Those of navigation and Re-Mix also run beside their own code's tests."""

import re
import runpy
import sys

import datasets
import pytest
from huggingface_hub import list_repo_files

from lilymix import MixtureWeights, RobotsSettings, build_robots, open_sources
from lilymix.demo.arm import FPS, write_demonstrations
from tests.support.hub import USER
from tests.support.processes import ROOT


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.stem)
def test_an_example_imports_only_public_names(script):
    assert not re.search(r"(from|import) lilymix\.", script.read_text())


@pytest.fixture
def demos(tmp_path):
    return write_demonstrations(tmp_path / "demos", episodes=4, camera=False, operators=["careful", "sloppy"])


def test_run_clean_drops_what_its_own_check_finds_and_pushes_the_rest(example, demos, hub, tmp_path):
    (source,) = open_sources(demos)
    lengths = sorted(len(episode) for episode in source.read())
    limit = lengths[4]
    printed = example("run_clean.py", demos, "--max_seconds", limit / FPS, "--repo_id", f"{USER}/cleaned")
    kept = sum(length <= limit for length in lengths)
    assert kept < 8 and f"Kept {kept} of 8 episodes" in printed and "overrun" in printed
    assert len(set(datasets.load_dataset(f"{USER}/cleaned", split="train")["episode_index"])) == kept


def test_run_group_dro_trains_a_plain_module_and_pushes_its_weights(example, demos, hub, tmp_path):
    robots = build_robots(demos, tmp_path / "robots", RobotsSettings(split_by=["operator"]))
    flags = ["--max_steps", 20, "--learning_rate", 1e-2, "--push_to_hub", "--hub_model_id", f"{USER}/dro"]
    printed = example("run_group_dro.py", "--dataset", tmp_path / "robots", "--output_dir", "dro", *flags)
    weights = MixtureWeights.from_pretrained(f"{USER}/dro").weights
    assert list(weights) == list(robots.domains) and f"careful: {weights['careful']:.1%}" in printed
    sizes = {name: domain.size() for name, domain in robots.domains.items()}
    assert weights["careful"] != pytest.approx(sizes["careful"] / sum(sizes.values()), abs=1e-3)
    assert "model.safetensors" in list_repo_files(f"{USER}/dro")
