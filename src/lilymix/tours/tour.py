"""One video's rows of the frames config, as arrays and room visits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.tours.labels.filters import may_be_shown
from lilymix.tours.labels.landmarks import Landmark, find_landmarks
from lilymix.tours.labels.vocabulary import STAIRS
from lilymix.tours.motion.stairs import Flight, find_flights
from lilymix.tours.motion.turns import Arrival, CameraTrack, find_arrival
from lilymix.tours.schema import MOVING, UNKNOWN, cast_to_features

MIN_WALK_SECONDS = 3.0  # the least that makes a path within one room, if it takes at most twice as long
_AHEAD_DEGREES = 45.0
_STEEP_DEGREES = 30.0


@dataclass(frozen=True)
class Visit:
    """One stay in one room. Frames are row numbers within the tour."""

    room: str
    stretch_id: int
    frames: tuple[int, ...]
    key: int  # the view that stands for the room
    arrival: Arrival
    end: int  # the kept frame in which this room has been reached: after the key frame, the walk in and the climb
    landmarks: tuple[Landmark, ...] = ()

    @property
    def object(self) -> str | None:
        return self.landmarks[0].name if self.landmarks else None


@dataclass(frozen=True, eq=False)
class Tour:
    """Every array has one row per sampled frame, dropped frames included."""

    video_id: str
    track: CameraTrack
    features: np.ndarray  # (T, F) float16
    room_probs: np.ndarray  # (T, rooms) float16
    object_probs: np.ndarray  # (T, objects) float16
    visits: tuple[Visit, ...]
    showable: np.ndarray  # (T,) whether an export or a report may show the frame
    flights: tuple[Flight, ...]

    @property
    def timestamps(self) -> np.ndarray:
        return self.track.timestamps

    @property
    def headings(self) -> np.ndarray:
        return self.track.headings

    @cached_property
    def stretches(self) -> tuple[tuple[Visit, ...], ...]:
        """The visits of each uncut stretch that holds a path."""
        groups = (tuple(visits) for _, visits in groupby(self.visits, key=lambda visit: visit.stretch_id))
        return tuple(visits for visits in groups if len(visits) > 1 or _is_walk(self.track, visits[0].frames))

    @classmethod
    def from_table(cls, frames: pa.Table) -> "Tour":
        """Read the rows of one video, of which there is at least one."""
        track, entropy = camera_track(frames), frames["entropy"].to_numpy()
        features, room_probs = to_matrix(frames["features"]), to_matrix(frames["room_probs"])
        rooms, stretch_ids, detections = (frames[name].to_pylist() for name in ("room", "stretch_id", "detections"))
        repeats = np.append(False, (features[1:] == features[:-1]).all(axis=1))
        objects = frames["object"].to_pylist()
        shows_stairs = np.array([str(room).lower() in STAIRS for room in rooms]) | np.array(
            [name in STAIRS for name in objects]
        )
        flights = tuple(find_flights(track, np.array(stretch_ids), shows_stairs))
        visits: list[Visit] = []
        for rows in visit_rows(frames):
            room, stretch_id = Counter(rooms[row] for row in rows).most_common(1)[0][0], stretch_ids[rows[0]]
            key, span = rows[lowest_entropy_frame(entropy[rows], room_probs[rows])], range(rows[0], rows[-1] + 1)
            opens_stretch = not visits or visits[-1].stretch_id != stretch_id
            arrival = find_arrival(track, span, room_probs[span, room_probs[key].argmax()], key, opens_stretch)
            distinct = [row for row in rows if not repeats[row]]
            steps = [row for flight in flights for row in flight.rows if row in span and room.lower() in STAIRS]
            reached = max(key, arrival.row, *steps)
            end = next((row for row in rows if row >= reached), rows[-1])
            landmarks = find_landmarks(room, distinct, detections, track)
            visits.append(Visit(room, stretch_id, tuple(rows), key, arrival, end, landmarks))
        video_id = frames["video_id"][0].as_py()
        object_probs = to_matrix(frames["object_probs"])
        showable = may_be_shown(np.array(frames["drop_reason"].to_pylist(), dtype=object), track.timestamps)
        return cls(video_id, track, features, room_probs, object_probs, tuple(visits), showable, flights)


def camera_track(frames: pa.Table) -> CameraTrack:
    timestamps, headings, sources, bearings, climbs = (
        frames[name].to_numpy() for name in ("timestamp", "heading", "heading_source", "bearing", "climb")
    )
    motions = frames["motion"].fill_null(UNKNOWN).to_numpy()
    # Where `walked` was not stored, a step that moves counts in full.
    walked = frames["walked"].to_numpy().astype(float)
    walked = np.where(np.isnan(walked), np.diff(timestamps, prepend=timestamps[0]), walked) * (motions == MOVING)
    return CameraTrack(timestamps, headings, sources, motions, bearings, climbs, walked)


def _is_walk(track: CameraTrack, rows: Sequence[int]) -> bool:
    """Whether the camera walks ahead in a visit. Someone who films a room from one spot shuffles about too."""
    steps = np.arange(rows[0] + 1, rows[-1] + 1)
    # On stairs the bearing is unsure and the going is slow, so a steep step counts double whatever its bearing.
    weights = np.where(np.abs(track.climbs[steps]) > _STEEP_DEGREES, 2, np.abs(track.bearings[steps]) < _AHEAD_DEGREES)
    ahead = np.append(0, np.cumsum(track.walked[steps] * weights))
    times = track.timestamps[rows[0] : rows[-1] + 1]
    return bool((ahead - np.interp(times - 2 * MIN_WALK_SECONDS, times, ahead)).max() >= MIN_WALK_SECONDS)


def lowest_entropy_frame(entropy: np.ndarray, room_probs: np.ndarray) -> int:
    """Pick the frame of a visit with the lowest entropy over the rooms: its key frame.

    A view through a door can have a low entropy for the wrong room, and a bare wall for any. So frames that name the
    visit's own room go first, and of those the ones whose neighbour does too.

    Args:
        entropy: (N,) over the rooms.
        room_probs: (N, rooms).
    """
    agrees = room_probs.argmax(axis=1) == room_probs.sum(axis=0, dtype=np.float32).argmax()
    seconded = np.append(agrees[1:], False) | np.append(False, agrees[:-1])
    return int(np.lexsort((entropy, ~seconded, ~agrees))[0])


def visit_rows(frames: pa.Table) -> list[list[int]]:
    """Group the kept rows into visits. A cut ends a visit even if the room's name stays."""
    places = list(zip(frames["stretch_id"].to_pylist(), frames["visit_id"].to_pylist(), strict=True))
    kept = (row for row, (_, visit_id) in enumerate(places) if visit_id is not None)
    return [list(rows) for _, rows in groupby(kept, key=places.__getitem__)]


def has_path(frames: pa.Table) -> bool:
    """Whether some stretch of a video's rows has two visits, or a walk within one."""
    stretch_ids = frames["stretch_id"].to_numpy()
    visits = visit_rows(frames)
    if any(stretch_ids[a[0]] == stretch_ids[b[0]] for a, b in pairwise(visits)):
        return True
    track = camera_track(cast_to_features(frames))
    return any(_is_walk(track, rows) for rows in visits)


def to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """Turn a list column into (T, width). Dropped frames may hold no list; no path reads their rows."""
    present = pc.list_value_length(column).fill_null(0).to_numpy() > 0
    values = pc.list_flatten(column).to_numpy()
    if present.all():
        return values.reshape(len(column), -1)
    matrix = np.full((len(column), len(values) // max(present.sum(), 1)), np.nan, dtype=values.dtype)
    matrix[present] = values.reshape(present.sum(), matrix.shape[1])
    return matrix


def list_column(matrix: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel())
