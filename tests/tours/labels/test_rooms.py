from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lilymix.tours.labels.rooms import find_visits, viterbi
from lilymix.tours.labels.vocabulary import ROOMS


def visits(*runs, fps=1.0, cut_at=None):
    """Runs of (room, frames, its probability), None for dropped frames -> [(room, frames)] of the visits."""
    rows = [(room, share) for room, count, share in runs for _ in range(count)]
    probabilities = np.array([[(1 - share) / 11] * 12 for _, share in rows])
    for row, (room, share) in enumerate(rows):
        probabilities[row, ROOMS.labels.index(room or "office")] = share
    kept = np.array([room is not None for room, _ in rows])
    found = find_visits(probabilities, kept, np.arange(len(rows)) >= (cut_at or 0), fps, ROOMS)
    assert ((found.ids < 0) == ~kept).all()
    runs = groupby(zip(found.ids[kept], found.labels[kept], strict=True))
    return [(ROOMS.labels[label], len(list(frames))) for (_, label), frames in runs]


def test_a_flicker_is_smoothed_away_in_the_middle_at_the_end_and_between_rooms():
    assert visits(("kitchen", 4, 0.8), ("bedroom", 1, 0.7), ("kitchen", 4, 0.8)) == [("kitchen", 9)]
    assert visits(("kitchen", 4, 0.8), ("bedroom", 1, 0.6)) == [("kitchen", 5)]
    assert [room for room, _ in visits(("kitchen", 4, 0.8), ("office", 1, 0.6), ("bedroom", 4, 0.8))] == [
        "kitchen",
        "bedroom",
    ]


@pytest.mark.parametrize("fps", [0.5, 1, 4])
def test_a_two_second_room_survives_at_any_rate(fps):
    long, short = round(8 * fps), round(2 * fps)
    runs = ("hallway", long, 0.8), ("bathroom", short, 0.7), ("hallway", long, 0.8)
    assert visits(*runs, fps=fps) == [("hallway", long), ("bathroom", short), ("hallway", long)]


def test_two_bedrooms_do_not_fuse():
    assert visits(("bedroom", 4, 0.9), ("hallway", 3, 0.8), ("bedroom", 5, 0.9)) == [
        ("bedroom", 4),
        ("hallway", 3),
        ("bedroom", 5),
    ]
    assert visits(("bedroom", 9, 0.9), cut_at=4) == [("bedroom", 4), ("bedroom", 5)]
    assert visits(("bedroom", 4, 0.9), (None, 30, 0.9), ("bedroom", 5, 0.9)) == [("bedroom", 4), ("bedroom", 5)]


def test_someone_passing_does_not_split_a_visit():
    assert visits(("bedroom", 4, 0.9), (None, 3, 0.9), ("bedroom", 5, 0.9)) == [("bedroom", 9)]


def test_the_last_room_survives_a_closing_title_card():
    assert visits(("kitchen", 4, 0.8), ("bedroom", 3, 0.8), (None, 3, 0.9)) == [("kitchen", 4), ("bedroom", 3)]


def test_synonyms_make_one_visit_under_the_likeliest_name():
    assert visits(("lounge", 3, 0.8), ("living room", 6, 0.8), ("family room", 3, 0.8)) == [("living room", 12)]


def test_no_kept_frame_gives_no_visit():
    assert visits((None, 3, 0.9)) == []


@given(arrays(float, st.tuples(st.integers(1, 6), st.just(3)), elements=st.floats(-6, 0)), st.sampled_from([1, 2, 3]))
def test_the_best_path_is_the_best_of_all_paths(evidence, shortest):
    def total(path):
        lengths = [len(list(run)) for _, run in groupby(path)]
        cost = 2.0 * (len(lengths) - 1) + 1.5 * sum(length < shortest for length in lengths)
        return evidence[np.arange(len(path)), list(path)].sum() - cost

    found = viterbi(evidence, switch_cost=2.0, shortest=shortest, short_cost=1.5)
    assert total(found) == pytest.approx(max(map(total, product(range(3), repeat=len(evidence)))))
