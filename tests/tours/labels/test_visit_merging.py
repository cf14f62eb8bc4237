import numpy as np
import pytest

from lilymix.tours.labels.rooms import Visits
from lilymix.tours.labels.visit_merging import merge_panned_visits, merge_short_visits
from lilymix.tours.labels.vocabulary import Vocabulary

ROOMS = Vocabulary.from_lines(["lounge, living room", "office", "kitchen"])
PAN = [0, 0, 50, 100, 150, 200, 200, 200]


def without_pans(labels, headings, stretch_ids=(0,) * 8, fps=1.0):
    labels = np.array(labels)
    ids = np.full(len(labels), -1)
    ids[labels >= 0] = np.cumsum(np.diff(labels[labels >= 0], prepend=-1) != 0) - 1
    visits = merge_panned_visits(Visits(labels, ids), np.array(headings, float), np.array(stretch_ids), fps, ROOMS)
    return visits.labels.tolist(), visits.ids.tolist()


@pytest.mark.parametrize("side", [1, -1])
def test_rooms_swept_by_a_pan_are_part_of_the_room_it_is_made_in(side):
    labels, ids = without_pans([0, 0, 2, -1, 3, 1, 1, 2], np.multiply(PAN, side))
    assert labels == [0, 0, 0, -1, 0, 0, 0, 2]
    assert ids == [0, 0, 0, -1, 0, 0, 0, 1]


@pytest.mark.parametrize(
    "changes",
    [
        {"headings": [0, 0, 50, 50, 120, 180, 180, 180]},  # it walks in, then turns round
        {"headings": [0, 0, 50, 100, 50, 0, 0, 0]},
        {"labels": [0, 0, 2, 2, 2, 3, 3, 3]},  # it turns through a small room into a third
        {"stretch_ids": [0, 0, 0, 0, 0, 1, 1, 1]},
        {"fps": 0.5},
    ],
)
def test_a_real_visit_is_kept(changes):
    arguments = {"labels": [0, 0, 2, 2, 2, 0, 0, 0], "headings": PAN} | changes
    assert without_pans(**arguments) == (arguments["labels"], [0, 0, 1, 1, 1, 2, 2, 2])


def test_a_video_with_no_kept_frame():
    assert without_pans([-1] * 8, PAN) == ([-1] * 8, [-1] * 8)


def without_short_visits(labels, headings=(0,) * 12, sure=0.9, measured=True):
    """The visits' ids. `sure` is how much frames 6 and 7 believe their label."""
    labels = np.array(labels)
    probs = np.eye(4)[labels] * np.where(np.isin(np.arange(12), [6, 7]), sure, 0.9)[:, None]
    visits = Visits(labels, np.cumsum(np.diff(labels, prepend=-1) != 0) - 1)
    steps = np.array(headings, float), np.full(12, measured), np.zeros(12, int)
    return merge_short_visits(visits, probs, *steps, 1.0, ROOMS).ids.tolist()


AT_A_DOOR = [2, 2, 2, 3, 3, 3, 2, 2, 3, 3, 3, 3]
THROUGH = [2, 2, 2, 2, 2, 2, 0, 0, 3, 3, 3, 3]


def test_labels_that_alternate_on_the_way_through_a_door_are_one_change_of_room():
    assert without_short_visits(AT_A_DOOR) == [0] * 3 + [1] * 9


@pytest.mark.parametrize("changes", [{"headings": [0] * 4 + [90] + [180] * 7}, {"measured": False}])
def test_two_like_rooms_across_a_landing_stay_two(changes):
    assert without_short_visits(AT_A_DOOR, **changes) == [0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 3, 3]


def test_a_brief_room_stays_only_if_some_frame_is_sure_of_it_or_it_separates_two_like_rooms():
    assert without_short_visits(THROUGH) == [0] * 6 + [1] * 2 + [2] * 4
    assert without_short_visits(THROUGH, sure=0.3) == [0] * 8 + [1] * 4
    assert without_short_visits([2] * 6 + [0] * 2 + [2] * 4, sure=0.3) == [0] * 6 + [1] * 2 + [2] * 4
