"""The audit on other people's files."""

import csv

import numpy as np
import pytest
from scipy.stats import spearmanr

from benchmarks import human_data
from benchmarks.planted_faults import FAULTS, plant
from lilymix.robots.audit import audit_robots
from lilymix.robots.settings import RobotsSettings
from tests.support.audits import found, with_verdict

ALL = list(range(24))
FOUR = [5, 11, 12, 20]
# The check, the episodes of each of its findings, and those of them that get a verdict other than `keep`.
FIELD = {
    "failed_flag": ("failed", [[number] for number in FOUR], {"drop": FOUR}),
    "failed_column": ("failed", [[number] for number in FOUR], {"drop": FOUR}),
    "cameras_swapped": ("swapped_cameras", [ALL[20:]], {"review": ALL[20:]}),
    "wrist_zero_moved": ("moved_zero", [ALL[20:]], {"review": ALL[20:]}),
    "wrong_task_label": ("wrong_task", [[14, 15, 16]], {"review": [14, 15, 16]}),
    "loop_too_slow": ("fast", [FOUR], {"review": FOUR}),
    "video_lag": ("video_lag", [FOUR], {"review": FOUR}),
    "quaternion_sign": ("wrap", [[5, 8, 9, 11, 13, 17]] * 2, {}),
    "idle_start": ("wait", [[number] for number in ALL], {}),
    "stale_first_frame": ("stale_first_frame", [[number] for number in ALL[1:]], {}),
    "slow_camera_throughout": ("slow_camera", [ALL], {}),
}


@pytest.mark.parametrize("case", FIELD)
def test_a_case_from_the_field_gives_its_finding_and_no_other(shared_data, case):
    check, episodes, verdicts = FIELD[case]
    result = audit_robots(shared_data / "field" / case)
    assert {each.check for each in result.findings} == {check} and found(result, check) == episodes
    assert [with_verdict(result, v) for v in ("drop", "review")] == [verdicts.get(v, []) for v in ("drop", "review")]


def test_only_the_broken_episodes_of_five_operators_are_dropped(shared_data):
    with (shared_data / "so100/truth.csv").open() as file:
        broken = {(row["file"], int(row["episode"])) for row in csv.DictReader(file) if row["fault"]}
    rows = audit_robots(sorted((shared_data / "so100").glob("[abc]_*.hdf5"))).episodes.rows
    assert {(row.domain, row.source_episode) for row in rows if not row.keep} == broken


def test_no_surgeon_is_dropped_and_the_score_follows_their_grades_better_than_shortness(shared_data):
    with (shared_data / "jigsaws/grades.csv").open() as file:
        grades = [int(row["grade"]) for row in csv.DictReader(file) if row["file"] == "knot_tying"]
    table = audit_robots(shared_data / "jigsaws/knot_tying.hdf5").to_pandas()
    assert table.keep.all() and (table.verdict == "review").mean() <= 0.25
    assert spearmanr(table.score, grades).statistic > spearmanr(-table.steps, grades).statistic


@pytest.mark.parametrize("source", ["hdf5_franka", "rlds_bridge", "lerobot_v20_gr1", "lerobot_v30_pusht"])
def test_small_datasets_lose_only_copies(shared_data, source):
    rows = audit_robots(shared_data / "robots" / source, settings=RobotsSettings(num_proc=1)).episodes.rows
    assert {row.checks for row in rows if not row.keep} <= {("copy",)}


@pytest.mark.parametrize("name", human_data.DATASETS)
def test_faults_planted_in_human_demonstrations(shared_data, tmp_path, monkeypatch, name):
    monkeypatch.setattr(human_data, "DATA", shared_data)
    data = human_data.load(name, tmp_path)
    episodes, planted = plant(data.robot, FAULTS, 0.3, seed=0)
    table = audit_robots(data.build(episodes, tmp_path)).to_pandas()
    planted = np.array(planted)[table.source_episode]
    noticed = (table.verdict != "keep") | (table.pause & (planted == "pauses"))
    assert noticed[planted.astype(bool)].mean() >= 0.9
    assert table.keep[~planted.astype(bool)].all() and not table.keep[np.isin(planted, ["copy", "late"])].any()
