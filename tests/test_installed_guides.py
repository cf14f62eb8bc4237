"""test_guides.py, run in an installed package."""

import subprocess

import pytest

from tests.support.installs import git, wheel  # noqa: F401 (fixtures)
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("origin", "pages"), [("wheel", "guides"), ("git", "README")])
def test_the_pages_work_in_an_install(origin, pages, artefacts, tmp_path, request):
    """The guides run only once, since the next test shows that both installs have the same files."""
    options = ["-k", pages, "--basetemp", tmp_path / "pages", "-p", "no:cacheprovider", "--tb=short"]
    env = {"LILYMIX_TEST_ARTEFACTS": str(artefacts)}
    printed = request.getfixturevalue(origin).run(
        "python", "-m", "pytest", ROOT / "tests/test_guides.py", *options, env=env
    )
    assert " passed" in printed and " skipped" not in printed


def test_a_git_url_installs_the_files_of_the_wheel(request):
    if subprocess.check_output(["git", "status", "--porcelain", "src", "pyproject.toml"], cwd=ROOT):
        pytest.skip("the wheel has changes that are not committed")
    assert request.getfixturevalue("git").files() == request.getfixturevalue("wheel").files()
