"""A walk as a sequence of events: all that an instruction may state. What is None is not known, and goes unsaid.

An event's `time` is seconds in a video, and on a graph the number of viewpoints since the start.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from lilymix.tours.labels.landmarks import Landmark
from lilymix.tours.labels.vocabulary import CORRIDORS, ENCLOSED, STAIRS
from lilymix.tours.motion.outline import FULL_TURN_DEGREES

SIDES = ("left", "right")

TURN_AROUND_DEGREES = 135.0

_SIDE = re.compile(r"\b(left|right)", re.IGNORECASE)


def swap_sides(text: str) -> str:
    """The text with every left made right and every right left."""
    return _SIDE.sub(lambda side: "left" if side[0].lower() == "right" else "right", text)


@dataclass(frozen=True)
class Place:
    room: str
    landmarks: tuple[Landmark, ...] = ()  # the most prominent first

    @property
    def is_stairs(self) -> bool:
        return self.room.lower() in STAIRS

    @property
    def is_corridor(self) -> bool:
        return self.room.lower() in CORRIDORS

    @property
    def is_enclosed(self) -> bool:
        return self.room.lower() in ENCLOSED


@dataclass(frozen=True)
class Event:
    time: float

    def mirrored(self) -> Self:
        return self


@dataclass(frozen=True)
class RoomEvent(Event):
    """The walk comes to another place."""

    place: Place


@dataclass(frozen=True)
class Start(RoomEvent):
    pass


@dataclass(frozen=True)
class Enter(RoomEvent):
    sure: bool = True  # false if it cannot be told whether the walk went in, or only as far as the door


@dataclass(frozen=True)
class Look(RoomEvent):
    """A room is seen from outside."""

    side: str | None = None

    def mirrored(self) -> Self:
        return replace(self, side=self.side and swap_sides(self.side))


@dataclass(frozen=True)
class Turn(Event):
    degrees: float  # of the direction of travel, right positive
    at: str | None = None  # a landmark near the corner

    @property
    def direction(self) -> str:
        """One of left, right and around."""
        return "around" if abs(self.degrees) > TURN_AROUND_DEGREES else SIDES[self.degrees > 0]

    @property
    def slight(self) -> bool:
        return abs(self.degrees) < FULL_TURN_DEGREES

    def mirrored(self) -> Self:
        return replace(self, degrees=-self.degrees)


@dataclass(frozen=True)
class Walk(Event):
    """The way on to the next event."""

    length: float  # roughly in metres
    straight: bool = True
    toward: str | None = None  # a landmark that is seen ahead


@dataclass(frozen=True)
class Stairs(Event):
    direction: str  # up or down


@dataclass(frozen=True)
class Pass(Event):
    landmark: str
    side: str

    def mirrored(self) -> Self:
        return replace(self, side=swap_sides(self.side))


@dataclass(frozen=True)
class Stop(Event):
    landmark: str | None = None
    near: bool = True  # false if the landmark is only in view


# Events of one moment are told in this order.
_ORDER = (Start, Turn, Walk, Pass, Enter, Look, Stairs, Stop)


@dataclass(frozen=True)
class Route:
    """The events of a path in order, from a `Start` to a `Stop`.

    ```python
    route = Route((Start(0, Place("kitchen")), Turn(2, -90), Enter(4, Place("hallway")), Stop(6)))
    print([place.room for place in route.places])
    ```
    """

    events: tuple[Event, ...]

    @classmethod
    def in_order(cls, events: Iterable[Event]) -> "Route":
        return cls(tuple(sorted(events, key=lambda event: (event.time, _ORDER.index(type(event))))))

    @property
    def places(self) -> tuple[Place, ...]:
        return tuple(event.place for event in self.events if isinstance(event, RoomEvent))

    def with_places(self, places: Sequence[Place]) -> "Route":
        """The same walk through other rooms."""
        others = iter(places)
        return Route(tuple(replace(e, place=next(others)) if isinstance(e, RoomEvent) else e for e in self.events))

    def mirrored(self, where: Callable[[Event], bool] = lambda event: True) -> "Route":
        """The same walk with left and right swapped, in all events or in some."""
        return Route(tuple(event.mirrored() if where(event) else event for event in self.events))
