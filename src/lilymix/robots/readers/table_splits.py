"""The split that a table's own names give an episode: those of its folder and file, or its `split` column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lilymix.robots.readers import arrow_columns
from lilymix.robots.readers.base import VALIDATION_NAMES, is_held_out
from lilymix.robots.readers.partitions import partition_values
from lilymix.robots.readers.table_files import TableFile
from lilymix.robots.readers.tables import Part

SPLIT_COLUMNS = ("split", "data_split", "dataset_split", "split_name", "subset", "set", "partition")
_SPLIT_NAME = re.compile(rf"(train|{'|'.join(VALIDATION_NAMES)})(ing)?([-_. 0-9].*)?", re.IGNORECASE)


def split_of_path(relative: Path) -> str:
    """`test/a.parquet`, `split=test/a.parquet`, `test-00000-of-00001.parquet` and `lab_test.parquet` are all `test`."""
    names = [partition_values(relative).get("split", ""), *relative.parts[:-1]]
    names += [relative.stem, re.split(r"[-_.]", re.sub(r"-\d+-of-\d+$", "", relative.stem))[-1]]
    return next((match[1].lower() for name in names if (match := _SPLIT_NAME.fullmatch(name))), "train")


def held_out_rows(episodes: Sequence[Sequence[Part]]) -> np.ndarray:
    """(E, 2) how many rows of each episode the split column holds out, and how many it does not. Blanks are neither."""
    parts: dict[TableFile, list[tuple[int, Part]]] = defaultdict(list)
    for number, episode in enumerate(episodes):
        for part in episode:
            parts[part.file].append((number, part))
    counts = np.zeros((len(episodes), 2), np.int64)
    for file, own in parts.items():
        columns = {key.lower(): key for key, field in file.fields.items() if field.kind == "text"}
        if key := next((columns[name] for name in SPLIT_COLUMNS if name in columns), None):
            sides = np.concatenate([_sides(file, block, key) for block in range(len(file.bounds) - 1)])
            for number, part in own:
                counts[number] += sides[part.indices].sum(axis=0)
    return counts


def _sides(file: TableFile, block: int, key: str) -> np.ndarray:
    texts = arrow_columns.texts(file.read_block(block, [key])[key])
    sides = {}
    for text in set(texts):
        held_out = bool((match := _SPLIT_NAME.fullmatch(text.strip())) and is_held_out(match[1]))
        sides[text] = held_out, bool(text.strip()) and not held_out
    return np.array([sides[text] for text in texts], bool).reshape(-1, 2)
