"""Tours in what `load_dataset` returned for the `frames` config, after whatever its user did to it."""

from collections.abc import Sequence
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.errors import LilymixError
from lilymix.hub.loaded import Rows, descriptions
from lilymix.tours.labels.vocabulary import OBJECTS, PAPER_ROOMS, ROOMS
from lilymix.tours.schema import ADDED_COLUMNS, FRAMES_FEATURES, UNKNOWN, UNNAMED

# Rows that lie this many sampling periods apart have lost one between them.
_GAP_PERIODS = 1.5


def frame_rows(dataset: datasets.Dataset, name: str) -> Rows:
    if "instruction" in dataset.column_names and "timestamp" not in dataset.column_names:
        raise LilymixError(
            f"These rows of {name} are its `pairs`. Training draws fresh paths from the `frames` config: "
            'use load_dataset(..., "frames").'
        )
    return Rows(dataset, [column for column in FRAMES_FEATURES if column not in ADDED_COLUMNS], name)


def describe_frames(parts: Sequence[datasets.Dataset], rows: Rows, name: str) -> tuple[dict[str, Any], list[str]]:
    """What a stored dataset's metadata says, as far as the rows and their description tell, and notes on the rest."""
    if not len(rows):
        raise LilymixError(f"No frame of {name} is left to train on. Loosen the filter.")
    first = rows.take(np.array([np.argmax(~np.isnan(rows.numbers("visit_id").astype(float)))])).to_pylist()[0]
    known = [facts for facts in descriptions(parts) if "encoder" in facts]
    for what in ("encoder", "rooms", "objects"):
        if different := next((facts for facts in known if facts[what] != known[0][what]), None):
            raise LilymixError(
                f"{known[0]['dataset']} and {different['dataset']} cannot be concatenated, as they differ in {what}. "
                "Build them with the same encoder and vocabularies."
            )
    notes = []
    if any(facts["templates"] for facts in known):
        notes.append(f"Loaded rows do not carry the templates of {name}. To train with them, give its folder or id.")
    if any(facts.get("described") for facts in known):
        notes.append(f"Loaded rows lack the describer's texts of {name}. To train with them, give its folder or id.")
    if known:
        facts = {what: known[0][what] for what in ("encoder", "rooms", "objects")}
        facts["fps"] = min(each["fps"] for each in known)
    else:
        facts = {
            "encoder": None,
            "rooms": _vocabulary(rows, "room", len(first["room_probs"]), [ROOMS.labels, PAPER_ROOMS.labels]),
            "objects": _vocabulary(rows, "object", len(first["object_probs"]), [OBJECTS.labels]),
            "fps": 1 / _sampling_period([frame_rows(part, name) for part in parts]),
        }
        notes.append(
            f"The rows of {name} do not say which encoder made their features. A starting model of their width is "
            "taken to fit them, and a new model records no encoder. Give the dataset's folder or id to be sure."
        )
    return facts | {"feature_size": len(first["features"]), "templates": []}, notes


def gaps(timestamps: np.ndarray, fps: float) -> np.ndarray:
    """(T,) whether frames are missing before each row of one video."""
    return np.append(False, np.diff(timestamps) > _GAP_PERIODS / fps)


def cut_at_gaps(frames: pa.Table, after_gap: np.ndarray) -> pa.Table:
    """One video's rows with a new stretch after each gap, so that no path crosses what a filter took out."""
    stretches = frames["stretch_id"].to_numpy() + np.cumsum(after_gap)
    changed = {"stretch_id": pa.array(stretches, pa.int32())}
    unknowns = {"heading_source": UNKNOWN, "motion": UNKNOWN, "bearing": None, "climb": None, "walked": None}
    for column, unknown in unknowns.items():
        changed[column] = pc.if_else(after_gap, pa.scalar(unknown, frames[column].type), frames[column])
    return pa.table({column: changed.get(column, frames[column]) for column in frames.column_names})


def _sampling_period(splits: Sequence[Rows]) -> float:
    periods = []
    for rows in splits:
        videos, _ = rows.codes("video_id")
        times = rows.numbers("timestamp")
        order = np.lexsort((times, videos))
        steps = np.diff(times[order])[np.diff(videos[order]) == 0]
        periods += steps[steps > 0].tolist()
    return float(np.median(periods or [1.0]))


def _vocabulary(rows: Rows, column: str, size: int, usual: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """The usual vocabulary of this size that has all the rows' labels. The classes of any other stay unnamed."""
    labels = set(rows.codes(column)[1]) - {None, UNNAMED}
    return next((names for names in usual if len(names) == size and labels <= set(names)), (column,) * size)
