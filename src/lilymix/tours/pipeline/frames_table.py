"""The last stage of labelling, which needs no video: rooms, visits and stretches from the other stages' columns."""

import io
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from lilymix.tours.encoder import ImageEncoder, entropy_bits
from lilymix.tours.labels.filters import PERSON
from lilymix.tours.labels.room_naming import name_rooms, room_log_probs, room_prompts
from lilymix.tours.labels.rooms import NO_NAME
from lilymix.tours.labels.scenes import ENTRANCE_PROMPTS, SCENE_PROMPTS, outdoor_probability
from lilymix.tours.motion.geometry import Lens
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.stages import Columns
from lilymix.tours.schema import FRAMES_FEATURES, UNNAMED
from lilymix.tours.settings import NO_DETECTOR
from lilymix.tours.tour import list_column, to_matrix

_CHECK_BATCH = 8


class RoomModel:
    """The image tower of `--room_model`, with the embeddings of the prompts that it is asked."""

    def __init__(self, resolved: ResolvedSettings, device: torch.device) -> None:
        assert resolved.room_model is not None
        self._labels, self._settings = resolved.rooms.labels, resolved.settings
        self._encoder = ImageEncoder(resolved.room_model, device)
        self._encoder.keep_only_prompts(
            [*SCENE_PROMPTS, *ENTRANCE_PROMPTS, *(p for prompts in room_prompts(self._labels) for p in prompts)]
        )

    def check(self, thumbnails: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """M JPEGs -> (M, labels) room log probabilities, and (M,) whether each is outdoors."""
        batches = (thumbnails[start : start + _CHECK_BATCH] for start in range(0, len(thumbnails), _CHECK_BATCH))
        features = np.concatenate(
            [self._encoder.embed([np.array(open_thumbnail(t)) for t in batch]) for batch in batches]
        )
        outdoors = outdoor_probability(self._encoder, features, ENTRANCE_PROMPTS) > self._settings.outdoor_threshold
        return room_log_probs(self._encoder, features, self._labels), outdoors & (self._settings.scene_model is None)


def open_thumbnail(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg)).convert("RGB")


def frames_table(
    columns: Columns, resolved: ResolvedSettings, encoder: ImageEncoder, room_model: RoomModel | None
) -> pa.Table:
    """Those columns, and with them all others of the frames config but `video_id`."""
    table, fps = pa.table(columns), resolved.settings.fps
    features, labels = to_matrix(table["features"]), resolved.rooms.labels
    detected = [{box["name"] for box in boxes} for boxes in table["boxes"].to_pylist()]
    found = name_rooms(
        room_log_probs(encoder, features, labels),
        features,
        np.array(table["filter_reason"].to_pylist(), dtype=object),
        table["cut_id"].to_numpy(),
        table["motion"].to_numpy(),
        fps,
        resolved.rooms,
        (lambda rows: room_model.check(table["thumbnail"].take(rows).to_pylist())) if room_model else None,
        None if resolved.settings.detector == NO_DETECTOR else detected,
    )
    rooms, visit_ids = np.full((2, len(table)), None)
    for index, stay in enumerate(found.stays):
        rooms[stay.rows], visit_ids[stay.rows] = UNNAMED if stay.label == NO_NAME else labels[stay.label], index
    object_probs = encoder.probabilities(features, resolved.objects.labels)
    added = {
        "timestamp": np.arange(len(table)) / fps,
        "drop_reason": pa.array(found.drop_reasons, pa.string()),
        "room": pa.array(rooms, pa.string()),
        "object": np.array(resolved.objects.labels)[_likeliest_objects(object_probs, found.drop_reasons, resolved)],
        "entropy": entropy_bits(found.room_probs).astype(np.float32),
        "detections": _detections(table),
        "room_probs": list_column(found.room_probs.astype(np.float16)),
        "object_probs": list_column(object_probs.astype(np.float16)),
        "visit_id": pa.array(visit_ids, pa.int32()),
        "stretch_id": found.stretch_ids.astype(np.int32),
    }
    return pa.table(dict(sorted((columns | added).items())))


def _detections(table: pa.Table) -> pa.Array:
    lens = Lens(table["field_of_view"][0].as_py(), table["fisheye"][0].as_py())
    rows = [
        [box | {"direction": lens.angle_at(box["offset"])} for box in boxes] for boxes in table["boxes"].to_pylist()
    ]
    return pa.array(rows, FRAMES_FEATURES.arrow_schema.field("detections").type)


def _likeliest_objects(object_probs: np.ndarray, drop_reasons: np.ndarray, resolved: ResolvedSettings) -> np.ndarray:
    """(T,) never a person whom the detector ruled out."""
    probabilities = object_probs.copy()
    if resolved.settings.detector != NO_DETECTOR:
        people = [label.lower() == PERSON for label in resolved.objects.labels]
        probabilities[np.outer(~drop_reasons.astype(bool), people)] = -1
    return probabilities.argmax(axis=1)
