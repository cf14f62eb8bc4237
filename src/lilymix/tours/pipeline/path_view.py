"""One path as the report shows it: its first and last frames, and each clause beside the frame that it describes.

A frame that was dropped, or lies next to one with a person, is never shown.
"""

import base64
import io
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from lilymix.fingerprints import digest
from lilymix.tours.language.describer import state_event
from lilymix.tours.language.route import Event, Walk
from lilymix.tours.language.wording import Clause
from lilymix.tours.pipeline.frames_table import open_thumbnail
from lilymix.tours.pipeline.pairs import Pair
from lilymix.tours.pipeline.sketch import Sketch, sketch_walk
from lilymix.tours.schema import DESCRIBER

_THUMBNAIL_SIZE = 192


@dataclass(frozen=True)
class Moment:
    """A frame of a path, and what the instruction says there."""

    time: float
    room: str | None  # None in a dropped frame
    words: str
    thumbnail: str | None  # a data URI


@dataclass(frozen=True)
class PathView:
    name: str  # the same on every page that shows this path in these words
    video_id: str
    instruction: str
    source: str
    rejection: str | None
    moments: list[Moment]  # from the first frame to the last
    sketch: Sketch


def view_path(pair: Pair, thumbnails: pa.ChunkedArray | None) -> PathView:
    tour, trajectory = pair.tour, pair.trajectory
    rooms = {row: visit.room for visit in trajectory.visits for row in visit.frames}
    moments = []
    for row, words in pictured_rows(pair).items():
        uri = _data_uri(thumbnails[row].as_py()) if thumbnails is not None and tour.showable[row] else None
        moments.append(Moment(float(tour.timestamps[row]), rooms.get(row), words, uri))
    name = digest(trajectory.video_id, moments[0].time, moments[-1].time, pair.instruction)
    sketch = sketch_walk(tour, trajectory)
    return PathView(name, trajectory.video_id, pair.instruction, pair.source, pair.rejection, moments, sketch)


def pictured_rows(pair: Pair) -> dict[int, str]:
    """By row, the words that describe it. A describer's text has no clauses, so the facts stand in for them."""
    rows, events = pair.trajectory.rows, pair.trajectory.route.events
    clauses = pair.wording.clauses
    if pair.source == DESCRIBER:
        clauses = [Clause(f"({state_event(event)}.)", event) for event in events]

    def row_of(event: Event) -> int:
        # A walk shows best once it is under way.
        return min(int(np.searchsorted(pair.tour.timestamps, event.time)) + isinstance(event, Walk), rows[-1])

    in_order = np.maximum.accumulate([row_of(clause.event) for clause in clauses]).tolist()
    by_row = groupby(zip(in_order, clauses, strict=True), key=lambda item: item[0])
    said = {row: " ".join(clause.text for _, clause in group) for row, group in by_row}
    return dict(sorted(({rows[0]: "", rows[-1]: ""} | said).items()))


def _data_uri(jpeg: bytes) -> str:
    image, packed = open_thumbnail(jpeg), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    image.save(packed, "WEBP", quality=60)
    return "data:image/webp;base64," + base64.b64encode(packed.getvalue()).decode()
