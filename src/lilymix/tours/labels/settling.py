"""Take back the room names that a second look does not bear out. A false name misleads; "the next room" does not."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from lilymix.tours.labels.landmarks import FURNISHED_ROOMS
from lilymix.tours.labels.rooms import NO_NAME, Stay
from lilymix.tours.labels.vocabulary import CORRIDORS
from lilymix.tours.schema import MOVING

SURE_PROBABILITY = 0.85
CORRIDOR_SECONDS = 4.0
DOORWAY_SECONDS = 3.0


def settle_names(
    stays: Sequence[Stay],
    labels: Sequence[str],
    room_probs: np.ndarray,
    motions: np.ndarray,
    detected: Sequence[set[str]] | None,
    fps: float,
) -> list[Stay]:
    """The visits of one stretch, with doubtful ones unnamed, and no visit for a doorway.

    Args:
        room_probs: (T, labels) for every row of the video.
        detected: For each row, the classes that the detector found; None without a detector.
    """

    def is_doubtful(index: int, stay: Stay) -> bool:
        name = labels[stay.label].lower()
        if name in CORRIDORS:
            # Any door frame looks like a hallway. A real one is walked along, or joins two rooms.
            joins = 0 < index < len(stays) - 1 and NO_NAME not in (stays[index - 1].label, stays[index + 1].label)
            return not joins and len(stays) > 1 and (motions[stay.rows] == MOVING).sum() / fps < CORRIDOR_SECONDS
        if detected is None or name not in FURNISHED_ROOMS:
            return False
        # Any empty room looks like a bedroom, and any white one like a bathroom.
        is_furnished = any(detected[row] & FURNISHED_ROOMS[name] for row in stay.rows)
        return not is_furnished and room_probs[stay.rows, stay.label].mean() < SURE_PROBABILITY

    named = [
        Stay(stay.rows, NO_NAME) if stay.label != NO_NAME and is_doubtful(index, stay) else stay
        for index, stay in enumerate(stays)
    ]
    return _joined(_without_doorways(_joined(named), fps))


def _without_doorways(stays: Sequence[Stay], fps: float) -> list[Stay]:
    """A moment without a name is the way from the room before it, or at the very start the way into the next."""
    return [
        Stay(stay.rows, stays[index - 1 if index else 1].label)
        if stay.label == NO_NAME and len(stay.rows) / fps < DOORWAY_SECONDS and index < len(stays) - 1
        else stay
        for index, stay in enumerate(stays)
    ]


def _joined(stays: Sequence[Stay]) -> list[Stay]:
    groups = groupby(stays, key=lambda stay: stay.label)
    return [Stay(np.concatenate([stay.rows for stay in group]), label) for label, group in groups]
