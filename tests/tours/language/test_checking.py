import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.tours.labels.landmarks import Landmark
from lilymix.tours.language.checking import contradiction
from lilymix.tours.language.describer import list_facts
from lilymix.tours.language.route import Leg, Place, Route
from lilymix.tours.language.wording import write_route

ROUTE = Route(
    (Place("living room", (Landmark("couch", "left"),)), Place("hallway"), Place("bedroom", (Landmark("bed"),))),
    (Leg("right"), Leg("straight")),
)
SIDES = st.sampled_from([None, "left", "right"])
LANDMARKS = st.lists(st.builds(Landmark, st.sampled_from(["bed", "sink"]), SIDES, st.booleans()), max_size=2).map(tuple)
ROOMS = st.sampled_from(["kitchen", "hallway", "bedroom", "laundry room", "room"])
PLACES = (
    st.builds(Place, ROOMS, LANDMARKS)
    | st.builds(Place, ROOMS, LANDMARKS, st.just(False), SIDES)
    | st.builds(Place, st.just("stairs"), climb=st.sampled_from([None, "up", "down"]))
)
LEGS = st.builds(Leg, st.sampled_from([None, "left", "right", "straight", "around"]), st.booleans(), st.booleans())


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Pass the sofa on your left, turn right into the hall and go straight to the bedroom.", None),
        ("Stop right by the bed in the Bedroom.", None),
        ("Turn left into the hallway and enter the bedroom.", "a turn that was not measured"),
        ("Keep the couch to your left and enter the bedroom.", None),
        ("Keep the couch to your right and enter the bedroom.", "a side that was not measured"),
        ("Pass the couch on your right and enter the bedroom.", "a side that was not measured"),
        ("Turn right, turn right again and enter the bedroom.", "a turn that was not measured"),
        ("Go straight, turn right and enter the bedroom.", "a turn out of order"),
        ("Cross the kitchen to the bedroom.", "a room that is not on the path"),
        ("Pass the fireplace and enter the bedroom.", "an object that was not detected"),
        ("Go upstairs to the bedroom.", "stairs that were not taken"),
        ("Leave the bedroom for the living room.", "a room out of order"),
        ("Leave the living room.", "no goal"),
        ("Don't enter the bedroom.", "a negation, which cannot be checked"),
        (" ", "empty or too long"),
    ],
)
def test_a_text_may_say_only_what_was_measured(text, fault):
    assert contradiction(text, ROUTE) == fault


@given(st.lists(st.tuples(PLACES, LEGS), min_size=2, max_size=7), st.integers(0, 10_000))
def test_our_own_wording_and_the_facts_in_the_prompt_pass_the_check(steps, seed):
    places, legs = zip(*steps, strict=True)
    route = Route(places, legs[:-1])
    if any(place.room != "room" for place in places):
        assert contradiction(write_route(route, seed), route) is None
        assert contradiction(list_facts(route), route) is None


def test_the_prompt_lists_the_facts():
    assert list_facts(ROUTE).splitlines() == [
        "1. Start in the living room; pass the couch on your left.",
        "2. Turn right and enter the hallway.",
        "3. Go straight and enter the bedroom; see the bed.",
        "4. Stop.",
    ]
