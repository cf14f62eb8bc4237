"""The video files of a dataset. Each is planned first, and then written by copying packets, in any free process."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import av
import numpy as np

from lilymix.errors import LilymixError
from lilymix.hub.output import replacing
from lilymix.robots.readers.files import reading
from lilymix.robots.readers.frames import Stretch
from lilymix.robots.readers.lerobot.decoding import open_video
from lilymix.sharing import shared_map
from lilymix.workers import batched

_JOB_FRAMES = 10_000  # shorter files are written together


@dataclass
class VideoFile:
    """An MP4 file of constant rate, which holds stretches of one codec."""

    name: str
    """Its path in the dataset."""
    delay: int
    """The most frames by which any of them is decoded after its place in the order of showing."""
    stretches: list[Stretch] = field(default_factory=list)
    frames: int = 0
    size: int = 0

    def add(self, stretch: Stretch) -> int:
        """Returns the number, in this file, of the frame that shows the stretch's first step."""
        first = self.frames + stretch.lead
        self.stretches.append(stretch)
        self.frames += stretch.packets
        self.size += stretch.size
        return first


def write_videos(files: Sequence[VideoFile], fps: float, folder: Path, num_proc: int | None) -> None:
    """Write those of the `files` that an earlier run did not finish in `folder`."""
    jobs = batched(files, attrgetter("frames"), _JOB_FRAMES)
    list(shared_map(partial(_write_files, fps, folder), jobs, num_proc, "Copying", "videos"))


def video_rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1001)


def _write_files(fps: float, folder: Path, files: list[VideoFile]) -> None:
    for file in files:
        if (path := folder / file.name).exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished, closing(_VideoWriter(unfinished, fps, file.delay)) as writer:
            for stretch in file.stretches:
                writer.add(stretch)


class _VideoWriter:
    def __init__(self, path: Path, fps: float, delay: int) -> None:
        self._frames = 0
        self._output = av.open(f"file:{path}", "w", "mp4")
        self._period, self._delay = 1 / video_rate(fps), delay
        self._stream: Any = None
        self._input: Any = None
        self._input_path: Path | None = None

    def add(self, stretch: Stretch) -> None:
        packets = self._read(stretch)
        if self._stream is None:
            self._stream = self._output.add_stream_from_template(self._input.streams.video[0], opaque=True)
            self._stream.time_base = self._period
        start = self._frames
        places = np.argsort(np.argsort([packet.pts for packet in packets])).tolist()
        for packet, place in zip(packets, places, strict=True):
            packet.stream, packet.time_base, packet.duration = self._stream, self._period, 1
            packet.pts = start + place
            packet.dts = self._frames - self._delay
            self._frames += 1
            self._output.mux_one(packet)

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
