"""The turn from one room to the next: the change in the direction of travel, from entering one to entering the other.

Where the camera looks does not tell it. People walk into a room, look round it and back out again.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TypeVar

import numpy as np

from lilymix.tours.schema import FORWARD, LEFT, MODEL, MOVING, RIGHT, STANDING, TRACKING, UNKNOWN

Angles = TypeVar("Angles", np.ndarray, float)

FORWARD_DEGREES = 15.0
ABOUT_TURN_DEGREES = 150.0
SIDEWAYS_DEGREES, BACKWARD_DEGREES = 60.0, 120.0  # of the bearing
DOOR_PROBABILITY_RATIO = 0.8  # of the highest probability that a visit gives its room
WALK_SECONDS = 2.0  # the least that shows a direction

_ARRIVAL_SECONDS = 5.0
_STEADY_DEGREES = 20.0
_TURN_MARGIN = 7.0  # degrees beyond FORWARD_DEGREES within which a turn is too slight to tell
_LENS_ERROR = 0.12  # of the degrees that the camera turned
_ENTERING_SHARE = 0.6  # of a visit too short for WALK_SECONDS


@dataclass(frozen=True, eq=False)
class CameraTrack:
    """(T,) columns of a video's frames. All but the first two describe the step that leads to each frame."""

    timestamps: np.ndarray
    headings: np.ndarray
    sources: np.ndarray
    motions: np.ndarray
    bearings: np.ndarray  # NaN unless moving
    climbs: np.ndarray
    walked: np.ndarray  # seconds; 0 unless moving

    @cached_property
    def courses(self) -> np.ndarray:
        """The direction of travel on the scale of `headings`; NaN unless moving."""
        return self.headings + self.bearings

    @cached_property
    def steps(self) -> np.ndarray:
        """The way walked over the ground, as complex numbers whose angle is the course."""
        level = self.walked * np.cos(np.radians(np.nan_to_num(self.climbs)))
        # People step sideways and back more slowly than ahead, and often only for a better view.
        level *= np.where(np.abs(self.bearings) > SIDEWAYS_DEGREES, 0.5, 1.0)
        return np.nan_to_num(level * np.exp(1j * np.radians(self.courses, dtype=float)))

    @cached_property
    def rises(self) -> np.ndarray:
        """The height gained in each step; 0 where the climb is unknown."""
        return self.walked * np.sin(np.radians(np.nan_to_num(self.climbs)))

    @cached_property
    def seconds(self) -> np.ndarray:
        """How long each step lasts, with a microsecond to spare for rounding."""
        return np.diff(self.timestamps, prepend=self.timestamps[0]) + 1e-6

    def is_measured(self, start: int, end: int) -> bool:
        return set(self.sources[start + 1 : end + 1]) <= {TRACKING, MODEL}


class Entry(Enum):
    """How the camera came into a room."""

    WALKED = "walked"
    BACKED = "backed"
    LOOKED = "looked"  # it showed the room from outside, or in passing
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Arrival:
    entry: Entry
    door: int  # the row in which the room is reached
    row: int  # where the walk in ends
    course: float | None = None  # the direction of that walk, on the scale of the headings


@dataclass(frozen=True)
class RoomTurn:
    """From entering one room to entering the next. Both `action` and `angle` are None if the turn cannot be told."""

    action: int | None
    angle: float | None
    source: str


def find_arrival(track: CameraTrack, rows: range, room_probs: np.ndarray, key: int, opens_stretch: bool) -> Arrival:
    """How and in which direction the camera came into the room of a visit.

    Walking forward, a room's label appears early, when the room shows through its door. So the door is taken to be
    where the room's probability reaches 80% of its highest. Backing in, the label appears only after the door.

    Args:
        rows: The visit's.
        room_probs: (len(rows),) the probability of its room.
        key: The row of its key frame.
    """
    times, moving = track.timestamps, track.motions == MOVING
    visited = np.arange(rows.start + opens_stretch, rows.stop)
    start = times[rows.start]
    if not opens_stretch:
        near = np.arange(*np.searchsorted(times, [start - WALK_SECONDS, start + 0.5], side="right"))
        backward = near[np.abs(track.bearings[near]) > BACKWARD_DEGREES]
        if track.seconds[backward].sum() >= 1 and 2 * len(backward) >= moving[near].sum():
            course, since = mean_angle(track.courses[backward]), np.arange(backward[0], rows.stop)
            since = since[times[since] <= start + WALK_SECONDS + 1e-6]
            # A step back for a wider view is undone by the next steps forward.
            if np.nansum(np.cos(np.radians(track.courses[since] - course))) > 0:
                return Arrival(Entry.BACKED, rows.start, int(backward[-1]), course)
    if not np.isin(track.motions[visited], (MOVING, STANDING)).any():
        return Arrival(Entry.UNKNOWN, rows.start, rows.start)

    if opens_stretch:
        # There was no way in. A path sets off as the camera first moves or, if it stands, as it first faces.
        early = visited[times[visited] <= start + WALK_SECONDS + 1e-6]
        if len(walk := early[np.abs(track.bearings[early]) < SIDEWAYS_DEGREES]):
            return Arrival(Entry.WALKED, rows.start, int(walk[-1]), mean_angle(track.courses[walk]))
        return Arrival(Entry.WALKED, rows.start, rows.start, float(track.headings[rows.start]))

    if not _walks_in(track, visited):
        unseen = track.seconds[visited[track.motions[visited] == UNKNOWN]].sum()
        if unseen >= min(WALK_SECONDS, track.seconds[visited].sum() / 2):
            return Arrival(Entry.UNKNOWN, rows.start, rows.start)
        return Arrival(Entry.LOOKED, key, key)

    known = np.nan_to_num(room_probs)
    door = rows.start + int((known >= DOOR_PROBABILITY_RATIO * known.max()).argmax())
    for first in (door, rows.start):
        if len(
            walk := _steady_walk(
                track, visited[(visited >= first) & (times[visited] < times[first] + _ARRIVAL_SECONDS)]
            )
        ):
            return Arrival(Entry.WALKED, door, int(walk[-1]), mean_angle(track.courses[walk]))
    return Arrival(Entry.WALKED, door, door)


def _walks_in(track: CameraTrack, rows: np.ndarray) -> bool:
    """Whether the camera moves the way that it faces, or backs, while it shows a room.

    One who looks in from outside stands or goes by sideways. One who walks through does not, however soon it is over.
    """
    off_axis = np.abs(track.bearings[rows])
    along = track.seconds[rows] * ((off_axis < SIDEWAYS_DEGREES) | (off_axis > BACKWARD_DEGREES))
    # The first second may be the way up to the door.
    later = track.timestamps[rows] >= track.timestamps[rows[0]] + 1
    return bool(along[later].sum() >= WALK_SECONDS or along.sum() >= _ENTERING_SHARE * track.seconds[rows].sum())


def _steady_walk(track: CameraTrack, rows: np.ndarray) -> np.ndarray:
    """The most rows with one course, before the camera stops to look round or backs; none if they make under 2 s."""
    rows = rows[np.cumsum(np.abs(track.bearings[rows]) > BACKWARD_DEGREES) == 0]
    walked = np.cumsum(track.seconds[rows] * (track.motions[rows] == MOVING))
    stopped = np.cumsum((track.motions[rows] == STANDING) & (walked >= WALK_SECONDS)) > 0
    rows = rows[~stopped & (track.motions[rows] == MOVING)]
    if not len(rows):
        return rows
    alike = np.abs(wrap(track.courses[rows, None] - track.courses[rows])) < _STEADY_DEGREES
    rows = rows[alike[alike.sum(axis=1).argmax()]]
    return rows if track.seconds[rows].sum() >= WALK_SECONDS else rows[:0]


def turn_between(track: CameraTrack, first: Arrival, second: Arrival) -> RoomTurn:
    """The turn between two arrivals of one stretch. Its source is that of its least certain step."""
    if first.course is None or second.course is None or not track.is_measured(first.row, second.row):
        return RoomTurn(None, None, UNKNOWN)
    way = slice(first.row + 1, second.row + 1)
    angle = net_angle(second.course - first.course)
    # Angles scale with the lens, so what is left of a full circle is far less sure than a direct turn.
    doubt = _LENS_ERROR * abs(track.headings[second.row] - track.headings[first.row])
    action, backs = angle_to_action(angle), (np.abs(track.bearings[way]) > BACKWARD_DEGREES).any()
    if action == FORWARD:
        sure = abs(angle) + doubt < FORWARD_DEGREES + 2 * _TURN_MARGIN and not backs
    else:
        sure = abs(angle) - doubt > FORWARD_DEGREES + _TURN_MARGIN
    if not sure:
        return RoomTurn(None, None, UNKNOWN)
    return RoomTurn(action, angle, MODEL if MODEL in set(track.sources[way]) else TRACKING)


def wrap(degrees: Angles) -> Angles:
    """To -180..180."""
    return (degrees + 180.0) % 360.0 - 180.0


def mean_angle(degrees: np.ndarray) -> float:
    """The mean direction, in the same revolution as the last of them."""
    return float(degrees[-1] + wrap(degrees - degrees[-1]).mean())


def net_angle(turned: float) -> float:
    """Reduce degrees turned to the turn that a follower has to make: a full pan is none, and 270 right is 90 left.

    An about-turn can be made on either side, and a degree of error would flip it, so it keeps the camera's side.
    """
    angle = float(wrap(turned))
    if abs(angle) > ABOUT_TURN_DEGREES and angle * turned < 0:
        return angle + float(np.copysign(360.0, turned))
    return angle


def angle_to_action(angle: float) -> int:
    """Forward under 15 degrees, and otherwise left or right."""
    if abs(angle) < FORWARD_DEGREES:
        return FORWARD
    return RIGHT if angle > 0 else LEFT
