"""The read step: episodes with their own columns and outcome, a user's own episodes, and the converting settings."""

import json

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image

from lilymix import LilymixError, RobotsSettings, open_sources
from lilymix.robots.sources.resampling import Resampling
from tests.support.robot_formats import assert_same_steps, build, plan, write_robomimic, write_zarr
from tests.support.robots import edit_info, make_episodes, write_lerobot


def read(source, **settings):
    (opened,) = open_sources(source, RobotsSettings(**settings))
    return list(opened.read(all_columns=True))


def test_an_episode_has_the_sources_own_columns_file_and_outcome(tmp_path):
    episodes = make_episodes([5, 6])
    for episode, last in zip(episodes, (True, False), strict=True):
        steps = len(episode["action"])
        episode["columns"] = {"next.success": [False] * (steps - 1) + [last], "force": np.ones((steps, 2)) / 3}
    first, second = read(write_lerobot(tmp_path / "lab", episodes))
    assert (first.success, second.success, first.success_from) == (True, False, "next.success")
    assert (second.source, second.number, second.file) == ("lab", 1, "data/chunk-000/episode_000001.parquet")
    assert first.numbers("force").tolist() == [[1 / 3, 1 / 3]] * 5


def test_success_is_read_from_attributes_folders_and_lerobots_index(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path / "a.hdf5", make_episodes([4, 5, 6])), "a") as file:
        file["data/demo_0"].attrs["success"] = True
        file["data/demo_1"].attrs["success"] = False
    assert [episode.success for episode in read(path)] == [True, False, None]
    assert build(path, tmp_path / "robots").domains["a"].successes == (True, False, None)

    for name in ("success", "failure"):
        write_robomimic(tmp_path / "failure/lab" / name / "demos.hdf5", make_episodes([4, 5]))
    outcomes = {s.name: {e.success for e in s.read()} for s in open_sources(tmp_path / "failure/lab")}
    assert outcomes == {"success": {True}, "failure": {False}}

    index = write_lerobot(tmp_path / "failure/b", make_episodes([4, 5])) / "meta/episodes.jsonl"
    index.write_text(json.dumps({"episode_index": 1, "length": 5, "success": False}))
    assert [episode.success for episode in read(tmp_path / "failure/b")] == [None, False]


def test_any_iterable_of_episode_dicts_is_a_source(tmp_path, caplog):
    episodes = make_episodes([7, 9, 8], cameras=["top"])
    episodes[1]["images"]["top"] = list(map(Image.fromarray, episodes[1]["images"]["top"]))

    def generate():
        for number, episode in enumerate(episodes):
            yield episode | {"fps": 20, "success": number != 2, "operator": "ab"[number % 2]}

    dataset = build({"lab": generate()}, tmp_path / "robots")
    assert_same_steps(dataset, make_episodes([7, 9, 8], cameras=["top"]))
    assert (dataset.domains["lab"].fps, dataset.domains["lab"].successes) == (20, (True, True, False))
    caplog.set_level("INFO")
    build({"lab": generate()}, tmp_path / "robots")
    assert "up to date" in caplog.text
    assert list(build({"lab": generate()}, tmp_path / "cut", split_by=["operator"]).domains) == ["a", "b"]


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "gave no episode"),
        ([np.zeros((3, 2))], "Episode 0 of lab is a ndarray"),
        ([{"state": np.zeros((3, 2))}], "has no `action`"),
        ([{"action": np.zeros((3, 2)), "state": np.zeros((7, 2))}], "'state' has 7 rows for 3 actions"),
        ([{"action": [[1, 2], [3]]}], "'action' is not numbers of one shape"),
        ([{"action": np.zeros((3, 2)), "fps": fps} for fps in (10, 20)], "fps as 10 and 20"),
    ],
)
def test_faulty_episode_dicts_are_named(tmp_path, episodes, message):
    with pytest.raises(LilymixError, match=message):
        build({"lab": episodes}, tmp_path / "robots")


def test_keys_may_be_patterns(tmp_path):
    extra = {f"{side}_{arm}": np.full((5, 2), n) for n, side in enumerate(("MASTER", "SLAVE")) for arm in "LR"}
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update({key: values + np.arange(5)[:, None] for key, values in extra.items()})
    domain = plan(tmp_path / "a.hdf5", action=["MASTER_*"], state=["SLAVE_?"])
    assert domain.action_names == ("MASTER_L[0]", "MASTER_L[1]", "MASTER_R[0]", "MASTER_R[1]")
    assert domain.state_width == 4
    with pytest.raises(LilymixError, match=r"unknown state key 'NONE\*'"):
        plan(tmp_path / "a.hdf5", action=["MASTER_*"], state=["NONE*"])


def test_an_empty_session_is_named_and_attributes_are_no_actions(tmp_path):
    for name, episodes in (("monday", make_episodes([5, 6])), ("tuesday", [{"action": [], "state": []}])):
        group = zarr.open_group(write_zarr(tmp_path / "lab" / f"{name}.zarr", episodes), mode="a")
        group.attrs.update(action_dim=3, action_spec="metres", control_hz=10.0)
    zarr.open_group(tmp_path / "lab/tuesday.zarr", mode="a")["meta/episode_ends"] = np.zeros(0, int)
    edit_info(empty := write_lerobot(tmp_path / "lab/wednesday", make_episodes([3])), total_episodes=0)
    next(empty.glob("data/*/*")).unlink()
    domain = plan(tmp_path / "lab")
    assert (domain.fps, domain.action_width, domain.full_episodes) == (10, 3, 2)
    assert "no step was recorded in them: tuesday.zarr, wednesday." in " ".join(domain.findings)
    with pytest.raises(LilymixError, match=r"tuesday\.zarr is empty"):
        plan(tmp_path / "lab/tuesday.zarr")


def test_lance_tables_are_named_as_such(tmp_path):
    edit_info(folder := write_lerobot(tmp_path / "lab", make_episodes([3])), storage_format="lance")
    with pytest.raises(LilymixError, match="stored as Lance"):
        plan(folder)


@pytest.mark.parametrize("length", [250, 300])
@pytest.mark.parametrize("form", ["{name}={source}", "{name}", "you/{name}", "lab={name}", "{source}/{name}"])
def test_a_very_long_name_gets_a_message(tmp_path, form, length, hub):
    source = write_lerobot(tmp_path / "lab", make_episodes([3]))
    with pytest.raises(LilymixError):
        plan(form.format(name="x" * length, source=source))


def test_very_long_folder_names_are_read_and_written(tmp_path):
    source = write_lerobot(tmp_path / ("s" * 250), make_episodes([3, 4]))
    assert list(build(source, tmp_path / ("o" * 250)).domains) == ["s" * 96]


def test_settings_convert_units_and_joints_and_rename(tmp_path):
    episodes = make_episodes([5], cameras=["fixed"], task="pick: the cube")
    source = write_lerobot(tmp_path / "lab", episodes, names=["b_joint", "gripper_joint", "a_joint"])
    settings = RobotsSettings(
        units=["radians_to_degrees:a_*,b_joint"],
        joints=["a.pos,b.pos,gripper.pos"],
        rename_cameras=["fixed:top"],
        rename_tasks=["pick: the cube:lift, then: drop"],
    )
    (opened,) = open_sources(source, settings)
    (episode,) = opened.read(cameras=opened.cameras)
    assert opened.action_names == ("a.pos", "b.pos", "gripper.pos")
    np.testing.assert_allclose(episode.action, episodes[0]["action"][:, [2, 0, 1]] * [57.29578, 57.29578, 1], 1e-6)
    np.testing.assert_array_equal(episode.numbers("action"), episode.action)
    np.testing.assert_array_equal(episode.state, episodes[0]["state"])
    assert (list(episode.cameras), episode.tasks[0]) == (["observation.images.top"], "lift, then: drop")
    assert "renames no episode" in " ".join(plan(source, rename_tasks=["push:pull"]).findings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"units": ["degrees"]}, "Did you mean|Valid names: degrees_to_radians"),
        ({"units": ["mm_to_m:elbow"]}, "unknown dimension 'elbow'"),
        ({"joints": ["elbow"]}, "has no joint 'elbow'"),
        ({"rename_cameras": ["top"]}, "OLD:NEW"),
        ({"rename_cameras": ["top:side"]}, "two keys called"),
        ({"rename_tasks": ["lift"]}, "OLD:NEW"),
    ],
)
def test_faulty_conversions_are_named(tmp_path, settings, message):
    with pytest.raises(LilymixError, match=message):
        plan(write_lerobot(tmp_path / "lab", make_episodes([3], cameras=["top", "side"])), **settings)


def test_from_30_to_20_hz_motion_stays_smooth_and_jumps_stay_jumps():
    ramp = np.arange(31.0)
    values = np.column_stack([ramp, ramp > 13.5, (ramp / 2 + np.pi) % (2 * np.pi) - np.pi])
    levels = Resampling(1.5, ()).levels(values)
    assert np.diff(levels[:, 0]).tolist() == [1.5] * 20 and set(levels[:, 1]) == {0, 1}
    assert np.abs(np.diff(np.unwrap(levels[:, 2])) - 0.75).max() <= 0.25 + 1e-9
    assert Resampling(1.5, ("sum",)).actions(np.ones((30, 1))).ravel().tolist() == [1.5] * 20
