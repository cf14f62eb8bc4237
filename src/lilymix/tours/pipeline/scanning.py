"""The part of labelling that needs only a core: one pass over a tour that decodes it and tracks the camera."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import pyarrow as pa

from lilymix.tours.encoder import BATCH_SIZE
from lilymix.tours.labels.filters import pixel_drop_reason
from lilymix.tours.motion.heading import HeadingTracker
from lilymix.tours.motion.matching import Matcher
from lilymix.tours.motion.tracking import TRACKING_SIZE
from lilymix.tours.pipeline.motion_columns import motion_columns
from lilymix.tours.pipeline.stages import Columns
from lilymix.tours.schema import CROP_HASHES, HASHES
from lilymix.tours.settings import TourSettings
from lilymix.tours.video.frames import tracked_frames
from lilymix.tours.video.hashes import crop_hashes, perceptual_hash
from lilymix.tours.video.letterbox import symmetric_letterbox
from lilymix.tours.video.sources import TourSource


@dataclass(frozen=True)
class SampledFrames:
    """One batch for the image models. It holds frames of one video only, so that no row depends on another video."""

    images: list[np.ndarray]  # empty if they were not asked for
    reasons: np.ndarray  # (N,) from `prepare`
    rows: list[int]  # the first row that shows each frame


@dataclass(frozen=True)
class ScanResult:
    shown: np.ndarray  # (rows,) the sampled frame that is on screen
    motion: Columns


Scan = Iterator[SampledFrames | ScanResult]
Scanner = Callable[[TourSource, TourSettings, Matcher | None, bool], Scan]


def prepare(images: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """N images (H, W, 3) uint8 -> the same without bars, and (N,) why their pixels alone drop them."""
    reasons = np.array([pixel_drop_reason(image) for image in images], dtype=object)
    # A clip of another shape that was edited into the tour has letterbox bars too.
    return [
        image if reason else symmetric_letterbox(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).apply(image)
        for image, reason in zip(images, reasons, strict=True)
    ], reasons


def scan_tour(source: TourSource, settings: TourSettings, matcher: Matcher | None, with_images: bool) -> Scan:
    """Batches of the sampled frames, and last the result. Without a `matcher`, the camera is not tracked."""
    tracker = HeadingTracker(matcher, settings.field_of_view, settings.actions) if matcher else None
    hashes: list[list[int]] = []  # by row
    cropped: list[list[int]] = []
    counts: list[int] = []  # the rows for which each sampled frame is on screen
    rows: list[int] = []
    images: list[np.ndarray] = []
    for frame, count in tracked_frames(source, settings.fps, settings.folder_fps):
        hashes.extend([] for _ in range(count))
        if tracker:
            small = frame.rgb(TRACKING_SIZE)
            skipped = [(earlier.time, partial(earlier.rgb, TRACKING_SIZE)) for earlier in frame.skipped]
            tracker.add(small, frame.time, count > 0, skipped)
            if hashes and (value := perceptual_hash(small)) is not None:
                hashes[-1].append(value)
            if count:
                cropped += [crop_hashes(small)] * count
        if count:
            counts.append(count)
            rows.append(len(hashes) - count)
            if with_images:
                images.append(frame.rgb())
        if len(rows) == BATCH_SIZE:
            yield SampledFrames(*prepare(images), rows)
            rows, images = [], []
    if rows:
        yield SampledFrames(*prepare(images), rows)
    shown = np.repeat(np.arange(len(counts)), counts)
    columns = {}
    if tracker:
        columns = motion_columns(tracker.finish(), shown, settings.actions)
        columns[HASHES] = pa.array(hashes, pa.list_(pa.uint64()))
        columns[CROP_HASHES] = pa.array(cropped, pa.list_(pa.uint64()))
    yield ScanResult(shown, columns)
