"""A walk seen from above, simplified to straight legs. Its turns are the corners between them.

Lengths are metres on a graph and seconds of walking in a video, which come to about the same.
"""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lilymix.tours.motion.turns import CameraTrack, wrap

TOLERANCE = 0.3  # how far the walk may stray from its outline
MIN_TURN_DEGREES = 30.0
FULL_TURN_DEGREES = 50.0  # a smaller one is slight

_MIN_LEG = 0.45  # a shorter one is part of a corner
_SHORT_LEG = 1.5  # as is one of this length in a curve: between two turns to one side, of which one is slight
_MAX_CURVE_DEGREES = 120.0


@dataclass(frozen=True)
class Leg:
    """From point `first` to point `last` of a walk."""

    first: int
    last: int
    way: complex  # ahead is real and right is imaginary, so that its angle is a heading
    length: float  # along the walk
    joined: bool = True  # whether the turn into it was measured

    @property
    def course(self) -> float:
        return math.degrees(cmath.phase(self.way))

    @property
    def straight(self) -> bool:
        return abs(self.way) > 0.95 * self.length


def find_legs(steps: np.ndarray, first: int = 0) -> list[Leg]:
    """The outline of (N,) complex steps that lead on from point `first`, by Douglas and Peucker's method."""
    moves = np.flatnonzero(steps)
    if not len(moves):
        return []
    points, lengths = np.append(0, steps[moves].cumsum()), abs(steps[moves])
    return [
        Leg(
            first + int(moves[start]),
            first + int(moves[end - 1]) + 1,
            complex(points[end] - points[start]),
            float(lengths[start:end].sum()),
        )
        for start, end in pairwise(_corners(points))
    ]


def track_legs(track: CameraTrack, rows: range) -> list[Leg]:
    """The outline of a video's rows. It breaks wherever a turn was not measured."""
    breaks = [row for row in rows[1:] if not track.is_measured(row - 1, row)]
    legs: list[Leg] = []
    for start, stop in pairwise([rows.start, *breaks, rows.stop]):
        piece = find_legs(track.steps[start + 1 : stop], start)
        legs += [replace(leg, joined=bool(index) or start == rows.start) for index, leg in enumerate(piece)]
    return legs


def main_legs(legs: Sequence[Leg]) -> list[Leg]:
    """The legs as one would tell them: a bend is no turn, and a curve is one turn."""
    kept = list(legs)
    while True:
        turns = [turn_into(after, before.course) for before, after in pairwise(kept)]
        corners = [index for index, leg in enumerate(kept) if _is_corner(leg, [None, *turns, None][index:])]
        bends = [
            (abs(turn), index)
            for index, turn in enumerate(turns)
            if turn is not None and not is_turn(turn, *kept[index : index + 2])
        ]
        if corners and not (bends and min(bends)[0] < MIN_TURN_DEGREES):
            index = min(corners, key=lambda index: kept[index].length)
            into, out = [None, *turns, None][index : index + 2]
            corner = kept.pop(index)
            if index < len(kept):
                # The turn is told where most of it is made.
                first = corner.first if abs(into or 0) > abs(out or 180) else kept[index].first
                kept[index] = replace(kept[index], first=first, joined=corner.joined and kept[index].joined)
        elif bends:
            index = min(bends)[1]
            before, after = kept[index : index + 2]
            joined = replace(before, last=after.last, way=before.way + after.way, length=before.length + after.length)
            kept[index : index + 2] = [joined]
        else:
            return kept


def is_turn(degrees: float, *legs: Leg) -> bool:
    """Whether a corner of these legs is worth telling. A slight turn is, if the legs are long enough to show it."""
    return abs(degrees) >= (FULL_TURN_DEGREES if min(leg.length for leg in legs) < _SHORT_LEG else MIN_TURN_DEGREES)


def turn_into(leg: Leg, heading: float) -> float | None:
    """Degrees from a heading to the leg's course, right positive; None if that was not measured."""
    return wrap(leg.course - float(heading)) if leg.joined else None


def _is_corner(leg: Leg, turns: Sequence[float | None]) -> bool:
    """`turns` starts with the turn into the leg and the turn out of it."""
    into, out = turns[:2]
    if into is None or out is None or into * out < 0:
        return abs(leg.way) < _MIN_LEG
    is_curve = min(abs(into), abs(out)) < FULL_TURN_DEGREES and abs(into + out) < _MAX_CURVE_DEGREES
    return abs(leg.way) < (_SHORT_LEG if is_curve else _MIN_LEG)


def _corners(points: np.ndarray) -> list[int]:
    corners = {0, len(points) - 1}
    spans = [(0, len(points) - 1)]
    while spans:
        start, end = spans.pop()
        chord = points[end] - points[start]
        offsets = points[start:end] - points[start]
        # The distance to the chord, and not to its line, so that a walk in and back out has a corner.
        along = ((offsets * chord.conjugate()).real / max(abs(chord) ** 2, 1e-12)).clip(0, 1)
        distances = np.abs(offsets - along * chord)
        if distances.max() > TOLERANCE:
            corners.add(corner := start + int(distances.argmax()))
            spans += [(first, last) for first, last in pairwise([start, corner, end]) if last - first > 1]
    return sorted(corners)
