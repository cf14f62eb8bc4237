"""Video is written by copying packets. A camera whose own packets will not do is first encoded into parts."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from tqdm.auto import tqdm

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.robots.readers.files import reading
from lilymix.robots.readers.frames import Frames, Size, Stretch
from lilymix.robots.readers.lerobot.decoding import VideoCursor, VideoFrames, open_video
from lilymix.robots.readers.lerobot.metadata import is_depth_map
from lilymix.robots.writer.cuts import Cut, in_batches, read_cuts
from lilymix.robots.writer.layout import Layout
from lilymix.robots.writer.survey import SourceSurvey
from lilymix.workers import ordered_map

# Training reads frames at random, so every second one is a key frame, as in LeRobot's own videos.
ENCODER = "libx264"
ENCODER_OPTIONS = {"crf": "18", "preset": "veryfast", "g": "2", "bf": "0", "threads": "1", "forced-idr": "1"}
# x264's AVX-512 code reads uninitialised memory, so that the same frames would give other bytes from run to run.
ENCODER_OPTIONS["x264-params"] = "cpu-independent=1"
_DEPTH_ENCODER = "libx265"
_DEPTH_OPTIONS = {"x265-params": "lossless=1:keyint=2:bframes=0:open-gop=0:log-level=none", "forced-idr": "1"}
PART_STEPS = 1_500
_PLAIN_COLOURS = (2, 5, 6)  # FFmpeg's numbers for "unspecified" and for BT.601, which players take it to mean
_FULL_RANGE = 2


def find_stretches(
    layout: Layout, surveys: Sequence[SourceSurvey], work: Path, num_proc: int | None
) -> dict[Cut, dict[str, Stretch]]:
    """Where each cut's frames lie as packets, in its source or in a part under `work`. Finished parts are reused."""
    stretches: dict[Cut, dict[str, Stretch]] = {}
    for survey in surveys:
        for cut, footage in zip(survey.cuts, survey.footage, strict=True):
            stretches[cut] = {key: f.stretch for key in layout.copied if (f := footage[key]) and f.stretch}
    encoded = [key for key in layout.videos if key not in layout.copied]
    batches = [(s, batch) for s in surveys for batch in in_batches(s.cuts, PART_STEPS)] if encoded else []
    parts = [(batch, key, survey.cameras[key]) for survey, batch in batches for key in encoded]
    results = ordered_map(partial(encode_part, layout, work), parts, num_proc)
    total = sum(cut.steps for batch, _, _ in parts for cut in batch)
    with tqdm(total=total, desc="Encoding", unit=" frames", disable=None if parts else True) as progress:
        for (batch, key, _), result in zip(parts, results, strict=True):
            for cut, stretch in zip(batch, result, strict=True):
                stretches[cut][key] = stretch
                progress.update(cut.steps)
    return stretches


def encode_part(layout: Layout, work: Path, part: tuple[list[Cut], str, str]) -> list[Stretch]:
    """Encode one camera of some cuts, given with its written key and the source's. Each cut starts a key frame."""
    cuts, key, camera = part
    source, size = cuts[0].source, layout.videos[key]
    listed = [(cut.ref.label, cut.ranges) for cut in cuts]
    path = work / f"{digest(source.fingerprint, camera, size, layout.fps, listed, ENCODER_OPTIONS)}.mp4"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        is_depth = is_depth_map(source.reader.declared.get(camera, {}))
        episodes = (episode for _, episode in read_cuts(cuts, [camera], all_columns=False))
        clips = (_pictures(episode.cameras[camera], episode.kept, size, is_depth) for episode in episodes)
        unfinished = path.with_suffix(f".{os.getpid()}.part")
        with unfinished.open("wb") as file:
            _encode(clips, file, layout.fps, is_depth)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    with closing(VideoCursor()) as cursor:
        cursor.open(path)
        ends = np.cumsum([cut.steps for cut in cuts]).tolist()
        spans = [range(end - cut.steps, end) for cut, end in zip(cuts, ends, strict=True)]
        return [stretch for span in spans if (stretch := cursor.stretch(span, span))]


def _pictures(frames: Frames, steps: np.ndarray, size: Size, is_depth: bool) -> Iterator[Any]:
    """Decoded video goes to the encoder as it is where it can, since the way through RGB costs time and colour."""
    pixel_format = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"  # H.264 halves only even sides
    if isinstance(frames, VideoFrames):
        (first,) = frames.decoded(steps[:1])
        is_plain = first.colorspace in _PLAIN_COLOURS and first.color_range != _FULL_RANGE
        if is_depth or (is_plain and (first.format.name, first.height, first.width) == (pixel_format, *size)):
            return frames.decoded(steps)
    images = (av.VideoFrame.from_ndarray(image, "rgb24") for image in frames.arrays(steps, size))
    converter = av.video.reformatter.VideoReformatter()
    return (converter.reformat(image, format=pixel_format) for image in images)


def _encode(clips: Iterator[Iterator[Any]], file: Any, fps: float, is_depth: bool) -> None:
    kinds = av.video.frame.PictureType
    with av.open(file, "w", "mp4") as container:
        encoder, options = (_DEPTH_ENCODER, _DEPTH_OPTIONS) if is_depth else (ENCODER, ENCODER_OPTIONS)
        stream: Any = container.add_stream(encoder, _rate(fps), options)
        pictures = ((step, picture) for clip in clips for step, picture in enumerate(clip))
        for number, (step, picture) in enumerate(pictures):
            if not number:
                stream.height, stream.width, stream.pix_fmt = picture.height, picture.width, picture.format.name
            picture.pts, picture.time_base = number, 1 / _rate(fps)
            picture.pict_type = kinds.NONE if step else kinds.I
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


class VideoFile:
    """An MP4 file of constant rate, to which stretches of one codec are added without decoding them.

    Args:
        delay: The most frames by which any of them is decoded after its place in the order of showing.
    """

    def __init__(self, path: Path, fps: float, delay: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.frames = self.bytes = 0
        self._output = av.open(f"file:{path}", "w", "mp4")
        self._period, self._delay = 1 / _rate(fps), delay
        self._stream: Any = None
        self._input: Any = None
        self._input_path: Path | None = None

    def add(self, stretch: Stretch) -> int:
        """Returns the number, in this file, of the frame that shows the stretch's first step."""
        packets = self._read(stretch)
        if self._stream is None:
            self._stream = self._output.add_stream_from_template(self._input.streams.video[0], opaque=True)
            self._stream.time_base = self._period
        start = self.frames
        places = np.argsort(np.argsort([packet.pts for packet in packets])).tolist()
        for packet, place in zip(packets, places, strict=True):
            packet.stream, packet.time_base, packet.duration = self._stream, self._period, 1
            packet.pts = start + place
            packet.dts = self.frames - self._delay
            self.frames += 1
            self.bytes += packet.size
            self._output.mux_one(packet)
        return start + stretch.lead

    def _read(self, stretch: Stretch) -> list[Any]:
        packets: list[Any] = []
        with reading(stretch.path, "video", av.FFmpegError):
            if stretch.path != self._input_path:
                self._close_input()
                self._input, self._input_path = open_video(stretch.path), stretch.path
            video = self._input.streams.video[0]
            self._input.seek(stretch.first_pts, stream=video)
            for packet in self._input.demux(video):
                if packet.size and (packets or packet.pts == stretch.first_pts):
                    packets.append(packet)
                if len(packets) == stretch.packets:
                    return packets
        raise LilymixError(f"{stretch.path} changed while it was read. Run the command again.")

    def _close_input(self) -> None:
        if self._input is not None:
            self._input.close()

    def close(self) -> None:
        self._close_input()
        self._output.close()


def _rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1001)
