"""The commands and the Python of the README, the quick start and each guide, run on tiny data.

`make test-all` runs these through test_installed_guides.py, in an installed package and not in the checkout.
"""

import ast
import json
import re
import shlex
import shutil
from functools import partial

import pytest

from lilymix.demo.arm import write_demonstrations
from tests.support.hub import USER
from tests.support.operators import steer
from tests.support.probe import python_snippets
from tests.support.processes import ROOT
from tests.support.robot_formats import write_robomimic

pytestmark = [pytest.mark.slow, pytest.mark.guides]

PAGES = [ROOT / "README.md", ROOT / "docs/quickstart.md", *sorted((ROOT / "docs/guides").glob("*.md"))]
# Replacements that make a snippet quick.
SHORTER_PYTHON = {
    "max_steps=300": "max_steps=2, eval_samples=2",
    'SFTConfig("vlm"': "SFTConfig(\"vlm\", max_steps=1, per_device_train_batch_size=1, save_strategy='no'",
    "do_image_splitting=False": "do_image_splitting=False, image_seq_len=1, max_image_size={'longest_edge': 64}",
}


def shorter(artefacts):
    """Flags that are added to a command to make it quick."""
    return {
        "tours build": ["--fps", 0.5, "--detector", "none", "--action_model", artefacts / "inverse-action"],
        "vln pretrain": ["--max_steps", 2, "--eval_samples", 2],
        "vln finetune": ["--max_steps", 2, "--per_device_train_batch_size", 2],
        "vln predict": ["--max_walk_steps", 3],
        "mix learn": ["--max_steps", 120, "--hidden_size", 32, "--per_device_train_batch_size", 64, "--no_images"],
        "policy train": ["--max_steps", 2, "--hidden_size", 16],
    }


@pytest.fixture(scope="module")
def inputs(artefacts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides")
    shutil.copytree(artefacts / "sources/tours", folder / "videos")
    houses = shutil.copytree(artefacts / "sources/navigation", folder / "R2R")
    (folder / "captions").mkdir()
    for graph in (houses / "connectivity").rename(folder / "connectivity").glob("*_connectivity.json"):
        captions = {node["image_id"]: ["a room"] * 36 for node in json.loads(graph.read_text())}
        (folder / "captions" / graph.name.replace("_connectivity", "")).write_text(json.dumps(captions))
    write_demonstrations(folder / "demos", episodes=12)
    write_demonstrations(folder / "more-demos", seed=1, episodes=12, operators=["careful"])
    for seed, name in enumerate(["human", "other_goal", "my-task"]):
        write_robomimic(folder / f"{name}.hdf5", [episode | {"images": {}} for episode in steer(12, 0.1, seed)])
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_works_as_written(page, inputs, artefacts, cli, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    text = page.read_text(encoding="utf-8").replace("\\\n", "").replace("you/", f"{USER}/")
    for name, value in re.findall(r'(?m)^([A-Z]+)="(.*)"', text):
        text = text.replace(f"${name}", value)
    shell = "".join(re.findall(r"(?ms)^```(?:bash|sh)\n(.*?)^```", text))
    commands = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^lilymix (.*)", shell)]
    assert commands

    def run(words):
        result = cli(*words, *shorter(artefacts).get(" ".join(words[:2]), []))
        assert result.code == 0, (words, result.err)

    # Pushes come last, since the test's Hub hides the one that has the models.
    pushes = [partial(run, words) for words in commands if words[0] == "push"]
    for words in (words for words in commands if words[0] != "push"):
        run(words)
    for snippet in python_snippets(text):
        for slow, quick in SHORTER_PYTHON.items():
            snippet = snippet.replace(slow, quick)
        names = {}
        for statement in map(ast.unparse, ast.parse(snippet).body):
            if ".push_to_hub(" in statement:
                pushes.append(partial(exec, statement, names))
            else:
                exec(statement, names)
    for push in pushes:
        hub = request.getfixturevalue("hub")
        before = len(hub.repos)
        push()
        assert len(hub.repos) == before + 1
