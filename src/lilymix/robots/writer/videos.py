"""Video is written by copying packets. A camera whose own packets will not do is first encoded into parts."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from lilymix.fingerprints import digest
from lilymix.hub.output import replacing
from lilymix.robots.readers.frames import Frames, Size, Stretch
from lilymix.robots.readers.lerobot.decoding import VideoCursor, VideoFrames
from lilymix.robots.readers.lerobot.metadata import is_depth_map
from lilymix.robots.writer.cuts import Cut, in_batches, read_cuts
from lilymix.robots.writer.layout import Layout
from lilymix.robots.writer.survey import SourceSurvey
from lilymix.robots.writer.video_files import video_rate
from lilymix.sharing import shared_map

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
    results = shared_map(partial(encode_part, layout, work), parts, num_proc, "Encoding", "frames", _count_frames)
    for (batch, key, _), result in zip(parts, results, strict=True):
        for cut, stretch in zip(batch, result, strict=True):
            stretches[cut][key] = stretch
    return stretches


def _count_frames(part: tuple[list[Cut], str, str]) -> int:
    return sum(cut.steps for cut in part[0])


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
        with replacing(path) as unfinished, unfinished.open("wb") as file:
            _encode(clips, file, layout.fps, is_depth)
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
        stream: Any = container.add_stream(encoder, video_rate(fps), options)
        pictures = ((step, picture) for clip in clips for step, picture in enumerate(clip))
        for number, (step, picture) in enumerate(pictures):
            if not number:
                stream.height, stream.width, stream.pix_fmt = picture.height, picture.width, picture.format.name
            picture.pts, picture.time_base = number, 1 / video_rate(fps)
            picture.pict_type = kinds.NONE if step else kinds.I
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
