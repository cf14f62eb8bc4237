"""Kinds of action, resampling and the RT-X presets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.robots.sources.presets import PRESETS, absolute_gripper, binary_gripper
from lilymix.robots.sources.resampling import Resampling, merging_rules
from tests.support.robot_formats import build, plan, stored_episodes, write_rlds, write_robomimic
from tests.support.robots import make_episodes, numbered_frames, write_lerobot

SHIFTED = "Training takes each step's action from the step after it."


def with_actions(make, lengths=(60,) * 6):
    return [episode | {"action": make(episode)} for episode in make_episodes(lengths, 4, 4)]


def test_targets_are_matched_to_the_state_dimensions_that_they_repeat(tmp_path):
    def action(episode):
        targets = (episode["state"] + 0.3 * episode["action"])[:, [2, 0, 3]]
        return np.column_stack([targets, np.zeros(60), np.arange(60) > 30]).astype(np.float32)

    episodes = with_actions(action)
    episodes[0]["action"] = np.random.default_rng(0).permutation(episodes[0]["action"])  # one junk episode
    domain = plan(write_lerobot(tmp_path / "a", episodes))
    assert (domain.action_kind, domain.repeats_state) == ("absolute", (2, 0, 3, None, None))
    assert not any("copy" in finding for finding in domain.findings)


@pytest.mark.parametrize(
    ("make", "kind", "finding"),
    [
        (lambda e: e["action"], "relative", None),
        (lambda e: e["action"][::-1].copy(), "unknown", None),
        (lambda e: e["state"], "absolute", f"The actions merely copy the state. {SHIFTED}"),
        (lambda e: e["state"] + e["action"], "absolute", "The actions merely copy the next state."),
    ],
)
def test_kinds_and_copies(tmp_path, make, kind, finding):
    domain = plan(write_lerobot(tmp_path / "a", with_actions(make)))
    assert (domain.action_kind, domain.findings) == (kind, (finding,) if finding else ())


def test_resampled_displacements_still_lead_from_each_state_to_the_next(tmp_path):
    episodes = make_episodes([31, 30], 4, 4, cameras=["top"])
    dataset = build(write_lerobot(tmp_path / "a", episodes, fps=30), tmp_path / "out", fps=10)
    rows = stored_episodes(dataset)[0]
    assert (rows["image_top"], rows["frame_index"]) == (list(range(0, 31, 3)), list(range(11)))
    np.testing.assert_allclose(np.diff(rows["state"], axis=0), rows["action"][:-1], atol=1e-5)
    domain = dataset.domains["a"]
    assert (domain.fps, domain.size() + domain.size("validation"), domain.source_steps) == (10, 21, 61)
    np.testing.assert_allclose(domain.action_statistics.std, dataset.arrays("a")[0].std(0), rtol=1e-5)


def test_resampled_targets_are_the_kept_steps_own(tmp_path):
    episodes = with_actions(lambda e: e["state"] + 0.3 * e["action"])
    dataset = build(write_lerobot(tmp_path / "a", episodes, fps=30), tmp_path / "out", fps=10)
    assert stored_episodes(dataset)[1]["action"] == episodes[1]["action"][::3].tolist()


def test_a_slower_source_is_not_padded_and_an_unknown_rate_is_asked_for(tmp_path):
    domain = plan(write_lerobot(tmp_path / "slow", make_episodes([20]), fps=5), fps=10)
    assert (domain.size(), domain.fps) == (20, 5)
    path = write_robomimic(tmp_path / "a.hdf5", make_episodes([20]))
    with pytest.raises(LilymixError, match="--source_fps a=10"):
        plan(path, fps=10)
    assert plan(path, fps=10, source_fps=["a=20"]).size() == 10


def test_each_dimension_merges_by_what_it_is():
    ramp = np.arange(12) - 5.0
    action = np.column_stack([ramp, ramp, ramp > 0, ramp, np.isin(ramp, [-3]) * 1.0 - np.isin(ramp, [2])])
    rules = merging_rules("relative", action, ["x", "joint_vel", "a[2]", "gripper_width", "gripper_command"])
    assert rules == ("sum", "mean", "hold", "hold", "pulse")
    merged = Resampling(3, rules).actions(action)
    assert merged.tolist() == [[-12, -4, 0, -5, 1], [-3, -1, 0, -2, 0], [6, 2, 1, 1, -1], [15, 5, 1, 4, 0]]


@given(st.integers(1, 500), st.floats(1.01, 50))
def test_kept_steps_keep_to_the_slower_clock(steps, ratio):
    kept = Resampling(ratio, ()).kept_steps(steps)
    assert kept[0] == 0 and kept[-1] < steps and (np.diff(kept) > 0).all()
    assert np.abs(kept - np.arange(len(kept)) * ratio).max() <= 0.5 + 1e-6
    assert abs(len(kept) - steps / ratio) <= 1


@pytest.mark.parametrize(
    ("commands", "state"),
    [([0, 1, 0, 0.05, -1, 0], [0, 1, 1, 1, 0, 0]), ([0, 0, -0.5, 0, 1], [1, 1, 0, 0, 1]), ([0, 0], [0, 0])],
)
def test_gripper_commands_become_a_state(commands, state):
    assert absolute_gripper(np.array(commands)).tolist() == state


def test_a_moving_gripper_counts_as_where_it_is_going():
    assert binary_gripper(np.array([0, 0.3, 0.7, 1, 0.98, 0.6, 0.01, 0.5])).tolist() == [0, 1, 1, 1, 1, 0, 0, 0]


MOVE = np.arange(12, dtype=np.float32).reshape(4, 3)
CLOSE = np.float32([0, 1, -1, 0])
OPEN_X = {"action/world_vector": MOVE, "action/rotation_delta": -MOVE, "action/gripper_closedness_action": CLOSE}
MOTION = np.hstack([MOVE, -MOVE])
TACO = {"action/actions": np.ones((4, 7)), "action/rel_actions_world": np.column_stack([MOTION, [1, -1, -1, 1]])}
EXAMPLES = {
    "berkeley_autolab_ur5": (OPEN_X, MOTION, [0, 1, 0]),
    "berkeley_cable_routing": (OPEN_X, MOTION, [1, 1, 1]),
    "bridge_dataset": (
        {"observation/state": np.column_stack([MOTION, CLOSE]), "action": np.column_stack([MOTION, [1, 0.5, 0, 0]])},
        np.tile([3, 3, 3, -3, -3, -3], (4, 1)),
        [0, 1, 1],
    ),
    "fractal20220817_data": (OPEN_X | {"action/gripper_closedness_action": CLOSE[::-1, None]}, MOTION, [1, 0, 1]),
    "jaco_play": (OPEN_X, MOTION * [1, 1, 1, 0, 0, 0], [0, 1, 0]),
    "kuka": (OPEN_X, MOTION, [0, 1, 0]),
    "roboturk": (OPEN_X | {"action/gripper_closedness_action": np.float32([1, 0, -1, 1])}, MOTION, [1, 0, 0]),
    "taco_extra": (TACO, MOTION, [0, 1, 1]),
    "taco_play": (TACO, MOTION, [0, 1, 1]),
    "toto": (OPEN_X | {"action/open_gripper": np.array([True, False, True, True])}, MOTION, [0, 1, 0]),
    "viola": (OPEN_X | {"action/gripper_closedness_action": np.float32([-1, 1, 1, 1])}, MOTION, [0, 1, 1]),
}


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_gives_the_common_action_and_one_camera(tmp_path, name):
    steps, motion, gripper = EXAMPLES[name]
    steps = steps | {PRESETS[name].camera: numbered_frames(range(4)), "observation/a": numbered_frames(range(4))}
    episode = {f"steps/{key}": value for key, value in steps.items()} | {"success": True}
    too_short = {key: value if key == "success" else value[:2] for key, value in episode.items()}
    failed = [{key: False if key == "success" else value[::-1] for key, value in episode.items()}] * (name == "kuka")
    root = write_rlds(tmp_path / name / "0.1.0", {"train": [too_short, episode, *failed]}, name=name)
    dataset = build(root, tmp_path / "out", preset=["auto"])
    domain, stored = dataset.domains[name], stored_episodes(dataset)
    assert list(stored) == [1]
    assert stored[1]["action"] == np.column_stack([motion[:3], gripper]).tolist()
    assert [stored[1][camera] for camera in domain.cameras] == [[0, 1, 2]]
    assert (domain.preset, domain.action_kind) == (name, "relative")


def test_a_preset_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(LilymixError, match="does not fit the preset kuka, which needs 'action/world_vector'"):
        plan(write_lerobot(tmp_path / "a", make_episodes([4])), preset=["kuka"])
