"""Whatever holds data is read or named, and one run tells of every faulty file."""

import h5py
import numpy as np
import pandas as pd
import pytest

from lilymix.errors import LilymixError
from lilymix.robots.inspection import inspect_robots
from tests.support.folders import contents
from tests.support.robot_formats import as_rlds, build, plan, stored_episodes, write_rlds, write_robomimic
from tests.support.robots import image_file, make_episodes, write_lerobot


def table(episode=0):
    return pd.DataFrame({"episode": episode, "step": [2, 0, 1], "action_x": np.array([2.0, 0, 1]) + episode})


@pytest.mark.parametrize(
    ("names", "held_out"),
    [
        ("test_tube_rack dev_kit drop_test valve eval_board/a train_set_assembly", ""),
        ("monday test val_unseen dev-00000-of-00002 test_3 testing/a", "1 2 3 4 5"),
        ("lab_train lab_test drop_test train_data_1 test_data_2", "1 4"),
    ],
)
def test_a_name_holds_a_file_out_only_if_it_is_a_splits(tmp_path, names, held_out):
    for number, name in enumerate(names.split()):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        table(number).to_parquet(tmp_path / f"{name}.parquet")
    domain = plan(tmp_path, validation_fraction=0)
    assert sorted(domain.episodes["validation"].source) == list(map(int, held_out.split()))
    assert ("Held out by their names" in " ".join(domain.findings)) == bool(held_out)


@pytest.mark.parametrize("spell", [str.upper, str.title, lambda name: name.title().replace("_", " ")])
def test_headers_in_another_letter_case(tmp_path, spell):
    rows = pd.concat([table(0), table(5)]).rename(columns={"episode": "episode_index", "step": "frame_index"})
    rows = rows.assign(action_y=1, state_x=rows.action_x * 2, gripper_is_closed=True, task="wave")
    rows.rename(columns=spell).to_csv(tmp_path / "log.csv", index=False)
    stored = stored_episodes(build(tmp_path / "log.csv", tmp_path / "out"))[5]
    assert stored["action"] == [[5, 1], [6, 1], [7, 1]]
    assert (stored["state"], stored["task"]) == ([[10, 1], [12, 1], [14, 1]], ["wave"] * 3)


def test_every_column_and_file_that_is_not_read_is_named(tmp_path):
    extra = {"force": 1.0, "operator": "ann", "reward": 0.0, "tags": [["a", "b"]] * 3}
    table().assign(**extra).to_parquet(tmp_path / "log.parquet")
    for name in ("more.npz", "cam/0.mp4", "run.mcap", "README.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"data")
    findings = " ".join(plan(tmp_path).findings)
    assert all(name in findings for name in ("force", "operator", "tags", "more.npz", "cam/0.mp4", "MCAP"))
    assert "reward" not in findings and "README" not in findings


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["training/episode_0000000.npz", "training/ep_start_end_ids.npy"], "CALVIN.*Convert"),
        (["run/run_0.mcap", "run/metadata.yaml"], "MCAP.*save a LeRobot dataset"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_the_way_to_convert_it(tmp_path, files, message):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"data")
    with pytest.raises(LilymixError, match=message):
        plan(tmp_path)


def test_folders_of_one_episode_are_one_source_and_failures_another(tmp_path):
    places = ["success/monday/a", "success/monday/b", "success/tuesday/a", "failure/monday/a", "failure/monday/b"]
    for place, episode in zip(places, make_episodes([4] * 5), strict=True):
        (tmp_path / place).mkdir(parents=True)
        with h5py.File(tmp_path / place / "trajectory.h5", "w") as file:
            file["action"] = episode["action"]
    assert {domain.name: domain.full_episodes for domain in inspect_robots(tmp_path)} == {"failure": 2, "success": 3}


def test_one_run_tells_of_every_faulty_file(tmp_path):
    episodes = make_episodes([5] * 8, cameras=["top"])
    episodes[3]["action"][2, 0] = episodes[4]["state"][1, 0] = np.nan
    write_lerobot(tmp_path / "arm", episodes)
    write_rlds(tmp_path / "hand", {"train": [as_rlds(e) for e in make_episodes([4] * 6)]})
    for number in range(3):
        write_robomimic(tmp_path / f"sim/{number}.hdf5", make_episodes([4]))
    damaged = [
        *sorted(tmp_path.glob("arm/data/*/*"))[:2],
        *sorted(tmp_path.glob("arm/videos/*/*/*"))[5:7],
        *sorted(tmp_path.glob("hand/*.tfrecord*"))[1:],
        *sorted(tmp_path.glob("sim/*"))[:2],
    ]
    for file in damaged:
        file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(LilymixError, match="10 faults") as error:
        build(tmp_path, tmp_path / "out")
    assert all(str(part) in str(error.value) for part in (*damaged, "episode 3 is NaN", "episode 4 is NaN"))


def test_one_run_tells_of_every_frame_that_cannot_be_decoded(tmp_path):
    frame = image_file(np.full((16, 16, 3), 99, np.uint8))
    for number in range(4):
        frames = [frame[:50] if number != 2 else frame, frame, frame]
        table(number).assign(top=frames).to_parquet(tmp_path / f"{number}.parquet")
    with pytest.raises(LilymixError, match=r"(?s)3 faults.*cannot be decoded"):
        build(tmp_path, tmp_path / "out")


def test_a_build_removes_a_domain_only_when_told_to(tmp_path, cli):
    a, b = (write_robomimic(tmp_path / f"{name}.hdf5", make_episodes([4, 5], seed=ord(name))) for name in "ab")
    build(a, tmp_path / "out")
    before = contents(tmp_path / "out")
    for arguments in ([b], [a, "--split_by", "path:(demo_.)"]):
        result = cli("robots", "build", *arguments, "--output_dir", tmp_path / "out")
        assert result.code == 1 and "does not make: a." in result.err and "--overwrite" in result.err
        assert contents(tmp_path / "out") == before
    assert list(build([a, b], tmp_path / "out").domains) == ["a", "b"]
    assert list(build(b, tmp_path / "out", overwrite=True).domains) == ["b"]


# Flags, then each domain's episode lengths, action width and state width, the task, and a part of the findings.
LAYOUTS = {
    "flat_terminals": ({}, [([10, 15, 20, 25], 3, 8)], "", ""),
    "mobile_base_action": ({}, [([12] * 3, 16, 14)], "", ""),
    "camera_matrix_state": ({"action": ["joint_action/vector"]}, [([12] * 3, 7, 8)], "", "cam2world_gl"),
    "folder_per_episode": ({"action": ["action/cartesian_velocity"]}, [([12] * 3, 6, 7)], "wipe the table", "1234.mp4"),
    "opencv_jpeg_colours": ({}, [([6] * 3, 14, 14)], "", "episode_1.hdf5, episode_2.hdf5"),
    "depth_flag": ({}, [([10, 12, 14], 4, 4)], None, "observation.images.front_d"),
    "robosuite_task": ({}, [([12] * 3, 7, 32)], "Lift", ""),
    "unfinished_episode_table": ({"no_images": True}, [([10, 12, 14], 4, 4)], None, "not finalised"),
    "zarr_beside_others": ({}, [([12] * 3, 2, 2), ([10, 20], 2, 5)], "", ""),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_that_labs_use(shared_data, tmp_path, name):
    flags, shapes, task, finding = LAYOUTS[name]
    dataset = build(shared_data / "oddities" / name, tmp_path / "out", **flags)
    for domain, shape in zip(dataset.domains.values(), shapes, strict=True):
        stored = stored_episodes(dataset, domain.name).values()
        assert ([len(rows["action"]) for rows in stored], domain.action_width, domain.state_width) == shape
        assert task is None or {text for rows in stored for text in rows["task"]} == {task}
        assert finding in " ".join(domain.findings)
    assert name != "depth_flag" or (list(domain.cameras), domain.cameras_left_out) == (["image_realsense"], ())


@pytest.mark.parametrize(("channels", "brightest"), [(None, {0}), (["bgr"], {0}), (["rgb"], {0, 2})])
def test_alohas_jpegs_get_their_colours_back(shared_data, tmp_path, channels, brightest):
    source = shared_data / "oddities/opencv_jpeg_colours"
    rows = build(source, tmp_path / "out", validation_fraction=0, jpeg_channels=channels).rows("opencv_jpeg_colours")
    assert {np.mean(image, (0, 1)).argmax() for image in rows["image_cam_high"]} == brightest
