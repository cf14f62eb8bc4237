"""The manual against the code."""

import runpy

import pytest

from tests.support.processes import ROOT


@pytest.fixture(scope="module")
def render():
    return runpy.run_path(str(ROOT / "docs/reference/render.py"))


def test_the_reference_is_current(render):
    for path, page in render["reference_pages"]().items():
        assert path.read_text(encoding="utf-8") == page, "run `make reference`"
