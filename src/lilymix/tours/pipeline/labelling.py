"""Label one tour in a single pass: the image models work on one batch while the next is decoded and tracked."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from threading import Lock
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import torch

from lilymix.devices import default_device
from lilymix.models.inverse_action import InverseActionModel
from lilymix.textfiles import StrPath
from lilymix.tours.encoder import ImageEncoder
from lilymix.tours.hub_models import load_strict
from lilymix.tours.labels.detector import Box, Detector
from lilymix.tours.labels.filters import PERSON, drop_non_rooms
from lilymix.tours.labels.scenes import SceneClassifier, graphic_probability, outdoor_probability
from lilymix.tours.motion.matching import FrameMatcher
from lilymix.tours.pipeline.frames_table import RoomModel, frames_table
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.scanning import SampledFrames, Scan, Scanner, ScanResult, scan_tour
from lilymix.tours.pipeline.stages import BOXES, FEATURES, FILTERS, MOTION, Columns, missing_stages
from lilymix.tours.settings import NO_DETECTOR
from lilymix.tours.tour import list_column, to_matrix
from lilymix.tours.video.frames import downscale
from lilymix.tours.video.sources import TourSource
from lilymix.workers import cores_per_process

THUMBNAIL_SIZE = 256  # the room model and the describer read these too
_THUMBNAIL_QUALITY = 70


class FrameLabeller:
    """A build's models. Each is loaded when a stage first needs it."""

    def __init__(
        self, resolved: ResolvedSettings, device: torch.device | None = None, action_model: StrPath | None = None
    ) -> None:
        self.resolved, self.device = resolved, device or default_device()
        self._action_model = resolved.settings.action_model or action_model
        self._loading = Lock()

    def load(self, stages: Sequence[str]) -> None:
        """Load what these stages need. Several threads may ask at once."""
        names = ["room_model", "encoder"]  # the room model first, while there is memory for its text tower
        names += ["action_model"] * (MOTION in stages) + ["scenes", "detector"] * (FILTERS in stages)
        with self._loading:
            for name in names:
                getattr(self, name)

    @cached_property
    def encoder(self) -> ImageEncoder:
        return ImageEncoder(self.resolved.encoder, self.device)

    @cached_property
    def room_model(self) -> RoomModel | None:
        return RoomModel(self.resolved, self.device) if self.resolved.room_model else None

    @cached_property
    def detector(self) -> Detector | None:
        source = self.resolved.settings.detector
        return None if source == NO_DETECTOR else Detector(source, self.device)

    @cached_property
    def scenes(self) -> SceneClassifier | None:
        source = self.resolved.settings.scene_model
        return SceneClassifier(source, self.resolved.outdoor_classes, self.device) if source else None

    @cached_property
    def action_model(self) -> InverseActionModel:
        # It runs on the decoding thread, and Apple's MPS crashes when two threads use it.
        device = torch.device("cpu") if self.device.type == "mps" else self.device
        return load_strict(InverseActionModel, str(self._action_model), device)

    def filter(self, images: Sequence[np.ndarray], features: np.ndarray, reasons: np.ndarray) -> list[list[Box]]:
        """Mark in `reasons` (N,) the prepared images that the models drop, and give each one's landmarks."""
        settings = self.resolved.settings
        outdoor = (
            self.scenes.outdoor_probability(images) if self.scenes else outdoor_probability(self.encoder, features)
        )
        drop_non_rooms(reasons, graphic_probability(self.encoder, features), outdoor, settings.outdoor_threshold)
        kept, boxes = np.flatnonzero(~reasons.astype(bool)).tolist(), {}
        if kept and self.detector:
            people, found = self.detector.look([images[row] for row in kept], settings.person_threshold)
            reasons[np.array(kept)[people]], boxes = PERSON, dict(zip(kept, found, strict=True))
        return [boxes.get(row, []) for row in range(len(images))]


def label_tour(
    source: TourSource,
    labeller: FrameLabeller,
    finished: Columns | None = None,
    advance: Callable[[int], object] = lambda frames: None,
    scan: Scanner = scan_tour,
) -> pa.Table:
    """The tour's rows of the frames config, without its id, and every stage's own columns.

    Args:
        finished: The columns of the stages that need not be redone.
        scan: `scan_tour`, or the same in another process.
    """
    columns = dict(finished or {})
    labeller.load(stages := missing_stages(columns))
    if len(stages) > 1:
        matcher = FrameMatcher(labeller.action_model) if MOTION in stages else None
        batches = scan(source, labeller.resolved.settings, matcher, FEATURES in stages or FILTERS in stages)
        columns |= _label_frames(batches, labeller, columns, advance)
    return frames_table(columns, labeller.resolved, labeller.encoder, labeller.room_model)


def _label_frames(scan: Scan, labeller: FrameLabeller, finished: Columns, advance: Callable[[int], object]) -> Columns:
    stages = missing_stages(finished)
    stored = None if FEATURES in stages else to_matrix(finished["features"])
    features: list[np.ndarray] = []
    filtered: list[tuple[Any, ...]] = []
    with closing(_one_ahead(scan)) as ahead:
        batches = ahead if cores_per_process() > 1 else scan  # on one core, two threads only disturb each other
        while not isinstance(batch := next(batches), ScanResult):
            embedded = labeller.encoder.embed(batch.images) if stored is None else stored[batch.rows]
            features.append(embedded.astype(np.float16))
            if FILTERS in stages:
                boxes = labeller.filter(batch.images, features[-1], batch.reasons)
                filtered += map(_filter_row, batch.images, batch.reasons, boxes)
            advance(len(batch.rows))

    shown = batch.shown
    columns = dict(batch.motion)
    if FEATURES in stages:
        columns["features"] = list_column(np.concatenate(features)[shown])
    if FILTERS in stages:
        types = {"filter_reason": pa.string(), "boxes": BOXES, "thumbnail": pa.binary()}
        for (name, kind), values in zip(types.items(), zip(*filtered, strict=True), strict=True):
            columns[name] = pa.array(values, kind).take(shown)
    return columns


def _one_ahead(scan: Scan) -> Generator[SampledFrames | ScanResult, None, None]:
    with ThreadPoolExecutor(max_workers=1) as decoder:
        upcoming = decoder.submit(next, scan, None)
        while batch := upcoming.result():
            upcoming = decoder.submit(next, scan, None)
            yield batch


def _filter_row(image: np.ndarray, reason: str | None, boxes: list[Box]) -> tuple[Any, ...]:
    """A dropped frame gets no thumbnail: the detector has not seen it, or has found a person in it."""
    if reason:
        return reason, [], None
    width = image.shape[1] / max(image.shape[:2])
    records = [
        (box.name, box.score, (left + right - 1) * width, (right - left) * (bottom - top))
        for box in boxes
        for left, top, right, bottom in [box.corners]
    ]
    small = downscale(image, THUMBNAIL_SIZE)[..., ::-1]
    return None, records, cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _THUMBNAIL_QUALITY])[1].tobytes()
