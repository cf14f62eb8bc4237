"""Episodes stored end to end: Zarr replay buffers and flat HDF5 files."""

import json
import shutil

import h5py
import imagecodecs.numcodecs
import numpy as np
import pytest
import zarr

from lilymix.errors import LilymixError
from lilymix.robots.inspection import inspect_robots
from tests.support.robot_formats import assert_same_steps, build, plan, stored_episodes, write_zarr
from tests.support.robots import make_episodes

LENGTHS = [4, 7, 5]
ENDS = np.cumsum(LENGTHS)
ROWS = np.arange(sum(LENGTHS))


def joined(episodes, key):
    return np.concatenate([episode[key] for episode in episodes])


@pytest.mark.parametrize(
    "marks",
    [
        {"terminals": np.isin(ROWS, ENDS - 1)},
        {"terminals": ROWS == 3, "timeouts": np.float32(ROWS == 10)},
        {"dones": np.isin(ROWS, [2, 3, 9, 10, 15])[:, None]},
        {"is_first": np.isin(ROWS, [0, 4, 11])},
        {"episode_index": np.repeat([7, 3, 9], LENGTHS)},
        {"meta/episode_ends": ENDS},
    ],
    ids=lambda marks: "+".join(marks),
)
def test_a_flat_hdf5_file_is_cut_where_it_says(tmp_path, marks):
    episodes = make_episodes(LENGTHS)
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["actions"], file["observations"] = joined(episodes, "action"), joined(episodes, "state")
        file["next_observations"], file["rewards"] = joined(episodes, "state") + 1, ROWS
        file.update(marks)
    dataset = build(tmp_path / "a.hdf5", tmp_path / "out")
    assert_same_steps(dataset, episodes)
    assert dataset.domains["a"].findings == ()
    shutil.copy(tmp_path / "a.hdf5", tmp_path / "b.hdf5")
    assert [domain.name for domain in inspect_robots(tmp_path)] == ["a", "b"]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("packed", ["folder", "zip", "zip of its folder"])
def test_a_replay_buffer(tmp_path, zarr_format, packed):
    episodes = make_episodes(LENGTHS, cameras=["top"])
    path = write_zarr(tmp_path / "lab/push.zarr", episodes, zarr_format)
    if packed != "folder":
        path = shutil.make_archive(tmp_path / "push.zarr", "zip", path if packed == "zip" else path.parent)
    assert_same_steps(build(path, tmp_path / "out", num_proc=2), episodes, "push")


def test_umi_has_jpeg_xl_frames_and_poses_in_place_of_actions(tmp_path):
    imagecodecs.numcodecs.register_codecs(verbose=False)
    episodes = make_episodes(LENGTHS, state_width=7, cameras=["camera0_rgb"])
    poses, frames = joined(episodes, "state"), np.concatenate([e["images"]["camera0_rgb"] for e in episodes])
    group = zarr.open_group(tmp_path / "cup.zarr", mode="w", zarr_format=2)
    group["data/robot0_eef_pos"], group["data/robot0_eef_rot_axis_angle"] = poses[:, :3], poses[:, 3:6]
    group["data/robot0_gripper_width"], group["data/robot0_demo_end_pose"] = poses[:, 6:], poses[:, :6]
    group["meta/episode_ends"] = ENDS
    codec = imagecodecs.numcodecs.Jpegxl(level=99)
    group.create_array("data/camera0_rgb", data=frames, chunks=(1, *frames.shape[1:]), compressors=codec)
    dataset = build(tmp_path / "cup.zarr", tmp_path / "out")
    assert_same_steps(dataset, [episode | {"action": episode["state"]} for episode in episodes])
    findings = " ".join(dataset.domains["cup"].findings)
    assert "robot0_demo_end_pose" in findings and "from the step after it" in findings


@pytest.mark.parametrize("filters", [None, [{"id": "delta", "dtype": "<i8"}]])
def test_a_pickled_array_is_refused_before_it_is_read(tmp_path, filters, monkeypatch):
    monkeypatch.setattr("numcodecs.Pickle.decode", lambda *args: pytest.fail("it was unpickled"))
    path = write_zarr(tmp_path / "a.zarr", make_episodes(LENGTHS))
    file = path / "meta/episode_ends/.zarray"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"compressor": {"id": "pickle"}, "filters": filters}))
    with pytest.raises(LilymixError, match=r"a\.zarr.*pickle"):
        plan(path)


def test_a_buffer_that_was_copied_in_part_or_damaged_is_named(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", make_episodes(LENGTHS))
    (path / "data/state/1.0").unlink()
    assert "Chunks of state are absent" in plan(path).findings[0]
    (path / "data/action/1.0").write_bytes(b"damaged")
    with pytest.raises(LilymixError, match=r"a\.zarr is a truncated or damaged Zarr"):
        plan(path)
    zarr.open_group(path)["meta/episode_ends"][-1] = 99
    with pytest.raises(LilymixError, match="must rise to the number of steps, 16"):
        plan(path)


def test_the_published_pusht_buffer(shared_data, tmp_path):
    dataset = build(shared_data / "pusht/three_episodes.zarr.zip", tmp_path / "out")
    stored, domain = stored_episodes(dataset), dataset.domains["three_episodes"]
    assert [len(rows["action"]) for rows in stored.values()] == [161, 118, 141]
    assert sum(np.abs(rows["action"]).sum() for rows in stored.values()) == pytest.approx(191_647, abs=1)
    assert (domain.state_width, domain.cameras) == (5, {"image_img": (96, 96)})
    assert np.median(dataset.rows("three_episodes")[0]["image_img"]) > 250  # the table is white
    assert "keypoint, n_contacts" in domain.findings[0]
