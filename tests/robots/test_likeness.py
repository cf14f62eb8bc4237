"""Unlike sources are noticed at the build and refused in a merge or as a target, and each message's advice works."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from lilymix import LilymixError, RobotDataset
from lilymix.imitation.remix.target import open_target
from tests.support.lerobot import info_of, rows_of
from tests.support.robot_formats import build
from tests.support.robots import edit_info, write_lerobot

JOINTS = ["pan.pos", "lift.pos", "elbow.pos", "wrist.pos", "gripper.pos"]
SCENE = np.add.outer(np.arange(32) * 5, np.arange(48) * 2).astype(np.uint8)[..., None].repeat(3, 2)


def arm(folder, seed=0, scale=1, shift=0, order=range(5), names=JOINTS, fps=30, cameras=None):
    """Smooth motion in degrees, with a gripper from 0 to 100 and a wrist that stays near zero."""
    episodes = []
    for phases in np.random.default_rng(seed).uniform(0, 6, (4, 5)):
        angles = np.sin(np.arange(2 * fps + 2)[:, None] * 3 / fps + phases) * [50, 40, 30, 0.01, 50] + [
            0,
            -20,
            40,
            0,
            50,
        ]
        angles = ((angles + shift) * scale)[:, list(order)].astype(np.float32)
        images = {name: np.stack([picture] * 2 * fps) for name, picture in (cameras or {}).items()}
        episodes.append({"action": angles[2:], "state": angles[:-2], "images": images})
    features = info_of(write_lerobot(folder, episodes, fps=fps))["features"]
    for key in ("action", "observation.state"):
        features[key]["names"] = [names[place] for place in order]
    edit_info(folder, features=features)
    return folder


def advice(message):
    return shlex.split(re.search(r"`(--[^`]*)`", message)[1])


def merge_by_following_advice(cli, sources, tmp_path):
    """Returns the advice, which the build and the refusal must agree on."""
    building = ["robots", "build", *sources, "--output_dir", tmp_path / "robots", "--validation_fraction", "0"]
    export = ["mix", "export", "size", "--dataset", tmp_path / "robots", "--format", "lerobot"]
    noticed = cli(*building)
    refused = cli(*export, "--output_dir", tmp_path / "out")
    assert noticed.code == 0 and refused.code == 1 and not (tmp_path / "out").exists()
    assert advice(noticed.err[noticed.err.index("It is unlike") :]) == advice(refused.err)
    mended = cli(*building, *advice(refused.err))
    assert mended.code == 0 and "unlike" not in mended.err
    assert cli(*export, "--output_dir", tmp_path / "out").code == 0
    return advice(refused.err)


def by_source(folder, key="observation.state"):
    rows = rows_of(folder).to_pandas()
    names = pd.read_csv(folder / "meta/origins.csv")["source"].to_numpy()[rows["episode_index"]]
    return [np.stack(rows[key][names == name]) for name in sorted(set(names))]


RADIANS = np.array([np.pi / 180] * 4 + [1])
CASES = {
    "radians": ({"scale": RADIANS}, ["--units", "b=radians_to_degrees:pan.pos,lift.pos,elbow.pos,wrist.pos"]),
    "thousands": ({"scale": 1000}, ["--units", "b=mm_to_m"]),
    "order": ({"order": [2, 4, 0, 1, 3]}, ["--joints", f"b={','.join(JOINTS)}"]),
    "suffix": (
        {"order": [2, 4, 0, 1, 3], "names": [name.replace(".pos", "_joint") for name in JOINTS]},
        ["--joints", f"b={','.join(JOINTS)}"],
    ),
    "rate": ({"fps": 20}, ["--fps", "20"]),
}


@pytest.mark.parametrize("case", CASES)
def test_following_the_advice_makes_two_recordings_of_one_motion_equal(tmp_path, cli, case):
    changes, expected = CASES[case]
    assert merge_by_following_advice(cli, [arm(tmp_path / "a"), arm(tmp_path / "b", **changes)], tmp_path) == expected
    np.testing.assert_allclose(*by_source(tmp_path / "out"), atol=0.7)
    assert info_of(tmp_path / "out")["features"]["action"]["names"] == JOINTS


def test_another_calibration_is_refused_until_the_user_says_otherwise(tmp_path, cli):
    sources = [arm(tmp_path / "a"), arm(tmp_path / "b", shift=np.array([0, 0, 90, 0, 0]))]
    assert merge_by_following_advice(cli, sources, tmp_path) == ["--same_calibration"]


def test_a_camera_is_renamed(tmp_path, cli):
    sources = [arm(tmp_path / n, cameras={top: SCENE, "wrist": SCENE}) for n, top in (("a", "top"), ("b", "fixed"))]
    assert merge_by_following_advice(cli, sources, tmp_path) == ["--rename_cameras", "b=fixed:top"]
    assert {"observation.images.top", "observation.images.wrist"} <= info_of(tmp_path / "out")["features"].keys()


def test_a_turned_camera_is_a_finding_and_honest_variety_is_none(tmp_path):
    arm(tmp_path / "labs/a", cameras={"top": SCENE})
    arm(tmp_path / "labs/b", 1, cameras={"top": SCENE[::-1, ::-1]})
    arm(tmp_path / "labs/c", 2, scale=0.4, shift=np.array([15, 0, 0, 5, 0]), cameras={"top": SCENE // 2})
    domains = build(tmp_path / "labs", tmp_path / "robots").domains
    unlike = {name: [text for text in domain.findings if "unlike" in text] for name, domain in domains.items()}
    assert unlike == {
        "a": [],
        "b": ["It is unlike a. Its camera image_top seems upside down against that of a."],
        "c": [],
    }


@pytest.mark.parametrize("case", ["radians", "order"])
def test_an_unlike_target_is_refused_with_advice_that_works(tmp_path, cli, case):
    dataset = build(arm(tmp_path / "a"), tmp_path / "robots")
    building = ["robots", "build", arm(tmp_path / "b", 1, **CASES[case][0]), "--output_dir", tmp_path / "target"]
    cli(*building)
    with pytest.raises(LilymixError, match="cannot be compared") as refusal:
        open_target(str(tmp_path / "target"), dataset)
    cli(*building, *advice(str(refusal.value).partition("\n")[2]))
    assert isinstance(open_target(str(tmp_path / "target"), dataset), RobotDataset)


@pytest.mark.parametrize(
    "case", ["degrees_and_radians", "joint_order", "joint_order_and_suffix", "camera_names", "two_rates"]
)
def test_the_reported_cases_merge_by_following_the_advice(shared_data, tmp_path, cli, case):
    merge_by_following_advice(cli, [shared_data / "field" / case], tmp_path)
    first, second = by_source(tmp_path / "out")
    assert (np.abs(first.mean(0) - second.mean(0)) < 0.3 * first.std(0)).all()
    np.testing.assert_allclose(first.std(0), second.std(0), rtol=0.2)
    roughness = [np.median(np.abs(np.diff(state, 2, axis=0)).sum(1)) for state in (first, second)]
    assert roughness[0] < 1.3 * roughness[1]
