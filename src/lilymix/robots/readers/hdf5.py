"""HDF5 files of demonstrations: a group for each (robomimic, LIBERO), a file for each (ALOHA), or end to end (D4RL)."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lilymix.errors import LilymixError, format_list
from lilymix.hub.locations import inside
from lilymix.robots import keys
from lilymix.robots.limits import MAX_EPISODE_STEPS, check_limit
from lilymix.robots.readers.arrays import ArrayReader, Span, episode_ends
from lilymix.robots.readers.base import EpisodeRef, Record, frame_rate
from lilymix.robots.readers.columns import as_text
from lilymix.robots.readers.files import reading
from lilymix.robots.readers.frames import EncodedFrames
from lilymix.textfiles import natural_order

HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")
TASK = "task"
_NUMBERED = re.compile(r"\D*(\d{1,15})")
_ACTION = re.compile(r"(.*_)?actions?(_\D*)?", re.IGNORECASE)
_PART_OF_EPISODE = re.compile(r"obs|observations|(cam|camera|arm|robot|sensor)_?\d+", re.IGNORECASE)
_MAX_DEPTH = 8


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    # No lock: sources are often on read-only or network disks.
    with reading(path, "HDF5", KeyError, RuntimeError), h5py.File(path, "r", locking=False) as file:
        yield file


def demo_names(file: h5py.File) -> list[str]:
    """The paths of the file's episodes; `["/"]` where the file is one episode."""
    parent = "data/" if isinstance(_child(file, "data"), h5py.Group) else ""
    group = file[parent or "/"]
    names = [name for name in group if (parent or _NUMBERED.fullmatch(name)) and not _PART_OF_EPISODE.fullmatch(name)]
    names = [parent + name for name in names if isinstance(_child(group, name), h5py.Group)]
    if names and not any(_ACTION.fullmatch(name) for name in (*file, *group)):
        return sorted(names, key=natural_order)
    return ["/"]


def count_episodes(path: Path) -> int | None:
    """0 for a file with no actions, 1, or 2 for a file that is a dataset by itself. None if it cannot be read."""
    try:
        with open_hdf5(path) as file:
            if demo_names(file) != ["/"]:
                return 2
            arrays = dict(_arrays(file))
            rows = HDF5Reader.count_rows(arrays)
            return min(2, len(episode_ends(arrays, rows, path)[0])) if rows else 0
    except LilymixError:
        return None  # its reader says why


class HDF5Reader(ArrayReader):
    format = "hdf5"
    file_kind = "HDF5"
    file_errors = (KeyError, RuntimeError)

    def __init__(self, root: Path, paths: Sequence[Path], action: Sequence[str] | None = None) -> None:
        super().__init__(root)
        self.files, self._action = list(paths), action
        self._names_its_task = False
        self._from_opencv: set[Path] = set()
        skipped: list[str] = []
        for path in paths:
            with self.faults.gather(), open_hdf5(path) as file:
                self._add_file(path, file, skipped)
        if not self.episodes:
            self.faults.raise_all()
            raise LilymixError(
                f"{paths[0] if len(paths) == 1 else root} has no demonstration with actions. Expected "
                "data/demo_N/actions, or an `action` array beside the observations; name another with --action."
            )
        if skipped:
            self.findings.append(f"Skipped, for having no actions: {format_list(skipped, 20)}.")
        if len({episode.number for episode in self.episodes}) < len(self.episodes):
            self.episodes = [replace(episode, number=number) for number, episode in enumerate(self.episodes)]
        self.settle_fields()
        texts = [key for key, field in self.fields.items() if field.kind == "text" and key != TASK]
        if not self._names_its_task and keys.TASK.among(texts, part=-1):
            del self.fields[TASK]  # the demos' own words say more than the environment's name
        if self._from_opencv:
            names = format_list(path.relative_to(root).as_posix() for path in paths if path in self._from_opencv)
            self.jpeg_finding = (
                f"ALOHA's recorder hands RGB frames to OpenCV, which takes them for BGR, so red and blue were swapped "
                f"back in the JPEG images of {names}. If they look wrong now, pass --jpeg_channels rgb."
            )
        elif any(field.kind == "image" and not field.shape for field in self.fields.values()):
            self.jpeg_finding = "If red and blue are swapped in its images, as OpenCV does, pass --jpeg_channels bgr."

    def read(self, episodes: Iterable[EpisodeRef], keys: Sequence[str]) -> Iterator[Record]:
        for path, of_file in groupby(episodes, key=lambda episode: episode.location.path):
            with open_hdf5(path) as file:
                header = _header(file)
                for episode in of_file:
                    group = file[episode.location.group]
                    arrays = {key: array for key in keys if isinstance(array := group.get(key), h5py.Dataset)}
                    attributes = _attributes(group, header) if len(arrays) < len(keys) else {}
                    record = self.record(episode, keys, arrays, attributes)
                    for frames in record.frames.values():
                        if isinstance(frames, EncodedFrames):
                            frames.bgr = path in self._from_opencv
                    yield record

    def _add_file(self, path: Path, file: h5py.File, skipped: list[str]) -> None:
        relative = path.relative_to(self.root).as_posix()
        masks = _filter_keys(file)
        held_out = set().union(*(demos for key, demos in masks.items() if key.isalpha() and keys.is_held_out(key)))
        if repeated := held_out & masks.get("train", set()):
            self.findings.append(
                f"The validation filter key of {relative} repeats training episodes ({format_list(sorted(repeated))}), "
                "so a new split was drawn."
            )
            held_out = set()
        header = _header(file)
        names = demo_names(file)
        total = 0
        for name in names:
            demo = name.rpartition("/")[2]
            label = f"{relative}, {demo}" if demo else relative
            group = file[name]
            arrays = dict(_arrays(group))
            if not (rows := self.count_rows(arrays, self._action)):
                skipped.append(label)
                continue
            self._names_its_task |= TASK in arrays or TASK in group.attrs
            total += rows
            span = Span(path, name, rows)
            attributes = _attributes(group, header)
            if not demo and len((joined := episode_ends(arrays, rows, path))[0]) > 1:
                self.chosen["episodes by"] = ", ".join(joined[1])
                self.add_joined(span, label, joined[0], arrays, attributes)
                continue
            check_limit(rows, MAX_EPISODE_STEPS, f"{self.root / label}: the number of steps", "Cut it into episodes.")
            numbered = _NUMBERED.fullmatch(demo or path.stem)
            listed_in = tuple(key for key, demos in masks.items() if demo in demos)
            number = int(numbered[1]) if numbered else len(self.episodes)
            self.add_group(
                [EpisodeRef(number, relative, demo, span, rows, demo in held_out, listed_in)], arrays, attributes
            )
        self.fps = self.fps or _frame_rate(header)
        if "compress_len" in file:
            self._from_opencv.add(path)
        if isinstance(header.get("total"), int | np.integer) and header["total"] != total:
            self.findings.append(f"{relative} gives its total as {header['total']:,} steps; its demos have {total:,}.")
        if unknown := set().union(*masks.values()) - {name.rpartition("/")[2] for name in names}:
            self.findings.append(
                f"The filter keys of {relative} list demos that it lacks: {format_list(sorted(unknown))}."
            )


def _child(group: h5py.Group, name: str) -> Any:
    """A group's member, unless it would be read from a file outside the dataset's folder."""
    link = group.get(name, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        _stay_inside(group, link.filename)
    if isinstance(link, h5py.SoftLink):
        # Its path could pass through an external link that is never visited by name.
        parent = group.file if link.path.startswith("/") else group
        for part in filter(None, link.path.split("/")):
            if isinstance(hop := parent.get(part, getlink=True), h5py.ExternalLink):
                _stay_inside(group, hop.filename)
            if isinstance(hop, h5py.SoftLink) or not isinstance(parent := parent.get(part), h5py.Group | h5py.Dataset):
                return None
    child = group.get(name)
    if isinstance(child, h5py.Dataset):
        if child.external:
            raise LilymixError(
                f"{group.file.filename} keeps {child.name} in raw files outside itself. Rewrite it with h5repack."
            )
        for source in child.virtual_sources() if child.is_virtual else ():
            _stay_inside(group, source.file_name)
    return child


def _stay_inside(group: h5py.Group, other_file: str) -> None:
    inside(Path(group.file.filename).parent, other_file)


def _arrays(group: h5py.Group, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, h5py.Dataset]]:
    for name in group:
        if name in ("next_obs", "initial_state") and not prefix:
            continue
        child = _child(group, name)
        if isinstance(child, h5py.Dataset):
            yield prefix + name, child
        elif isinstance(child, h5py.Group) and depth < _MAX_DEPTH and child != group:
            yield from _arrays(child, f"{prefix}{name}/", depth + 1)


def _filter_keys(file: h5py.File) -> dict[str, set[str]]:
    group = _child(file, "mask")
    arrays = dict(_arrays(group)) if isinstance(group, h5py.Group) else {}
    lists = {key: array for key, array in arrays.items() if array.ndim == 1 and array.nbytes < 2**28}
    return {key: {as_text(name) for name in array[()]} for key, array in lists.items()}


def _header(file: h5py.File) -> dict[str, Any]:
    return dict(file.attrs) | (dict(file["data"].attrs) if "data" in file else {})


def _json(text: Any) -> dict[str, Any]:
    try:
        value = json.loads(text) if isinstance(text, str | bytes) else text
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _frame_rate(header: dict[str, Any]) -> float | None:
    environment = _json(header.get("env_args"))
    simulator = _json(environment.get("sim_args"))
    period = (frame_rate(simulator.get("dt")) or 0) * (frame_rate(simulator.get("decimation")) or 1)
    control = _json(environment.get("env_kwargs")) | _json(header.get("env_info"))
    return (
        frame_rate(header.get(keys.RATE.first(header) or ""))
        or frame_rate(control.get("control_freq"))
        or (1 / period if period else None)
    )


def _attributes(group: h5py.Group, header: dict[str, Any]) -> dict[str, str | float]:
    """A demo's scalar attributes, and its task from wherever its kind of file keeps that."""
    stored = {key: group.attrs[key] for key in group.attrs if key != "model_file"}
    values: dict[str, str | float] = {k: as_text(v) for k, v in stored.items() if isinstance(v, str | bytes)}
    values |= {k: v.item() for k, v in stored.items() if isinstance(v, np.integer | np.floating | np.bool_)}
    sentence = _json(header.get("problem_info")).get("language_instruction")
    if isinstance(sentence, list):
        sentence = " ".join(map(str, sentence))
    candidates = (
        values.get(TASK),
        _json(stored.get("ep_meta")).get("lang"),
        sentence and as_text(sentence).strip('"'),
        *(header[key] for key in keys.TASK.among(header) if isinstance(header[key], str | bytes)),
        *(_json(header.get(key)).get("env_name") for key in ("env_args", "env_info")),
        header.get("env") if isinstance(header.get("env"), str | bytes) else None,
    )
    return values | {TASK: as_text(next(filter(None, candidates), ""))}
