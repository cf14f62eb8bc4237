"""What the tracker measured, as the columns of the motion stage."""

import numpy as np
import pyarrow as pa

from lilymix.tours.motion.heading import HeadingTrack
from lilymix.tours.pipeline.stages import Columns
from lilymix.tours.schema import MODEL, STANDING, TRACKING


def motion_columns(track: HeadingTrack, shown: np.ndarray, actions: str) -> Columns:
    """`shown` (T,) is each row's frame. While one stays on screen, the camera is known not to turn or move."""
    held = np.diff(shown, prepend=-1) == 0
    travel = track.travel

    def numbers(values: np.ndarray, while_held: float = np.nan) -> pa.Array:
        return pa.array(np.where(held, while_held, values[shown]).astype(np.float32), from_pandas=True)

    held_source = MODEL if actions == "model" else TRACKING
    return {
        "heading": pa.array(track.headings[shown].astype(np.float32)),
        "heading_source": pa.array(np.where(held, held_source, np.array(track.sources)[shown])),
        "bearing": numbers(travel.bearings),
        "climb": numbers(travel.climbs),
        "motion": pa.array(np.where(held, STANDING, np.array(travel.motions)[shown])),
        "walked": numbers(travel.walked, while_held=0.0),
        "cut_id": pa.array(track.stretch_ids[shown]),
        "field_of_view": pa.repeat(track.lens.field_of_view, len(shown)),
        "fisheye": pa.repeat(track.lens.fisheye, len(shown)),
    }
