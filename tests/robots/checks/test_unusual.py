"""What is merely unusual is kept, and what a group shares is one finding."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from lilymix.robots.audit import audit_robots
from tests.support.audits import ROBOT, as_dicts, audit, film, filmed, found, slow_arm, with_verdict
from tests.support.operators import pick_and_place, steer

FEW = 6  # of 30


def more_objects():
    """The second object's slots are zeros where there is none."""
    episodes = as_dicts(ROBOT.episodes[FEW:] + pick_and_place(FEW, seed=1, steps=190))
    for number, episode in enumerate(episodes):
        state = episode.pop("state")
        episode["obs"] = {"eef_pos": state, "object_2": (state[:, :2] + 1) * (number >= 30 - FEW)}
    return episodes


def left_arm(relative=False):
    rng = np.random.default_rng(0)
    episodes = []
    for number, (action, state) in enumerate(ROBOT.episodes):
        action = np.diff(state, axis=0, append=state[-1:]) if relative else action
        rest = [0 * action + (not relative), 1 + rng.normal(0, 1e-3, state.shape)]
        order = 1 if number >= FEW else -1
        episodes.append(tuple(np.hstack(arms[::order]) for arms in zip((action, state), rest, strict=True)))
    return episodes


def base_driving_back():
    """Its commands are in its own frame and its place in the room's, so facing back reverses their relation."""
    rng = np.random.default_rng(0)
    episodes = []
    for number in range(30):
        action = gaussian_filter1d(rng.normal(size=(100, 2)), 4, axis=0) + np.array([0.5, 0])
        heading = (np.pi if number < FEW else np.pi / 2 if number < FEW + 3 else 0) + 0.02 * np.cumsum(action[:, 1])
        way = np.cumsum(0.1 * action[:, :1] * np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
        episodes.append((action, np.column_stack([way, heading])))
    return episodes


def scripted():
    """One motion, from starts that lie close together."""
    rng = np.random.default_rng(0)
    fade = np.linspace(1, 0, len(ROBOT.episodes[0][0]))[:, None] * [1, 1, 0]
    starts = rng.normal(0, 0.01, (30, 3))
    return [tuple(values + fade * start for values in ROBOT.episodes[0]) for start in starts]


def gripping_something_wide():
    episodes = pick_and_place(30, steps=60)
    for _, state in episodes[:FEW]:
        state[:, 2] = state[:, 2].clip(None, 0.3)
    return episodes


def wrist_camera_of_a_resting_arm():
    episodes = as_dicts([(action[::2], state[::2]) for action, state in left_arm()[:14]])
    for episode in episodes:
        episode["images"] = {"left": film(episode["state"][:, :2]), "right": film(episode["state"][:, 3:], 1)}
    return episodes


def a_gripper_that_few_use():
    """It snaps back to where it began, in one step."""
    episodes = []
    for number, (_, state) in enumerate(ROBOT.episodes):
        state = np.column_stack([state[:, :2], (state[:, 2] > 0.5) * (number < FEW) * (0.9 + number / 100)])
        episodes.append((np.diff(state, axis=0), state[:-1]))
    return episodes


def arm_out_of_view():
    """For the first half of the episode, in the first few."""
    episodes = as_dicts(pick_and_place(12, steps=60))
    for number, episode in enumerate(episodes):
        away = np.linspace(-16, 8, len(episode["state"])).clip(None, 0)[:, None] * (number < 3)
        episode["images"] = {"side": film(episode["state"] + away)}
    return episodes


def frames_missing():
    """A gap is a leap of target and state at one step, which must not pass for their lag."""
    episodes = slow_arm(30)
    return [tuple(np.delete(x, slice(90, 130), 0) for x in pair) for pair in episodes[:FEW]] + episodes[FEW:]


HONEST = {
    "a piece that is missing": frames_missing,
    "a slower arm": lambda: as_dicts(slow_arm(24, time_constant=3) + slow_arm(FEW, 1, time_constant=25), fps=30),
    "a quicker arm": lambda: as_dicts(slow_arm(24, time_constant=25) + slow_arm(FEW, 1, time_constant=2), fps=30),
    "a slow link": lambda: ROBOT.episodes[FEW:] + [(action[6:], state[:-6]) for action, state in ROBOT.episodes[:FEW]],
    "a gripper that few use": a_gripper_that_few_use,
    "an arm that is out of view": arm_out_of_view,
    "more objects": more_objects,
    "the left arm": left_arm,
    "the left arm, by relative actions": lambda: left_arm(relative=True),
    "a careful operator": lambda: ROBOT.episodes[FEW:] + pick_and_place(FEW, seed=1, steps=300),
    "a quick operator": lambda: ROBOT.episodes[FEW:] + pick_and_place(FEW, seed=1, steps=40),
    "a base that drives back": base_driving_back,
    "a script": scripted,
    "something wide": gripping_something_wide,
    "a resting arm's camera": wrist_camera_of_a_resting_arm,
    "a shaky operator": lambda: steer(24, 0.1, seed=0, absolute=True) + steer(FEW, 1.5, seed=1, absolute=True),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_minority_is_kept(name):
    result = audit(HONEST[name]())
    assert [row.reasons for row in result.episodes.rows if not row.keep] == []
    assert len(with_verdict(result, "review")) <= 10


def turning(write):
    """A tool that turns about a tilted axis, in six episodes past half a turn, with its rotation written by `write`."""
    episodes = []
    for number, (action, state) in enumerate(ROBOT.episodes):
        start = 2.6 if number < FEW else 1.7
        turns = [Rotation.from_rotvec(np.outer(start + x[:, 0] / 4, [0.6, 0.0, 0.8])) for x in (action, state)]
        episodes.append(tuple(np.hstack([x, write(turn)]) for x, turn in zip((action, state), turns, strict=True)))
    return episodes


ROTATIONS = {
    "quaternion at": lambda turn: turn.as_quat(canonical=True),
    "rotation vector at": lambda turn: turn.as_rotvec(),
    "angle": lambda turn: turn.as_euler("zyx", degrees=True)[:, :1],
    "angle ": lambda turn: np.round((turn.as_rotvec()[:, :1] / 0.6 - np.pi) / (2 * np.pi) * 4096) % 4096,
}


@pytest.mark.parametrize("kind", ROTATIONS)
def test_a_rotation_that_wraps_is_reported_as_that_and_is_no_jump(kind):
    result = audit(turning(ROTATIONS[kind]))
    notes = [each for each in result.findings if each.check == "wrap"]
    assert notes and all(f"The {kind}" in each.reason for each in notes)
    assert found(result, "wrap")[0] == list(range(FEW))
    assert not with_verdict(result, "drop") and not found(result, "jump")


@pytest.mark.parametrize("named", [True, False])
def test_an_object_that_tumbles_is_no_jump(named):
    episodes = as_dicts(ROBOT.episodes)
    for number, episode in enumerate(episodes):
        angles = 0.01 * episode["state"][:, 0] + 1.5 * (np.arange(len(episode["state"])) > 60) * (number < FEW)
        cube = Rotation.from_rotvec(np.outer(angles, [0.6, 0.8, 0])).as_quat()
        state = episode.pop("state")
        episode["obs"] = {"eef_pos": state, "cube_quat": cube} if named else {"state": np.hstack([state, cube])}
    assert with_verdict(audit(episodes), "keep") == list(range(30))


def test_a_gripper_of_plus_or_minus_one_is_not_taken_for_a_quaternion():
    episodes = [
        (np.column_stack([np.diff(s, axis=0) / 10, np.sign(a[1:, 2] - 0.5)]), s[:-1]) for a, s in ROBOT.episodes
    ]
    assert not found(audit(episodes), "wrap")


@pytest.mark.parametrize("count", [6, 24])
def test_other_units_are_one_finding_and_each_side_is_judged_by_itself(count):
    episodes = [(np.degrees(a), np.degrees(s)) for a, s in ROBOT.episodes[:count]] + ROBOT.episodes[count:]
    result = audit(episodes)
    fewer = list(range(6) if count == 6 else range(24, 30))
    assert found(result, "other_units") == [fewer] and with_verdict(result, "review") == fewer
    assert "as between degrees and radians" in result.findings[0].reason and not with_verdict(result, "drop")


def test_actions_that_are_late_in_every_episode_are_one_finding_which_drops_only_targets():
    everything = list(range(30))
    result = audit([(action[:-8], state[8:]) for action, state in ROBOT.episodes])
    assert found(result, "out_of_step") == [everything] == [with_verdict(result, "drop")] and len(result.findings) == 1
    result = audit([(np.diff(state, axis=0)[:-4], state[4:-1]) for _, state in ROBOT.episodes])
    assert found(result, "latency") == [everything] == [with_verdict(result, "keep")]


def test_a_slow_loop_shortens_a_slow_arms_lag_too_and_is_marked_as_fast():
    episodes = slow_arm(30, time_constant=12)
    result = audit(as_dicts([(action[::2], state[::2]) for action, state in episodes[:FEW]] + episodes[FEW:], fps=30))
    assert found(result, "fast") == [list(range(FEW))] and not with_verdict(result, "drop")


def test_an_episode_that_lost_every_other_frame_earns_no_score_by_it():
    rows = audit([(a[::2], s[::2]) for a, s in ROBOT.episodes[:FEW]] + ROBOT.episodes[FEW:]).episodes.rows
    assert max(row.score for row in rows[:FEW]) <= 0 < max(row.score for row in rows[FEW:])


def test_a_long_way_in_the_usual_time_is_not_called_slow():
    (action, state), *others = pick_and_place(1, steps=120) + ROBOT.episodes[1:]
    circling = 1.5 * np.sin(0.35 * np.arange(-2, len(action))[:, None] + [0, 1.6, 0]) * [1, 1, 0]
    assert not found(audit([(action + circling[2:], state + circling[:-2]), *others]), "slow")


def test_a_task_may_do_without_a_camera():
    episodes = filmed(pick_and_place(20, steps=30), cameras=("top", "wrist"))
    for episode in episodes[10:]:
        episode["task"] = "carry the box"
        episode["images"]["wrist"][:] = episode["images"]["wrist"][0]
    result = audit(episodes)
    assert not with_verdict(result, "drop") and found(result, "unused_camera") == [list(range(10, 20))]


def test_the_same_numbers_in_another_scene_are_no_copy():
    episodes = filmed(pick_and_place(3, steps=30))
    episodes[2] = episodes[1] | {"images": {"top": 255 - episodes[1]["images"]["top"]}}
    assert not with_verdict(audit(episodes), "drop")


def test_another_source_changes_no_row():
    lab = as_dicts(ROBOT.episodes[FEW:] + pick_and_place(FEW, seed=1, steps=300))
    others = {
        "slow": as_dicts(pick_and_place(40, seed=2, steps=300)),
        "large": as_dicts([(500 * action, 500 * state) for action, state in pick_and_place(12, seed=3)]),
    }
    assert audit_robots({"lab": lab} | others).episodes.by_domain["lab"] == audit(lab).episodes.rows
