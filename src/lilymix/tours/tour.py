"""One video's rows of the frames config, as arrays and room visits."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.tours.motion.turns import arrival_frame, starting_frame, view_changes


@dataclass(frozen=True)
class Visit:
    """One stay in one room. Frames are row numbers within the tour."""

    room: str
    object: str | None
    stretch_id: int
    frames: tuple[int, ...]
    key: int  # the view that stands for the room
    arrival: int  # the frame that faces the way the camera walked in


@dataclass(frozen=True, eq=False)
class Tour:
    """Every array has one row per sampled frame, dropped frames included."""

    video_id: str
    timestamps: np.ndarray  # (T,) seconds
    headings: np.ndarray  # (T,) degrees, right positive, unwrapped
    heading_sources: np.ndarray  # (T,) of the step that leads to each frame
    features: np.ndarray  # (T, F) float16
    room_probs: np.ndarray  # (T, rooms) float16
    object_probs: np.ndarray  # (T, objects) float16
    visits: tuple[Visit, ...]

    @cached_property
    def stretches(self) -> tuple[tuple[Visit, ...], ...]:
        """The visits of each uncut stretch that holds a path, which takes two of them."""
        groups = (tuple(visits) for _, visits in groupby(self.visits, key=lambda visit: visit.stretch_id))
        return tuple(visits for visits in groups if len(visits) > 1)

    @classmethod
    def from_table(cls, frames: pa.Table) -> "Tour":
        """Read the rows of one video, of which there is at least one."""
        timestamps, headings, entropy = (frames[name].to_numpy() for name in ("timestamp", "heading", "entropy"))
        features, room_probs = _matrix(frames["features"]), _matrix(frames["room_probs"])
        changes = view_changes(features)
        rooms, objects, stretch_ids = (frames[name].to_pylist() for name in ("room", "object", "stretch_id"))
        visits = []
        for rows in visit_rows(frames):
            key = rows[lowest_entropy_frame(entropy[rows], room_probs[rows])]
            first = rows[0]
            # The step through the door starts one frame before the visit, unless a cut lies between them.
            if first and stretch_ids[first - 1] == stretch_ids[first]:
                span = slice(first - 1, rows[-1] + 1)
                own_probs = room_probs[span, room_probs[key].argmax()]
                arrival = arrival_frame(timestamps[span], headings[span], changes[first - 1 : rows[-1]], own_probs)
            else:
                span = slice(first, rows[-1] + 1)
                arrival = starting_frame(timestamps[span], headings[span])
            visits.append(
                Visit(
                    room=Counter(rooms[row] for row in rows).most_common(1)[0][0],
                    object=objects[key],
                    stretch_id=stretch_ids[first],
                    frames=tuple(rows),
                    key=key,
                    arrival=span.start + arrival,
                )
            )
        return cls(
            video_id=frames["video_id"][0].as_py(),
            timestamps=timestamps,
            headings=headings,
            heading_sources=frames["heading_source"].to_numpy(),
            features=features,
            room_probs=room_probs,
            object_probs=_matrix(frames["object_probs"]),
            visits=tuple(visits),
        )


def lowest_entropy_frame(entropy: np.ndarray, room_probs: np.ndarray) -> int:
    """Pick the frame of a visit with the lowest entropy over the rooms: its key frame.

    A view through a door can have a low entropy for the wrong room, so frames that name the visit's own room go first.

    Args:
        entropy: (N,) over the rooms.
        room_probs: (N, rooms).
    """
    agrees = room_probs.argmax(axis=1) == room_probs.sum(axis=0, dtype=np.float32).argmax()
    return int(np.lexsort((entropy, ~agrees))[0])


def visit_rows(frames: pa.Table) -> list[list[int]]:
    """Group the kept rows into visits. A cut ends a visit even if the room's name stays."""
    places = list(zip(frames["stretch_id"].to_pylist(), frames["visit_id"].to_pylist(), strict=True))
    kept = (row for row, (_, visit_id) in enumerate(places) if visit_id is not None)
    return [list(rows) for _, rows in groupby(kept, key=places.__getitem__)]


def has_path(frames: pa.Table) -> bool:
    """Whether some stretch of a video's rows has two visits."""
    stretch_ids = frames["stretch_id"].to_numpy()
    return any(stretch_ids[a[0]] == stretch_ids[b[0]] for a, b in pairwise(visit_rows(frames)))


def _matrix(column: pa.ChunkedArray) -> np.ndarray:
    """Turn a list column into (T, width). Dropped frames may hold no list; no path reads their rows."""
    present = pc.list_value_length(column).fill_null(0).to_numpy() > 0
    values = pc.list_flatten(column).to_numpy()
    if present.all():
        return values.reshape(len(column), -1)
    matrix = np.full((len(column), len(values) // max(present.sum(), 1)), np.nan, dtype=values.dtype)
    matrix[present] = values.reshape(present.sum(), matrix.shape[1])
    return matrix
