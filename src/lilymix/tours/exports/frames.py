"""Decode the frames of a video's episodes again, and check that they are the ones that the build saw."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import cv2

from lilymix.tours.video.decoding import UnreadableVideo
from lilymix.tours.video.frames import tracked_frames
from lilymix.tours.video.hashes import NEAR_BITS, perceptual_hash
from lilymix.tours.video.letterbox import symmetric_letterbox
from lilymix.tours.video.sources import TourSource

JPEG_QUALITY = 90


@dataclass(frozen=True)
class FrameJob:
    """One video's frames. Its `folder` exists only once it is whole."""

    source: TourSource
    rows: frozenset[int]
    hashes: dict[int, int]
    folder: Path


def frame_name(row: int) -> str:
    return f"frame_{row}.jpg"


def write_frames(fps: float, folder_fps: float | None, long_side: int, job: FrameJob) -> str | None:
    """Fill the job's folder with JPEG files, or say what is wrong with the video."""
    if job.folder.exists():
        return None
    unfinished = job.folder.with_suffix(".part")
    unfinished.mkdir(parents=True, exist_ok=True)
    try:
        _decode(fps, folder_fps, long_side, job, unfinished)
    except UnreadableVideo as error:
        shutil.rmtree(unfinished)
        return str(error)
    unfinished.rename(job.folder)
    return None


def _decode(fps: float, folder_fps: float | None, long_side: int, job: FrameJob, folder: Path) -> None:
    changed, end, last = "is not the video that the dataset was built from", 0, max(job.rows)
    for frame, count in tracked_frames(job.source, fps, folder_fps):
        start, end = end, end + count
        if rows := job.rows.intersection(range(start, end)):
            image = frame.rgb(long_side)
            # A frame that is held for several rows has its hash in the last.
            if end - 1 in job.hashes and (job.hashes[end - 1] ^ (perceptual_hash(image) or 0)).bit_count() > NEAR_BITS:
                raise UnreadableVideo(job.source.path, f"{changed}: it shows something else at {frame.time:.0f} s.")
            image = symmetric_letterbox(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).apply(image)
            jpeg = cv2.imencode(
                ".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
            )[1]
            for row in rows:
                (folder / frame_name(row)).write_bytes(jpeg)
        if end > last:
            return
    raise UnreadableVideo(job.source.path, f"{changed}: it ends after {end / fps:.0f} s.")
