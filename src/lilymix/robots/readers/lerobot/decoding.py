"""Give each step its own frame of a video that may hold many episodes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from lilymix.errors import LilymixError
from lilymix.robots.limits import check_resolution
from lilymix.robots.readers.files import reading
from lilymix.robots.readers.frames import Codec, Frames, Size, Stretch

# Containers only: a playlist under a video's name would make FFmpeg open whatever files or addresses it lists.
_CONTAINERS = {"format_whitelist": "mov,mp4,matroska,webm,avi", "protocol_whitelist": "file"}
# Recorders often write a frame or two after the last step.
_SPARE_FRAMES = 2
_COPYABLE = ("h264", "hevc", "av1")  # what LeRobot reads and can edit


@dataclass(frozen=True)
class Clip:
    """The part of a video file that shows one episode, in seconds."""

    path: Path
    start: float = 0.0
    end: float | None = None
    limit: float = math.inf
    """Where the next episode starts."""


@dataclass(frozen=True)
class StepTimes:
    """What an episode's rows say about when they were recorded."""

    steps: int
    fps: float | None
    frame_index: np.ndarray | None = None
    timestamp: np.ndarray | None = None


def match_frames(times: np.ndarray, period: float, rows: StepTimes) -> np.ndarray | None:
    """Each row's frame, among frames shown at `times` (seconds into the clip); None if some row has none.

    Recorders write one frame for each row into a constant-rate video while their timestamps follow the wall clock, so
    counting is right wherever it is possible, and the nearest timestamp is not. Timestamps decide only where the video
    ran at its own rate.
    """
    if len(times) == rows.steps:
        return np.arange(rows.steps)
    if not len(times):
        return None
    seconds = rows.timestamp
    if seconds is None and rows.fps:
        seconds = (np.arange(rows.steps) if rows.frame_index is None else rows.frame_index) / rows.fps
    if seconds is not None and seconds[0] > times[-1] + period:
        seconds = seconds - seconds[0]  # a clock that did not start with the episode
    if rows.fps is None or abs(period * rows.fps - 1) < 0.05:
        numbered = rows.frame_index
        if numbered is not None and numbered[-1] >= rows.steps and numbered[0] >= 0 and numbered[-1] < len(times):
            return numbered  # rows were deleted and their frames were not
        if len(times) < rows.steps:
            return None
        fills_clip = seconds is not None and abs(seconds[-1] - times[-1]) <= _SPARE_FRAMES * period
        if len(times) <= rows.steps + _SPARE_FRAMES or not fills_clip:
            return np.arange(rows.steps)
    if seconds is None:
        return None
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, seconds - 1e-6)
    return nearest if (np.abs(times[nearest] - seconds) < period).all() and (np.diff(nearest) >= 0).all() else None


def open_video(path: Path) -> Any:
    return av.open(f"file:{path}", container_options=_CONTAINERS, metadata_errors="replace")


class VideoCursor:
    """One camera's place in its videos. Episodes read in order decode each file once."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._container: Any = None

    def open(self, path: Path) -> None:
        """List the frames of `path` from its packets, which decodes nothing."""
        if path == self.path:
            return
        self.close()
        with reading(path, "video", av.FFmpegError):
            self._container = open_video(path)
            if not self._container.streams.video:
                raise LilymixError(f"{path} has no video stream. Replace it, or pass --no_images.")
            self._stream = stream = self._container.streams.video[0]
            check_resolution((stream.height, stream.width), str(path))
            packets = [
                (packet.dts if packet.pts is None else packet.pts, packet.is_keyframe, packet.is_discard, packet.size)
                for packet in self._container.demux(stream)
                if packet.size
            ]
        table = np.array(packets, dtype=np.int64).reshape(-1, 4)
        pts, is_keyframe, _, self._sizes = table[table[:, 2] == 0].T
        order = np.argsort(pts, kind="stable")
        self._pts = pts[order]
        self.keyframes = np.flatnonzero(is_keyframe[order])
        self._places = np.argsort(order)
        """Where each packet's frame comes in the order of showing."""
        self._is_edited = len(pts) < len(table)
        # AVI stores no presentation times, so a frame's place can only be counted from the start.
        self._can_seek = self._container.format.name != "avi"
        self.times = (self._pts - self._pts[:1]) * float(stream.time_base)
        self.period = float(np.median(np.diff(self.times))) if len(pts) > 1 else 1 / float(stream.guessed_rate or 1)
        self._frames: Iterator[Any] | None = None
        self._position = -1
        self.path = path

    def frame(self, number: int) -> Any:
        assert self.path is not None
        with reading(self.path, "video", av.FFmpegError):
            keyframe = int(self.keyframes[: np.searchsorted(self.keyframes, number, "right")][-1:].sum())
            if self._frames is None or number < self._position or (self._can_seek and keyframe > self._position + 1):
                self._restart(keyframe if self._can_seek else 0)
            while self._position < number and (frame := next(self._frames or iter(()), None)) is not None:
                self._current = frame
                self._position = int(np.searchsorted(self._pts, frame.pts)) if self._can_seek else self._position + 1
        if self._position != number:
            raise LilymixError(
                f"{self.path} is a truncated or damaged video: frame {number} cannot be decoded. "
                "Copy or download it again, or pass --no_images."
            )
        return self._current

    def stretch(self, frames: range, within: range) -> Stretch | None:
        """The fewest packets that show `frames`, if they hold none that lies outside `within`."""
        context = self._stream.codec_context
        name = context.codec.canonical_name
        if self._is_edited or not self._can_seek or name not in _COPYABLE or context.format is None:
            return None
        places = self._places[within.start : within.stop] - within.start
        lateness = np.arange(len(places)) - places
        # After such a packet, every frame up to it has been decoded, and no later one.
        is_closed = np.maximum.accumulate(places) == np.arange(len(places))
        keyframes = self.keyframes[slice(*np.searchsorted(self.keyframes, (within.start, within.stop)))] - within.start
        if places.min() < 0 or keyframes[:1].tolist() != [0] or not is_closed[-1]:
            return None
        # In an open group of pictures, as HEVC's usually are, a key frame still depends on what came before.
        if name == "hevc" or lateness[keyframes].any():
            keyframes = keyframes[:1]
        start, last = frames[0] - within.start, frames[-1] - within.start
        first = int(keyframes[keyframes <= start][-1])
        stop = last + int(is_closed[last:].argmax()) + 1
        codec = Codec(name, context.format.name, (context.height, context.width), context.extradata or b"")
        first_pts = int(self._pts[within.start + first])
        assert self.path is not None
        size = int(self._sizes[within.start + first : within.start + stop].sum())
        return Stretch(self.path, codec, first_pts, stop - first, start - first, len(frames), int(lateness.max()), size)

    def _restart(self, keyframe: int) -> None:
        self._container.seek(int(self._pts[keyframe]) if keyframe else min(0, int(self._pts[0])), stream=self._stream)
        self._frames = self._container.decode(self._stream)
        self._position = -1

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        self.path = self._container = None


class VideoFrames(Frames):
    def __init__(self, cursor: VideoCursor, clip: Clip, rows: StepTimes, episode: int) -> None:
        self.where = str(clip.path)
        self.cursor, self.clip, self.rows, self.episode = cursor, clip, rows, episode

    def images(self, steps: Iterable[int], size: Size | None = None) -> Iterator[Image.Image]:
        return map(Image.fromarray, self.arrays(steps, size))

    def arrays(self, steps: Iterable[int], size: Size | None = None) -> Iterator[np.ndarray]:
        height, width = size or (None, None)
        scaler = av.video.reformatter.VideoReformatter()
        for frame in self.decoded(steps):
            yield scaler.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray()

    def decoded(self, steps: Iterable[int]) -> Iterator[Any]:
        """PyAV's frames, in the video's own pixel format."""
        numbers, _ = self._frame_numbers()
        return (self.cursor.frame(int(numbers[step])) for step in steps)

    def cheap_steps(self, steps: np.ndarray) -> np.ndarray:
        numbers, _ = self._frame_numbers()
        cheap = steps[np.isin(numbers[steps], self.cursor.keyframes)]
        return cheap if len(cheap) else steps[:1]

    def stretch(self, steps: np.ndarray) -> Stretch | None:
        """Frames of other episodes are never taken along, since those may be left out on purpose."""
        numbers, clip = self._frame_numbers()
        shown = numbers[steps]
        return self.cursor.stretch(range(shown[0], shown[-1] + 1), clip) if (np.diff(shown) == 1).all() else None

    def check(self) -> None:
        if self.clip.path.exists():  # it may still be on the Hub
            self._frame_numbers()

    def _frame_numbers(self) -> tuple[np.ndarray, range]:
        """Each step's frame in the file, and all the frames of the clip."""
        cursor, clip = self.cursor, self.clip
        cursor.open(clip.path)
        bounds = np.array([clip.start, clip.limit if clip.end is None else min(clip.end, clip.limit), clip.limit])
        first, stop, limit = np.searchsorted(cursor.times, bounds - cursor.period / 2)
        if limit - first == self.rows.steps or first + self.rows.steps == stop + 1 <= limit:
            stop = first + self.rows.steps  # the end is stale, or is the time of the last frame and not past it
        times = cursor.times[first:stop]
        numbers = match_frames(times - times[:1], cursor.period, self.rows)
        if numbers is None:
            raise LilymixError(
                f"{clip.path} has {len(times):,} frames for the {self.rows.steps:,} steps of episode {self.episode}, "
                "so some steps have no image; the video may be truncated. Replace it, or pass --no_images."
            )
        return first + numbers, range(first, stop)
