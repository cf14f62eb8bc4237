"""The settings that make unlike sources alike: units, the order of joints, and the names of cameras and tasks."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from lilymix.errors import LilymixError, format_list
from lilymix.robots.keys import joint_name, matching
from lilymix.robots.readers.base import EpisodeRef, Field, Reader, Record
from lilymix.robots.readers.columns import from_numbers, from_texts, to_numbers, to_texts
from lilymix.robots.settings import SourceSettings
from lilymix.robots.sources.selection import dimension_names, named, select
from lilymix.textfiles import check_names

UNITS = {
    "degrees_to_radians": math.pi / 180,
    "radians_to_degrees": 180 / math.pi,
    "mm_to_m": 0.001,
    "m_to_mm": 1000.0,
}


def convert(reader: Reader, options: SourceSettings, where: str) -> Reader:
    if options.units or options.joints or options.rename_cameras or options.rename_tasks:
        return ConvertedReader(reader, options, where)
    return reader


class ConvertedReader(Reader):
    """Another reader's source, as if it had been recorded in the units and under the names that were asked for."""

    def __init__(self, reader: Reader, options: SourceSettings, where: str) -> None:
        vars(self).update(vars(reader))
        self.format, self.reader = reader.format, reader
        selection = select(reader.fields, replace(options, cameras=(), joints=None), where)
        self.task_key, self.task_renames = selection.task, options.rename_tasks or ()
        if self.task_renames and (self.task_key is None or not all(":" in item for item in self.task_renames)):
            raise LilymixError(f"{where}: --rename_tasks takes OLD:NEW, for a source that records its tasks.")
        self.tasks = {index: self.renamed_task(text) for index, text in reader.tasks.items()}
        self.factors = _unit_factors(options.units or (), (selection.action, selection.state), reader.fields, where)
        self.orders: dict[str, list[int]] = {}
        self.fields, self.declared = dict(reader.fields), dict(reader.declared)
        if options.joints:
            self._align(options.joints, where)
        renames = _camera_renames(options.rename_cameras or (), reader.fields, where)
        self.recorded_keys = {new: old for old, new in renames.items()}
        self.fields = {renames.get(key, key): field for key, field in self.fields.items()}
        self.declared = {renames.get(key, key): feature for key, feature in self.declared.items()}

    @property
    def column_keys(self) -> list[str]:
        return self.reader.column_keys

    def fetch(self, episodes: Iterable[EpisodeRef], cameras: Sequence[str]) -> None:
        self.reader.fetch(episodes, [self.recorded_keys.get(key, key) for key in cameras])

    def read(self, episodes: Iterable[EpisodeRef], keys: Sequence[str]) -> Iterator[Record]:
        asked = {self.recorded_keys.get(key, key): key for key in keys}
        for record in self.reader.read(episodes, list(asked)):
            record.frames = {asked[key]: frames for key, frames in record.frames.items()}
            for key in record.columns.keys() & (self.factors | self.orders):
                values = to_numbers(record.columns[key], f"{self.root}: {key!r}")
                if values.shape[1] != self.fields[key].width:
                    continue  # `Source` reports it, with the episode's name
                if key in self.factors:
                    values = (values * self.factors[key]).astype(np.promote_types(values.dtype, np.float32))
                record.columns[key] = from_numbers(values[:, self.orders.get(key, slice(None))], self.fields[key].shape)
            if self.task_renames and self.task_key in record.columns:
                texts = to_texts(record.columns[self.task_key])
                renamed = {text: self.renamed_task(text) for text in set(texts)}
                record.columns[self.task_key] = from_texts([renamed[text] for text in texts])
            yield record

    def renamed_task(self, text: str) -> str:
        """Matching the old text from the start lets either text hold a colon."""
        for old in (f"{text}:", "*:"):
            for item in self.task_renames:
                if item.startswith(old):
                    return item.removeprefix(old).strip()
        return text

    def _align(self, joints: Sequence[str], where: str) -> None:
        """Sort each column that has names for its numbers, and give them the spelling of `joints`."""
        known = {
            name for key, field in self.fields.items() if field.kind == "number" for name in _spellings(key, field)
        }
        if unknown := [name for name in joints if joint_name(name) not in known]:
            names = dict.fromkeys(name for field in self.fields.values() for name in field.names)
            raise LilymixError(
                f"{where} has no joint {unknown[0]!r}, which --joints names. Its joints: "
                f"{format_list(names, 60) or 'it names none'}."
            )
        for key, field in self.fields.items():
            stems = [joint_name(name) for name in field.names]
            # A column's own list, written KEY.NAME, goes before the list for all columns.
            prefixed = [name.removeprefix(f"{key}.") for name in joints if name.startswith(f"{key}.")]
            wanted = {joint_name(name): name for name in prefixed or joints if joint_name(name) in stems}
            if stems and len(wanted) == len(stems):
                self.orders[key] = [stems.index(stem) for stem in wanted]
                self.fields[key] = replace(field, names=tuple(wanted.values()))
                self.declared[key] = self.declared.get(key, {}) | {"names": list(wanted.values())}


def _spellings(key: str, field: Field) -> set[str]:
    numbered = dimension_names([key], {key: replace(field, names=())}) if field.width <= 1024 else ()
    return set(map(joint_name, [*numbered, *field.names, *(f"{key}.{name}" for name in field.names)]))


def _unit_factors(
    items: Sequence[str], parts: Sequence[Sequence[str]], fields: dict[str, Field], where: str
) -> dict[str, np.ndarray]:
    """By key, a factor for each number. An item is CONVERSION, or CONVERSION:NAME,NAME for some dimensions."""
    places: dict[str, list[tuple[str, int]]] = {}
    for keys in parts:
        positions = [(key, index) for key in keys for index in range(fields[key].width)]
        for name, position in zip(dimension_names(keys, fields), positions, strict=True):
            places.setdefault(name, []).append(position)
    factors: dict[str, np.ndarray] = {}
    for item in items:
        conversion, _, listed = item.partition(":")
        check_names([conversion], UNITS, "conversion", "--units")
        for pattern in listed.split(",") if listed else ["*"]:
            names = matching(pattern.strip(), places)
            check_names([] if names else [pattern], places, "dimension", f"{where}, --units")
            for key, index in (position for name in names for position in places[name]):
                factors.setdefault(key, np.ones(fields[key].width))[index] = UNITS[conversion]
    return factors


def _camera_renames(items: Sequence[str], fields: dict[str, Field], where: str) -> dict[str, str]:
    """The new key of each old one. A new name without a dot or a slash replaces only the key's last part."""
    cameras = {key: field for key, field in fields.items() if field.kind == "image"}
    renames = {}
    for item in items:
        old, _, new = (part.strip() for part in item.partition(":"))
        if not old or not re.fullmatch(r"\w[\w./ -]*", new) or ".." in new:
            raise LilymixError(f"--rename_cameras takes OLD:NEW, as in fixed:top, and not {item!r}.")
        for key in named([old], cameras, "camera", where):
            renames[key] = new if re.search(r"[./]", new) else re.sub(r"[^./]*$", new, key, count=1)
    keys = [renames.get(key, key) for key in fields]
    if taken := [key for key in renames.values() if keys.count(key) > 1]:
        raise LilymixError(f"{where}: --rename_cameras would give it two keys called {taken[0]!r}. Rename both.")
    return renames
