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
    tour = Tour.from_table(frames_table(rooms, [*kitchen, *bedroom], **columns))
    (turn,) = build_trajectory(tour, tour.visits, np.random.default_rng(0)).turns
    return turn


@pytest.mark.parametrize(
    ("turned", "action"),
    [
        (0, FORWARD), (14, FORWARD), (-14, FORWARD), (16, None), (-20, None), (30, RIGHT), (-30, LEFT), (90, RIGHT),
        (175, RIGHT), (185, RIGHT), (-185, LEFT), (270, LEFT), (-270, RIGHT),
        (365, None), (-450, LEFT), (720, None),  # what is left of a full circle may be the lens's error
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


def stands_from(row, rows):
    return {"motion": ["moving"] * row + ["standing"] * (rows - row), "bearing": [0] * row + [None] * (rows - row)}


def test_the_turn_is_that_of_the_way_walked_and_not_of_the_way_looked():
    assert turn_of([0] * 4, [0] * 3 + [45] * 3, bearing=[0] * 4 + [90] * 3 + [45] * 3).angle == 90
    assert turn_of([0] * 4, [50] * 6, bearing=[0] * 4 + [-50] * 6).action == FORWARD


def test_backing_out_of_a_room_is_an_about_turn():
    assert abs(turn_of([0] * 6, [0] * 4, bearing=[0] * 4 + [180] * 6).angle) == 180


def test_a_room_that_is_only_looked_into_gives_no_turn():
    assert turn_of([0] * 4, [60] * 4, **stands_from(5, 8)).action is None


def test_a_door_seen_from_one_side_is_entered_along_its_axis():
    kitchen, bedroom = [0, 0, 0], [35, 35, 0, 0, 0, 0]
    assert turn_of(kitchen, bedroom).angle == 0


def test_a_room_seen_from_far_off_is_entered_where_it_becomes_certain():
    bedroom, room_probs = [90] * 7 + [45, 0, 0, 0], certainties(3, [0.6] * 8 + [0.95] * 3)
    assert turn_of([0, 0, 0], bedroom, room_probs=room_probs).angle == 0


def test_standing_to_look_or_walking_on_round_a_corner_is_not_the_way_in():
    kitchen = [0, 0, 0]
    assert turn_of(kitchen, [0, 0, 0, 40, 40, 40, 40], **stands_from(6, 10)).angle == 0
    assert turn_of(kitchen, [0, 0, 0, 90, 90]).angle == 0


def test_key_frames_taken_in_pans_do_not_make_a_turn():
    kitchen, bedroom = [0, 0, 0, -80, -80, -40, 0], [0, 0, 0, 80, 80]
    entropy = [2, 2, 2, 0.1, 2, 2, 2, 2, 2, 2, 0.1, 2]
    turn = turn_of(kitchen, bedroom, entropy=entropy, **stands_from(10, 12))
    assert (turn.action, turn.angle) == (FORWARD, 0)


def test_a_room_that_comes_into_view_in_mid_turn_gets_the_whole_turn():
    assert turn_of([0, 0, 0, -30], [10, 55, 90, 90, 90]).angle == 90


@pytest.mark.parametrize(
    ("odd_step", "source", "expected"),
    [(3, "unknown", (None, "unknown")), (4, "unknown", (None, "unknown")), (3, "model", (RIGHT, "model")),
     (0, "unknown", (RIGHT, "tracking")), (11, "unknown", (RIGHT, "tracking"))],
)  # fmt: skip
def test_a_turn_is_as_certain_as_its_least_certain_step(odd_step, source, expected):
    sources = [source if step == odd_step else "tracking" for step in range(12)]
    turn = turn_of([0, 0, 0, 45], [90] * 8, heading_source=sources)
    assert (turn.action, turn.source) == expected
    assert turn.angle is None if turn.action is None else angle_to_action(turn.angle) == turn.action


def test_a_turn_made_on_dropped_frames_counts():
    tour = Tour.from_table(frames_table(["kitchen"] * 3 + [None] * 2 + ["office"] * 4, [0, 0, 0, -30, -60] + [-90] * 4))
    assert build_trajectory(tour, tour.visits, np.random.default_rng(0)).actions == (LEFT,)


@pytest.mark.parametrize(("inward", "angle"), [(1, None), (2, 0)])
def test_backing_out_of_a_room_is_not_the_way_into_it(inward, angle):
    bearing = [0] * (4 + inward) + [180] * (5 - inward)
    assert turn_of([0] * 4, [0] * 5, bearing=bearing).angle == angle


@pytest.mark.parametrize("row", [5, 6])
def test_one_step_back_on_the_way_into_a_room_is_no_about_turn(row):
    assert turn_of([0] * 6, [0] * 8, bearing=[180 * (step == row) for step in range(14)]).angle is None


def test_backing_out_and_walking_off_to_one_side_is_an_about_turn():
    assert abs(turn_of([0] * 6, [0] + [90] * 5, bearing=[0] * 5 + [180] * 2 + [0] * 5).angle) == 180
