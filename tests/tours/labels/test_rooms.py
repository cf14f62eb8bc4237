from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lilymix.tours.labels.room_naming import name_rooms
from lilymix.tours.labels.rooms import NO_NAME, find_visits, split_stretches, viterbi
from lilymix.tours.labels.vocabulary import PAPER_ROOMS as ROOMS


def visits(*runs, fps=1.0, cut_at=None, motion="moving", check=None):
    """Runs of (room, frames, its probability), None for dropped frames -> [(room, frames)] of the visits."""
    rows = [(room, share) for room, count, share in runs for _ in range(count)]
    log_probs = np.array([log_probs_of(room or "office", share) for room, share in rows])
    reasons = np.array([None if room else "person" for room, _ in rows], dtype=object)
    cut_ids, motions = (np.arange(len(rows)) >= (cut_at or 0)).astype(int), np.full(len(rows), motion)
    found = name_rooms(log_probs, np.exp(log_probs), reasons, cut_ids, motions, fps, ROOMS, check)
    assert [row for stay in found.stays for row in stay.rows] == [
        r for r, why in enumerate(found.drop_reasons) if not why
    ]
    return [(None if stay.label == NO_NAME else ROOMS.labels[stay.label], len(stay.rows)) for stay in found.stays]


def log_probs_of(room, share):
    return np.log([share if label == room else (1 - share) / 11 for label in ROOMS.labels])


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
    assert visits(("bedroom", 4, 0.9), (None, 2, 0.9), ("bedroom", 5, 0.9)) == [("bedroom", 9)]


def test_the_last_room_survives_a_closing_title_card():
    assert visits(("kitchen", 4, 0.8), ("bedroom", 3, 0.8), (None, 3, 0.9)) == [("kitchen", 4), ("bedroom", 3)]


def test_synonyms_make_one_visit_under_the_likeliest_name():
    assert visits(("lounge", 3, 0.8), ("living room", 6, 0.8), ("family room", 3, 0.8)) == [("living room", 12)]


def test_a_room_without_evidence_has_no_name():
    assert visits(("kitchen", 4, 0.9), ("office", 8, 0.15)) == [("kitchen", 4), (None, 8)]


def test_a_tie_between_two_rooms_gives_no_name():
    probs = np.full((6, 12), 0.001)
    probs[:, [ROOMS.labels.index("kitchen"), ROOMS.labels.index("office")]] = 0.52, 0.47
    assert [stay.label for stay in find_visits(probs, np.arange(6), np.full(6, "moving"), 1.0, ROOMS)] == [NO_NAME]


def test_a_pan_on_the_spot_stays_in_one_room():
    assert visits(("kitchen", 6, 0.9), ("dining room", 3, 0.8), motion="standing") == [(None, 9)]
    assert visits(("kitchen", 12, 0.9), ("dining room", 3, 0.8), motion="standing") == [("kitchen", 15)]


def test_the_room_model_corrects_a_visit_from_few_of_its_frames():
    asked = []

    def check(rows):
        asked.extend(rows)
        return np.array([log_probs_of("kitchen" if row < 10 else "hallway", 0.95) for row in rows]), rows < 0

    assert visits(("kitchen", 10, 0.9), ("bathroom", 10, 0.7), check=check) == [("kitchen", 10), ("hallway", 10)]
    assert asked == [0, 0, 10]  # whether the video opens outdoors, and then one frame of each visit


def test_a_terrace_that_the_encoder_took_for_a_room_is_dropped_up_to_its_door():
    def check(rows):
        return np.array([log_probs_of("kitchen", 0.9)] * len(rows)), rows >= 6

    assert visits(("kitchen", 6, 0.9), ("dining room", 6, 0.9), check=check) == [("kitchen", 6)]


@pytest.mark.parametrize(
    ("gap", "ends"), [(["outdoor"], True), (["person"] * 2, False), (["person", "blurred", "black"], True)]
)
def test_a_stretch_ends_outdoors_and_where_the_camera_is_unseen_for_over_two_seconds(gap, ends):
    reasons = np.array([None, *gap, None], dtype=object)
    assert split_stretches(np.zeros(len(reasons), int), reasons, 1.0)[[0, -1]].tolist() == [0, ends]


def test_no_kept_frame_gives_no_visit():
    assert visits((None, 3, 0.9)) == []


@given(arrays(float, st.tuples(st.integers(1, 6), st.just(3)), elements=st.floats(-6, 0)), st.sampled_from([1, 2, 3]))
def test_the_best_path_is_the_best_of_all_paths(evidence, shortest):
    def total(path):
        lengths = [len(list(run)) for _, run in groupby(path)]
        cost = 2.0 * (len(lengths) - 1) + 1.5 * sum(length < shortest for length in lengths)
        return evidence[np.arange(len(path)), list(path)].sum() - cost

    found = viterbi(
        evidence, switch_cost=2.0, shortest=shortest, short_cost=1.5, can_switch=np.ones(len(evidence), bool)
    )
    assert total(found) == pytest.approx(max(map(total, product(range(3), repeat=len(evidence)))))


def test_an_outdoor_stretch_is_followed_past_a_frame_with_a_person():
    reasons = np.array(["outdoor", "person", None, None, None, None], dtype=object)
    log_probs = np.log(np.full((6, len(ROOMS.labels)), 1 / len(ROOMS.labels)))
    found = name_rooms(
        log_probs, np.eye(6), reasons, np.zeros(6, int), np.full(6, "moving"), 1, ROOMS, lambda r: (log_probs[r], r < 4)
    )
    assert found.drop_reasons.tolist() == ["outdoor", "person", "outdoor", "outdoor", None, None]


def test_a_tour_that_opens_at_the_front_door_starts_inside_it():
    log_probs = np.log(np.full((8, len(ROOMS.labels)), 1 / len(ROOMS.labels)))
    features = np.vstack([np.eye(3)[:2], np.tile(np.eye(3)[2], (6, 1))])  # the frames indoors are the typical ones
    reasons, motions = np.full(8, None), np.full(8, "moving")
    found = name_rooms(
        log_probs, features, reasons, np.zeros(8, int), motions, 1, ROOMS, lambda r: (log_probs[r], r < 2)
    )
    assert found.drop_reasons.tolist() == ["outdoor"] * 2 + [None] * 6
