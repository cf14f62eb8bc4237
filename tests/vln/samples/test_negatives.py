from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lilymix.vln.samples.negatives import (
    NodeContent,
    insert_foreign_nodes,
    room_sequence,
    shuffle_nodes,
    shuffle_transitions,
    swap_nodes,
)


def path_of(letters, video="own"):
    """A capital is a room node, and a small letter a transition node in that room."""
    return tuple(NodeContent(video, (frame,), letter.lower(), letter.isupper()) for frame, letter in enumerate(letters))


def room_nodes(path):
    return [node for node in path if node.is_room_node]


letters = st.from_regex(r"[ABC][ABCabc]{0,4}[ABC]", fullmatch=True)
generators = st.integers(0, 2**32).map(np.random.default_rng)


@given(letters.map(path_of), generators)
def test_shuffled_nodes_walk_other_rooms_whenever_any_order_does(path, rng):
    shuffled = shuffle_nodes(path, rng)
    assert (shuffled is None) == (len({node.room for node in path}) == 1)
    if shuffled:
        assert set(shuffled) == set(path) and len(shuffled) == len(path)
        assert room_sequence(shuffled) != room_sequence(path)


@given(letters.map(path_of), generators)
def test_shuffled_transitions_keep_the_room_nodes_in_order(path, rng):
    orders = [(path[0], *inner, path[-1]) for inner in permutations(path[1:-1])]
    wrong = [p for p in orders if room_nodes(p) == room_nodes(path) and room_sequence(p) != room_sequence(path)]
    assert shuffle_transitions(path, rng) in (wrong or [None])


@given(letters.map(path_of), letters, generators)
def test_foreign_nodes_take_only_the_places_of_transitions(path, other, rng):
    foreign = path_of(other, "other")
    negative = insert_foreign_nodes(path, foreign, rng)
    transitions = len(path) - len(room_nodes(path))
    assert (negative is None) == (transitions == 0)
    if negative:
        changed = [(old, new) for old, new in zip(path, negative, strict=True) if old != new]
        assert len(changed) == min(transitions, len(foreign))
        assert all(not old.is_room_node and new in foreign for old, new in changed)
        assert len(set(negative)) == len(negative)


@given(letters.map(path_of), letters, generators)
def test_swapped_nodes_replace_room_nodes_without_repeats(path, other, rng):
    foreign = path_of(other, "other")
    swapped = swap_nodes(path, foreign, rng)
    changed = [(old, new) for old, new in zip(path, swapped, strict=True) if old != new]
    assert changed and all(old.is_room_node and new in foreign for old, new in changed)
    assert len(set(swapped)) == len(swapped)


@given(generators)
def test_a_swap_prefers_another_room(rng):
    swapped = swap_nodes(path_of("AaA"), path_of("AaBbA", "other"), rng)
    assert {node.room for node in swapped if node.video_id == "other"} == {"b"}


def test_the_same_video_is_never_another_video():
    rng = np.random.default_rng(0)
    assert insert_foreign_nodes(path_of("AabB"), path_of("CcD"), rng) is None
    assert swap_nodes(path_of("AabB"), path_of("CcD"), rng) is None


def test_two_views_of_one_room_are_not_exchanged_and_called_wrong():
    rng = np.random.default_rng(0)
    assert shuffle_transitions(path_of("AaaB"), rng) is None
    assert shuffle_transitions(path_of("ABCD"), rng) is None
