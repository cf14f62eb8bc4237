"""LeRobot v2.0, v2.1 and v3.0. The layout is taken from the files, whatever version the metadata claims."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError, format_list
from lilymix.robots.readers.base import EmptySourceError, EpisodeRef, Field, Record, frame_rate
from lilymix.robots.readers.columns import as_text, from_texts, to_numbers
from lilymix.robots.readers.files import walk
from lilymix.robots.readers.frames import MissingFrames
from lilymix.robots.readers.lerobot.decoding import Clip, StepTimes, VideoCursor, VideoFrames
from lilymix.robots.readers.lerobot.hub_videos import HubVideos
from lilymix.robots.readers.lerobot.metadata import INFO, Metadata, dimension_names, is_depth_map, read_metadata
from lilymix.robots.readers.lerobot.videos import SHARED_FILE, VideoIndex, bound_by_neighbours, chunk_of
from lilymix.robots.readers.tables.base import ArrowReader, Part, group_rows
from lilymix.robots.readers.tables.columns import IMAGE_SUFFIXES
from lilymix.robots.readers.tables.files import TableFile

TASK = "task"
_EPISODE_FILE = re.compile(r"episode[-_]?(\d{1,15})")


class LeRobotReader(ArrowReader):
    format = "lerobot"

    def __init__(self, root: Path, hub_videos: HubVideos | None = None) -> None:
        super().__init__(root)
        self.hub_videos = hub_videos
        metadata = read_metadata(root)
        paths = [path for path in walk(root) if path.relative_to(root).parts[0] != "meta"]
        parquet = [path for path in paths if path.suffix == ".parquet"]
        parquet = [path for path in parquet if path.is_relative_to(root / "data")] or parquet
        if metadata.info.get("storage_format") == "lance" or any(root.glob("*.lance")):
            raise LilymixError(
                f"{root} is a LeRobot dataset stored as Lance tables, which are not read. Give the dataset in Parquet "
                "and MP4 files that it was converted from, or pass its episodes to `build_robots` from Python."
            )
        if not parquet and metadata.info.get("total_episodes") == 0:
            raise EmptySourceError(f"{root} is empty: no episode was recorded in it.")
        if not parquet:
            raise LilymixError(f"{root} is a LeRobot dataset with no Parquet files. Download its data/ folder as well.")
        files = self.use_common_schema(self.open_each(parquet, TableFile), _declared_widths(metadata))
        if metadata.unfinished:
            tables = format_list(file.relative_to(root) for file in metadata.unfinished)
            self.findings.append(
                f"The recording was not finalised, so {tables} "
                "cannot be read. The episodes were taken from the data files."
            )
        if not metadata.info:
            self.findings.append(f"{INFO} is missing, so the frame rate is unknown.")
        self.order_key = "frame_index" if self._is_scalar("frame_index") else None
        self.fps = frame_rate(metadata.info.get("fps"))
        self.robot_type = as_text(metadata.info.get("robot_type")) or None
        self.declared = metadata.features
        self.episodes = self._find_episodes(files, metadata)
        self.files += metadata.files

        for key, field in self.fields.items():
            names = dimension_names(metadata.features.get(key, {}).get("names"))
            if field.kind == "number" and len(names) == field.width:
                self.fields[key] = replace(field, names=tuple(names))
        self._compare_with_metadata(metadata)
        self._find_tasks(metadata)
        self._find_videos(metadata, [p for p in hub_videos.paths() if p.is_relative_to(root)] if hub_videos else paths)

    @property
    def column_keys(self) -> list[str]:
        """Also those that lilymix cannot interpret, since LeRobot can."""
        return [key for key, field in self.fields.items() if field.kind != "image" and key not in self.clips]

    def fetch(self, episodes: Iterable[EpisodeRef], cameras: Sequence[str]) -> None:
        if self.hub_videos:
            clips = (self.clips.get(camera, {}).get(episode.label) for episode in episodes for camera in cameras)
            self.hub_videos.fetch(clip.path for clip in clips if clip)

    def read(self, episodes: Iterable[EpisodeRef], keys: Sequence[str]) -> Iterator[Record]:
        episodes = list(episodes)
        videos = [key for key in keys if key in self.clips]
        looks_up_task = TASK in keys and not self.has_task_column
        helpers = ["task_index"] * looks_up_task + ["frame_index", "timestamp"] * bool(videos)
        columns = [key for key in keys if key not in videos and not (key == TASK and looks_up_task)]
        columns += [key for key in helpers if self._is_scalar(key) and key not in columns]
        with ExitStack() as stack:
            cursors = {key: stack.enter_context(closing(VideoCursor())) for key in videos}
            for episode, record in zip(episodes, super().read(episodes, columns), strict=True):
                if looks_up_task:
                    record.columns[TASK] = from_texts(self._task_texts(episode, record))
                index, seconds = (self._scalars(episode, record, key) for key in ("frame_index", "timestamp"))
                rows = StepTimes(
                    record.steps,
                    self.fps,
                    None if index is None else index.astype(np.int64),
                    None if seconds is None else seconds.astype(np.float64),
                )
                for key in videos:
                    if clip := self.clips[key].get(episode.label):
                        record.frames[key] = VideoFrames(cursors[key], clip, rows, episode.number)
                    else:
                        record.frames[key] = MissingFrames(f"{self.where(episode)}: the video of {key!r}", record.steps)
                yield record

    def _scalars(self, episode: EpisodeRef, record: Record, key: str) -> np.ndarray | None:
        if key not in record.columns or not self._is_scalar(key):
            return None
        return to_numbers(record.columns[key], f"{self.where(episode)}: {key!r}")[:, 0]

    def _is_scalar(self, key: str) -> bool:
        return key in self.fields and self.fields[key].kind == "number" and self.fields[key].width == 1

    def _find_episodes(self, files: Sequence[TableFile], metadata: Metadata) -> list[EpisodeRef]:
        parts: dict[int, list[Part]] = {}
        renumbered = []
        for file in files:
            named = _EPISODE_FILE.fullmatch(file.path.stem)
            ids = file.episode_ids("episode_index") if file.has_number("episode_index") else None
            if named and (ids is None or (ids == ids[0]).all()):
                # Merged datasets are made by renaming files. The videos follow the new names, and the column does not.
                parts.setdefault(int(named[1]), []).append(Part(file, range(len(file))))
                renumbered += [self.relative(file)] if ids is not None and ids[0] != int(named[1]) else []
                continue
            if ids is None:
                ids = self._ids_from_lengths(file, metadata)
            for first, rows in group_rows(ids):
                parts.setdefault(int(ids[first]), []).append(Part(file, rows))
        if renumbered:
            self.findings.append(
                f"The file's name was trusted over its episode_index column in {format_list(renumbered)}."
            )

        held_out = metadata.split_episodes(parts, held_out=True)
        if repeated := sorted(held_out & metadata.split_episodes(parts, held_out=False)):
            self.findings.append(
                f"The validation split of {INFO} repeats training episodes ({format_list(repeated)}), "
                "so a new split was drawn."
            )
            held_out = set()
        episodes, leftovers = [], []
        known: dict[TableFile, np.ndarray] = {}
        for number in sorted(parts):
            versions = self._versions(parts[number], known)
            ranks = [_rank(version[0].file.path, metadata, number) for version in versions]
            for version, rank in zip(versions, ranks, strict=True):
                ref = EpisodeRef(
                    number,
                    file=self.relative(version[0].file),
                    name=f"episode {number}",
                    location=version,
                    steps=sum(len(part.rows) for part in version),
                    held_out=number in held_out,
                    split=metadata.split_of(number),
                    notes=metadata.notes(number),
                )
                if rank < max(ranks):
                    leftovers.append(ref.label)
                else:
                    episodes.append(ref)
        if leftovers:
            self.findings.append(
                f"Skipped other copies of episodes that lie in their own files: {format_list(leftovers)}."
            )
        return episodes

    def _ids_from_lengths(self, file: TableFile, metadata: Metadata) -> np.ndarray:
        listed = {n: entry.get("length") for n, entry in metadata.episodes.items() if _lists(entry, file.path)}
        lengths = [length for length in listed.values() if isinstance(length, int) and length >= 0]
        if len(lengths) != len(listed) or sum(lengths) != len(file):
            raise LilymixError(
                f"{file.path} has no episode_index column, and neither its name nor meta/episodes says which episodes "
                "it holds. Add the column, or remove the file."
            )
        return np.repeat(list(listed), lengths)

    def _versions(self, parts: list[Part], known: dict[TableFile, np.ndarray]) -> list[tuple[Part, ...]]:
        """Join parts that continue one another across files; a part that starts again is another copy."""
        if len(parts) == 1 or not (self.order_key and all(part.file.has_number(self.order_key) for part in parts)):
            return [(part,) for part in parts]
        versions: list[tuple[Part, ...]] = []
        last = np.inf
        for part in parts:
            frames = self.places(part, known)
            if frames.min() > last:
                versions[-1] += (part,)
            else:
                versions.append((part,))
            last = frames.max()
        return versions

    def _compare_with_metadata(self, metadata: Metadata) -> None:
        steps = {episode.number: episode.steps or 0 for episode in self.episodes}
        counts = {"total_episodes": len(self.episodes), "total_frames": sum(e.steps or 0 for e in self.episodes)}
        for key, count in counts.items():
            if metadata.info.get(key, count) != count:
                self.findings.append(f"{INFO} gives {key} as {metadata.info[key]!r}; the files have {count:,}.")
        splits = metadata.info.get("splits")
        for name, span in splits.items() if isinstance(splits, dict) else ():
            if (stop := str(span).rpartition(":")[2]).isdecimal() and int(stop) > max(steps) + 1:
                self.findings.append(f"{INFO} gives the {name} split as {span}; the last episode is {max(steps)}.")
        if absent := sorted(metadata.episodes.keys() - steps.keys()):
            self.findings.append(f"meta/ lists episodes that have no data: {format_list(absent)}.")
        if metadata.episodes and (unlisted := sorted(steps.keys() - metadata.episodes.keys())):
            self.findings.append(
                f"meta/ does not list episodes that have data, which were kept: {format_list(unlisted)}."
            )
        if stale := [n for n, count in steps.items() if metadata.episodes.get(n, {}).get("length", count) != count]:
            self.findings.append(f"meta/ gives other lengths than the files for episodes {format_list(stale)}.")
        for key, width in _declared_widths(metadata).items():
            if key not in self.fields:
                self.findings.append(f"{INFO} lists the column {key!r}, which the files lack.")
            elif self.fields[key].kind == "number" and self.fields[key].width != width:
                self.findings.append(f"{INFO} gives {key!r} {width} numbers; the files have {self.fields[key].width}.")

    def _find_tasks(self, metadata: Metadata) -> None:
        self.has_task_column = self.fields.get(TASK) == Field("text") or self.fields.get(TASK) == Field("text", (1,))
        self.tasks = metadata.tasks
        self.episode_tasks = {}
        for number, entry in metadata.episodes.items():
            listed = entry.get("tasks", entry.get("task"))
            self.episode_tasks[number] = as_text(next(iter(listed), None) if isinstance(listed, list) else listed)
        # Without any text, the field would only hide a column such as `language_instruction`.
        if any(self.tasks.values()) or any(self.episode_tasks.values()):
            self.fields[TASK] = Field("text")

    def _task_texts(self, episode: EpisodeRef, record: Record) -> list[str]:
        listed = self.episode_tasks.get(episode.number, "")
        if (indices := self._scalars(episode, record, "task_index")) is None:
            return [listed or (next(iter(self.tasks.values())) if len(self.tasks) == 1 else "")] * record.steps
        return [self.tasks.get(index, listed) for index in indices.tolist()]

    def _find_videos(self, metadata: Metadata, paths: Sequence[Path]) -> None:
        embedded = [key for key, field in self.fields.items() if field.kind == "image"]
        index = VideoIndex(self.root, metadata, paths, embedded)
        self.clips: dict[str, dict[str, Clip | None]] = {}
        for camera in index.cameras:
            self.fields[camera] = Field("image")
            clips = {e.label: index.clip(camera, e.number, e.location[0].file.path) for e in self.episodes}
            self.clips[camera] = bound_by_neighbours(clips)
            self.files += sorted({clip.path for clip in clips.values() if clip})
            if (files := index.cameras[camera]) and files.shared and not any(clips.values()):
                self.findings.append(f"meta/episodes does not say where episodes lie in the videos of {camera!r}.")
        if embedded:  # rows may name their images' files
            self.files += [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
        self.fields |= {key: Field("other") for key, feature in metadata.features.items() if is_depth_map(feature)}
        self.findings += index.findings
        if index.misplaced and not index.findings:
            self.findings.append(f"Videos do not lie where the video_path of {INFO} says; they were found by number.")


def _declared_widths(metadata: Metadata) -> dict[str, int]:
    widths = {}
    for key, feature in metadata.features.items():
        shape = feature.get("shape")
        is_shape = isinstance(shape, list) and all(isinstance(side, int) for side in shape)
        if is_shape and feature.get("dtype") not in ("video", "image", "string"):
            widths[key] = Field("number", tuple(feature["shape"])).width
    return widths


def _lists(entry: dict[str, object], path: Path) -> bool:
    """Whether an episode's entry in a v3.0 meta/episodes names this data file."""
    named = SHARED_FILE.fullmatch(path.stem)
    place = (entry.get("data/chunk_index"), entry.get("data/file_index"))
    return named is not None and place == (chunk_of(path) or 0, int(named[1]))


def _rank(path: Path, metadata: Metadata, episode: int) -> tuple[bool, bool]:
    """Among files that hold the same episode: the one that the metadata names, then any with a regular name."""
    regular = _EPISODE_FILE.fullmatch(path.stem) or SHARED_FILE.fullmatch(path.stem)
    return _lists(metadata.episodes.get(episode, {}), path), bool(regular)
