"""The review page, in a real browser and opened from a file."""

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.planted_faults import FAULTS
from lilymix.robots.audit import audit_robots
from lilymix.robots.checks import report
from lilymix.robots.episode_table import EpisodeTable
from tests.support.audits import ROBOT, as_dicts, filmed, waiting
from tests.support.operators import pick_and_place

TASK = '</script><b>lift, "it"'
CUT, LATE, WAITS, DEGREES = 2, 4, 6, [9, 10, 11]
# Where the bright spot is across the first camera's picture, from 0 to 1.
SPOT = """() => {
  const canvas = document.querySelector("#films canvas");
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  const reds = [...pixels].filter((_, i) => i % 4 === 0);
  return reds.indexOf(Math.max(...reds)) % canvas.width / canvas.width;
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pairs = pick_and_place(14, steps=60)
    pairs[CUT] = FAULTS["cut"](*pairs[CUT], ROBOT, np.random.default_rng(0))
    pairs[LATE] = FAULTS["late"](*pairs[LATE], ROBOT, None)
    pairs[WAITS] = waiting(waiting(pairs[WAITS], 30, 20), 0, 20)
    units = [tuple(values * (57.3 if n in DEGREES else 1) for values in pair) for n, pair in enumerate(ROBOT.episodes)]
    sources = {"arm": [episode | {"task": TASK} for episode in filmed(pairs)], "units": as_dicts(units[:12])}
    audit_robots(sources, folder := tmp_path_factory.mktemp("audit"))
    return folder


@pytest.fixture
def opened(page, folder):
    page.goto((folder / "report.html").as_uri())
    return page


def listed(page):
    return page.eval_on_selector_all("#list li > div:first-child", "all => all.map(div => div.firstChild.textContent)")


def saved(page, tmp_path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(file := tmp_path / download.value.suggested_filename)
    return file


def dropped(file):
    return [(row.domain, row.episode_index) for row in EpisodeTable.read_csv(file).rows if not row.keep]


def test_without_a_decision_it_saves_the_audits_own_table(opened, folder, tmp_path):
    assert EpisodeTable.read_csv(saved(opened, tmp_path)).rows == EpisodeTable.read_csv(folder).rows
    assert listed(opened)[:5] == [
        f"arm, episode {CUT}",
        *(f"units, episode {n}" for n in DEGREES),
        f"arm, episode {LATE}",
    ]
    assert TASK in opened.inner_text("#facts")


def test_decisions_by_key_and_button_outlast_a_reload_and_are_saved(opened, tmp_path):
    opened.keyboard.press("d")
    opened.keyboard.press("d")
    opened.keyboard.press("u")
    opened.click(f"#list li:has-text('arm, episode {LATE}')")
    opened.click("#keep")
    opened.reload()
    expect(opened.locator("#totals")).to_have_text("25 kept and 1 dropped. 3 still to review.")
    assert dropped(saved(opened, tmp_path)) == [("arm", CUT)]


def test_a_group_or_all_that_a_filter_shows_is_decided_at_once(opened, tmp_path):
    opened.click("#groups li:has-text('other units') >> text=Drop these")
    opened.select_option("[name=check]", "out_of_step")
    opened.click("#keep-all")
    assert dropped(saved(opened, tmp_path)) == [("units", number) for number in DEGREES]


def test_filters_search_and_order_say_what_is_shown_after_back_too(opened, folder):
    opened.select_option("[name=verdict]", "drop")
    opened.select_option("[name=verdict]", "keep")
    opened.go_back()
    expect(opened.locator("[name=verdict]")).to_have_value("drop")
    opened.goto((folder / "episodes.csv").parent.as_uri())
    opened.go_back()
    expect(opened.locator("[name=verdict]")).to_have_value("drop")
    assert listed(opened) == [f"arm, episode {LATE}"]
    opened.click("#clear")
    opened.select_option("[name=domain]", "arm")
    opened.focus("[name=order]")
    opened.keyboard.type("long")
    assert listed(opened)[0] == f"arm, episode {WAITS}" and len(listed(opened)) == 14
    opened.type("[name=search]", "stops after")
    assert listed(opened) == [f"arm, episode {CUT}"]
    expect(opened.locator("#totals")).to_contain_text("4 still to review")  # typing decided nothing


def test_a_kept_episode_plays_its_camera_in_step_with_its_traces(opened):
    opened.fill("[name=search]", f"arm {WAITS}")
    opened.keyboard.press("Enter")
    expect(opened.locator("#traces svg")).to_have_count(6)
    expect(opened.locator("#traces svg").first.locator(".skipped")).to_have_count(2)
    opened.wait_for_function(f"0 < ({SPOT})() && ({SPOT})() < 0.4")
    last = opened.get_attribute("#step", "max")
    opened.fill("#step", last)
    assert opened.evaluate(SPOT) > 0.7 and opened.locator(".cursor").first.get_attribute("x1") == last
    opened.keyboard.press("Space")
    opened.wait_for_function("document.querySelector('.cursor').getAttribute('x1') < 50")


def test_nothing_is_off_a_narrow_screen(opened):
    opened.set_viewport_size({"width": 360, "height": 700})
    expect(opened.locator("#reasons")).to_contain_text("It stops after")
    assert opened.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_large_report_loads_its_traces_from_files_and_says_when_they_are_gone(page, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_CHUNK_BYTES", 5000)
    audit_robots({"lab": as_dicts(pick_and_place(70, steps=60))}, tmp_path)
    page.goto((tmp_path / "report.html").as_uri() + "#order=source")
    page.click("#next")
    assert listed(page) == [f"lab, episode {number}" for number in range(50, 70)]
    expect(page.locator("#traces svg")).to_have_count(6)
    (tmp_path / report.FILES_FOLDER).rename(tmp_path / "elsewhere")
    page.reload()
    expect(page.locator("#traces")).to_contain_text("must lie beside this page")
