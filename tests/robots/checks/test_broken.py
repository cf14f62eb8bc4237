"""What is broken is dropped under its own name, and nothing else is."""

import re

import numpy as np
import pytest

from benchmarks.planted_faults import FAULTS, plant, shuffled
from lilymix.robots.audit import audit_robots
from tests.support.audits import ROBOT, as_dicts, audit, filmed, found, slow_arm, with_verdict
from tests.support.operators import pick_and_place, steer


def at_step(step, values):
    return (np.arange(len(values)) == step)[:, None]


def frozen_joint(action, state, robot, rng):
    return action, np.column_stack([np.full(len(state), state[0, 0]), state[:, 1:]])


def two_takes(action, state, robot, rng):
    return tuple(np.concatenate(pair) for pair in zip((action, state), robot.episodes[rng.integers(30)], strict=True))


EFFECTS = {
    "late": ("drop", "out_of_step", FAULTS["late"]),
    "copy": ("drop", "copy", FAULTS["copy"]),
    "dead target": ("drop", "dead_sensor", FAULTS["stuck"]),
    "dead joint": ("drop", "dead_sensor", frozen_joint),
    "dead state": ("drop", "dead_sensor", lambda a, s, *_: (a, s[np.arange(len(s)).clip(0, 50)])),
    "flipped": ("drop", "opposed", FAULTS["flipped"]),
    "shuffled": ("drop", "unrelated", shuffled),
    "lost value": ("drop", "not_finite", lambda a, s, *_: (np.where(at_step(7, a), np.nan, a), s)),
    "error code": ("drop", "wild_value", lambda a, s, *_: (a, np.where(at_step(7, s), 65535, s))),
    "wild action": ("drop", "wild_value", lambda a, s, *_: (a + 1e6 * at_step(7, a), s)),
    "zero actions": ("drop", "zeroed", lambda a, s, *_: (0 * a, s)),
    "zero states": ("drop", "zeroed", lambda a, s, *_: (a, 0 * s)),
    "two takes": ("drop", "reset", two_takes),
    "glitch": ("review", "jump", lambda a, s, *_: (a, s + at_step(40, s) * np.array([9, 0, 0]))),
    "offset": ("review", "offset", lambda a, s, *_: (a + np.array([3, 0, 0]), s)),
    "early": ("review", "latency", FAULTS["early"]),
    "cut": ("review", "cut_short", FAULTS["cut"]),
    "wandering": ("review", "slow", FAULTS["wandering"]),
    "double speed": ("review", "fast", lambda a, s, *_: (a[::2], s[::2])),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_a_fault_gets_its_verdict_and_its_name_and_the_other_episodes_are_kept(name):
    verdict, check, fault = EFFECTS[name]
    episodes, planted = plant(ROBOT, {name: fault}, 0.2, seed=0)
    rows = audit(episodes).episodes.rows
    assert [row.verdict for row in rows] == [verdict if each else "keep" for each in planted]
    assert all(check in row.checks and row.keep == (verdict == "review") for row in rows if row.verdict != "keep")


def test_a_reason_and_a_finding_give_the_size_of_the_fault():
    result = audit([FAULTS["late"](*ROBOT.episodes[0], ROBOT, None), *ROBOT.episodes[1:]])
    assert "Out of step: Its actions are 5 steps late" in result.episodes.rows[0].reasons
    assert [each.value for each in result.findings if each.effect == "drop"] == [pytest.approx(5, abs=0.3)]


@pytest.mark.parametrize("time_constant", [4, 8, 14])
def test_late_targets_are_dropped_where_the_arm_is_slow(time_constant):
    episodes = slow_arm(27, time_constant=time_constant)
    episodes[18:] = [FAULTS["late"](*episode, None, None) for episode in episodes[18:]]
    assert with_verdict(audit(as_dicts(episodes, fps=30)), "drop") == list(range(18, 27))


@pytest.mark.parametrize(
    ("fault", "dropped"), [("late", range(18)), ("shuffled", range(18)), ("early", []), ("cut", [])]
)
def test_the_sound_episodes_are_kept_when_they_are_the_fewer(fault, dropped):
    rng = np.random.default_rng(0)
    faulty = [EFFECTS[fault][2](*episode, ROBOT, rng) for episode in ROBOT.episodes[:18]]
    result = audit(faulty + ROBOT.episodes[18:])
    assert with_verdict(result, "drop") == list(dropped)
    if fault == "cut":
        assert np.ravel(found(result, "cut_short")).tolist() == list(range(18))


def test_relative_actions_that_are_late_shuffled_or_lost_are_dropped():
    episodes = [(each["action"], each["state"]) for each in steer(20, 0.3, seed=0, steps=80)]
    episodes[3] = FAULTS["late"](*episodes[3], None, None)
    episodes[8] = shuffled(*episodes[8], None, np.random.default_rng(0))
    episodes[11] = 0 * episodes[11][0], episodes[11][1]
    with_gripper = [(np.column_stack([action, np.arange(80) > 40]), state) for action, state in episodes]
    assert with_verdict(audit(with_gripper), "drop") == [3, 8, 11]


def test_a_session_of_zero_actions_is_dropped_whole():
    assert with_verdict(audit([(0 * action, state) for action, state in ROBOT.episodes[:4]]), "drop") == [0, 1, 2, 3]


def test_a_flag_marks_a_failure_only_where_some_episode_succeeds():
    episodes = as_dicts(ROBOT.episodes[:4], success=False)
    result = audit(episodes)
    assert not with_verdict(result, "drop") and found(result, "no_success") == [[0, 1, 2, 3]]
    episodes[2]["success"] = True
    result = audit(episodes)
    assert with_verdict(result, "drop") == [0, 1, 3] and "failure, by success" in result.episodes.rows[0].reasons


def test_of_many_copies_one_survives():
    assert with_verdict(audit(ROBOT.episodes[:3] + ROBOT.episodes[:1] * 70), "drop") == list(range(3, 73))


@pytest.mark.parametrize("dead", [lambda frames: 0 * frames, lambda frames: frames[:1].repeat(len(frames), 0)])
@pytest.mark.parametrize("count", [1, 4, 7, 10])
def test_a_dead_camera_drops_its_episodes_unless_it_is_dead_in_all(dead, count):
    episodes = filmed(pick_and_place(10, steps=40))
    for episode in episodes[:count]:
        episode["images"]["top"] = dead(episode["images"]["top"])
    result = audit(episodes)
    assert with_verdict(result, "drop") == list(range(count % 10)) and not with_verdict(result, "review")
    assert found(result, "unused_camera") == [list(range(10))] * (count == 10)


def test_a_camera_that_fails_midway_is_shown_from_there():
    episodes = filmed(pick_and_place(10, steps=40))
    episodes[3]["images"]["top"][10:] = episodes[3]["images"]["top"][10]
    episodes[5]["images"]["top"][20:] = 0
    episodes[7]["images"]["top"][5:25] = episodes[7]["images"]["top"][5]
    findings = [each for each in audit(episodes).findings if each.effect == "drop"]
    assert [each.episodes for each in findings] == [(("lab", number),) for number in (3, 5, 7)]
    assert [each.steps[0] for each in findings] == pytest.approx([10, 20, 5], abs=2)
    assert re.search("stands still.*is blank", findings[0].reason + findings[1].reason)


def test_of_two_copies_the_one_that_will_be_trained_on_survives():
    sources = {"few": as_dicts(ROBOT.episodes[:3]), "all": as_dicts(ROBOT.episodes[:12])}
    for unused, loser in ((), "all"), (["few"], "few"):
        rows = audit_robots(sources, unused_domains=unused).episodes.rows
        assert [(row.domain, row.episode_index) for row in rows if not row.keep] == [(loser, n) for n in range(3)]
    sources["few"] = [episode | {"success": number > 0} for number, episode in enumerate(sources["few"])]
    rows = audit_robots(sources).episodes.by_domain
    assert not rows["few"][0].keep and rows["all"][0].keep


def test_a_rounded_copy_is_dropped_and_its_original_kept():
    episodes = [tuple(np.round(values, 2) for values in ROBOT.episodes[5]), *ROBOT.episodes]
    assert with_verdict(audit(episodes), "drop") == [0]


@pytest.mark.parametrize("steps", [np.s_[10:-10], np.s_[::2], np.r_[:30, 50:85]], ids=["trimmed", "thinned", "cut up"])
def test_a_shortened_copy_is_dropped_and_its_original_kept(steps):
    result = audit([tuple(values[steps] for values in ROBOT.episodes[5]), *ROBOT.episodes])
    assert with_verdict(result, "drop") == [0]
    assert "It repeats steps of episode 6 of lab" in result.episodes.rows[0].reasons


def test_part_of_an_episode_is_kept_if_it_is_of_another_scene_or_the_whole_is_dropped():
    episodes = filmed([tuple(values[5:-5] for values in ROBOT.episodes[0]), *ROBOT.episodes[:2]])
    assert with_verdict(audit(episodes), "drop") == [0]
    outcomes = [episode | {"success": number != 1} for number, episode in enumerate(episodes)]
    assert with_verdict(audit(outcomes), "drop") == [1]
    episodes[0]["images"]["top"] = 255 - episodes[0]["images"]["top"]
    assert with_verdict(audit(episodes), "drop") == []
