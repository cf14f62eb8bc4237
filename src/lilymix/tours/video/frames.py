"""One pass over a tour, video or frame folder alike, as upright frames without letterbox bars."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from lilymix.tours.video.decoding import (
    TOO_LARGE,
    UnreadableVideo,
    check_duration,
    check_size,
    open_video,
    os_errors_as_unreadable,
)
from lilymix.tours.video.letterbox import Crop, common_letterbox
from lilymix.tours.video.sources import HEIF_SUFFIXES, TourSource, find_parallel_series
from lilymix.tours.video.spherical import FLATTEN, is_spherical

LONG_SIDE = 640
TRACKING_FPS = 5
_MAX_SKIPPED_FPS, _MAX_SKIPPED = 30, 8
_LETTERBOX_SAMPLES = 9
_SMALLEST_SIDE = 16
_TIME_TOLERANCE = 2e-3  # seconds; containers round timestamps to the millisecond

_Render = Callable[[str, int], np.ndarray]


@dataclass(frozen=True)
class Frame:
    """A decoded frame. Its pixels are converted only when asked for, straight to the size that is needed.

    `time` is when it appears, in seconds. `ticks` are the k for which it is on screen at k / rate: several for a
    slide that is held, and over a whole tour every k from 0 exactly once. `skipped` are the frames since the previous
    one that are on screen at no tick, up to 30 a second.
    """

    time: float
    ticks: range
    _render: _Render
    skipped: tuple["Frame", ...] = ()

    def rgb(self, long_side: int = LONG_SIDE) -> np.ndarray:
        """(H, W, 3) uint8, no larger than `long_side`."""
        return np.ascontiguousarray(self._render("rgb24", long_side))


def read_frames(source: TourSource, rate: float, folder_fps: float | None = None) -> Iterator[Frame]:
    """The frames on screen at 0, 1 / rate, 2 / rate, ... seconds, each once. Memory does not grow with the length.

    A folder's images are `1 / folder_fps` seconds apart; by default `1 / rate`, so that each is used. Raises
    `UnreadableVideo`, for a truncated file only on reaching its end.
    """
    shown = _folder_frames(source, folder_fps or rate) if source.is_folder else _video(source.path)
    skipped: deque[Frame] = deque(maxlen=_MAX_SKIPPED)
    for since, until, render in shown:
        if ticks := _ticks(since, until, rate):
            yield Frame(since, ticks, render, tuple(skipped))
            skipped.clear()
        elif _ticks(since, until, _MAX_SKIPPED_FPS):
            skipped.append(Frame(since, ticks, render))


def tracked_frames(
    source: TourSource, fps: float = 1.0, folder_fps: float | None = None
) -> Iterator[tuple[Frame, int]]:
    """Frames at the multiple of `fps` nearest to 5 a second, each with how many samples at `fps` it is shown for."""
    per_sample = max(1, round(TRACKING_FPS / fps))
    for frame in read_frames(source, fps * per_sample, folder_fps or fps):
        yield frame, sum(tick % per_sample == 0 for tick in frame.ticks)


def downscale(image: np.ndarray, long_side: int) -> np.ndarray:
    """(H, W, ...) -> a contiguous image no larger than `long_side`."""
    height, width = image.shape[:2]
    scale = long_side / max(height, width)
    image = np.ascontiguousarray(image)
    if scale >= 1:
        return image
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _ticks(since: float, until: float, rate: float) -> range:
    return range(*(max(0, math.ceil((time - _TIME_TOLERANCE) * rate)) for time in (since, until)))


def _probe_video(path: Path) -> Crop:
    """The video's bars. A picture that is too small, or is a panorama, is refused."""
    with open_video(path) as video:
        samples = list(video.sample_frames(_LETTERBOX_SAMPLES))
        crop = common_letterbox(map(video.stored_grey, samples))
        pictures = [_check_min_size(path, video.render(frame, crop, "gray", LONG_SIDE)) for frame in samples]
    _check_not_spherical(path, pictures)
    return crop


def _video(path: Path) -> Iterator[tuple[float, float, _Render]]:
    crop = _probe_video(path)
    with open_video(path) as video:
        for since, until, frame in video.frames():
            yield since, until, partial(video.render, frame, crop)


def _folder_frames(source: TourSource, fps: float) -> Iterator[tuple[float, float, _Render]]:
    with os_errors_as_unreadable(source.path):
        files = source.files()
    if not files:
        raise UnreadableVideo(source.path, "holds no frames.")
    if pair := find_parallel_series(files):
        cause = f"has several images of each moment, as {pair[0].name} and {pair[1].name}. Keep one series there."
        raise UnreadableVideo(source.path, cause)
    check_duration(source.path, len(files) / fps, "Give the rate of its frames as --folder_fps, or split it.")
    sampled = files[:: math.ceil(len(files) / _LETTERBOX_SAMPLES)]
    samples = [_render_image(file, Crop(), "gray", LONG_SIDE) for file in sampled]
    crop = common_letterbox(samples) if len({sample.shape for sample in samples}) == 1 else Crop()
    _check_not_spherical(source.path, map(crop.apply, samples))
    for index, file in enumerate(files):
        yield index / fps, (index + 1) / fps, partial(_render_image, file, crop)


def _render_image(file: Path, crop: Crop, pixel_format: str, long_side: int) -> np.ndarray:
    if file.suffix.lower() in HEIF_SUFFIXES:
        raise UnreadableVideo(file.parent, f"has a frame, {file.name}, in HEIF, which is not read. Export it as JPEG.")
    try:
        with Image.open(file) as stored:
            check_size(file, *stored.size)
            side = math.ceil(long_side / min(1 - crop.top - crop.bottom, 1 - crop.left - crop.right))
            stored.draft("RGB", (side, side))
            mode = "RGB" if pixel_format == "rgb24" else "L"
            if stored.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it
                pixels = (np.asarray(stored) >> 8).astype(np.uint8)
            else:
                pixels = np.asarray(stored.convert(mode))
            # Only the orientation is carried over: turning `stored` rewrites all its tags, and fails on a mistyped one.
            image = Image.fromarray(pixels)
            image.getexif()[ExifTags.Base.Orientation] = stored.getexif().get(ExifTags.Base.Orientation, 1)
            pixels = np.array(ImageOps.exif_transpose(image).convert(mode))
    except UnreadableVideo as error:
        raise UnreadableVideo(file.parent, f"has a frame, {file.name}, that {error.cause}") from error
    except Image.DecompressionBombError as error:
        raise UnreadableVideo(file.parent, f"has a frame, {file.name}, {TOO_LARGE}. Scale it down.") from error
    except Exception as error:  # each of Pillow's readers fails in its own way
        cause = f"has a frame, {file.name}, that is damaged or not an image. Replace or remove it."
        raise UnreadableVideo(file.parent, cause) from error
    return _check_min_size(file.parent, downscale(crop.apply(pixels), long_side))


def _check_not_spherical(path: Path, samples: Iterable[np.ndarray]) -> None:
    if is_spherical(samples):
        raise UnreadableVideo(
            path,
            "is a 360-degree panorama, which does not show where a walker looks. Export a flat view from it, as with "
            f"ffmpeg's `-vf {FLATTEN}`.",
        )


def _check_min_size(path: Path, image: np.ndarray) -> np.ndarray:
    if min(image.shape[:2]) < _SMALLEST_SIDE:
        raise UnreadableVideo(path, f"has frames too small or narrow to show a room (under {_SMALLEST_SIDE} pixels).")
    return image
