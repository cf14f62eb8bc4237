"""Recognise robot datasets by their content, in a file, a folder or a folder of datasets."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

from lilymix.errors import LilymixError, format_list
from lilymix.hub.output import written_files
from lilymix.robots.keys import OUTCOME_FOLDER
from lilymix.robots.readers.base import Reader
from lilymix.robots.readers.files import HDF5_MAGIC, head, refuse_placeholder, walk
from lilymix.robots.readers.hdf5 import HDF5_SUFFIXES, HDF5Reader, count_episodes
from lilymix.robots.readers.lerobot.hub_videos import HubVideos
from lilymix.robots.readers.lerobot.metadata import INFO
from lilymix.robots.readers.lerobot.reader import LeRobotReader
from lilymix.robots.readers.rlds.reader import FEATURES, SHARD, RLDSReader
from lilymix.robots.readers.tables.files import TableFile
from lilymix.robots.readers.tables.reader import TABLE_SUFFIXES, TablesReader
from lilymix.robots.readers.zarr import ZarrReader, is_zarr
from lilymix.robots.settings import SourceSettings
from lilymix.robots.sources.unread import advice
from lilymix.textfiles import natural_order

logger = logging.getLogger(__name__)

_VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass(frozen=True)
class DetectedDataset:
    """A dataset on disk."""

    format: str
    path: Path
    named_after: Path
    """The outermost folder that holds this dataset and no other, or its file."""
    files: tuple[Path, ...] = ()
    """Of an HDF5 source."""
    hub_videos: HubVideos | None = None

    def open(self, options: SourceSettings) -> Reader:
        if self.format == "hdf5":
            return HDF5Reader(self.path if self.path.is_dir() else self.path.parent, self.files, options.action)
        if self.format == "zarr":
            return ZarrReader(self.path, options.action)
        if self.format == "datasets":
            return TablesReader(self.path, options)
        return LeRobotReader(self.path, self.hub_videos) if self.format == "lerobot" else RLDSReader(self.path)


def discover(path: Path) -> list[DetectedDataset]:
    """A LeRobot dataset that lilymix wrote is a source where it is named, or where it lies among no other data."""
    exports: list[Path] = []
    found = _in_folder(path, set(), set(), exports) if path.is_dir() else _as_file(path)
    if (
        not found
        and exports != [path]
        and path.is_dir()
        and any(f.suffix.lower() in TABLE_SUFFIXES for f in walk(path))
    ):
        found = [DetectedDataset("datasets", path, path)]
    if found and exports:
        logger.info("Passing over %s, which lilymix wrote. To read one, name it as a source.", format_list(exports))
    found = found or [DetectedDataset("lerobot", folder, folder) for folder in exports]
    if not found:
        raise LilymixError(
            f"{path} is not a robot dataset. Expected a LeRobot folder (with {INFO}), an RLDS folder (with {FEATURES} "
            "and TFRecord shards), an HDF5 file, a Zarr replay buffer, a table, or a folder of these. "
            f"{advice(walk(path) if path.is_dir() else [path])}".strip()
        )
    return found


def _as_file(path: Path) -> list[DetectedDataset]:
    refuse_placeholder(path)
    if path.suffix.lower() in HDF5_SUFFIXES or head(path).startswith(HDF5_MAGIC):
        return [DetectedDataset("hdf5", path, path, (path,))]
    if is_zarr(path):
        return [DetectedDataset("zarr", path, path)]
    if SHARD.fullmatch(path.name) or path.name in (FEATURES, "dataset_info.json") or path.match(INFO):
        folder = path.parent.parent if path.match(INFO) else path.parent
        raise LilymixError(f"{path} is one file of a dataset. Give its folder, {folder}, instead.")
    return [DetectedDataset("datasets", path, path)] if path.suffix.lower() in (*TABLE_SUFFIXES, ".json") else []


def _in_folder(folder: Path, seen: set[Path], outputs: set[Path], exports: list[Path]) -> list[DetectedDataset]:
    """`outputs` gathers the files that lilymix wrote, and `exports` the LeRobot datasets among them."""
    if folder.resolve() in seen:
        return []
    seen.add(folder.resolve())
    try:
        entries = sorted((e for e in folder.iterdir() if e.name[0] != "."), key=lambda e: natural_order(e.name))
    except OSError as error:
        raise LilymixError(f"Cannot read {folder}: {error.strerror}.") from error
    names = {entry.name for entry in entries}
    if folder / INFO in written_files(folder):
        exports.append(folder)
        outputs |= written_files(folder)
        return []
    if (folder / INFO).is_symlink() or (folder / INFO).is_file() or any(folder.glob("data/chunk-*/*.parquet")):
        return [DetectedDataset("lerobot", folder, folder)]
    if {FEATURES, "dataset_info.json"} <= names or any(SHARD.fullmatch(name) for name in names):
        return [
            DetectedDataset(
                "rlds", folder, folder.resolve().parent if _VERSION.fullmatch(folder.resolve().name) else folder
            )
        ]
    if "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= names:
        return [DetectedDataset("datasets", folder, folder)]

    if is_zarr(folder):
        return [DetectedDataset("zarr", folder, folder)]
    outputs |= written_files(folder)
    entries = [entry for entry in entries if entry not in outputs]
    folders = [entry for entry in entries if entry.is_dir()]
    versions = [entry for entry in folders if _VERSION.fullmatch(entry.name)]
    found = [
        dataset
        for entry in folders
        if entry not in versions[:-1]
        for dataset in _in_folder(entry, seen, outputs, exports)
    ]
    found = _join_episode_folders(found, folder)
    found += [
        DetectedDataset("zarr", e, e) for e in entries if e.suffix.lower() == ".zip" and e.is_file() and is_zarr(e)
    ]
    found += _hdf5_files([e for e in entries if e.suffix.lower() in HDF5_SUFFIXES and not e.is_dir()], bool(found))
    if found:
        others = [entry for entry in entries if not any(dataset.path.is_relative_to(entry) for dataset in found)]
        found += _tables([entry for entry in others if entry not in versions], outputs)
    return [replace(found[0], named_after=folder)] if len(found) == 1 else found


def _hdf5_files(files: list[Path], beside_others: bool) -> list[DetectedDataset]:
    """A file of many demonstrations is a dataset; files of one each make a dataset together."""
    counts = {file: count_episodes(file) for file in files}
    found = [DetectedDataset("hdf5", file, file, (file,)) for file in files if counts[file] == 2]
    rest = tuple(file for file in files if counts[file] != 2)
    if any(counts[file] != 0 for file in rest) or (rest and not found and not beside_others):
        found.append(DetectedDataset("hdf5", rest[0].parent, rest[0].parent, rest))
    return found


def _join_episode_folders(found: list[DetectedDataset], folder: Path) -> list[DetectedDataset]:
    """Folders of one episode each, under the same file name as in DROID, are one dataset. Failures stay apart."""

    def is_part(dataset: DetectedDataset) -> bool:
        places = {file.parent.relative_to(folder) for file in dataset.files}
        outcomes = OUTCOME_FOLDER.among({name for place in places for name in place.parts})
        return dataset.path.is_dir() and len(places) == len(dataset.files) > 0 and not outcomes

    files = tuple(file for dataset in found if is_part(dataset) for file in dataset.files)
    if sum(map(is_part, found)) < 2 or len({re.sub(r"\d+", "", file.name) for file in files}) > 1:
        return found
    return [*(dataset for dataset in found if not is_part(dataset)), DetectedDataset("hdf5", folder, folder, files)]


def _tables(entries: list[Path], outputs: set[Path]) -> list[DetectedDataset]:
    """Among other datasets, Parquet files are a dataset if they have actions. Other tables may be somebody's notes."""
    found = []
    for entry in entries:
        tables = [file for file in (walk(entry) if entry.is_dir() else [entry]) if file.suffix.lower() == ".parquet"]
        # The reader of a folder with lilymix's own shards would take those too.
        columns = TableFile(tables[0]).columns if tables and outputs.isdisjoint(tables) else []
        if any(column.lower().startswith("action") for column in columns):
            found.append(DetectedDataset("datasets", entry, entry))
    return found
