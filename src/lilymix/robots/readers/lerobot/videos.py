"""Find which part of which video shows each episode of a LeRobot dataset."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from lilymix.errors import format_list
from lilymix.hub.locations import inside
from lilymix.robots.keys import key_parts
from lilymix.robots.readers.files import fill_template
from lilymix.robots.readers.lerobot.decoding import Clip
from lilymix.robots.readers.lerobot.metadata import INFO, Metadata

VIDEO_SUFFIXES = (".mp4", ".mkv", ".webm", ".mov", ".avi")
_CHUNK = re.compile(r"chunk[-_]?(\d+)")
SHARED_FILE = re.compile(r"file[-_]?(\d{1,15})")
_EPISODE_FILE = re.compile(r"(?:(.*?)[-_]?episode[-_]?)?(\d+)")


def chunk_of(path: Path) -> int | None:
    return next((int(match[1]) for part in reversed(path.parts[-4:-1]) if (match := _CHUNK.fullmatch(part))), None)


def bound_by_neighbours(clips: dict[str, Clip | None]) -> dict[str, Clip | None]:
    """Tell each clip where the next in its file starts. Copies of an episode may share one clip."""
    ordered = sorted({clip for clip in clips.values() if clip}, key=lambda clip: (clip.path, clip.start, clip.end or 0))
    limits = {clip: following.start for clip, following in pairwise(ordered) if clip.path == following.path}
    return {key: replace(clip, limit=limits[clip]) if clip in limits else clip for key, clip in clips.items()}


class CameraFiles:
    """The videos in one camera's folder, by their numbers."""

    def __init__(self) -> None:
        self.shared: dict[tuple[int, int], Path] = {}
        self.by_episode: dict[int, list[Path]] = {}


class VideoIndex:
    """Tries the dataset's path template first, and then the files as they lie, since templates are often wrong."""

    def __init__(self, root: Path, metadata: Metadata, files: Sequence[Path], embedded: Sequence[str]) -> None:
        """`embedded` names the cameras whose images are in the data files."""
        self.root, self.metadata = root, metadata
        self.files = {file for file in files if file.suffix.lower() in VIDEO_SUFFIXES}
        self.findings: list[str] = []
        self.misplaced = False
        folders = _camera_folders(root, [file for file in files if file in self.files])
        declared = [key for key, feature in metadata.features.items() if feature.get("dtype") in ("video", "image")]
        self.cameras = {
            key: folders.pop(key, None)
            for key in declared
            if key not in embedded or (key in folders and metadata.features[key]["dtype"] == "video")
        }
        for key in embedded:
            folders.pop(key, None)
        self._match_misnamed(folders)

    def clip(self, camera: str, episode: int, data_file: Path) -> Clip | None:
        entry = self.metadata.episodes.get(episode, {})
        files = self.cameras[camera] or CameraFiles()
        chunk, number, start, end = (
            _scalar(entry.get(f"videos/{camera}/{name}"))
            for name in ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        )
        if number is not None and start is not None:
            # Each camera rolls over to a new file on its own, so the data file's numbers say nothing about this one.
            chunk, number = int(chunk or 0), int(number)
            named = self._from_template(camera, episode, chunk_index=chunk, file_index=number)
            if path := named or files.shared.get((chunk, number)):
                self.misplaced |= named is None
                return Clip(path, start, end)
        chunk = chunk_of(data_file) or 0
        if path := self._from_template(camera, episode, episode_chunk=chunk):
            return Clip(path)
        paths = files.by_episode.get(episode, [])
        paths = [path for path in paths if chunk_of(path) == chunk] or paths
        self.misplaced |= len(paths) == 1
        return Clip(paths[0]) if len(paths) == 1 else None

    def _from_template(self, camera: str, episode: int, **numbers: int) -> Path | None:
        template = self.metadata.info.get("video_path")
        # A template that ignores the camera, or the number, would give one video to several of them.
        needed = [
            "file_index" if "file_index" in numbers else "episode_index",
            *["video_key"] * (len(self.cameras) > 1),
        ]
        if not isinstance(template, str) or not all(f"{{{name}" in template for name in needed):
            return None
        relative = fill_template(template, {"video_key": camera, "episode_index": episode, **numbers})
        path = inside(self.root, relative)
        return path if path in self.files else None

    def _match_misnamed(self, unclaimed: dict[str, CameraFiles]) -> None:
        for key in [key for key, files in self.cameras.items() if files is None]:
            alike = [name for name in unclaimed if _short(name) == _short(key)]
            if not alike and len(self.cameras) == 1 and len(unclaimed) == 1:
                alike = list(unclaimed)
            if len(alike) == 1:
                self.cameras[key] = unclaimed.pop(alike[0])
                if alike[0]:
                    self.findings.append(f"The videos of the camera {key!r} are in a folder named {alike[0]!r}.")
        # Without an entry in meta/episodes, nothing says where an episode starts in a file of several.
        if undeclared := {name: files for name, files in unclaimed.items() if files.by_episode and name}:
            self.cameras |= undeclared
            self.findings.append(f"{INFO} does not list cameras that have videos: {format_list(undeclared)}.")


def _camera_folders(root: Path, videos: Sequence[Path]) -> dict[str, CameraFiles]:
    folders: dict[str, CameraFiles] = {}
    for path in videos:
        parts = path.relative_to(root).parts[:-1]
        if not parts or not parts[0].lower().startswith("video"):
            continue
        name = ".".join(part for part in parts[1:] if not _CHUNK.fullmatch(part))
        if match := SHARED_FILE.fullmatch(path.stem):
            folders.setdefault(name, CameraFiles()).shared[chunk_of(path) or 0, int(match[1])] = path
        elif match := _EPISODE_FILE.fullmatch(path.stem):
            files = folders.setdefault(name or match[1] or "", CameraFiles())
            files.by_episode.setdefault(int(match[2]), []).append(path)
    return folders


def _short(key: str) -> str:
    """`observation.images.cam_top`, `observation_images_cam_top` and `cam-top` all give `camtop`."""
    return re.sub(r"^(observations?)?(images?|videos?)?", "", re.sub(r"[\W_]", "", "".join(key_parts(key)).lower()))


def _scalar(value: Any) -> float | None:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return value if isinstance(value, int | float) and 0 <= value < 2**62 else None
