"""Read a video file with PyAV: its frames in time order, and each one as a player would show it."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

from lilymix.errors import LilymixError
from lilymix.tours.video.hdr import HDR_TRANSFERS, tone_map
from lilymix.tours.video.letterbox import Crop
from lilymix.workers import cores_per_process

MAX_PIXELS = 8192 * 8192
MAX_SECONDS = 12 * 3600
# FFmpeg picks a reader by content. Playlists, which open other files and URLs, and its text renderer stay out.
_CONTAINERS = "mov,matroska,avi,asf,flv,mpeg,mpegts,mxf,ogg,gif,h264,hevc,ivf,mp3,wav,flac,aac"
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
# Camcorder and DVD files are joined end to end, each part with its own timestamps, and declare no length.
_CONCATENABLE = ("mpeg", "mpegts")
_MAX_GAP_SECONDS = 10  # in those formats a longer gap lies between two recordings
TOO_LARGE = "over the limit of 8192x8192 pixels"


class UnreadableVideo(LilymixError):
    """One tour cannot be read. A batch lists it and goes on."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} {cause}")
        self.cause = cause


class VideoFile:
    """An open video. Get one from `open_video`."""

    def __init__(self, path: Path, container: av.container.InputContainer) -> None:
        self.path, self._container = path, container
        streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not streams:
            kind = "only audio" if container.streams.audio else "no video"
            raise UnreadableVideo(path, f"holds {kind}. Download or export it again with the picture.")
        self._stream = max(streams, key=lambda s: s.width * s.height if s.codec_context else -1)
        if self._stream.codec_context is None:
            raise UnreadableVideo(path, "uses a codec that FFmpeg cannot decode. Convert it to H.264.")
        check_size(path, self._stream.width, self._stream.height)
        self._interval = 1 / float(self._stream.average_rate or self._stream.guessed_rate or 25)
        self.concatenable = container.format.name in _CONCATENABLE
        self._duration = self._declared = container.duration / av.time_base if container.duration else 0.0
        start = (container.start_time or 0) / av.time_base
        if "matroska" in container.format.name and 0 < start < self._duration:
            self._duration -= start  # what it declares is the time at which it ends
        if self.concatenable and self._duration > MAX_SECONDS:
            self._duration = self._counted_duration()
        check_duration(path, self._duration)
        self._stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        self._stream.thread_type = "AUTO"
        self._stream.thread_count = min(cores_per_process(), 8)
        self._pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        self._matrix: np.ndarray | None = None
        self._scalers: dict[tuple[str, int], VideoReformatter] = {}
        self._croppers: dict[tuple[int, int, str, Crop], Graph] = {}

    def frames(self) -> Iterator[tuple[float, float, av.VideoFrame]]:
        """Each frame with the times, in seconds from the first frame, at which it appears and is replaced."""
        shown, since, origin = None, 0.0, None
        max_gap = _MAX_GAP_SECONDS if self.concatenable else math.inf
        for frame in self._decode():
            time = since if shown is None else since + self._interval
            if frame.time is not None:
                # Joined recordings restart their timestamps.
                if origin is None or not -1 <= frame.time - origin - since <= max_gap:
                    origin = frame.time - time
                time = frame.time - origin
            check_duration(self.path, time)
            if shown is not None:
                if time <= since:
                    continue
                yield since, time, shown
            shown, since = frame, time
        if shown is None and not self._stream.width:  # FFmpeg forgets a size that it refuses
            raise UnreadableVideo(self.path, f"has frames {TOO_LARGE}, or damaged ones. Export it again, smaller.")
        if shown is None:
            raise UnreadableVideo(self.path, "holds no frame that can be decoded. Download or export it again.")
        lasts = float(shown.duration * shown.time_base) if shown.duration and shown.time_base else self._interval
        check_duration(self.path, since + lasts)
        yield since, since + lasts, shown

    def sample_frames(self, count: int) -> Iterator[av.VideoFrame]:
        """About `count` frames spread over the video, at a cost that does not grow with its length."""
        span = self._duration or 30
        times = [span * (index + 0.5) / count for index in range(count)]
        if span <= 30:  # a short clip may have a single key frame
            for _, until, frame in self.frames():
                if until > times[0]:
                    yield frame
                    if not (times := [time for time in times if time >= until]):
                        return
            return
        for time in times:
            try:
                self._container.seek(int(time * av.time_base) + (self._container.start_time or 0))
                frame = next(self._container.decode(self._stream), None)
            except av.FFmpegError:  # the full pass judges whether the damage matters
                continue
            if frame is not None:
                yield frame

    def stored_grey(self, frame: av.VideoFrame) -> np.ndarray:
        """(H, W) the frame as it is stored: at its full size, and not turned upright."""
        return self._convert(frame, frame.width, frame.height, "gray")

    def render(self, frame: av.VideoFrame, crop: Crop, pixel_format: str, long_side: int) -> np.ndarray:
        """The frame upright, with square pixels, no larger than `long_side`: (H, W, 3) "rgb24" or (H, W) "gray".

        `crop` is of the stored frame. It comes before the scaling, so that bars change no pixel of the picture.
        """
        picture = frame if crop == Crop() else self._cropped(frame, crop)
        width, height = picture.width * self._pixel_aspect, picture.height
        scale = min(1.0, long_side / max(width, height))
        image = self._convert(picture, max(1, round(width * scale)), max(1, round(height * scale)), pixel_format)
        if pixel_format == "rgb24" and frame.color_trc in HDR_TRANSFERS:
            image = tone_map(image, frame.color_trc)
        if self._matrix is None:
            stored = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = np.eye(3) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)
        return apply_display_matrix(image, self._matrix)

    def _convert(self, frame: av.VideoFrame, width: int, height: int, pixel_format: str) -> np.ndarray:
        scaler = self._scalers.setdefault((pixel_format, width), VideoReformatter())
        try:
            return scaler.reformat(frame, width, height, pixel_format, interpolation="AREA", threads=1).to_ndarray()
        except av.FFmpegError as error:
            cause = f"has colours that FFmpeg cannot convert ({error.strerror}). Convert it to H.264."
            raise UnreadableVideo(self.path, cause) from error

    def _cropped(self, frame: av.VideoFrame, crop: Crop) -> av.VideoFrame:
        key = frame.width, frame.height, frame.format.name, crop
        if key not in self._croppers:
            rows, columns = crop.slices(frame.height, frame.width)
            window = f"{columns.stop - columns.start}:{rows.stop - rows.start}:{columns.start}:{rows.start}:exact=1"
            graph = self._croppers[key] = Graph()
            graph.threads = 1
            source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=self._stream.time_base)
            graph.link_nodes(source, graph.add("crop", window), graph.add("buffersink")).configure()
        self._croppers[key].vpush(frame)
        return self._croppers[key].vpull()

    def packets(self) -> Iterator[av.Packet]:
        """The video stream's packets. After the last, raises `UnreadableVideo` if the file declares more."""
        # Matroska and ASF declare only the whole file's duration, and audio often outlasts the video.
        own = None if self._container.format.name == "asf" else self._stream.duration
        own_duration = own and float(own * self._stream.time_base)
        declared = 0 if self.concatenable else own_duration or self._declared
        end, cut_short = 0.0, False
        for packet in self._container.demux(self._stream) if own_duration else self._container.demux():
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((start + (packet.duration or 0)) * packet.time_base))
            if packet.size:
                cut_short = packet.is_corrupt
            if packet.stream is self._stream:
                yield packet
        if declared and end and end < declared - (0 if cut_short else 0.5 + self._interval):
            raise UnreadableVideo(
                self.path, f"is truncated: it stops at {end:.1f} s of {declared:.1f} s. Download or copy it again."
            )

    def _decode(self) -> Iterator[av.VideoFrame]:
        packets = damaged = 0
        for packet in self.packets():
            packets += 1
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                damaged += 1
        if damaged > max(2, 0.02 * packets):
            raise UnreadableVideo(
                self.path, f"is damaged: {damaged} of {packets} frames do not decode. Download or copy it again."
            )

    def _counted_duration(self) -> float:
        """The length by the number of packets, which are counted only as far as the limit."""
        with _open(self.path) as container:
            packets = container.demux(container.streams[self._stream.index])
            return sum(1 for _ in islice(packets, int(MAX_SECONDS / self._interval) + 2)) * self._interval


@contextmanager
def open_video(path: Path) -> Iterator[VideoFile]:
    """Open a video. Whatever goes wrong with the file, then or while it is read, raises `UnreadableVideo`."""
    with os_errors_as_unreadable(path), path.open("rb") as stream:
        if not stream.read(1):
            raise UnreadableVideo(path, "is empty. Download or copy it again.")
    try:
        with _open(path) as container:
            yield VideoFile(path, container)
    except av.FFmpegError as error:
        raise UnreadableVideo(
            path, f"is not a video, or is truncated or damaged ({error.strerror}). Check that it plays."
        ) from error


def check_not_truncated(path: Path) -> None:
    """Refuse a truncated video without decoding it, so that no run spends its time on the part that plays."""
    with open_video(path) as video:
        if not video.concatenable:  # those declare no length to fall short of
            deque(video.packets(), maxlen=0)


def _open(path: Path) -> av.container.InputContainer:
    return av.open(f"file:{path}", options=_OPTIONS, metadata_errors="replace")


def apply_display_matrix(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply a (3, 3) display matrix, which sends a pixel (x, y) to (ax + cy, bx + dy), mirroring included."""
    (a, b), (c, d) = matrix[:2, :2].tolist()
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableVideo(path, f"is {width}x{height}, {TOO_LARGE}. Scale it down.")


def check_duration(path: Path, seconds: float, way_out: str = "Split it.") -> None:
    if seconds > MAX_SECONDS:
        raise UnreadableVideo(path, f"is longer than the limit of {MAX_SECONDS // 3600} hours. {way_out}")


@contextmanager
def os_errors_as_unreadable(path: Path) -> Iterator[None]:
    """Turn what the file system refuses, in a video file or a folder of frames, into `UnreadableVideo`."""
    try:
        yield
    except OSError as error:
        raise UnreadableVideo(path, f"cannot be opened: {error.strerror}.") from error
