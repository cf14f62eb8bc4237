"""Turns, and the walks between them, from an outline."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lilymix.tours.language.route import Event, Turn, Walk
from lilymix.tours.motion.outline import Leg, is_turn, turn_into

_MIN_ONWARD = 1.5  # a shorter walk after a door is part of going through it


def leg_events(legs: Sequence[Leg], heading: float, times: np.ndarray, doors: Sequence[float]) -> Iterator[Event]:
    """Each leg's turn and its walk, which starts anew after each door on it.

    Args:
        heading: Where the walker faces at the start.
        times: Of the points that the legs join.
        doors: When the walk comes to another room, or to stairs.
    """
    for leg in legs:
        degrees = turn_into(leg, heading)
        if degrees is not None and is_turn(degrees, leg):
            yield Turn(float(times[leg.first]), degrees)
        heading = leg.course
        inside = {int(times.searchsorted(door, "right")) for door in doors if door >= times[leg.first]}
        for first, last in pairwise([leg.first, *sorted(point for point in inside if point < leg.last), leg.last]):
            length = leg.length * (last - first) / (leg.last - leg.first)
            if first == leg.first or length >= _MIN_ONWARD:
                yield Walk(float(times[first]), length, leg.straight)
