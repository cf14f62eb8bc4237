"""The actions that take an agent along a walk, each with the frame that the agent would see before it.

The agent moves the way that it faces, and turns on the spot. So it follows the walk's outline: a turn for each corner,
and a step forward for each second of walking.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from lilymix.tours.motion.outline import Leg, track_legs
from lilymix.tours.motion.turns import net_angle, wrap
from lilymix.tours.tour import Tour

TURN_UNIT = 15  # degrees, as in VLN-CE
_FACING_DEGREES = 35.0  # a frame that looks further aside is not what the agent sees


@dataclass(frozen=True)
class Action:
    name: str  # forward, left, right or stop
    degrees: int = 0

    @property
    def sentence(self) -> str:
        """In the words that NaVILA's evaluation parses. One camera cannot tell a distance, so none is given."""
        words = {"forward": "move forward", "stop": "stop"}.get(self.name, f"turn {self.name} {self.degrees} degree")
        return f"The next action is {words}."


FORWARD, STOP = Action("forward"), Action("stop")


@dataclass(frozen=True)
class Step:
    row: int
    action: Action


def walk_steps(tour: Tour, rows: range) -> tuple[list[Step], int]:
    """The steps of a path, and how many steps forward were left out because no frame looks their way.

    People walk while they turn, and a turn uses up the frames that show it. The steps forward that were taken
    meanwhile go to the frames that face along the leg, so that such a frame can serve twice.
    """
    stride = max(float(tour.track.seconds[-1]), 1.0)
    shown = [row for row in rows if tour.showable[row]]
    steps: list[Step] = []
    left_out = 0
    facing = float(tour.headings[rows[0]])  # the agent's
    owed = 0.0  # of walking, which rounding has left over
    legs = track_legs(tour.track, rows)
    for leg, following in zip_longest(legs, legs[1:]):
        count = round((owed := owed + abs(leg.way)) / stride)
        owed -= count * stride
        since = steps[-1].row if steps else rows[0]
        views = _views_along(tour, leg, following, [row for row in shown if row >= since])
        if not views or not leg.joined:
            # The agent's view cannot be followed here. It takes the walk up again as the camera faces.
            facing = float(tour.headings[views[0] if views else leg.last])
            shown = [row for row in shown if row >= (views[0] if views else leg.last)]
        if not views:
            left_out += count
        elif count:
            # On the scale of the headings, so that a turn about is made to the side that the frames show.
            course = tour.headings[views[0]] + wrap(leg.course - tour.headings[views[0]])
            degrees = TURN_UNIT * round(net_angle(float(course - facing)) / TURN_UNIT)
            before = [row for row in shown if since + bool(steps) <= row < views[0]]
            if degrees and not before and len(views) > 1:
                before = [views.pop(0)]
            steps += _turn(tour, before or [since if steps else views[0]], facing, degrees)
            facing = float(course + wrap(facing + degrees - course))
            steps += [Step(views[index * len(views) // count], FORWARD) for index in range(count)]
    return steps + [Step(rows[-1], STOP)] * bool(tour.showable[rows[-1]]), left_out


def _views_along(tour: Tour, leg: Leg, following: Leg | None, rows: Sequence[int]) -> list[int]:
    """The frames that look along a leg. The last of several is kept for the next turn, or for the stop."""
    last = following.first if following else leg.last
    views = [
        row for row in rows if leg.first <= row <= last and abs(wrap(tour.headings[row] - leg.course)) < _FACING_DEGREES
    ]
    walking = [row for row in views[:-1] if tour.track.walked[row + 1] > 0 and row < leg.last]
    return walking or views[:1]


def _turn(tour: Tour, rows: Sequence[int], facing: float, degrees: int) -> Iterator[Step]:
    """One turn, shared among the frames that show it ever further along. The first is the last to face the old way."""
    side = int(np.sign(degrees))
    if not side:
        return
    turned = side * wrap(tour.headings[list(rows)] - facing - degrees / 2) + abs(degrees) / 2
    ahead = np.flatnonzero(np.abs(turned) < TURN_UNIT)
    first = int(ahead[-1]) if len(ahead) else int(np.abs(turned).argmin())
    row, done = rows[first], 0
    for later, angle in zip(rows[first + 1 :], turned[first + 1 :], strict=True):
        if done < (units := TURN_UNIT * round(float(angle) / TURN_UNIT)) < abs(degrees):
            yield Step(row, Action("right" if side > 0 else "left", units - done))
            row, done = later, units
    yield Step(row, Action("right" if side > 0 else "left", abs(degrees) - done))
