"""`robots clean`: the same dataset, without what is broken and the waits."""

import shutil

import numpy as np
import pandas as pd
import pytest

from lilymix import CleanSettings, LilymixError, RobotsSettings, choose_checks, clean_robots, open_sources
from lilymix.robots import clean
from tests.support.folders import contents
from tests.support.hub import USER
from tests.support.lerobot import frames_of, info_of, rows_of
from tests.support.robot_formats import build, write_robomimic
from tests.support.robots import edit_info, frame_code, frame_number, numbered_frames, write_lerobot

WAIT, PAUSE = 25, range(45, 85)


def demonstrations(count=12):
    """Each waits, moves, pauses for four seconds and moves on. A frame shows how far the motion has come."""
    episodes = []
    for number, phases in enumerate(np.random.default_rng(0).uniform(0, 6, (count, 3))):
        moving = np.ones(110, int)
        moving[:WAIT] = moving[PAUSE] = 0
        progress = moving.cumsum()
        state = np.sin(progress[:, None] / 8 + phases).astype(np.float32)
        code = frame_code(number, 0, progress)
        episode = {"action": np.diff(state, axis=0, append=state[-1:]), "state": state, "task": "reach"}
        episodes.append(episode | {"images": {"top": numbered_frames(code)}, "columns": {"code": code}})
    episodes[3]["action"] *= 0
    episodes[3]["state"] *= 0
    return episodes


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = write_lerobot(tmp_path_factory.mktemp("clean") / "lab", demonstrations())
    edit_info(folder, robot_type="arm", splits={"train": "0:9", "test": "9:12"})
    return folder


def origins(folder):
    return pd.read_csv(folder / "meta/origins.csv")


def assert_frames_show_their_steps(folder):
    shown = [frame_number(frame) for frames in frames_of(folder, "observation.images.top") for frame in frames]
    assert shown == rows_of(folder)["code"].to_pylist()


def test_the_command_drops_trims_keeps_the_splits_and_says_so(source, tmp_path, cli):
    before = contents(source)
    result = cli("robots", "clean", source, "--output_dir", out := tmp_path / "cleaned")
    assert result.code == 0 and contents(source) == before
    for words in ("Kept 11 of 12 episodes.", "Dropped 1 (1 ", "Trimmed", "`--trim pauses` would remove", "copied"):
        assert words in result.out
    assert origins(out)["source_episode"].tolist() == [number for number in range(12) if number != 3]
    starts = origins(out)["source_steps"].str.partition(":")[0].astype(int)
    assert starts.between(WAIT - 8, WAIT).all()
    assert (info_of(out)["splits"], info_of(out)["robot_type"]) == ({"train": "0:8", "test": "8:11"}, "arm")
    assert_frames_show_their_steps(out)
    assert (tmp_path / "cleaned-audit/report.html").is_file() and not list(out.rglob("*.html"))
    assert "Kept 11 of 12" in (out / "README.md").read_text()


@pytest.mark.parametrize("format", ["lerobot", "lerobot-v2.1"])
def test_each_trim_removes_what_was_announced(source, tmp_path, format):
    steps, summaries = {}, {}
    for trim in ("none", "ends", "pauses"):
        summaries[trim] = " ".join(clean_robots(source, tmp_path / "out", trim=trim, format=format).summary)
        steps[trim] = info_of(tmp_path / "out")["total_frames"]
        assert_frames_show_their_steps(tmp_path / "out")
    assert steps["none"] == 11 * 110 > steps["ends"] > steps["pauses"]
    assert f"`--trim ends` would remove {steps['none'] - steps['ends']} more" in summaries["none"]
    assert f"`--trim pauses` would remove {steps['ends'] - steps['pauses']} more" in summaries["ends"]


@pytest.mark.parametrize("in_place", [True, False])
def test_a_persons_decisions_win_and_their_file_stays(source, tmp_path, in_place):
    file = clean_robots(source, tmp_path / "out").report.with_name("episodes.csv")
    table = pd.read_csv(file)
    file = file if in_place else tmp_path / "mine.csv"
    table.assign(keep=table["source_episode"] != 5, skip_first=2).to_csv(file, index=False)
    decided = file.read_bytes()
    result = clean_robots(source, tmp_path / "out", episodes=file)
    assert origins(result.path)["source_episode"].tolist() == [number for number in range(12) if number != 5]
    assert origins(result.path)["source_steps"].str.startswith("2:").all()
    assert file.read_bytes() == decided and "Dropped 1 as --episodes says." in result.summary


@pytest.mark.parametrize(("episode", "verdict", "advice"), [(5, "drop", "false"), (3, "keep", "true")])
def test_a_decision_written_into_the_wrong_column_is_refused(source, tmp_path, episode, verdict, advice):
    file = clean_robots(source, tmp_path / "out").report.with_name("episodes.csv")
    table = pd.read_csv(file)
    table.loc[table["source_episode"] == episode, "verdict"] = verdict
    table.to_csv(file, index=False)
    with pytest.raises(LilymixError, match=f"only the column `keep` decides. Set that to {advice}"):
        clean_robots(source, tmp_path / "out", episodes=file)
    with pytest.raises(LilymixError, match="To follow your decisions, give it as --episodes"):
        clean_robots(source, tmp_path / "out")


def test_a_stricter_check_that_an_earlier_file_overrules_is_named(source, tmp_path):
    file = clean_robots(source, tmp_path / "out").report.with_name("episodes.csv")
    result = clean_robots(source, tmp_path / "out", episodes=file, checks=choose_checks(drop=["pause"]))
    assert len(origins(result.path)) == 11
    assert any("in spite of the verdict `drop`" in line and "episode 0 of lab" in line for line in result.findings)


def test_an_interrupted_run_keeps_its_audit_until_the_source_changes(source, tmp_path, monkeypatch):
    source = shutil.copytree(source, tmp_path / "lab")
    whole = clean_robots(source, tmp_path / "whole/out")
    audits, audit = [], clean.audit_robots
    monkeypatch.setattr(clean, "audit_robots", lambda *arguments: audits.append(None) or audit(*arguments))

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lilymix.robots.writer.dataset.write_origins", interrupt)
        clean_robots(source, tmp_path / "out")
    resumed = clean_robots(source, tmp_path / "out")
    assert (len(audits), resumed.summary, contents(resumed.path)) == (1, whole.summary, contents(whole.path))
    next(source.glob("data/*/*11.parquet")).unlink()
    assert "Kept 10 of 11 episodes." in clean_robots(source, tmp_path / "out").summary


def test_other_formats_and_a_users_own_episodes_are_cleaned_too(tmp_path):
    episodes = [episode | {"extra": episode["columns"]} for episode in demonstrations()]
    file = write_robomimic(tmp_path / "lab.hdf5", episodes, masks={"valid": [1, 7]})
    with pytest.raises(LilymixError, match="--source_fps"):
        clean_robots(file, tmp_path / "out")
    assert not (tmp_path / "out-audit").exists()
    out = clean_robots(file, tmp_path / "out", RobotsSettings(source_fps=["10"])).path
    assert info_of(out)["splits"] == {"train": "0:9", "validation": "9:11"}
    assert [episode.held_out for episode in open_sources(out)[0].read()] == [False] * 9 + [True] * 2
    assert_frames_show_their_steps(out)

    generated = ({**episode.pop("columns"), **episode, "fps": 10} for episode in demonstrations())
    out = clean_robots({"lab": generated}, tmp_path / "own", CleanSettings(image_size="16x24")).path
    assert info_of(out)["features"]["observation.images.top"]["shape"] == [16, 24, 3]
    assert_frames_show_their_steps(out)


def test_what_cannot_be_cleaned_is_refused_before_anything_is_written(source, tmp_path):
    before = contents(source.parent)
    with pytest.raises(LilymixError, match="is also an input"):
        clean_robots(source, source)
    assert contents(source.parent) == before
    with pytest.raises(LilymixError, match="was built by lilymix"):
        clean_robots(build(source, tmp_path / "robots", no_images=True).stored.path, tmp_path / "out")
    with pytest.raises(LilymixError, match="Every episode would be dropped"):
        clean_robots(write_lerobot(tmp_path / "zeros", demonstrations()[3:4]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_reports_pictures_are_not_published(source, tmp_path, hub):
    clean_robots(source, tmp_path / "out").push_to_hub(f"{USER}/cleaned")
    (repository,) = hub.repos.values()
    assert {name.partition("/")[0] for name in repository.files("v3.0")} <= {"README.md", "data", "meta", "videos"}


def test_no_step_imports_torch(source, tmp_path, python):
    script = """
import sys
from lilymix import build_robots, clean_robots, export_lerobot

source, folder = sys.argv[1:]
clean_robots(source, f"{folder}/cleaned")
build_robots(f"{folder}/cleaned", f"{folder}/robots")
export_lerobot("size", f"{folder}/robots", f"{folder}/mixed")
print("torch" in sys.modules)
"""
    assert python("-c", script, source, tmp_path).split()[-1] == "False"
