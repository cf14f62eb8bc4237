from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.tours.tour import Tour, lowest_entropy_frame
from lilymix.tours.trajectories import build_trajectory, longest_paths, merge_neighbours, sample_trajectory
from tests.support.frames import ROOMS, frames_table

# A stay is a room (None while frames are dropped), its length, and whether an edit comes before it.
STAYS = st.lists(
    st.tuples(st.sampled_from([*ROOMS[:4], None]), st.integers(1, 14), st.sampled_from([False] * 4 + [True])),
    min_size=1,
    max_size=12,
)


def tour_of(stays):
    rooms = [room for room, length, _ in stays for _ in range(length)]
    stretch_ids = np.repeat(np.cumsum([cut for *_, cut in stays]), [length for _, length, _ in stays]).tolist()
    return Tour.from_table(frames_table(rooms, stretch_id=stretch_ids)), rooms, stretch_ids


@given(STAYS, st.integers(0, 1000))
def test_a_sampled_path_is_a_walk_through_consecutive_rooms(stays, seed):
    tour, rooms, stretch_ids = tour_of(stays)
    kept = [(room, stretch) for room, stretch in zip(rooms, stretch_ids, strict=True) if room]
    walks_in_a_room = any(visit.frames[-1] - visit.frames[0] >= 3 for visit in tour.visits)
    if not walks_in_a_room and not any(a[0] != b[0] and a[1] == b[1] for a, b in pairwise(kept)):
        with pytest.raises(LilymixError, match="holds no path"):
            sample_trajectory(tour, np.random.default_rng(seed))
        return
    path = sample_trajectory(tour, np.random.default_rng(seed))
    keys = [node.key for node in path.nodes]
    frames = [frame for node in path.nodes for frame in node.frames]
    walked = [room for room in rooms[keys[0] : keys[-1] + 1] if room]

    assert 1 <= len(path.rooms) <= len(path.nodes) <= 7
    assert len(path.nodes) >= min(4, len(walked))
    assert len(path.rooms) == 1 or path.nodes[0].kind == path.nodes[-1].kind == "room"
    assert keys == sorted(keys)
    assert len(set(frames)) == len(frames)
    assert len({stretch_ids[frame] for frame in frames}) == 1
    assert list(path.rooms) == [rooms[node.key] for node in path.nodes if node.kind == "room"]
    assert list(path.rooms) == [room for index, room in enumerate(walked) if not index or room != walked[index - 1]]
    assert len(path.actions) == len(path.rooms) - 1
    for node in path.nodes:
        assert len(node.frames) <= 11
        assert set(rooms[min(node.frames) : max(node.frames) + 1]) <= {rooms[node.key], None}
        assert None not in [rooms[frame] for frame in node.frames]
    assert sample_trajectory(tour, np.random.default_rng(seed)) == path


def test_sampling_reaches_every_length_and_every_start():
    tour, *_ = tour_of([(room, 5, False) for room in ROOMS])
    rng = np.random.default_rng(0)
    paths = [sample_trajectory(tour, rng) for _ in range(300)]
    assert {len(path.rooms) for path in paths} == {2, 3, 4, 5, 6, 7}
    assert {len(path.nodes) for path in paths} == {4, 5, 6, 7}
    assert {path.rooms[0] for path in paths} == set(ROOMS[:-1])


def test_the_key_frame_is_the_clearest_view_of_the_visits_own_room():
    probs = np.array([[0.6, 0.4], [0.01, 0.99], [0.9, 0.1], [0.8, 0.2]])
    assert lowest_entropy_frame(-(probs * np.log2(probs)).sum(axis=1), probs) == 2


def test_a_node_merges_the_ten_nearest_frames():
    (frames,) = merge_neighbours(range(40), [20])
    assert frames[0] == 20
    assert sorted(frames) == list(range(15, 26))


def test_two_bedrooms_do_not_fuse():
    tour, *_ = tour_of([("bedroom", 2, False), ("hallway", 1, False), ("bedroom", 2, False)])
    path = build_trajectory(tour, tour.visits, np.random.default_rng(0))
    assert path.rooms == ("bedroom", "hallway", "bedroom")
    assert all(set(node.frames) <= {0, 1} or set(node.frames) <= {3, 4} or node.frames == (2,) for node in path.nodes)


def test_the_nodes_show_the_turns_that_the_instruction_says():
    tour = Tour.from_table(frames_table(["kitchen"] * 12, [30] + [120] * 4 + [30] * 4 + [-60] * 3))
    rng = np.random.default_rng(0)
    headings = [[round(node.heading) for node in sample_trajectory(tour, rng).nodes] for _ in range(20)]
    assert all(each[0] == 30 and each[-1] == -60 for each in headings)
    assert sum([heading for heading, _ in groupby(each)] == [30, 120, 30, -60] for each in headings) >= 15


def test_a_path_with_no_transition_frame_is_short_rather_than_endless():
    tour, *_ = tour_of([("kitchen", 1, False), ("office", 1, False)])
    assert [node.frames for node in sample_trajectory(tour, np.random.default_rng(0)).nodes] == [(0,), (1,)]


def test_the_last_room_survives_a_closing_title_card():
    tour, *_ = tour_of([("kitchen", 4, False), ("office", 4, False), (None, 3, True)])
    assert [[visit.room for visit in visits] for visits in longest_paths(tour)] == [["kitchen", "office"]]


def test_a_room_that_is_only_looked_into_keeps_the_heading_of_the_walk_past_it():
    motion = {"motion": ["moving"] * 5 + ["standing"] * 3, "bearing": [0] * 5 + [None] * 3}
    tour = Tour.from_table(frames_table(["hallway"] * 5 + ["office"] * 3, [10] * 5 + [70] * 3, **motion))
    assert {node.heading for node in build_trajectory(tour, tour.visits, np.random.default_rng(0)).nodes} == {10}


def test_an_unmeasured_step_marks_the_node_after_it():
    rooms = np.repeat(["kitchen", "office", "bedroom"], 4).tolist()
    tour = Tour.from_table(frames_table(rooms, heading_source=["tracking"] * 8 + ["unknown"] + ["tracking"] * 3))
    path = build_trajectory(tour, tour.visits, np.random.default_rng(0))
    first_in_bedroom = min(node.key for node in path.nodes if node.key >= 8)
    assert [node.key for node in path.nodes if not node.turn_known] == [first_in_bedroom]
    assert path.actions == (0, None)


def test_a_lone_sure_frame_among_those_of_another_room_is_not_the_key_frame():
    own = np.array([0.9, 0.8, 0.7, 0.3, 0.99, 0.1])
    probs = np.stack([own, 1 - own], axis=1)
    assert lowest_entropy_frame(-(probs * np.log2(probs)).sum(axis=1), probs) == 0
