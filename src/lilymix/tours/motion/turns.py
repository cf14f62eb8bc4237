"""The turn from one room to the next, read from a video's headings.

A turn is the change in the direction of travel, from walking into one room to walking into the next. Key frames cannot
tell it, because the clearest view of a room is usually taken in the middle of a pan.
"""

from dataclasses import dataclass

import numpy as np

from lilymix.tours.schema import FORWARD, LEFT, MODEL, RIGHT, TRACKING, UNKNOWN

FORWARD_DEGREES = 15.0
ABOUT_TURN_DEGREES = 150.0
WALKING_DEGREES_PER_SECOND = 3.0
STEADY_DEGREES_PER_SECOND = 10.0
DOOR_PROBABILITY_RATIO = 0.8  # of the highest probability that a visit gives its room
APPROACH_SECONDS = 2.0
ARRIVAL_SECONDS = 5.0
MAX_APPROACH_DEGREES = 60.0  # a larger turn is no longer the approach to a door


@dataclass(frozen=True)
class Turn:
    """Both `action` and `angle` are None if some step of the way could not be measured."""

    action: int | None
    angle: float | None
    source: str


def view_changes(features: np.ndarray) -> np.ndarray:
    """Say for each of the T - 1 steps between (T, F) features whether the view changes, as it does while walking.

    It does if its squared distance is over a third of the video's median, which suits any encoder and frame rate.
    """
    values = features.astype(np.float32)
    unit = values / np.linalg.norm(values, axis=1, keepdims=True).clip(min=1e-12)
    distances = np.square(np.diff(unit, axis=0)).sum(axis=1)
    known = distances[np.isfinite(distances)]
    return distances > (np.median(known) / 3 if len(known) else np.inf)


def starting_frame(timestamps: np.ndarray, headings: np.ndarray) -> int:
    """Among (N,) frames, the first within 5 s that turns at 10 degrees a second or less, or else the steadiest."""
    rates = _early_rates(timestamps, headings)
    return int(np.maximum(rates, STEADY_DEGREES_PER_SECOND).argmin()) if len(rates) else 0


def arrival_frame(timestamps: np.ndarray, headings: np.ndarray, changes: np.ndarray, room_probs: np.ndarray) -> int:
    """Find the frame that faces the way the camera walks into a room.

    A room's label appears seconds early, when the room shows through its door, so the door is where its probability
    reaches 80% of its highest. From 2 s before that, the camera walks while the view changes and it turns at under 3
    degrees a second. The arrival is the end of that walk: where it stops, or has turned by over 60 degrees.

    Args:
        timestamps: (N,) of the frame before the visit, then of the visit's frames.
        headings: (N,) degrees.
        changes: (N - 1,) whether the view changes in each step.
        room_probs: (N,) the probability of the visit's room.
    """
    known = np.nan_to_num(room_probs[1:])
    door = 1 + int((known >= DOOR_PROBABILITY_RATIO * known.max()).argmax())
    start = min(int(np.searchsorted(timestamps, timestamps[door] - APPROACH_SECONDS)), door - 1)
    timestamps, headings, changes = timestamps[start:], headings[start:], changes[start:]
    steady = _early_rates(timestamps, headings) < WALKING_DEGREES_PER_SECOND
    walking = np.flatnonzero(steady & changes[: len(steady)])
    if not len(walking):  # a shaky camera, or a slide show
        return max(start + starting_frame(timestamps, headings), 1)
    arrival = int(walking[0]) + 1
    for step in range(arrival, len(steady)):
        if abs(headings[step + 1] - headings[walking[0]]) > MAX_APPROACH_DEGREES or (
            steady[step] and not changes[step]
        ):
            break
        if steady[step]:
            arrival = step + 1
    return start + arrival


def _early_rates(timestamps: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Degrees a second in each step that starts within ARRIVAL_SECONDS."""
    rates = np.abs(np.diff(headings)) / np.maximum(np.diff(timestamps), 1e-6)
    return rates[timestamps[:-1] < timestamps[0] + ARRIVAL_SECONDS]


def net_angle(turned: float) -> float:
    """Reduce degrees turned to the turn that a follower has to make: a full pan is none, and 270 right is 90 left.

    An about-turn can be made on either side, and a degree of error would flip it, so it keeps the camera's side.
    """
    angle = (turned + 180.0) % 360.0 - 180.0
    if abs(angle) > ABOUT_TURN_DEGREES and angle * turned < 0:
        return angle + float(np.copysign(360.0, turned))
    return angle


def angle_to_action(angle: float) -> int:
    """Forward under 15 degrees, and otherwise left or right."""
    if abs(angle) < FORWARD_DEGREES:
        return FORWARD
    return RIGHT if angle > 0 else LEFT


def turn_between(headings: np.ndarray, heading_sources: np.ndarray, start: int, end: int) -> Turn:
    """Measure the turn between two frames of one stretch. Its source is that of its least certain step."""
    sources = set(heading_sources[start + 1 : end + 1])
    turned = float(headings[end]) - float(headings[start])
    if not sources <= {TRACKING, MODEL} or not np.isfinite(turned):
        return Turn(None, None, UNKNOWN)
    angle = net_angle(turned)
    return Turn(angle_to_action(angle), angle, MODEL if MODEL in sources else TRACKING)
