import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.tours.motion.turns import angle_to_action, net_angle
from lilymix.tours.schema import FORWARD, LEFT, RIGHT
from lilymix.tours.tour import Tour
from lilymix.tours.trajectories import build_trajectory
from tests.support.frames import frames_table


def turn_of(kitchen, bedroom, **columns):
    """The turn of a walk with these headings in a kitchen and then in a bedroom."""
    rooms = ["kitchen"] * len(kitchen) + ["bedroom"] * len(bedroom)
    columns.setdefault("room_probs", certainties(len(kitchen), [0.9] * len(bedroom)))
    columns.setdefault("features", views(*np.diff([*kitchen, *bedroom]) != 0))
    tour = Tour.from_table(frames_table(rooms, [*kitchen, *bedroom], **columns))
    (turn,) = build_trajectory(tour, tour.visits, np.random.default_rng(0)).turns
    return turn


@pytest.mark.parametrize(
    ("turned", "action"),
    [
        (0, FORWARD), (14, FORWARD), (-14, FORWARD), (16, RIGHT), (-16, LEFT), (90, RIGHT),
        (175, RIGHT), (185, RIGHT), (-185, LEFT), (270, LEFT), (-270, RIGHT),
        (365, FORWARD), (-450, LEFT), (720, FORWARD),
    ],
)  # fmt: skip
def test_the_action_is_the_turn_that_a_follower_makes(turned, action):
    assert turn_of([0, 0, *np.linspace(0, turned, 12)], [turned] * 4).action == action


@given(st.floats(-2000, 2000))
def test_the_net_angle_faces_the_same_way_and_mirrors(turned):
    angle = net_angle(turned)
    assert abs(angle) <= 210
    assert np.exp(1j * np.radians(angle)) == pytest.approx(np.exp(1j * np.radians(turned)))
    if abs(abs(angle) - 210) > 1e-6:
        assert net_angle(-turned) == pytest.approx(-angle, abs=1e-6)


def certainties(kitchen_frames, bedroom):
    return list(np.float16([(1 - p, p) for p in [0.1] * kitchen_frames + bedroom]))


def views(*steps):
    """Features that change a lot in the steps marked 1, and hardly at all in those marked 0."""
    angles = np.cumsum([0, *np.where(steps, 0.4, 0.01)])
    return list(np.float16([np.cos(angles), np.sin(angles)]).T)


def test_a_door_seen_from_one_side_is_entered_along_its_axis():
    kitchen, bedroom = [0, 0, 0], [35, 35, 35, 0, 0, 0, 0]
    assert turn_of(kitchen, bedroom, features=views(*[1] * 9)).angle == 0


def test_a_room_seen_from_far_off_is_entered_where_it_becomes_certain():
    bedroom, room_probs = [90] * 7 + [45, 0, 0, 0], certainties(3, [0.6] * 8 + [0.95] * 3)
    assert turn_of([0, 0, 45], bedroom, room_probs=room_probs, features=views(*[1] * 13)).angle == 0


def test_standing_to_look_or_walking_on_round_a_corner_is_not_the_way_in():
    kitchen = [0, 0, 0]
    assert turn_of(kitchen, [0, 0, 40, 40, 40], features=views(1, 1, 1, 1, 1, 0, 0)).angle == 0
    assert turn_of(kitchen, [0, 0, 90, 90, 90], features=views(*[1] * 7)).angle == 0


def test_key_frames_taken_in_pans_do_not_make_a_turn():
    kitchen, bedroom = [0, 0, -40, -80, -80, -40, 0], [0, 0, 40, 80, 80]
    entropy = [2, 2, 2, 0.1, 2, 2, 2, 2, 2, 2, 0.1, 2]
    turn = turn_of(kitchen, bedroom, entropy=entropy)
    assert (turn.action, turn.angle) == (FORWARD, 0)


def test_a_room_that_comes_into_view_in_mid_turn_gets_the_whole_turn():
    assert turn_of([0, 0, 0, -30], [10, 55, 90, 90, 90]).angle == 90


@pytest.mark.parametrize(
    ("odd_step", "source", "expected"),
    [(2, "unknown", (None, "unknown")), (4, "unknown", (None, "unknown")), (2, "model", (RIGHT, "model")),
     (0, "unknown", (RIGHT, "tracking")), (11, "unknown", (RIGHT, "tracking"))],
)  # fmt: skip
def test_a_turn_is_as_certain_as_its_least_certain_step(odd_step, source, expected):
    sources = [source if step == odd_step else "tracking" for step in range(12)]
    turn = turn_of([0, 0, 45, 90], [90] * 8, heading_source=sources)
    assert (turn.action, turn.source) == expected
    assert turn.angle is None if turn.action is None else angle_to_action(turn.angle) == turn.action


def test_a_turn_made_on_dropped_frames_counts():
    tour = Tour.from_table(frames_table(["kitchen"] * 2 + [None] * 3 + ["office"] * 2, [0, 0, -30, -60, -90, -90, -90]))
    assert build_trajectory(tour, tour.visits, np.random.default_rng(0)).actions == (LEFT,)
