"""Recognise robot datasets by their content, in a file, a folder or a folder of datasets."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

from lilymix.errors import LilymixError
from lilymix.hub.output import written_files
from lilymix.robots.names import natural_order, some
from lilymix.robots.readers.base import Reader
from lilymix.robots.readers.files import HDF5_MAGIC, head, refuse_placeholder, walk
from lilymix.robots.readers.hdf5 import HDF5_SUFFIXES, HDF5Reader, demo_names, has_actions, open_hdf5
from lilymix.robots.readers.hub_videos import HubVideos
from lilymix.robots.readers.lerobot import LeRobotReader
from lilymix.robots.readers.lerobot_metadata import INFO
from lilymix.robots.readers.plain import TABLE_SUFFIXES, PlainReader
from lilymix.robots.readers.rlds import FEATURES, SHARD, RLDSReader
from lilymix.robots.readers.table_files import TableFile
from lilymix.robots.settings import SourceOptions

logger = logging.getLogger(__name__)

_VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass(frozen=True)
class Found:
    """A dataset on disk."""

    format: str
    path: Path
    named_after: Path
    """The outermost folder that holds this dataset and no other, or its file."""
    files: tuple[Path, ...] = ()
    """Of an HDF5 source."""
    hub_videos: HubVideos | None = None

    def open(self, options: SourceOptions) -> Reader:
        if self.format == "hdf5":
            return HDF5Reader(self.path if self.path.is_dir() else self.path.parent, self.files, options.action)
        if self.format == "datasets":
            return PlainReader(self.path, options)
        return LeRobotReader(self.path, self.hub_videos) if self.format == "lerobot" else RLDSReader(self.path)


def discover(path: Path) -> list[Found]:
    found = _in_folder(path, set(), set()) if path.is_dir() else _as_file(path)
    if not found and path.is_dir() and any(file.suffix.lower() in TABLE_SUFFIXES for file in walk(path)):
        found = [Found("datasets", path, path)]
    if not found:
        raise LilymixError(
            f"{path} is not a robot dataset. Expected a LeRobot folder (with {INFO}), an RLDS folder (with {FEATURES} "
            "and TFRecord shards), an HDF5 file, a `datasets` dataset, or a folder of these."
        )
    return found


def _as_file(path: Path) -> list[Found]:
    refuse_placeholder(path)
    if path.suffix.lower() in HDF5_SUFFIXES or head(path).startswith(HDF5_MAGIC):
        return [Found("hdf5", path, path, (path,))]
    if SHARD.fullmatch(path.name) or path.name in (FEATURES, "dataset_info.json") or path.match(INFO):
        folder = path.parent.parent if path.match(INFO) else path.parent
        raise LilymixError(f"{path} is one file of a dataset. Give its folder, {folder}, instead.")
    return [Found("datasets", path, path)] if path.suffix.lower() in (*TABLE_SUFFIXES, ".json") else []


def _in_folder(folder: Path, seen: set[Path], outputs: set[Path]) -> list[Found]:
    """`outputs` gathers the files that lilymix wrote, which are no sources unless they are named."""
    if folder.resolve() in seen:
        return []
    seen.add(folder.resolve())
    try:
        entries = sorted((e for e in folder.iterdir() if e.name[0] != "."), key=lambda e: natural_order(e.name))
    except OSError as error:
        raise LilymixError(f"Cannot read {folder}: {error.strerror}.") from error
    names = {entry.name for entry in entries}
    if (folder / INFO).is_symlink() or (folder / INFO).is_file() or any(folder.glob("data/chunk-*/*.parquet")):
        return [Found("lerobot", folder, folder)]
    if {FEATURES, "dataset_info.json"} <= names or any(SHARD.fullmatch(name) for name in names):
        return [Found("rlds", folder, folder.resolve().parent if _VERSION.fullmatch(folder.resolve().name) else folder)]
    if "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= names:
        return [Found("datasets", folder, folder)]

    outputs |= written_files(folder)
    entries = [entry for entry in entries if entry not in outputs]
    folders = [entry for entry in entries if entry.is_dir()]
    versions = [entry for entry in folders if _VERSION.fullmatch(entry.name)]
    found = [dataset for entry in folders if entry not in versions[:-1] for dataset in _in_folder(entry, seen, outputs)]
    found += _hdf5_files([e for e in entries if e.suffix.lower() in HDF5_SUFFIXES and not e.is_dir()], bool(found))
    if found:
        others = [entry for entry in entries if not any(dataset.path.is_relative_to(entry) for dataset in found)]
        found += _tables([entry for entry in others if entry not in versions], outputs)
    return [replace(found[0], named_after=folder)] if len(found) == 1 else found


def _hdf5_files(files: list[Path], beside_others: bool) -> list[Found]:
    """A file of many demonstrations is a dataset; files of one each make a dataset together."""
    kinds = {}
    for file in files:
        with open_hdf5(file) as opened:
            kinds[file] = "many" if demo_names(opened) != ["/"] else "one" if has_actions(opened) else "other"
    found = [Found("hdf5", file, file, (file,)) for file in files if kinds[file] == "many"]
    rest = tuple(file for file in files if kinds[file] != "many")
    if "one" in kinds.values() or (rest and not found and not beside_others):
        return [*found, Found("hdf5", rest[0].parent, rest[0].parent, rest)]
    if rest:
        logger.warning("Skipped HDF5 files that hold no actions: %s.", some(rest))
    return found


def _tables(entries: list[Path], outputs: set[Path]) -> list[Found]:
    """Among other datasets, tables are a dataset if they have actions, and otherwise somebody's notes."""
    found = []
    for entry in entries:
        tables = [
            file for file in (walk(entry) if entry.is_dir() else [entry]) if file.suffix.lower() in TABLE_SUFFIXES
        ]
        mixed = not outputs.isdisjoint(tables)  # its reader would take lilymix's shards too
        tables = [file for file in tables if file not in outputs]
        columns = TableFile(tables[0]).columns if tables and tables[0].suffix.lower() == ".parquet" else []
        if not mixed and any(column.startswith("action") for column in columns):
            found.append(Found("datasets", entry, entry))
        elif tables:
            logger.warning("Skipped %s. If it is a dataset, give it as a source of its own.", some([entry]))
    return found
