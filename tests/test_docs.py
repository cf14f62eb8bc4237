"""The manual against the code."""

import re
import runpy

import pytest

from lilymix_cli.main import COMMANDS
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture(scope="module")
def render():
    return runpy.run_path(str(ROOT / "docs/reference/render.py"))


def test_the_reference_is_current(render):
    for path, page in render["reference_pages"]().items():
        assert path.read_text(encoding="utf-8") == page, "run `make reference`"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    return {
        re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    }


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert not broken


def test_every_command_line_names_a_command_and_its_flags(render):
    flags = {command: set(render["parser_of"](command)._option_string_actions) for command in COMMANDS}
    unknown = []
    for page in [*PAGES, *ROOT.glob("examples/*.py")]:
        text = page.read_text(encoding="utf-8").replace("\\\n", "")
        for block in re.findall(r"(?ms)^```(?:bash|sh)\n(.*?)^```", text) if page.suffix == ".md" else [text]:
            for line in re.findall(r"(?m)(?:^ *|-m )lilymix ([^#\n]*)", block):
                known = next((flags[command] for command in COMMANDS if line.startswith(command)), None)
                if known is None or set(re.findall(r" (--\w+)", line)) - known:
                    unknown.append(f"{page.relative_to(ROOT)}: {line}")
    assert not unknown
