import numpy as np
import pytest

from lilymix.tours.language.route import Enter, Look, Pass, Stairs, Stop, Turn
from lilymix.tours.tour import Tour, has_path
from lilymix.tours.trajectories import build_trajectory
from tests.support.frames import frames_table, seen


def path_of(rooms, headings=None, **columns):
    tour = Tour.from_table(frames_table(rooms, headings, **columns))
    return build_trajectory(tour, tour.visits, np.random.default_rng(0))


def events(kind, *given, **columns):
    return [event for event in path_of(*given, **columns).route.events if isinstance(event, kind)]


def turns(headings, **columns):
    return [(turn.time, round(turn.degrees)) for turn in events(Turn, ["kitchen"] * len(headings), headings, **columns)]


def standing(rows, total):
    return {
        "motion": ["standing" if row in rows else "moving" for row in range(total)],
        "bearing": [None if row in rows else 0 for row in range(total)],
    }


def test_turns_are_told_where_they_happen_with_no_change_of_room():
    assert turns([0] * 4 + [90] * 3 + [0] * 3) == [(3, 90), (6, -90)]


def test_the_opening_turn_is_from_the_first_view():
    assert turns([0, -60, -120, -180, -180, -180, -180], **standing({1, 2, 3}, 7)) == [(3, -180)]


def test_a_look_round_a_glance_and_a_wobble_are_no_turns():
    assert turns([0, 0, 0, 120, 240, 360, 360, 360], **standing({3, 4, 5}, 8)) == []
    assert turns([0, 0, 0, 50, 50, 0, 0], bearing=[0, 0, 0, -50, -50, 0, 0]) == []
    assert turns([0, 15, -15, 15, -15, 15, -15, 0]) == []


def test_a_curve_is_one_turn():
    assert [degrees for _, degrees in turns([0] * 5 + [30, 60] + [90] * 5)] == [pytest.approx(90, abs=15)]


def test_backing_out_is_turning_around_but_a_step_back_is_not():
    assert [abs(degrees) for _, degrees in turns([0] * 10, bearing=[0] * 5 + [180] * 5)] == [180]
    assert turns([0] * 10, bearing=[0] * 9 + [180], walked=[1.0] * 9 + [0.6]) == []


def test_no_turn_is_told_across_a_step_that_was_not_measured():
    sources = ["tracking"] * 4 + ["unknown"] + ["tracking"] * 7
    assert turns([0] * 4 + [90] * 4 + [0] * 4, heading_source=sources) == [(7, -90)]


def test_a_walk_within_one_room_is_a_path_and_a_pan_is_not():
    assert has_path(frames_table(["kitchen"] * 6))
    assert has_path(frames_table(["kitchen"] * 3, climb=[None, 50, 50], bearing=[None, 150, 0]))
    assert not has_path(frames_table(["kitchen"] * 20, **standing(set(range(20)), 20)))
    assert not has_path(frames_table(["kitchen"] * 20, walked=[0.3] * 20))


def test_a_hall_that_is_crossed_in_two_seconds_is_entered():
    rooms = ["kitchen"] * 4 + ["hallway"] * 2 + ["office"] * 4
    assert [event.place.room for event in events(Enter, rooms)] == ["hallway", "office"]


@pytest.mark.parametrize(
    "motion", [standing({5, 6, 7}, 8), {"bearing": [0] * 5 + [-70] * 3}], ids=["stands", "goes by"]
)
def test_a_room_that_is_shown_from_outside_is_looked_into_on_its_side(motion):
    (look,) = events(Look, ["hallway"] * 5 + ["office"] * 3, [0] * 5 + [70] * 3, **motion)
    assert (look.place.room, look.side) == ("office", "right")


def test_where_the_walk_was_not_measured_it_is_unsure_whether_a_room_is_entered():
    motion = {"motion": ["moving"] * 6 + ["unknown"] * 8, "bearing": [0] * 6 + [None] * 8}
    assert [event.sure for event in events(Enter, ["hallway"] * 5 + ["bedroom"] * 9, **motion)] == [False]


@pytest.mark.parametrize(
    ("climbs", "room", "found"),
    [
        ([33] * 2, "stairs", ["up"]),
        ([-33] * 2, "stairs", ["down"]),
        ([-33] * 4, "hallway", ["down"]),
        ([33, 33, 0, None, 33], "stairs", ["up"]),
        ([33] * 2, "hallway", []),
        ([60], "stairs", []),
        ([-20, -25, 33], "stairs", []),
        ([5] * 5, "stairs", []),
        ([None] * 5, "stairs", []),
    ],
)
def test_stairs_are_taken_where_the_camera_rises_or_falls_steadily(climbs, room, found):
    columns = {"room": ["office"] * 5 + [room] * 7, "visit_id": [0] * 5 + [1] * 7, "climb": [0] * 6 + climbs + [0] * 6}
    assert [event.direction for event in events(Stairs, ["office"] * 12, **columns)] == found


@pytest.mark.parametrize(
    ("directions", "bearing", "sides"),
    [((10, 30), 0, ["right"]), ((-10, -30), 0, ["left"]), ((3, 5), 0, []), ((-10, 30), 0, []), ((10, 30), 180, [])],
)
def test_an_object_is_passed_on_the_side_to_which_it_drifts(directions, bearing, sides):
    detections = [[seen("bed", direction=angle)] for angle in directions] + [[]] * 4
    assert [
        event.side for event in events(Pass, ["bedroom"] * 6, detections=detections, bearing=[bearing] * 6)
    ] == sides


@pytest.mark.parametrize(
    ("last", "stop"),
    [([seen("bed")], Stop(5, "bed")), ([seen("bed", size=0.01)], Stop(5, "bed", False)), ([], Stop(5))],
)
def test_the_stop_is_by_a_landmark_that_the_last_frame_shows(last, stop):
    assert events(Stop, ["bedroom"] * 6, detections=[[seen("bed")]] * 5 + [last]) == [stop]


def test_the_events_and_the_footage_start_and_end_together():
    rooms = ["kitchen"] * 5 + ["office"] * 9 + [None]
    path = path_of(rooms, entropy=list(map(float, range(15))), **standing({11, 12, 13}, 15))
    assert path.rows == range(11)
    assert (path.route.events[0].time, path.route.events[-1].time) == (0, 10)
    assert all(frame in path.rows for node in path.nodes for frame in node.frames)
