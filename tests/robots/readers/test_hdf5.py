import json

import h5py
import numpy as np
import pytest

from lilymix.errors import LilymixError
from lilymix.robots.inspection import inspect_robots
from tests.support.robot_formats import assert_same_steps, build, plan, stored_episodes, write_robomimic
from tests.support.robots import image_file, make_episodes


def test_robomimic_in_numeric_order_with_its_split_and_shared_observations(tmp_path):
    episodes = make_episodes(range(3, 15), cameras=["robot0_eye_in_hand", "agentview"])
    for number, episode in enumerate(episodes):
        steps = len(episode["action"])
        episode["extra"] = {"states": np.ones((steps, 45)), "next_obs/state": episode["state"] + 1}
        episode["extra"] |= {"obs/force": np.ones((steps, 6))} if number % 2 else {}
    header = {"total": 5, "env_args": json.dumps({"env_name": "Lift", "env_kwargs": {"control_freq": 20}})}
    path = write_robomimic(tmp_path / "lift.hdf5", episodes, {"train": range(10), "valid": [10, 11]}, header)
    dataset = build(path, tmp_path / "out")
    assert_same_steps(dataset, episodes)
    domain = dataset.domains["lift"]
    assert (domain.episodes["train"].source, domain.episodes["validation"].source) == (tuple(range(10)), (10, 11))
    assert (domain.fps, domain.primary_camera) == (20, "image_agentview")
    assert domain.findings == (
        "lift.hdf5 gives its total as 5 steps; its demos have 102.",
        "Left out, since not all episodes share them: obs/force.",
        "Numbers that are not stored (name them with --state or --action to keep them): states.",
    )


def test_isaac_lab_leaves_past_actions_and_scene_state_out_of_the_state(tmp_path):
    episodes = make_episodes([5, 6, 0], cameras=["table_cam"])
    for episode in episodes:
        action = episode["action"]
        episode["extra"] = {
            "obs/actions": np.roll(action, 1, 0),
            "obs/last_action": np.roll(action, 1, 0),
            "obs/table_cam_depth": np.ones((len(action), 32, 48, 1), np.float32),
            "processed_actions": action * 2,
            "states/articulation/robot/joint_position": action * 3,
            "initial_state/articulation/robot/joint_position": action[:1],
        }
    header = {"env_args": json.dumps({"env_name": "Stack", "sim_args": {"dt": 0.01, "decimation": 5}})}
    dataset = build(write_robomimic(tmp_path / "stack.hdf5", episodes, attributes=header), tmp_path / "out")
    assert_same_steps(dataset, episodes[:2])
    domain = dataset.domains["stack"]
    assert (list(domain.cameras), domain.fps) == (["image_table_cam"], pytest.approx(20))
    assert "demo_2" in domain.findings[0]


def test_a_libero_folder_is_a_domain_for_each_file_unless_it_is_named(tmp_path):
    for seed, task in enumerate(["open the drawer", "stack the bowls"]):
        header = {"problem_info": json.dumps({"language_instruction": f'"{task}"'})}
        write_robomimic(tmp_path / f"suite/task_{seed}.hdf5", make_episodes([4, 5], seed=seed), attributes=header)
    assert [domain.name for domain in inspect_robots(tmp_path / "suite")] == ["task_0", "task_1"]
    stored = stored_episodes(build(f"libero={tmp_path / 'suite'}", tmp_path / "out"))
    assert [rows["task"][0] for rows in stored.values()] == ["open the drawer"] * 2 + ["stack the bowls"] * 2


def test_one_episode_to_a_file_with_padded_jpegs_and_a_final_observation(tmp_path):
    episodes = make_episodes([5, 7, 4], cameras=["cam_high"])
    (tmp_path / "aloha").mkdir()
    for number, episode in enumerate(episodes):
        with h5py.File(tmp_path / f"aloha/episode_{number}.hdf5", "w") as file:
            file["action"] = episode["action"]
            file["observations/qpos"] = np.vstack([episode["state"], np.zeros(4)])
            jpegs = [image_file(frame, "JPEG").ljust(4000, b"\0") for frame in episode["images"]["cam_high"]]
            file["observations/images/cam_high"] = np.frombuffer(b"".join(jpegs), np.uint8).reshape(-1, 4000)
    assert_same_steps(build(tmp_path / "aloha", tmp_path / "out"), episodes)


@pytest.mark.parametrize(
    "store", [lambda x: x.transpose(0, 3, 1, 2), lambda x: np.float32(x / 255), lambda x: x[..., :1]]
)
def test_channels_first_float_and_grey_images(tmp_path, store):
    episodes = make_episodes([5], cameras=["top"])
    path = write_robomimic(tmp_path / "a.hdf5", [episodes[0] | {"images": {}}])
    with h5py.File(path, "a") as file:
        pixels = store(episodes[0]["images"]["top"])
        file.create_dataset("data/demo_0/obs/top", data=pixels, chunks=(2, *pixels.shape[1:]), compression="gzip")
    assert_same_steps(build(path, tmp_path / "out"), episodes)


def test_a_validation_key_that_repeats_training_is_not_used(tmp_path):
    path = write_robomimic(tmp_path / "a.hdf5", make_episodes([4] * 10), {"train": range(10), "valid": range(5)})
    domain = plan(path)
    assert (len(domain.episodes["train"]), len(domain.episodes["validation"])) == (9, 1)
    assert "repeats training episodes" in domain.findings[0]


def test_a_demo_of_another_action_width_is_named(tmp_path):
    path = write_robomimic(tmp_path / "a.hdf5", make_episodes([4, 5]) + make_episodes([6], action_width=5))
    with pytest.raises(LilymixError, match=r"demo_2: the action 'actions' has 5 numbers a step, not 3"):
        plan(path)


@pytest.mark.parametrize("how", ["link", "virtual", "raw"])
def test_nothing_is_read_from_outside_the_folder(tmp_path, how):
    outside = write_robomimic(tmp_path / "outside.hdf5", make_episodes([4]))
    path = write_robomimic(tmp_path / "source/a.hdf5", make_episodes([4]))
    with h5py.File(path, "a") as file:
        if how == "link":
            file["data/demo_1"] = h5py.ExternalLink("../outside.hdf5", "data/demo_0")
        elif how == "virtual":
            layout = h5py.VirtualLayout((4, 4), "f4")
            layout[:] = h5py.VirtualSource(outside, "data/demo_0/obs/state", (4, 4))
            file.create_virtual_dataset("data/demo_0/obs/more", layout)
        else:
            file.create_dataset("data/demo_0/obs/more", (4, 4), "u1", external=[(str(outside), 0, 16)])
    with pytest.raises(LilymixError, match="outside"):
        plan(path)


@pytest.mark.parametrize(
    ("key", "shape", "message"),
    [
        ("actions", (10**9, 7), "number of steps is 1,000,000,000"),
        ("actions", (4, 10**8), "width of the action is 100,000,000"),
        ("obs/top", (4, 50_000, 50_000, 3), "50000x50000 images"),
        ("actions", (4_000_000, 1000), "size in bytes"),
    ],
)
def test_sizes_past_the_limits_are_refused_before_they_are_read(tmp_path, key, shape, message):
    path = write_robomimic(tmp_path / "a.hdf5", make_episodes([4]))
    with h5py.File(path, "a") as file:
        file["data/demo_0"].pop(key, None)
        file.create_dataset(f"data/demo_0/{key}", shape, "f4", chunks=True)  # never written, so the file stays tiny
    with pytest.raises(LilymixError, match=f"{message}.*over the limit"):
        plan(path)
