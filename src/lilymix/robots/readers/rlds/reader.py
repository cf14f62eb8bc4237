"""RLDS datasets as TFDS stores them: one Example for each episode, in TFRecord shards."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lilymix.errors import LilymixError, format_list
from lilymix.robots.keys import is_held_out
from lilymix.robots.limits import check_resolution
from lilymix.robots.readers.base import EpisodeRef, Field, Reader, Record
from lilymix.robots.readers.columns import as_text, from_numbers, from_texts
from lilymix.robots.readers.files import head, refuse_placeholder
from lilymix.robots.readers.frames import ArrayFrames, EncodedFrames, MissingFrames, is_image_file, is_image_shape
from lilymix.robots.readers.rlds.features import read_features
from lilymix.robots.readers.rlds.tfrecord import index_records, read_example
from lilymix.textfiles import natural_order, read_json

FEATURES = "features.json"
INFO = "dataset_info.json"
SHARD = re.compile(r"(?:(?P<name>[^.].*)-)?(?P<split>[^.-]+)\.tfrecords?(?:-(?P<index>\d+)(?:-of-(?P<count>\d+))?)?")


class RLDSReader(Reader):
    format = "rlds"

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        info = read_info(root)
        paths = sorted(root.iterdir(), key=lambda path: natural_order(path.name))
        shards = {path: match for path in paths if (match := SHARD.fullmatch(path.name))}
        if not shards:
            stored_as = info.get("fileFormat", "tfrecord")
            cause = "Download them as well" if stored_as == "tfrecord" else f"Its format, {stored_as!r}, is not read"
            raise LilymixError(f"{root} describes a TFDS dataset but has no TFRecord shards. {cause}.")
        if not (root / FEATURES).is_file():
            raise LilymixError(f"{root} has TFRecord shards but not their {FEATURES}. Copy it from the same dataset.")
        self.leaves = {leaf.key.removeprefix("steps/"): leaf for leaf in read_features(root / FEATURES)}
        if not any(leaf.per_step for leaf in self.leaves.values()):
            raise LilymixError(f"{root} is a TFDS dataset but not an RLDS one: {FEATURES} has no sequence of steps.")
        self.dataset_name = as_text(info.get("name")) or next(iter(shards.values()))["name"]
        self.files = [*shards, *(root / name for name in (FEATURES, INFO) if (root / name).is_file())]
        self._find_episodes(shards, info)
        self._find_fields()
        numeric = [key for key, field in self.fields.items() if field.kind == "number" and self.leaves[key].per_step]
        self._counted = sorted(numeric, key=lambda key: not key.startswith("action"))

    def read(self, episodes: Iterable[EpisodeRef], keys: Sequence[str]) -> Iterator[Record]:
        for episode in episodes:
            example, where = read_example(*episode.location), self.where(episode)
            record = Record(self._count_steps(example, where))
            for key in keys if record.steps else ():
                self._add(record, key, example.get(self.leaves[key].key), where)
            yield record

    def _find_episodes(self, shards: dict[Path, re.Match[str]], info: dict[str, Any]) -> None:
        listed = {as_text(split.get("name")): split for split in info.get("splits", ()) if isinstance(split, dict)}
        step_keys = {leaf.key for leaf in self.leaves.values() if leaf.per_step and leaf.dtype != "other"}
        counts: dict[str, int] = {}
        strays = []
        for path in sorted(shards, key=lambda path: is_held_out(shards[path]["split"])):
            split, index = shards[path]["split"], int(shards[path]["index"] or 0)
            lengths = listed.get(split, {}).get("shardLengths")
            if isinstance(lengths, list) and lengths[index : index + 1] in (["0"], [0]) and not head(path):
                continue  # Beam leaves some shards empty
            with self.faults.gather():
                records = index_records(path)
                if len(step_keys & read_example(path, *records[0]).keys()) * 2 < len(step_keys):
                    strays.append(path.name)
                    continue
                counts[split] = counts.get(split, 0) + len(records)
                for position, record in enumerate(records):
                    place = path.name, f"record {position}", (path, *record)
                    self.episodes.append(EpisodeRef(len(self.episodes), *place, None, is_held_out(split), split=split))
        if strays:
            self.findings.append(f"Skipped shards of another schema: {format_list(strays, 20)}.")
        if not self.episodes:
            self.faults.raise_all()
            raise LilymixError(f"{self.root}: no shard holds the features that {FEATURES} describes.")
        for name, split in listed.items():
            lengths = split.get("shardLengths")
            expected = sum(int(n) for n in lengths if str(n).isdecimal()) if isinstance(lengths, list) else None
            if expected is not None and expected != counts.get(name, 0):
                self.findings.append(
                    f"{INFO} gives the {name} split {expected:,} episodes; the shards have {counts.get(name, 0):,}. "
                    "A shard may be missing or truncated."
                )

    def _find_fields(self) -> None:
        example = read_example(*self.episodes[0].location)
        if absent := [key for key, leaf in self.leaves.items() if leaf.key not in example and leaf.dtype != "other"]:
            self.findings.append(f"{FEATURES} lists features that the first episode lacks: {format_list(absent)}.")
        for key, leaf in self.leaves.items():
            if leaf.dtype in ("image", "other"):
                self.fields[key] = Field("image" if leaf.dtype == "image" else "other")
            elif key in absent:
                continue
            elif leaf.dtype == "string":
                first = next(iter(example[leaf.key].bytes_list.value), b"")
                self.fields[key] = Field("image" if is_image_file(first) else "text", per_step=leaf.per_step)
            else:
                is_image = leaf.per_step and leaf.dtype == "uint8" and is_image_shape(leaf.shape)
                self.fields[key] = Field("image" if is_image else "number", leaf.shape, per_step=leaf.per_step)

    def _count_steps(self, example: dict[str, Any], where: str) -> int:
        """By the length of the actions: `is_last` is often never set."""
        for key in self._counted:
            if self.leaves[key].key in example:
                return len(self.leaves[key].numbers(example[self.leaves[key].key], where))
        return 0

    def _add(self, record: Record, key: str, feature: Any, where: str) -> None:
        leaf, field = self.leaves[key], self.fields[key]
        if feature is None:
            if field.kind == "image":
                record.frames[key] = MissingFrames(f"{where}: the camera {key!r}", record.steps)
            return
        values: Any = list(feature.bytes_list.value) if leaf.dtype in ("image", "string") else None
        if field.kind == "image" and values is not None and not any(values):
            values = [b""] * record.steps
        elif field.kind == "image" and values is None:
            check_resolution(leaf.shape, f"{where}: {key!r}")
        if values is None:
            values = leaf.numbers(feature, where)
        if not leaf.per_step and len(values) == 1:
            values = values * record.steps if isinstance(values, list) else np.repeat(values, record.steps, axis=0)
        if len(values) != record.steps:
            raise LilymixError(
                f"{where}: {key!r} has {len(values):,} entries for {record.steps:,} steps. "
                f"The episode is damaged, or {FEATURES} gives the wrong shape."
            )
        if field.kind == "number":
            # An Example holds every integer and flag in 64 bits.
            is_declared = leaf.dtype == "bool" or np.can_cast(values.dtype, leaf.dtype, "same_kind")
            record.columns[key] = from_numbers(
                values.astype(leaf.dtype, copy=False) if is_declared else values, leaf.shape
            )
        elif field.kind == "text":
            record.columns[key] = from_texts([as_text(value) for value in values])
        elif isinstance(values, list):
            record.frames[key] = EncodedFrames(f"{where}: {key!r}", values)
        else:
            record.frames[key] = ArrayFrames(f"{where}: {key!r}", values.reshape(-1, *leaf.shape))


def read_info(root: Path) -> dict[str, Any]:
    if not (root / INFO).is_file():
        return {}
    refuse_placeholder(root / INFO)
    info = read_json(root / INFO)
    if not isinstance(info, dict) or not isinstance(info.get("splits", []), list):
        raise LilymixError(f"{root / INFO} does not describe a dataset as TFDS does.")
    return info
