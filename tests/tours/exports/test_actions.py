import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tours_truth import replay
from lilymix.tours.exports.actions import Action, walk_steps
from lilymix.tours.exports.messages import with_history
from lilymix.tours.tour import Tour
from tests.support.frames import frames_table

STANDS = None


def tour_of(seconds, rooms=None):
    """Each second is the heading that it ends at, and its bearing."""
    headings, bearings = zip((0, STANDS), *seconds, strict=True)
    motions = ["standing" if bearing is STANDS else "moving" for bearing in bearings]
    return Tour.from_table(
        frames_table(rooms or ["kitchen"] * len(headings), headings, bearing=bearings, motion=motions)
    )


def actions(*seconds, rooms=None):
    steps, left_out = walk_steps(tour_of(seconds, rooms), range(len(seconds) + 1))
    return [f"{step.row} {step.action.name} {step.action.degrees or ''}".strip() for step in steps], left_out


@pytest.mark.parametrize(("sign", "side"), [(1, "right"), (-1, "left")])
def test_a_turn_on_the_spot_is_shared_among_the_frames_that_show_it(sign, side):
    found, _ = actions((45 * sign, STANDS), (90 * sign, STANDS), (90 * sign, 0), (90 * sign, 0))
    assert found == [f"0 {side} 45", f"1 {side} 45", "2 forward", "3 forward", "4 stop"]


@pytest.mark.parametrize(("sign", "side"), [(1, "right"), (-1, "left")])
def test_a_turn_about_is_made_to_the_side_that_the_frames_show(sign, side):
    found, _ = actions((90 * sign, STANDS), (190 * sign, STANDS), (190 * sign, 0), (190 * sign, 0))
    assert found[:2] == [f"0 {side} 90", f"1 {side} 105"]


def test_the_walking_that_is_done_in_a_turn_is_not_lost():
    found, _ = actions((0, 0), (0, 0), (45, -45), (90, 0), (90, 0), (90, 0))
    assert sum("forward" in step for step in found) == 6
    assert sum(int(step.split()[-1]) for step in found if "right" in step) == 90


def test_a_glance_aside_and_a_look_round_are_no_turns_and_their_frames_are_not_used():
    found, _ = actions((0, 0), (50, -50), (0, 0), (120, STANDS), (240, STANDS), (360, STANDS), (360, 0))
    assert found == ["0 forward", "0 forward", "1 forward", "6 forward", "7 stop"]


@pytest.mark.parametrize("bearing", [180, 90])
def test_steps_that_no_frame_looks_along_are_left_out_and_counted(bearing):
    found, left_out = actions((0, 0), (0, 0), *[(0, bearing)] * 4)
    assert (found, left_out) == (["0 forward", "1 forward", "6 stop"], 2)


def test_the_steps_beside_a_person_are_taken_from_other_frames():
    found, _ = actions(*[(0, 0)] * 7, rooms=["kitchen"] * 3 + [None] + ["kitchen"] * 4)
    assert [int(step.split()[0]) for step in found] == [0, 0, 1, 1, 5, 5, 6, 7]


@given(st.lists(st.tuples(st.sampled_from([0, 0, 0, 15, -15, 30, -30, 60, -60]), st.booleans()), max_size=25))
def test_replaying_the_actions_ends_where_the_walk_does(seconds):
    headings = np.cumsum([turn for turn, _ in seconds])
    tour = tour_of([(heading, 0 if walks else STANDS) for heading, (_, walks) in zip(headings, seconds, strict=True)])
    steps, _ = walk_steps(tour, range(len(seconds) + 1))
    end = tour.track.steps.sum()
    assert np.linalg.norm(replay(steps, 0) - [end.imag, end.real]) < 2
    assert [step.row for step in steps] == sorted(step.row for step in steps)


def test_the_answers_are_in_navilas_words_and_give_no_distance():
    assert [action.sentence for action in (Action("forward"), Action("left", 30), Action("stop"))] == [
        "The next action is move forward.",
        "The next action is turn left 30 degree.",
        "The next action is stop.",
    ]


@pytest.mark.parametrize(
    ("seen", "count", "chosen"), [(1, 3, [0]), (3, 3, [0, 1, 2]), (10, 3, [0, 3, 6, 9]), (10, 0, [9])]
)
def test_the_history_is_spread_over_the_walk_and_repeats_no_frame(seen, count, chosen):
    assert with_history(list(range(seen)), count) == chosen
