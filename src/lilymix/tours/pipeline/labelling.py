"""Label one tour in a single pass: decode and track on one thread while the image models run on another."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import torch

from lilymix.devices import default_device
from lilymix.models.inverse_action import InverseActionModel
from lilymix.textfiles import StrPath
from lilymix.tours.encoder import BATCH_SIZE, ImageEncoder
from lilymix.tours.hub_models import load_strict
from lilymix.tours.labels.detector import Box, Detector
from lilymix.tours.labels.filters import PERSON, drop_non_rooms, pixel_drop_reason
from lilymix.tours.labels.scenes import SceneClassifier, graphic_probability, outdoor_probability
from lilymix.tours.motion.heading import HeadingTracker
from lilymix.tours.motion.tracking import TRACKING_SIZE
from lilymix.tours.pipeline.frames_table import RoomModel, frames_table
from lilymix.tours.pipeline.motion_columns import motion_columns
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.stages import BOXES, FEATURES, FILTERS, MOTION, Columns, missing_stages
from lilymix.tours.settings import NO_DETECTOR
from lilymix.tours.tour import list_column, to_matrix
from lilymix.tours.video.frames import downscale, tracked_frames
from lilymix.tours.video.hashes import perceptual_hash
from lilymix.tours.video.letterbox import symmetric_letterbox
from lilymix.tours.video.sources import TourSource

THUMBNAIL_SIZE = 256  # the room model and the describer read these too
_THUMBNAIL_QUALITY = 70


class FrameLabeller:
    """A build's models. Each is loaded when a stage first needs it."""

    def __init__(
        self, resolved: ResolvedSettings, device: torch.device | None = None, action_model: StrPath | None = None
    ) -> None:
        self.resolved, self.device = resolved, device or default_device()
        self._action_model = resolved.settings.action_model or action_model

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

    def prepare(self, images: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
        """N images (H, W, 3) uint8 -> the same without bars, and (N,) why their pixels alone drop them."""
        reasons = np.array([pixel_drop_reason(image) for image in images], dtype=object)
        # A clip of another shape that was edited into the tour has letterbox bars of its own.
        return [
            image if reason else symmetric_letterbox(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).apply(image)
            for image, reason in zip(images, reasons, strict=True)
        ], reasons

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
) -> pa.Table:
    """The tour's rows of the frames config, without its id, and every stage's own columns.

    Args:
        finished: The columns of the stages that need not be redone.
    """
    columns = dict(finished or {})
    room_model = labeller.room_model  # first, while there is memory for its text tower
    if len(missing_stages(columns)) > 1:
        columns |= _read_video(source, labeller, columns, advance)
    return frames_table(columns, labeller.resolved, labeller.encoder, room_model)


def _read_video(
    source: TourSource, labeller: FrameLabeller, finished: Columns, advance: Callable[[int], object]
) -> Columns:
    settings, stages = labeller.resolved.settings, missing_stages(finished)
    tracker = (
        HeadingTracker(labeller.action_model, settings.field_of_view, settings.actions) if MOTION in stages else None
    )
    hashes: list[list[int]] = []  # by row
    counts: list[int] = []  # the rows for which each sampled frame is on screen

    def samples() -> Iterator[tuple[np.ndarray, int]]:
        for frame, count in tracked_frames(source, settings.fps, settings.folder_fps):
            hashes.extend([] for _ in range(count))
            if tracker:
                small = frame.rgb(TRACKING_SIZE)
                skipped = [(earlier.time, partial(earlier.rgb, TRACKING_SIZE)) for earlier in frame.skipped]
                tracker.add(small, frame.time, count > 0, skipped)
                if hashes and (value := perceptual_hash(small)) is not None:
                    hashes[-1].append(value)
            if count:
                counts.append(count)
                yield frame.rgb(), len(hashes) - count

    stored = None if FEATURES in stages else to_matrix(finished["features"])
    features: list[np.ndarray] = []
    filtered: list[tuple[Any, ...]] = []
    for batch in _read_ahead(samples()):
        if FEATURES in stages or FILTERS in stages:
            images, reasons = labeller.prepare([image for image, _ in batch])
            rows = [row for _, row in batch]
            features.append(labeller.encoder.embed(images).astype(np.float16) if stored is None else stored[rows])
        if FILTERS in stages:
            boxes = labeller.filter(images, features[-1], reasons)
            filtered += map(_filter_row, images, reasons, boxes)
        advance(len(batch))

    shown = np.repeat(np.arange(len(counts)), counts)
    columns = motion_columns(tracker.finish(), shown, hashes, settings.actions) if tracker else {}
    if FEATURES in stages:
        columns["features"] = list_column(np.concatenate(features)[shown])
    if FILTERS in stages:
        types = {"filter_reason": pa.string(), "boxes": BOXES, "thumbnail": pa.binary()}
        for (name, kind), values in zip(types.items(), zip(*filtered, strict=True), strict=True):
            columns[name] = pa.array(values, kind).take(shown)
    return columns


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


def _read_ahead(samples: Iterator[tuple[np.ndarray, int]]) -> Iterator[list[tuple[np.ndarray, int]]]:
    """Batches, with the next one being decoded while the caller works on this one."""

    def take() -> list[tuple[np.ndarray, int]]:
        return list(islice(samples, BATCH_SIZE))

    with ThreadPoolExecutor(max_workers=1) as decoder:
        upcoming = decoder.submit(take)
        while batch := upcoming.result():
            upcoming = decoder.submit(take)
            yield batch
