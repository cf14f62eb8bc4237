"""The split that a table's own names give an episode: those of its folder and file, or its `split` column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError, format_list
from lilymix.robots.keys import HELD_OUT_SPLITS, SPLIT_COLUMN, is_held_out, key_parts
from lilymix.robots.readers.base import EpisodeRef, Reader
from lilymix.robots.readers.columns import is_list, to_texts
from lilymix.robots.readers.tables.base import Part
from lilymix.robots.readers.tables.files import TableFile

_SPLIT_WORD = re.compile(rf"(?<![a-z])(train|{'|'.join(HELD_OUT_SPLITS)})(ing)?(?![a-z])", re.IGNORECASE)
_SPLIT_NAME = re.compile(rf"{_SPLIT_WORD.pattern}([-_. 0-9].*)?", re.IGNORECASE)
_HELD_OUT = re.compile(r"h[oe]ld[-_ ]?out", re.IGNORECASE)
_SEEN = re.compile(r"[-_ ](un)?seen", re.IGNORECASE)
# What a name may hold beside a split's word, and still be no more than that split's name.
_FILLER = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?|\d|[\W_]|split|(un)?seen|data|set|part|shard", re.IGNORECASE)


def splits_of_paths(paths: Sequence[Path]) -> dict[Path, str]:
    """The split that each file's own name, or one of its folders, gives it. `paths` are relative to the source.

    A name counts if it is nothing but a split's, as `test`, `split=test` and `test-00000-of-00001`, or if the same
    name stands beside it with `train`, as `lab_test` and `lab_train`. So `test_tube_rack` and `drop_test` do not.
    """
    said = {path: [word for name in (*path.parts[:-1], path.stem) for word in _split_words(name)] for path in paths}
    counting = {"", *(rest for words in said.values() for split, rest in words if split == "train")}
    return {path: next((split for split, rest in said[path] if rest in counting), "train") for path in paths}


def _split_words(name: str) -> list[tuple[str, str]]:
    """Each split that a name mentions, with what else the name says."""
    found = _SPLIT_WORD.finditer(name)
    return [(word[1].lower(), _FILLER.sub("", name[: word.start()] + name[word.end() :]).lower()) for word in found]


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
    for column in (SplitColumn(key, reader.episodes) for key in SPLIT_COLUMN.among(single, part=-1)):
        if column.is_named_split and column.unknown:
            reader.findings.append(
                f"These values of {column.key!r} name no split, so they hold nothing out: "
                f"{format_list(column.unknown)}. Write train, validation or test."
            )
        if not column.gives_splits:
            continue
        reader.chosen["split by"] = column.key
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
    texts = to_texts(column if is_list(column.type) else column.cast(pa.large_string()))
    cleaned = {text: text.strip() for text in set(texts)}
    return np.array([cleaned[text] for text in texts], dtype=object)
