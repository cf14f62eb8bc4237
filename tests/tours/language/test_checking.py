import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.tours.labels.landmarks import Landmark
from lilymix.tours.language.checking import contradiction
from lilymix.tours.language.describer import list_facts
from lilymix.tours.language.route import Enter, Pass, Place, Route, Start, Stop, Turn, Walk
from lilymix.tours.language.wording import write_route
from tests.support.routes import routes

ROUTE = Route(
    (
        Start(0, Place("living room", (Landmark("couch"),))),
        Pass(1, "couch", "left"),
        Turn(2, 90),
        Enter(3, Place("hallway")),
        Walk(4, 3),
        Enter(7, Place("bedroom", (Landmark("bed"),))),
        Stop(8, "bed"),
    )
)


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


@given(routes(("kitchen", "hallway", "bedroom", "laundry room")), st.integers(0, 10_000))
def test_our_own_wording_and_the_facts_in_the_prompt_pass_the_check(route, seed):
    assert contradiction(write_route(route, seed), route) is None
    assert contradiction(list_facts(route), route) is None


def test_the_prompt_lists_the_facts():
    assert list_facts(ROUTE).splitlines() == [
        "1. Start in the living room; see the couch.",
        "2. Pass the couch on your left.",
        "3. Turn right.",
        "4. Enter the hallway.",
        "5. Walk straight.",
        "6. Enter the bedroom; see the bed.",
        "7. Stop near the bed.",
    ]
