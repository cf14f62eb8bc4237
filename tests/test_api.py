"""The names that `lilymix` exports, and the example with which each opens."""

import inspect
import re
import shutil

import pyarrow.parquet as pq
import pytest

import lilymix
from tests.support.hub import USER
from tests.support.navigation import write_example_inputs
from tests.support.servers import serving


def example(name):
    return re.search(r"```python\n(.*?)```", inspect.getdoc(getattr(lilymix, name)), re.DOTALL)[1]


@pytest.mark.parametrize("name", lilymix.__all__)
def test_each_name_has_an_example_that_uses_it(name):
    assert name in example(name)


def test_importing_loads_no_heavy_library_and_the_auto_classes_still_know_the_models(python):
    script = """
import sys, lilymix
assert not {"av", "cv2", "h5py", "timm", "torch", "transformers"} & set(sys.modules)
from transformers import AutoConfig, PreTrainedModel
print(lilymix.__version__, type(AutoConfig.for_model("lily")).__name__, PreTrainedModel.push_to_hub.__module__)
print(lilymix.hub.push.push_folder is lilymix.push_folder)
"""
    assert python("-c", script).split()[-4:] == [lilymix.__version__, "LilyConfig", "transformers.utils.hub", "True"]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["transformers", "lilymix.models.policy", "lilymix.hub.pretrained", "open_clip"])
def test_the_order_of_imports_does_not_matter(python, first):
    for imports in (f"{first}, lilymix", f"lilymix, {first}"):
        script = f"import {imports}, transformers; print(transformers.AutoConfig.for_model('diffusion-policy'))"
        assert "DiffusionPolicyConfig" in python("-c", script)


@pytest.fixture(scope="module")
def inputs(artefacts, tmp_path_factory):
    folder = shutil.copytree(artefacts, tmp_path_factory.mktemp("examples") / "inputs")
    write_example_inputs(folder, artefacts)
    (folder / "videos").mkdir()
    shutil.copy(folder / "sources/tours/house_0.mp4", folder / "videos")
    shutil.copytree(folder / "sources/arm", folder / "demos")
    shard = next(shutil.copytree(folder / "robots", folder / "robots-edited").glob("data/*/train-*"))
    pq.write_table(pq.read_table(shard)[:-1], shard)
    with serving(folder / "videos") as url:
        (folder / "ids.txt").write_text(f"{url}/house_0.mp4")
        yield folder


@pytest.mark.slow
@pytest.mark.parametrize("name", lilymix.__all__)
def test_the_example_runs(name, inputs, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    if "you/" in example(name):
        request.getfixturevalue("hub")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exec(example(name).replace("you/", f"{USER}/"), namespace := {})
    assert name in namespace or "lilymix" in namespace
