import re
from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.tours.instructions import DescribedInstruction, Instruction, describe_route
from lilymix.tours.language.checking import CLIMB, TURN, find_claims
from lilymix.tours.language.route import Enter, Look, Place, Route, Stairs, Start, Stop, Turn, Walk, swap_sides
from lilymix.tours.templates import TemplateBank
from tests.support.routes import ROOMS, route_through, routes

SEEDS = st.integers(0, 10_000)
TEMPLATE = "Leave the {room}, {turn} and enter the {room}."


def texts(*events, templates=()):
    rng = np.random.default_rng(0)
    return [describe_route(Route(events), TemplateBank(templates), rng, True).text for _ in range(30)]


def without_repeats(names):
    return [name for name, _ in groupby(names)]


@given(routes(), SEEDS)
def test_every_room_turn_and_flight_is_said_in_order(route, seed):
    text = Instruction(route, seed).text
    said = [claim.value for claim in find_claims(text) if claim.kind in (TURN, CLIMB) and claim.value != "straight"]
    assert said == [event.direction for event in route.events if isinstance(event, Turn | Stairs)]
    assert without_repeats(re.findall("|".join(ROOMS), text)) == without_repeats(place.room for place in route.places)
    assert re.fullmatch(r"([A-Z][a-z, ]+[a-z]\.( |$))+", text)
    assert not re.search(r"  |None|\b(\w+) \1\b|(\bin|into|inside|enter) the (stairs|porch)", text)


@given(routes(), SEEDS)
def test_the_last_clause_is_the_stop_and_names_its_landmark(route, seed):
    last = Instruction(route, seed).clauses[-1]
    assert last.event is route.events[-1] and re.search("stop|wait", last.text, re.IGNORECASE)
    assert (last.event.landmark or "") in last.text


def test_without_a_landmark_the_stop_is_named_by_its_room_or_by_the_end_of_the_stairs():
    start = Start(0, Place("kitchen"))
    assert all(text.endswith("in the office.") for text in texts(start, Enter(1, Place("office")), Stop(2)))
    upstairs = start, Stairs(1, "up"), Enter(4, Place("hallway"))
    assert all(text.endswith("at the top of the stairs.") for text in texts(*upstairs, Stop(5)))
    assert all(text.endswith("at the top of the stairs.") for text in texts(*upstairs, Stop(5, "plant")))
    assert all(text.endswith("in the hallway.") for text in texts(*upstairs, Walk(5, 4), Stop(9)))
    at_stairs = start, Enter(1, Place("stairs"))
    assert all(text.endswith("by the stairs.") for text in texts(*at_stairs, Stop(2)))
    for text in texts(*at_stairs, Stairs(2, "up"), Stop(4)):
        assert text.endswith("on the stairs.") and "to the stairs" not in text


@given(routes(), SEEDS)
def test_a_turn_is_said_to_come_again_exactly_where_the_last_one_was_to_that_side(route, seed):
    said = re.findall("turn (left|right|around)( again)?", Instruction(route, seed).text.lower())
    before = [None, *(side for side, _ in said)]
    assert [bool(again) for _, again in said] == [side == before[at] != "around" for at, (side, _) in enumerate(said)]


@pytest.mark.parametrize(("length", "straight", "count"), [(4, True, 1), (6, True, 2), (9, True, 3), (9, False, 1)])
def test_a_longer_straight_walk_takes_more_clauses(length, straight, count):
    walk = Walk(0, length, straight)
    clauses = Instruction(Route((Start(0, Place("office")), walk, Stop(9))), 0).clauses
    assert [clause.event for clause in clauses].count(walk) == count


def test_a_hallway_on_the_way_is_walked_down_and_the_last_one_is_entered():
    events = Start(0, Place("office")), Enter(1, Place("hallway"))
    assert all("down the hallway" in text for text in texts(*events, Enter(4, Place("kitchen")), Stop(5)))
    assert not any("down the hallway" in text for text in texts(*events, Stop(2)))


def test_the_stop_is_not_at_the_stairs_once_the_walk_has_gone_by_another_room():
    events = Start(0, Place("stairs")), Stairs(1, "up"), Look(4, Place("hallway")), Enter(6, Place("office")), Stop(7)
    assert all(text.endswith("in the office.") for text in texts(*events))


def test_a_room_that_is_looked_into_is_not_entered_whatever_the_template():
    for text in texts(Start(0, Place("hallway")), Look(3, Place("office"), "right"), Stop(4), templates=[TEMPLATE]):
        assert re.search("(look|glance)[a-z ]* the office (on|to) (your|the) right", text, re.IGNORECASE)


def test_a_room_is_not_said_to_be_entered_where_that_was_not_measured():
    for text in texts(Start(0, Place("hallway")), Enter(3, Place("bedroom"), sure=False), Stop(4)):
        assert not re.search("look|glance|into|enter|door|in the bedroom", text, re.IGNORECASE)


def test_a_room_without_a_name_is_the_next_room():
    assert all("the next room" in text for text in texts(Start(0, Place("office")), Enter(1, Place("room")), Stop(2)))


def test_a_template_that_starts_with_a_noun_takes_the_first_turn_first():
    template = "From the {room}, {turn} into the {room}. {turn} and stop in the {room}."
    instruction = Instruction(route_through(ROOMS[:3], [-90, 90]), 0, template)
    assert re.fullmatch(
        r"From the kitchen, [a-z ]+ left into the office\. [A-Z][a-z ]+ right and stop in the bedroom\.",
        instruction.text,
    )
    assert [clause.text.split()[-1] for clause in instruction.clauses] == ["kitchen,", "office.", "bedroom."]


def test_a_template_says_every_turn():
    events = Start(0, Place("kitchen")), Turn(0, -90), Turn(3, 90), Enter(4, Place("office")), Turn(6, -90), Stop(9)
    for text in texts(*events, templates=[TEMPLATE]):
        assert text.startswith("Leave the kitchen, ")
        assert re.findall("left|right|office", text) == ["left", "right", "office", "left"]


def test_a_length_that_the_templates_lack_is_still_described():
    text = describe_route(route_through(ROOMS[:5], [-90] * 4), TemplateBank([TEMPLATE]), np.random.default_rng(0)).text
    assert without_repeats(re.findall("|".join(ROOMS), text)) == ROOMS[:5]


def test_a_noun_is_the_room_the_object_or_both_and_nobody_enters_an_object():
    route = route_through(["office", "bedroom"], [-90], ["desk", "bed"])
    drawn = [
        Instruction(route, seed, "Enter the {room}, {turn} and stop at the {landmark}.", False) for seed in range(99)
    ]
    assert {each.text.split(",")[0] for each in drawn} == {"Enter the office", "Enter the office with the desk"}
    stops = {each.text.split("stop ")[1] for each in drawn}
    assert stops == {"in the bedroom.", "in the bedroom with the bed.", "at the bed."}


def test_one_is_on_a_porch():
    route = Route((Start(0, Place("landing")), Enter(1, Place("porch")), Stop(2)))
    text = Instruction(route, 0, "Enter the {room}. {turn} and wait in the {room}.").text
    assert re.fullmatch(r"Step onto the landing\. (Proceed|Keep moving) and wait on the porch\.", text)


@pytest.mark.parametrize("label", ["{turn}", "{0} %s", r"\1 <b>", "会议室"])
@pytest.mark.parametrize("template", [None, TEMPLATE])
def test_labels_stay_text(label, template):
    route = route_through([label] * 2, [-90])
    assert all(Instruction(route, seed, template).text.count(f"the {label}") >= 2 for seed in range(20))


@given(routes(), SEEDS)
def test_a_shuffle_changes_the_order_of_rooms_and_no_direction(route, seed):
    true = Instruction(route, seed)
    shuffled = true.shuffle_rooms(np.random.default_rng(seed))
    assert (shuffled is None) == (len({place.room for place in route.places}) == 1)
    if shuffled:
        assert shuffled.text != true.text
        assert [place.room for place in shuffled.route.places] != [place.room for place in route.places]
        assert Counter(shuffled.route.places) == Counter(route.places)
        assert re.findall("left|right|around", shuffled.text) == re.findall("left|right|around", true.text)


def test_rooms_named_by_the_same_object_cannot_be_shuffled():
    route = route_through(["office", "kitchen"], [-90], ["chair", "chair"])
    drawn = (Instruction(route, seed, "Pass the {landmark}, {turn} to the {landmark}.", False) for seed in range(200))
    instruction = next(each for each in drawn if not re.search("office|kitchen", each.text))
    assert instruction.shuffle_rooms(np.random.default_rng(0)) is None


@given(routes(), SEEDS)
def test_a_flip_changes_one_turn_and_a_mirror_every_side(route, seed):
    ours = Instruction(route, seed)
    assert ours.mirrored().text == swap_sides(ours.text)
    has_turn = any(isinstance(event, Turn) and event.direction != "around" for event in route.events)
    for true in (ours, DescribedInstruction(ours.text, tuple(ROOMS))):
        flipped = true.flip_turn(np.random.default_rng(seed))
        assert (flipped is not None) == has_turn
        # Whether a turn is "again" follows from the sides, and a turn that is not may be slight.
        plain = (re.sub(" again| slightly", "", each.text) for each in (true, flipped or true))
        words = zip(*(re.findall(r"\w+", text) for text in plain), strict=True)
        assert [{old, new} for old, new in words if old != new] == [{"left", "right"}] * has_turn


def test_sides_are_swapped_in_peoples_words_too():
    assert swap_sides("Left, then the rightmost bright door") == "right, then the leftmost bright door"


def test_a_describers_rooms_are_shuffled_in_its_own_words():
    true = DescribedInstruction("Leave the lounge and go left to the Kitchen.", ("living room", "kitchen"))
    assert true.shuffle_rooms(np.random.default_rng(0)).text == "Leave the Kitchen and go left to the lounge."


@given(routes((*ROOMS, "stairs")), SEEDS)
def test_a_capitalised_vocabulary_gives_the_same_words(route, seed):
    capitalised = route.with_places([replace(place, room=place.room.title()) for place in route.places])
    assert Instruction(capitalised, seed).text.lower() == Instruction(route, seed).text.lower()
