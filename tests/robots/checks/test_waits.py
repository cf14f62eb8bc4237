import numpy as np
import pytest

from benchmarks.planted_faults import waits
from tests.support.audits import ROBOT, as_dicts, audit, film, filmed, found, waiting, with_verdict
from tests.support.operators import pick_and_place, steer


def test_waits_and_what_a_pause_has_beyond_a_second_are_skipped_and_not_held_against_the_episode():
    episodes = list(ROBOT.episodes)
    steps = len(episodes[0][0])
    episodes[0] = waiting(waiting(waiting(episodes[0], -1, 200), 50, 30), 0, 100)
    result = audit(episodes)
    row = result.episodes.rows[0]
    # The episode's own first step commands the robot to stay where it is, and so belongs to the wait.
    assert (row.skip_first, row.skip_last, row.skip_pauses) == (101, 200, ((160, 180),))
    assert row.kept_ranges("ends") == ((101, steps + 130),)
    assert row.kept_ranges("pauses") == ((101, 160), (180, steps + 130))
    assert with_verdict(result, "keep") == list(range(30))
    assert not any(row.skipped_steps() for row in result.episodes.rows[1:])


def test_no_command_to_stay_is_left_of_a_wait():
    rng = np.random.default_rng(0)
    rows = audit([waits(*episode, ROBOT, rng) for episode in ROBOT.episodes]).episodes.rows
    assert [row.steps - row.skipped_steps() for row in rows] == [len(action) - 1 for action, _ in ROBOT.episodes]


@pytest.mark.parametrize(
    "sensor",
    [
        lambda x, rng: x + rng.normal(0, 0.01, x.shape),
        lambda x, rng: np.round(x * 50 + rng.normal(0, 0.1, x.shape)) / 50,
    ],
)
def test_a_wait_is_found_through_noise_and_flicker(sensor):
    rng = np.random.default_rng(0)
    episodes = [waiting(episode, 0, 40) for episode in ROBOT.episodes]
    rows = audit([(action, sensor(state, rng)) for action, state in episodes]).episodes.rows
    assert [row.skip_first for row in rows] == pytest.approx([40] * 30, abs=2)


@pytest.mark.parametrize("seen_by", ["camera", "state"])
def test_waiting_for_a_conveyor_is_not_skipped(seen_by):
    episodes = as_dicts([waiting(waiting(pair, 20, 30), 0, 30) for pair in pick_and_place(4, steps=40)])
    for episode in episodes:
        belt = np.linspace(0, 4, len(episode["state"]))[:, None] * [1, 0]
        if seen_by == "camera":
            episode["images"] = {"top": np.maximum(film(episode["state"]), film(belt))}
        else:
            episode["state"] = np.hstack([episode["state"], belt])
    assert not any(row.skipped_steps() for row in audit(episodes).episodes.rows)


def test_slow_and_steady_motion_is_no_pause_and_is_kept_until_it_has_arrived():
    episodes = pick_and_place(4, steps=1500)
    for (_, state), row in zip(episodes, audit(episodes).episodes.rows, strict=True):
        ((_, stop),) = row.kept_ranges()
        assert abs(state[stop - 1] - state[-1]).max() < 0.005 * np.ptp(state)


def test_a_shaky_motion_is_not_taken_for_noise_at_rest():
    episodes = steer(24, 1.5, seed=0)
    for episode in episodes:  # beside a gripper that rests for most of the time
        episode["state"] = np.column_stack([episode["state"], np.arange(40) > 30])
    assert not any(row.skipped_steps() for row in audit(episodes).episodes.rows)


def test_a_steady_action_is_no_wait_when_nothing_else_was_recorded():
    action = np.repeat([[1.0, 0.0], [0.0, 1.0]], 40, axis=0)
    assert audit([{"action": action}]).episodes.rows[0].skipped_steps() == 0


def test_a_stale_first_frame_and_a_tail_of_zeros_are_skipped():
    episodes = filmed(pick_and_place(4, steps=80))
    episodes[1]["images"]["top"][0] = episodes[0]["images"]["top"][-1]
    episodes[2]["state"][0] = episodes[1]["state"][-1]
    for key in ("action", "state"):
        episodes[3][key][-4:] = 0
    result = audit(episodes)
    assert found(result, "stale_first_frame") == [[1], [2]]
    assert [(row.skip_first, row.skip_last) for row in result.episodes.rows] == [(0, 0), (1, 0), (1, 0), (0, 4)]


def test_an_episode_in_which_nothing_moves_is_for_review_and_keeps_its_steps():
    still = tuple(values[:1].repeat(50, 0) for values in ROBOT.episodes[0])
    row = audit([still, *ROBOT.episodes]).episodes.rows[0]
    assert (row.verdict, row.checks[0], row.skipped_steps()) == ("review", "motionless", 0)
