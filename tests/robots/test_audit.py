"""The audit's inputs, options and files. Its checks have their tests in `checks/`."""

import csv
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from datasets import load_dataset

from benchmarks.planted_faults import FAULTS, UNFORESEEN, plant
from lilymix import Check, Finding, audit_robots, choose_checks
from lilymix.errors import LilymixError
from lilymix.robots.checks.signals import LagCurve
from lilymix.robots.checks.table import CHECKS
from tests.support.audits import ROBOT, as_dicts, audit, filmed, waiting, with_verdict
from tests.support.folders import contents
from tests.support.operators import as_episodes, pick_and_place, steer
from tests.support.processes import ROOT
from tests.support.robot_formats import build
from tests.support.robots import write_lerobot

CUT, LATE, WAITS = 2, 4, 6


@pytest.fixture(scope="module")
def episodes():
    pairs = pick_and_place(14, steps=60)
    pairs[CUT] = FAULTS["cut"](*pairs[CUT], ROBOT, np.random.default_rng(0))
    pairs[LATE] = FAULTS["late"](*pairs[LATE], ROBOT, None)
    pairs[WAITS] = waiting(pairs[WAITS], 0, 19)  # with its own first step, which commands a rest, 20
    return filmed(pairs)


@pytest.fixture(scope="module")
def source(episodes, tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("sources") / "arm", episodes)


def read_rows(folder):
    with (folder / "episodes.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_command_audits_a_source_with_no_build_and_changes_nothing(source, cli, tmp_path):
    before = contents(source)
    result = cli("robots", "audit", source, "--output_dir", tmp_path)
    assert "arm: drop 1 of 14 episodes (1 out of step); review 1 (1 cut short); skip 20 steps" in result.out
    assert contents(source) == before
    rows = read_rows(tmp_path)
    assert ",".join(rows[0]).startswith("domain,episode_index,source_episode,keep,reasons,score,steps,digest,")
    assert [(rows[n]["verdict"], rows[n]["keep"], rows[n]["skip_first"]) for n in (CUT, LATE, WAITS)] == [
        ("review", "true", "0"),
        ("drop", "false", "0"),
        ("keep", "true", "20"),
    ]
    assert rows[CUT]["reasons"].startswith("Cut short: ") and not rows[WAITS]["reasons"]
    assert rows[LATE]["source_file"] == "data/chunk-000/episode_000004.parquet"


def test_a_built_dataset_and_its_loaded_rows_give_the_verdicts_of_their_source(source, tmp_path):
    rows = audit_robots(source).episodes.rows
    assert audit_robots(build([source], tmp_path / "robots")).episodes.rows == rows
    loaded = audit_robots(load_dataset(str(tmp_path / "robots"), "arm"), tmp_path / "audit").episodes.rows
    assert [replace(row, source_file="") for row in rows] == loaded


def test_the_command_that_it_suggests_works_and_its_file_serves_any_cut_into_domains(
    episodes, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_lerobot("arm", [episode | {"task": f"task {n % 2}", "images": {}} for n, episode in enumerate(episodes)])
    said = cli("robots", "audit", "arm", "--split_by", "task", "--no_images", "--source_fps", 10).out
    suggested = shlex.split(said.rpartition("Next: lilymix")[2])
    assert "--source_fps" in suggested and cli(*suggested).code == 0
    rows = audit_robots("arm", episodes="audit", checks=[]).episodes.rows
    assert [row.episode_index for row in rows if not row.keep] == [LATE] and rows[WAITS].skip_first == 20


def test_a_sample_of_a_source_is_called_one(source, cli, tmp_path):
    result = cli("robots", "audit", source, "--output_dir", tmp_path, "--max_episodes", 5, "--no_images")
    assert "Only a sample was audited: 5 of 14" in result.out and len(read_rows(tmp_path)) == 5


def test_a_team_can_be_stricter_or_leave_a_check_out(source, cli, tmp_path):
    cli("robots", "audit", source, "--output_dir", tmp_path, "--drop", "cut_short", "--skip", "wait,pause")
    rows = read_rows(tmp_path)
    assert [row["keep"] for row in rows] == ["false" if n in (CUT, LATE) else "true" for n in range(14)]
    assert rows[WAITS]["skip_first"] == "0"
    assert "Did you mean 'cut_short'" in cli("robots", "audit", source, "--drop", "cutshort").err
    assert choose_checks(drop=["Cut short"])["cut_short"].effect == "drop"
    with pytest.raises(LilymixError, match="both --drop and --skip"):
        choose_checks(drop=["slow"], skip=["slow"])


def test_a_user_can_tune_a_check_or_add_one_and_gets_a_column_for_each(source):
    def find_long(peers, threshold):
        yield from (Finding([each], "It is long.", len(each)) for each in peers.episodes if len(each) > threshold)

    long = Check("long", "It has too many steps.", find_long, "drop", threshold=70, among="recorded")
    checks = ["cut_short", replace(CHECKS["out_of_step"], threshold=7), long]
    table = audit_robots(source, checks=checks).to_pandas()
    assert list(table.columns[-3:]) == ["cut_short", "out_of_step", "long"]
    assert [table.index[table[name]].tolist() for name in table.columns[-3:]] == [[CUT], [], [WAITS]]
    assert table.index[~table.keep].tolist() == [WAITS] and table.reasons[WAITS] == "Long: It is long."
    with pytest.raises(LilymixError, match="unknown effect 'dorp'"):
        replace(long, effect="dorp")


def test_an_edited_table_is_not_overwritten_and_can_be_carried_over(source, tmp_path):
    audit_robots(source, tmp_path / "first")
    file = tmp_path / "first/episodes.csv"
    file.write_text(
        file.read_text().replace("false", "true").replace("arm,0,0,true", "arm,0,0,false").replace(",20,0,", ",5,0,")
    )
    with pytest.raises(LilymixError, match="was changed after"):
        audit_robots(source, tmp_path / "first")
    rows = audit_robots(source, episodes=file).episodes.rows
    assert [row.episode_index for row in rows if not row.keep] == [0]
    assert rows[LATE].verdict == "drop" and rows[WAITS].skip_first == 5


def test_a_video_that_is_missing_or_damaged_drops_its_episode_and_all_missing_is_a_note(episodes, tmp_path):
    source = write_lerobot(tmp_path / "arm", episodes[7:])
    videos = sorted(source.rglob("*.mp4"))
    videos[0].unlink()
    videos[3].write_bytes(videos[3].read_bytes()[:300])
    result = audit_robots(source)
    assert with_verdict(result, "drop") == [0, 3] and "cannot be read" in result.episodes.rows[3].reasons
    for video in videos[1:]:
        video.unlink()
    result = audit_robots(source)
    assert not with_verdict(result, "drop") and "top was not checked" in " ".join(result.notes)


def test_a_folder_of_failures_is_dropped(episodes, tmp_path):
    write_lerobot(tmp_path / "lab/success", as_episodes(ROBOT.episodes[:3]))
    write_lerobot(tmp_path / "lab/failure", as_episodes(ROBOT.episodes[3:5]))
    rows = audit_robots(tmp_path / "lab").episodes.rows
    assert sorted((row.domain, row.keep) for row in rows) == [("failure", False)] * 2 + [("success", True)] * 3


def test_one_robot_at_a_higher_rate_is_not_slow(tmp_path):
    rates = {"usual": (ROBOT.episodes, 10), "fine": (pick_and_place(10, seed=1, steps=200), 20)}
    sources = [write_lerobot(tmp_path / name, as_episodes(pairs), fps=fps) for name, (pairs, fps) in rates.items()]
    assert {row.verdict for row in audit_robots(build(sources, tmp_path / "robots", robot=["arm"])).episodes.rows} == {
        "keep"
    }


def test_checks_that_cannot_be_made_are_named_and_drop_nothing():
    blind = [{"action": episode["action"]} for episode in steer(12, 0.1, seed=0)]
    rare = [episode | {"task": f"task {n}"} for n, episode in enumerate(as_dicts(ROBOT.episodes))]
    result = audit_robots({"blind": blind, "few": steer(3, 0.1, seed=1), "rare": rare})
    assert {row.verdict for row in result.episodes.rows} == {"keep"}
    notes = " ".join(result.notes)
    for note in ("12 episodes of blind, since no state", "3 episodes of few, since their robot", "30 episodes of rare"):
        assert note in notes


@pytest.mark.parametrize("steps", [1, 2, 3, 5, 12])
@pytest.mark.filterwarnings("error")
def test_very_short_episodes_are_judged_too(steps, tmp_path):
    episodes = filmed([(action[30:][:steps], state[30:][:steps]) for action, state in ROBOT.episodes[:11]])
    assert not with_verdict(audit(episodes, output_dir=tmp_path), "drop")
    assert not with_verdict(audit(episodes[:1] + filmed(pick_and_place(10, seed=1, steps=30))), "drop")


@pytest.mark.parametrize("fault", [FAULTS["wandering"], UNFORESEEN["tremor"]])
def test_the_score_ranks_unskilled_episodes_lowest(fault):
    episodes, planted = plant(ROBOT, {"fault": fault}, 0.2, seed=0)
    rows = sorted(audit(episodes).episodes.rows, key=lambda row: row.score)
    assert all(planted[row.episode_index] and row.keep for row in rows[:6])


def test_a_smooth_motion_is_matched_at_its_true_lag():
    ramp = np.tanh(np.linspace(-3, 3, 104))[:, None]
    assert LagCurve(ramp[4:], ramp[:-4], 20).lag == pytest.approx(4, abs=0.2)


def test_the_manual_lists_every_check_with_its_effect_and_threshold():
    page = (ROOT / "docs/checks.md").read_text()
    listed = re.findall(r"(?m)^\| `(\w+)` \| (\w+) \|.*\|[^|\d-]*(-?[\d.]*)[^|]*\|$", page)
    assert {name: (effect, float(number or 0)) for name, effect, number in listed} == {
        name: (check.effect, check.threshold) for name, check in CHECKS.items()
    }
