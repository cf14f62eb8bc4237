"""Label one tour in a single pass: decode and track on one thread while the image models run on another."""

import io
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import IO

import cv2
import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.encoder import BATCH_SIZE, ImageEncoder, entropy_bits
from lilymix.tours.labels.filters import PERSON, drop_frames_with_people, drop_non_rooms, pixel_drop_reason
from lilymix.tours.labels.person_detector import PersonDetector
from lilymix.tours.labels.rooms import find_visits
from lilymix.tours.labels.scenes import SceneClassifier, scene_probabilities
from lilymix.tours.labels.visit_merging import merge_panned_visits, merge_short_visits
from lilymix.tours.motion.heading import HeadingTrack, HeadingTracker
from lilymix.tours.motion.tracking import TRACKING_SIZE
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.schema import FRAMES_FEATURES, HASHES, MODEL, TRACKING, UNKNOWN
from lilymix.tours.settings import NO_DETECTOR
from lilymix.tours.tour import Tour
from lilymix.tours.video.frames import downscale, tracked_frames
from lilymix.tours.video.hashes import perceptual_hash
from lilymix.tours.video.letterbox import symmetric_letterbox
from lilymix.tours.video.sources import TourSource

THUMBNAIL_SIZE = 176


@dataclass(frozen=True)
class FrameLabels:
    """The image models' outputs for N frames, before any smoothing over time."""

    drop_reasons: np.ndarray  # (N,) of str or None
    features: np.ndarray  # (N, F) float16
    room_probs: np.ndarray  # (N, rooms) float16
    object_probs: np.ndarray  # (N, objects) float16
    entropy: np.ndarray  # (N,)


class FrameLabeller:
    """The encoder and the filters."""

    def __init__(
        self, resolved: ResolvedSettings, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        self.resolved, settings = resolved, resolved.settings
        self.encoder = ImageEncoder(resolved.encoder, device, dtype)
        self.detector = None if settings.detector == NO_DETECTOR else PersonDetector(settings.detector, device, dtype)
        self.scenes = (
            SceneClassifier(settings.scene_model, resolved.outdoor_classes, device) if settings.scene_model else None
        )

    def label(self, images: list[np.ndarray]) -> FrameLabels:
        """N images (H, W, 3) uint8."""
        resolved, settings = self.resolved, self.resolved.settings
        reasons = np.array([pixel_drop_reason(image) for image in images], dtype=object)
        # A clip of another shape that was edited into the tour has letterbox bars of its own.
        images = [
            image if reason else symmetric_letterbox(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).apply(image)
            for image, reason in zip(images, reasons, strict=True)
        ]
        features = self.encoder.embed(images)
        outdoor, graphic = scene_probabilities(self.encoder, features, resolved.rooms.labels)
        if self.scenes:
            outdoor = self.scenes.outdoor_probability(images)
        drop_non_rooms(reasons, graphic, outdoor, settings.outdoor_threshold)
        if self.detector:
            drop_frames_with_people(reasons, images, self.detector, settings.person_threshold)
        room_probs = self.encoder.probabilities(features, resolved.rooms.labels)
        object_probs = self.encoder.probabilities(features, resolved.objects.labels)
        return FrameLabels(
            drop_reasons=reasons,
            features=features.astype(np.float16),
            room_probs=room_probs.astype(np.float16),
            object_probs=object_probs.astype(np.float16),
            entropy=entropy_bits(room_probs),
        )


def label_tour(
    source: TourSource,
    labeller: FrameLabeller,
    action_model: InverseActionModel,
    advance: Callable[[int], object] = lambda frames: None,
) -> pa.Table:
    """The tour's rows of the frames config, and a `thumbnail` column that is filled at each visit's key frame."""
    settings = labeller.resolved.settings
    tracker = HeadingTracker(action_model, field_of_view=settings.field_of_view, actions=settings.actions)
    hashes: list[list[int]] = []  # by row

    def samples() -> Iterator[tuple[np.ndarray, int]]:
        for frame, count in tracked_frames(source, settings.fps, settings.folder_fps):
            small = frame.rgb(TRACKING_SIZE)
            tracker.add(small, frame.time, count > 0)
            hashes.extend([] for _ in range(count))
            if hashes and (value := perceptual_hash(small)) is not None:
                hashes[-1].append(value)
            if count:
                yield frame.rgb(), count

    batches, counts, spans = [], [], []
    # Which frames are key frames is known only at the end, so all thumbnails wait on disk.
    with tempfile.TemporaryFile() as spool:
        for batch in _read_ahead(samples()):
            batches.append(labeller.label([image for image, _ in batch]))
            for image, count in batch:
                counts.append(count)
                spans.append((spool.tell(), spool.write(_thumbnail(image))))
            advance(sum(count for _, count in batch))
        shown = np.repeat(np.arange(len(counts)), counts)
        table = frames_table(source.video_id, batches, tracker.finish(), shown, hashes, labeller.resolved)
        thumbnails: list[bytes | None] = [None] * len(shown)
        for row in (visit.key for visit in Tour.from_table(table).visits):
            thumbnails[row] = _as_webp(spool, *spans[shown[row]])
    return table.append_column("thumbnail", pa.array(thumbnails, pa.binary()))


def frames_table(
    video_id: str,
    batches: list[FrameLabels],
    track: HeadingTrack,
    shown: np.ndarray,
    hashes: list[list[int]],
    resolved: ResolvedSettings,
) -> pa.Table:
    """Join labels and headings, which are per distinct frame, into rows. `shown` (T,) is each row's frame."""
    settings = resolved.settings
    labels = FrameLabels(
        *(np.concatenate(parts)[shown] for parts in zip(*(vars(b).values() for b in batches), strict=True))
    )
    stretch_ids = np.asarray(track.stretch_ids)[shown]
    kept = ~labels.drop_reasons.astype(bool)
    # While one frame stays on screen, the camera is known not to turn.
    held = np.diff(shown, prepend=-1) == 0
    sources = np.where(held, MODEL if settings.actions == "model" else TRACKING, np.array(track.sources)[shown])
    headings, fps = track.headings[shown], settings.fps
    visits = find_visits(labels.room_probs, kept, stretch_ids, fps, resolved.rooms)
    visits = merge_panned_visits(visits, headings, stretch_ids, fps, resolved.rooms)
    visits = merge_short_visits(
        visits, labels.room_probs, headings, sources != UNKNOWN, stretch_ids, fps, resolved.rooms
    )
    columns = {
        "video_id": [video_id] * len(shown),
        "timestamp": np.arange(len(shown)) / settings.fps,
        "drop_reason": labels.drop_reasons.tolist(),
        "room": pa.array(np.array(resolved.rooms.labels)[visits.labels], mask=~kept),
        "object": pa.array(np.array(resolved.objects.labels)[_best_object(labels, resolved)]),
        "entropy": labels.entropy.astype(np.float32),
        "heading": headings.astype(np.float32),
        "heading_source": sources.tolist(),
        "features": _list_column(labels.features),
        "room_probs": _list_column(labels.room_probs),
        "object_probs": _list_column(labels.object_probs),
        "visit_id": pa.array(visits.ids.astype(np.int32), mask=~kept),
        "stretch_id": stretch_ids.astype(np.int32),
        HASHES: hashes,
    }
    return pa.table(columns, schema=FRAMES_FEATURES.arrow_schema)


def _best_object(labels: FrameLabels, resolved: ResolvedSettings) -> np.ndarray:
    """(T,) the likeliest object. An instruction must not speak of a person whom the detector ruled out."""
    probabilities = labels.object_probs.copy()
    if resolved.settings.detector != NO_DETECTOR:
        people = [label.lower() == PERSON for label in resolved.objects.labels]
        probabilities[np.outer(~labels.drop_reasons.astype(bool), people)] = -1
    return probabilities.argmax(axis=1)


def _read_ahead(samples: Iterator[tuple[np.ndarray, int]]) -> Iterator[list[tuple[np.ndarray, int]]]:
    """Batches, with the next one being decoded while the caller works on this one."""

    def take() -> list[tuple[np.ndarray, int]]:
        return list(islice(samples, BATCH_SIZE))

    with ThreadPoolExecutor(max_workers=1) as decoder:
        upcoming = decoder.submit(take)
        while batch := upcoming.result():
            upcoming = decoder.submit(take)
            yield batch


def _thumbnail(image: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", downscale(image, THUMBNAIL_SIZE)[..., ::-1])[1].tobytes()


def _as_webp(spool: IO[bytes], start: int, size: int) -> bytes:
    """WebP keeps the report small, but is too slow to make of every frame."""
    spool.seek(start)
    packed = io.BytesIO()
    Image.open(io.BytesIO(spool.read(size))).save(packed, "WEBP", quality=60)
    return packed.getvalue()


def _list_column(matrix: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel())
