"""`--split_by`: say which domain each episode of a source belongs to."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError, format_list
from lilymix.robots.keys import key_parts
from lilymix.robots.readers.base import EpisodeRef, Reader, Record
from lilymix.robots.readers.columns import innermost, to_numbers, to_texts
from lilymix.robots.sources.bridge_scenes import bridge_scene
from lilymix.robots.sources.selection import named
from lilymix.textfiles import natural_order

OTHER = "other"
BRIDGE_SCENE = "bridge_scene"
_PATH_KEYS = ("file_path", "filepath", "episode_path", "path", "recording_folderpath")
_SPLIT_KEY = re.compile(r"(.*_)?(train|valid|validation|val|test)|\d+_(percent|demos)")


@dataclass(frozen=True)
class Grouping:
    key: str | None = None
    """The field that holds the label or, with a pattern, the episode's original path."""
    pattern: re.Pattern[str] | None = None
    filter_keys: tuple[str, ...] = ()
    by_scene: bool = False

    def label(self, episode: EpisodeRef, record: Record) -> str | None:
        """None for an episode that belongs to no domain, and is left out."""
        if self.by_scene:
            return bridge_scene(self._value(record))
        if self.filter_keys:
            return next((key for key in self.filter_keys if key in episode.filter_keys), OTHER)
        value = self._value(record)
        if self.pattern is None:
            return value or OTHER
        for path in filter(None, (value, episode.label.replace(", ", "/", 1))):
            if match := self.pattern.search(path):
                return "_".join(filter(None, match.groups())) or match[0] or OTHER
        return OTHER

    def _value(self, record: Record) -> str:
        """The field's commonest value in the episode."""
        if self.key not in record.columns:
            return ""
        column = record.columns[self.key]
        if not pa.types.is_primitive(innermost(column.type)):
            texts = Counter(filter(None, map(str.strip, to_texts(column))))
            return texts.most_common(1)[0][0] if texts else ""
        values = to_numbers(column, f"The column {self.key!r}")[:, 0]
        numbers = Counter(value for value in values.tolist() if not math.isnan(value))
        if not numbers:
            return ""
        name, number = key_parts(self.key)[-1], numbers.most_common(1)[0][0]
        if isinstance(number, float):
            return f"{name}_{np.format_float_positional(values.dtype.type(number), trim='-')}"
        return f"{name}_{int(number)}"


def parse_grouping(split_by: str, reader: Reader, task: str | None, where: str) -> Grouping:
    form, _, argument = split_by.partition(":")
    columns = {key: field for key, field in reader.fields.items() if field.is_scalar}
    if split_by == "task" and task is not None:
        return Grouping(task)
    if split_by in columns:
        return Grouping(split_by)
    if form in ("filter_keys", "mask"):
        return Grouping(filter_keys=_filter_keys(argument, reader, where))
    texts = [key for key, field in columns.items() if field.kind == "text"]
    path_key = next((key for name in _PATH_KEYS for key in texts if key_parts(key)[-1] == name), None)
    if split_by == BRIDGE_SCENE:
        if path_key is None:
            raise LilymixError(
                f"{where} does not record each episode's original path, which tells its scene. Use the RLDS release of "
                "Bridge that has episode_metadata/file_path."
            )
        return Grouping(path_key, by_scene=True)
    if form == "path" and argument:
        try:
            pattern = re.compile(argument)
        except re.error as error:
            raise LilymixError(f"--split_by: {argument!r} is not a regular expression ({error}).") from error
        return Grouping(path_key, pattern)
    try:
        return Grouping(named([split_by], columns, "--split_by", where)[0])
    except LilymixError as error:
        raise LilymixError(f"{error} Or split by task, path:REGEX or filter_keys[:A,B].") from error


def _filter_keys(listed: str, reader: Reader, where: str) -> tuple[str, ...]:
    available = sorted({key for episode in reader.episodes for key in episode.filter_keys}, key=natural_order)
    choose = (
        f"Choose among them, as in --split_by filter_keys:A,B. Its filter keys: {format_list(available, 60) or 'none'}."
    )
    keys = [key.strip() for key in listed.split(",") if key.strip()]
    if unknown := [key for key in keys if key not in available]:
        raise LilymixError(f"{where} has no filter key {unknown[0]!r}. {choose}")
    if not keys:
        # robomimic's multi-human files list each demo under its operator, its skill level and pairs of levels.
        keys = [key for key in available if not _SPLIT_KEY.fullmatch(key)]
        keys = [key for key in keys if "operator" in key] or keys
    if not keys:
        raise LilymixError(f"{where} has no filter keys besides splits. {choose}")
    for episode in reader.episodes:
        if len(both := [key for key in keys if key in episode.filter_keys]) > 1:
            raise LilymixError(f"{reader.where(episode)} is in both {both[0]!r} and {both[1]!r}. {choose}")
    return tuple(keys)
