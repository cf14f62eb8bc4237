"""Routes for the tests of wording."""

from hypothesis import strategies as st

from lilymix.tours.labels.landmarks import Landmark
from lilymix.tours.language.route import Enter, Look, Pass, Place, Route, Stairs, Start, Stop, Turn, Walk

ROOMS = ["kitchen", "office", "bedroom", "porch", "hallway", "living room"]


def route_through(rooms, turns, objects=None):
    """A walk with one turn, or none, before each door."""
    places = [
        Place(room, (Landmark(item),) * bool(item)) for room, item in zip(rooms, objects or [None] * 7, strict=False)
    ]
    events = [Start(0, places[0])]
    for index, (place, degrees) in enumerate(zip(places[1:], turns, strict=True)):
        events += [Turn(3 * index, degrees)] * bool(degrees) + [Walk(3 * index, 2), Enter(3 * index + 2, place)]
    return Route((*events, Stop(3 * len(rooms))))


@st.composite
def routes(draw, rooms=tuple(ROOMS)):
    """Any events in any order."""
    names, sides = st.sampled_from(["bed", "sink"]), st.sampled_from(["left", "right"])
    places = st.builds(Place, st.sampled_from(rooms), st.lists(st.builds(Landmark, names), max_size=2).map(tuple))
    time = st.just(0.0)
    middle = st.one_of(
        st.builds(Enter, time, places, st.booleans()),
        st.builds(Look, time, places, st.none() | sides),
        st.builds(Turn, time, st.sampled_from([-170, -90, -40, 40, 90, 170])),
        st.builds(Walk, time, st.sampled_from([1, 2, 5]), st.booleans()),
        st.builds(Stairs, time, st.sampled_from(["up", "down"])),
        st.builds(Pass, time, names, sides),
    )
    stop = st.builds(Stop, time, st.none() | names, st.booleans())
    return Route((Start(0, draw(places)), *draw(st.lists(middle, min_size=1, max_size=12)), draw(stop)))
