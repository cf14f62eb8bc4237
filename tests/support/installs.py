"""The package as users install it, from a wheel or a git URL, in an environment outside the checkout."""

import os
import subprocess
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.processes import ROOT, python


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
