"""The events of a path on a navigation graph."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean

import numpy as np

from lilymix.tours.events.legs import leg_events
from lilymix.tours.labels.landmarks import DECOR, Landmark
from lilymix.tours.language.route import SIDES, Enter, Event, Pass, Place, Route, Stairs, Start, Stop, Turn, Walk
from lilymix.tours.motion.outline import Leg, find_legs, main_legs
from lilymix.tours.motion.turns import wrap
from lilymix.tours.schema import UNNAMED

_MIN_SLOPE = 0.2  # of an edge on stairs
_MIN_RISE = 0.5  # metres; three steps
_MIN_ASIDE = 0.25  # the mean sine of a landmark's angle from the way
_AHEAD_DEGREES = 20.0
_MIN_VIEWS, _MIN_VIEWS_NEAR = 2, 4  # that show a landmark of a room, and one that is near


@dataclass(frozen=True)
class Viewpoint:
    position: Sequence[float]  # x, y and z in metres, z up
    room: str = UNNAMED
    # A landmark's name and its heading in degrees, once for each view that shows it.
    sightings: Sequence[tuple[str, float]] = ()


def route_on_graph(path: Sequence[Viewpoint], heading: float, decor: Collection[str] = DECOR) -> Route:
    """The route of a walk that starts facing `heading`. Headings are degrees from +y toward +x, as in Matterport3D.

    The landmarks in `decor` say little about the way. They are not passed, and give way to any other that is near.

    ```python
    path = [Viewpoint((0, 0, 0), "kitchen"), Viewpoint((3, 0, 0), "bedroom", [("bed", 90)] * 4)]
    print(route_on_graph(path, heading=0).events)
    ```
    """
    moves = np.diff(np.array([viewpoint.position for viewpoint in path], dtype=float), axis=0)
    steps = moves[:, 1] + 1j * moves[:, 0]
    legs = main_legs(find_legs(steps))
    places = [*_rooms(path), *_flights(moves[:, 2], np.abs(steps))]
    goal = _nearest(path[-1].sightings, decor)
    doors = [event.time for event in places[1:]]
    moves_told = leg_events(legs, heading, np.arange(len(path)), doors)
    walks = (_with_landmark(event, path, legs, decor) for event in moves_told)
    return Route.in_order([*places, *walks, *_passes(path, legs, {goal, *decor}), Stop(len(path) - 1, goal)])


def _with_landmark(event: Event, path: Sequence[Viewpoint], legs: Sequence[Leg], decor: Collection[str]) -> Event:
    """A turn with what stands at its corner, or a walk with what lies ahead."""
    point = int(event.time)
    if isinstance(event, Turn):
        return replace(event, at=_nearest(path[point].sightings, decor) if point else None)
    assert isinstance(event, Walk)
    leg = next(leg for leg in legs if point < leg.last)
    # What is still ahead at the leg's last step is what the walk leads to.
    ahead = [_ahead(path[index].sightings, leg.course) for index in {point, leg.last - 1}]
    return replace(event, toward=min(set.intersection(*ahead), default=None))


def _ahead(sightings: Sequence[tuple[str, float]], course: float) -> set[str]:
    return {name for name, heading in sightings if abs(wrap(heading - course)) < _AHEAD_DEGREES}


def _rooms(path: Sequence[Viewpoint]) -> Iterator[Event]:
    first = 0
    for room, group in groupby(path, key=lambda viewpoint: viewpoint.room):
        stay = list(group)
        counts = Counter([name for viewpoint in stay for name, _ in viewpoint.sightings])
        place = Place(room, tuple(Landmark(name) for name, count in counts.most_common() if count >= _MIN_VIEWS))
        yield Enter(first - 0.5, place) if first else Start(0, place)
        first += len(stay)


def _flights(rises: np.ndarray, lengths: np.ndarray) -> Iterator[Event]:
    """A landing does not end a flight."""
    steep = np.flatnonzero(np.abs(rises) > _MIN_SLOPE * lengths).tolist()
    for up, group in groupby(steep, key=lambda edge: rises[edge] > 0):
        edges = list(group)
        if abs(rises[edges].sum()) >= _MIN_RISE:
            yield Stairs(edges[0] + 0.5, "up" if up else "down")


def _passes(path: Sequence[Viewpoint], legs: Sequence[Leg], left_out: set[str | None]) -> Iterator[Event]:
    """Each landmark once, where it is near and lies to one side."""
    said = set(left_out)
    for leg in legs:
        for point in range(leg.first + 1, leg.last):
            unsaid = [(name, heading) for name, heading in path[point].sightings if name not in said]
            if name := _nearest(unsaid):
                angles = [math.radians(heading - leg.course) for other, heading in unsaid if other == name]
                aside = fmean(map(math.sin, angles))
                if abs(aside) > _MIN_ASIDE:
                    said.add(name)
                    yield Pass(point, name, SIDES[int(aside > 0)])


def _nearest(sightings: Sequence[tuple[str, float]], decor: Collection[str] = ()) -> str | None:
    """The nearer an object, the more views show it. Decor is named only where nothing else is near."""
    counts = Counter([name for name, _ in sightings])
    near = [name for name, count in counts.items() if count >= _MIN_VIEWS_NEAR]
    return max(near, key=lambda name: (name not in decor, counts[name]), default=None)
