"""The package as users install it, used from a folder that has nothing to do with the checkout."""

import json
import os
import subprocess
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.artefacts import commands, probe
from tests.support.processes import ROOT, python

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class Install:
    programs: Path
    site: Path
    work: Path

    def run(self, program, *args, env=None):
        env = os.environ | {"PYTHONPATH": ""} | (env or {})
        command = [self.programs / program, *map(str, args)]
        done = subprocess.run(command, cwd=self.work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-5000:]
        return done.stdout

    def files(self):
        paths = [*self.site.glob("lilymix/**/*.*"), *self.site.glob("lilymix_cli/**/*.*")]
        return {path.relative_to(self.site): path.read_bytes() for path in paths if path.suffix != ".pyc"}


def install(package, folder):
    environment = folder / "venv"
    venv.create(environment)
    programs = environment / "bin"
    python("-m", "pip", "--python", programs / "python", "install", "--no-deps", package, env={"PYTHONPATH": ""})
    # The dependencies are gigabytes, so they are borrowed. A borrowed folder's editable installs are not seen.
    site = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "work").mkdir()
    installed = Install(programs, site, folder / "work")
    assert Path(installed.run("python", "-c", "import lilymix; print(lilymix.__file__)").strip()).is_relative_to(site)
    return installed


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    python("-m", "build", "--outdir", folder / "dist", ROOT)
    (package,) = (folder / "dist").glob("*.whl")
    return install(package, folder)


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    return install(f"git+{ROOT.as_uri()}", tmp_path_factory.mktemp("git"))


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


@pytest.mark.parametrize(("origin", "pages"), [("wheel", "guides"), ("git", "README")])
def test_the_pages_work_in_an_install(origin, pages, artefacts, tmp_path, request):
    """The guides run only once, since the next test shows that both installs have the same files."""
    options = ["-k", pages, "--basetemp", tmp_path / "pages", "-p", "no:cacheprovider", "--tb=short"]
    env = {"LILYMIX_TEST_ARTEFACTS": str(artefacts)}
    printed = request.getfixturevalue(origin).run(
        "python", "-m", "pytest", ROOT / "tests/test_guides.py", *options, env=env
    )
    assert " passed" in printed and " skipped" not in printed


def test_a_git_url_installs_the_files_of_the_wheel(wheel, git):
    if subprocess.check_output(["git", "status", "--porcelain", "src", "pyproject.toml"], cwd=ROOT):
        pytest.skip("the wheel has changes that are not committed")
    assert git.files() == wheel.files()
