"""The split that a table's own names give an episode: those of its folder and file, or its `split` column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError
from lilymix.robots.names import key_parts, some
from lilymix.robots.readers import arrow_columns
from lilymix.robots.readers.base import SPLIT_COLUMNS, VALIDATION_NAMES, EpisodeRef, Reader, is_held_out
from lilymix.robots.readers.partitions import partition_values
from lilymix.robots.readers.table_files import TableFile
from lilymix.robots.readers.tables import Part

_SPLIT_NAME = re.compile(rf"(train|{'|'.join(VALIDATION_NAMES)})(ing)?([-_. 0-9].*)?", re.IGNORECASE)
_HELD_OUT = re.compile(r"h[oe]ld[-_ ]?out|evaluation", re.IGNORECASE)
_SEEN = re.compile(r"[-_ ](un)?seen", re.IGNORECASE)


def split_of_path(relative: Path) -> str:
    """`test/a.parquet`, `split=test/a.parquet`, `test-00000-of-00001.parquet` and `lab_test.parquet` are all `test`."""
    names = [partition_values(relative).get("split", ""), *relative.parts[:-1]]
    names += [relative.stem, re.split(r"[-_.]", re.sub(r"-\d+-of-\d+$", "", relative.stem))[-1]]
    return next((match[1].lower() for name in names if (match := _SPLIT_NAME.fullmatch(name))), "train")


class SplitColumn:
    """The values of one column, by episode. Blank cells say nothing."""

    def __init__(self, key: str, episodes: Sequence[EpisodeRef]) -> None:
        self.key = key
        self.values: list[set[str]] = [set() for _ in episodes]
        parts: dict[TableFile, list[tuple[int, Part]]] = defaultdict(list)
        for number, episode in enumerate(episodes):
            for part in episode.location:
                parts[part.file].append((number, part))
        for file in (file for file in parts if key in file.fields):
            blocks = (file.read_block(block, [key])[key] for block in range(len(file.bounds) - 1))
            cells = np.concatenate([_cells(column) for column in blocks])
            for number, part in parts[file]:
                self.values[number] |= set(cells[part.indices]) - {""}
        # A `set` of test tubes is no test set, so only a column that is called a split may say more than a name.
        self.is_named_split = "split" in key_parts(key)[-1].lower()
        self.sides = {value: self._is_held_out(value) for value in set().union(*self.values)}
        self.unknown = sorted(value for value, side in self.sides.items() if side is None)

    @property
    def gives_splits(self) -> bool:
        return len(self.unknown) < len(self.sides) and (self.is_named_split or not self.unknown)

    def _is_held_out(self, value: str) -> bool | None:
        if _HELD_OUT.fullmatch(value):
            return True
        match = _SPLIT_NAME.fullmatch(value)
        if match and (self.is_named_split or not match[3] or _SEEN.fullmatch(match[3])):
            return is_held_out(match[1])
        return None


def follow_split_column(reader: Reader) -> None:
    """Hold out what a column or a file's name holds out. If that leaves nothing to train on, the column decides."""
    single = [key for key, field in reader.fields.items() if field.is_scalar]
    keys = [key for name in SPLIT_COLUMNS for key in single if key_parts(key)[-1].lower() == name]
    for column in (SplitColumn(key, reader.episodes) for key in keys):
        if column.is_named_split and column.unknown:
            reader.findings.append(
                f"These values of {column.key!r} name no split, so they hold nothing out: {some(column.unknown)}. "
                "Write train, validation or test."
            )
        if not column.gives_splits:
            continue
        said = [{column.sides[value] for value in values} - {None} for values in column.values]
        pairs = list(zip(reader.episodes, said, strict=True))
        names_count = not all(episode.held_out or True in sides for episode, sides in pairs)
        for number, (episode, sides) in enumerate(pairs):
            if len(sides) > 1:
                raise LilymixError(
                    f"{reader.where(episode)} has both training and held-out rows by the column {column.key!r}, but "
                    "splits go by whole episodes. Give each episode one split, or drop the column."
                )
            if sides and not (names_count and episode.held_out):
                reader.episodes[number] = replace(episode, held_out=True in sides)
        return


def _cells(column: pa.Array) -> np.ndarray:
    """(T,) each row's text, as one shared object for each distinct value."""
    texts = arrow_columns.texts(column if arrow_columns.is_list(column.type) else column.cast(pa.large_string()))
    cleaned = {text: text.strip() for text in set(texts)}
    return np.array([cleaned[text] for text in texts], dtype=object)
