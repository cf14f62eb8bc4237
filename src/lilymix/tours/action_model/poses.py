"""Camera poses that come with a video, as true headings for the inverse action model."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError
from lilymix.textfiles import StrPath, read_text
from lilymix.tours.action_model.examples import Window
from lilymix.tours.motion.geometry import pose_headings
from lilymix.tours.video.decoding import open_video
from lilymix.tours.video.sources import TourSource

_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A or #DIV/0! is a faulty cell
_FORMAT = "Each line is one frame's camera-to-world matrix, row by row: 16 numbers, or the first 12."


def read_headings(path: StrPath) -> np.ndarray:
    """A pose file's headings (N,) in degrees, right positive; NaN where the pose is not finite, as when it was lost."""
    rows = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        cells = _COMMENT.split(line)[0].replace('"', "")
        # A spreadsheet that writes decimal commas puts semicolons between its cells.
        words = (cells.replace(",", ".").replace(";", " ") if ";" in cells else cells.replace(",", " ")).split()
        if not words:
            continue
        if len(words) not in (12, 16):
            raise LilymixError(f"{path}: line {number} has {len(words)} values. {_FORMAT}")
        try:
            rows.append([float(word) for word in words[:12]])
        except ValueError as error:
            raise LilymixError(f"{path}: line {number} holds something other than numbers. {_FORMAT}") from error
    poses = np.array(rows).reshape(-1, 3, 4)
    known = np.isfinite(poses).all(axis=(1, 2))
    if not known.any():
        raise LilymixError(f"{path} holds no poses. {_FORMAT}")
    rotations = poses[known, :, :3].clip(-2, 2)
    skewed = np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2)) > 0.05
    if (wrong := skewed | (np.linalg.det(rotations) < 0)).any():
        raise LilymixError(f"{path}: pose {np.flatnonzero(known)[wrong][0] + 1} is not a rotation. {_FORMAT}")
    headings = np.full(len(poses), np.nan)
    headings[known] = pose_headings(poses[known])
    return headings


def assign_pose_files(files: Iterable[StrPath], sources: Sequence[TourSource]) -> dict[str, Path]:
    """The pose file of each video id. A file belongs to the video of its name, or else to the only one beside it."""
    assigned: dict[str, Path] = {}
    places = {source: (source.path.resolve(), source.path.parent.resolve()) for source in sources}
    by_name, by_folder = defaultdict(list), defaultdict(list)
    for source in sources:
        for name in {source.video_id, source.path.stem}:
            by_name[name].append(source)
        for folder in places[source]:
            by_folder[folder].append(source)
    for path in (Path(file).expanduser() for file in files):
        folder = path.parent.resolve()
        named, beside = by_name[path.stem], by_folder[folder]
        both = [source for source in named if folder in places[source]]
        owner = next((found[0] for found in (both, named, beside, sources) if len(found) == 1), None)
        if owner is None:
            raise LilymixError(f"Cannot tell which video {path} belongs to. Name it after its video, as in walk.txt.")
        if owner.video_id in assigned:
            raise LilymixError(f"{assigned[owner.video_id]} and {path} both belong to {owner.name}. Give one of them.")
        assigned[owner.video_id] = path
    return assigned


def add_poses(windows: list[Window], source: TourSource, headings: np.ndarray, folder_fps: float) -> list[Window]:
    """The windows with their frames' headings, given one heading for each frame of the video."""
    if source.is_folder:
        times = np.arange(len(source.files())) / folder_fps
    else:
        with open_video(source.path) as video:
            times = np.array([since for since, _, _ in video.frames()])
    if len(times) != len(headings):
        raise LilymixError(
            f"{source.path} has {len(times)} frames, but its pose file has {len(headings)} poses. "
            "Give one line for each frame."
        )
    return [replace(w, headings=headings[np.searchsorted(times, np.array(w.times) - 1e-6)].tolist()) for w in windows]
