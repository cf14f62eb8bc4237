"""The package as users install it, used from a folder that has nothing to do with the checkout."""

import json

import pytest

from tests.support.artefacts import commands, probe
from tests.support.installs import git, wheel  # noqa: F401 (fixtures)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_main_job(origin, artefacts, request):
    installed = request.getfixturevalue(origin)
    work = installed.work
    for name in ("youtube-vln", "lily", "robots", "mix"):
        made_here = {artefacts / dataset: dataset for dataset in ("youtube-vln", "robots")}
        installed.run("lilymix", *(made_here.get(arg, arg) for arg in commands(artefacts)[name]), "--output_dir", name)

    assert json.loads((work / "lily" / "lilymix.json").read_text())["results"]["steps"] == 6
    assert probe(work, "robots") == probe(artefacts, "robots")
    assert probe(work, "mix") == pytest.approx(probe(artefacts, "mix"), abs=1e-4)
    assert all((work / name / "report.html").is_file() for name in ("youtube-vln", "mix"))
