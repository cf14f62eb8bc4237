import json
import re
import shutil
from pathlib import Path

import pytest

from benchmarks.house_truth import judge_demo
from lilymix import MixtureWeights
from tests.support.folders import contents
from tests.support.probe import python_snippets
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow

SMALLER = ["--houses", 4, "--pretraining_steps", 80]


@pytest.fixture(scope="module")
def demo(tmp_path_factory, python):
    folder = tmp_path_factory.mktemp("demo") / "demo-output"
    return folder, python("-m", "lilymix", "demo", "--output_dir", folder, *SMALLER)


def test_lily_learns_and_the_random_operator_loses_its_weight(demo):
    folder, _ = demo
    results = json.loads((folder / "lily" / "lilymix.json").read_text())["results"]
    assert results["held-out loss"] < 0.8 * results["first held-out loss"]
    mixture = MixtureWeights.from_pretrained(folder / "mix")
    assert mixture.weights["random"] < 0.2 * mixture.sizes["random"] / sum(mixture.sizes.values())
    assert max(mixture.weights, key=mixture.weights.get) == "careful"


def test_the_instructions_are_true_of_the_simulators_rooms_turns_and_furniture(demo):
    said = [statement for each in judge_demo(demo[0] / "youtube-vln").values() for statement in each]
    assert [statement for statement in said if not statement.true and statement.kind != "turn"] == []
    turns = [statement.true for statement in said if statement.kind == "turn"]
    assert len(turns) > 50 and sum(turns) >= 0.95 * len(turns)
    assert sum(statement.kind == "object" for statement in said) > 10


def test_the_map_agent_follows_instructions_in_unseen_houses_and_its_report_is_named(demo):
    folder, said = demo
    assert json.loads((folder / "r2r" / "agent" / "config.json").read_text())["use_map"]
    pretrained, new = map(int, re.search(r"reached the goal of (\d+)%.* reached (\d+)%", said).groups())
    assert pretrained > max(40, new + 5)
    assert said.rstrip().count(str(folder / "r2r" / "report" / "report.html")) == 1


def test_it_ends_with_the_simulation_notice_instructions_weights_and_commands(demo):
    _, said = demo
    assert "simulated" in said
    assert re.search(r"such as:\n  [A-Z].*\.\n", said)
    assert re.search(r"(?m)^careful +[\d.]+% +[\d.]+%  2 of 40 episodes \(1 out of step, 1 dead camera", said)
    reports = said.rpartition("Open these reports:")[2].split()
    assert len(reports) >= 3 and all(Path(report).is_file() for report in reports)


def test_a_rerun_reuses_everything(demo, cli):
    folder, said = demo
    before = contents(folder), (folder / "lily" / "model.safetensors").stat().st_mtime_ns
    result = cli("demo", "--output_dir", folder, *SMALLER)
    assert result.out.rpartition("The houses and")[2] == said.rpartition("The houses and")[2]
    assert (contents(folder), (folder / "lily" / "model.safetensors").stat().st_mtime_ns) == before


def test_the_quick_starts_python_runs_beside_the_demos_output(demo, python):
    snippets = python_snippets((ROOT / "docs/quickstart.md").read_text(encoding="utf-8"))
    printed = python("-c", "\n".join(snippets), cwd=demo[0])
    assert "tensor(" in printed and "Out of step" in printed


def test_the_policy_pages_commands_and_python_run_in_a_copy_of_the_demos_output(demo, cli, tmp_path, monkeypatch):
    page = (ROOT / "docs/policy.md").read_text(encoding="utf-8")
    monkeypatch.chdir(shutil.copytree(demo[0], tmp_path / "copy"))
    shorter = {"train": ["--max_steps", 4], "eval": ["--episodes", 1]}
    lines = re.findall(r"(?m)^lilymix (.*)", page)
    results = [cli(*words, *shorter.get(words[1], [])) for words in map(str.split, lines)]
    assert [result.code for result in results] == [0] * 4 and "Octo cannot split arm" in results[-1].err
    Path("mixture.json").write_text(cli("mix", "export", "mix", "--format", "datasets").out)
    names = {}
    exec("\n".join(python_snippets(page)), names)
    assert names["actions"].shape[:2] == (1, 4) and len(names["mixed"]) >= max(map(len, names["parts"]))
