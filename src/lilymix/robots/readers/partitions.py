"""Partitioned tables, which keep a column's value in a folder's name, as in `task=pick/part-0.parquet`."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from lilymix.robots.readers.table_files import TableFile

_PARTITION = re.compile(r"([^\W\d][\w.]*)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(relative: Path) -> dict[str, str]:
    matches = filter(None, map(_PARTITION.fullmatch, relative.parts[:-1]))
    return {match[1]: "" if match[2] == _NULL else unquote(match[2]) for match in matches}


def with_partitions(files: Sequence[TableFile], root: Path) -> list[TableFile]:
    """The files with those columns. One whose values are all plain whole numbers is a column of numbers."""
    found = [partition_values(file.path.relative_to(root)) for file in files]
    texts = {key for values in found for key, text in values.items() if not re.fullmatch(r"0|-?[1-9]\d{0,17}", text)}
    typed = [{key: text if key in texts else int(text) for key, text in values.items()} for values in found]
    return [PartitionFile(file, values) if values else file for file, values in zip(files, typed, strict=True)]


class PartitionFile(TableFile):
    """A view of a file with further columns, each of one value. A column of the file's own wins."""

    def __init__(self, file: TableFile, values: dict[str, str | int]) -> None:
        self.file = file
        self.values = {key: value for key, value in values.items() if key not in file.columns}
        super().__init__(file.path, file.split)

    def _outline(self) -> tuple[list[int], pa.Table]:
        lengths, first_row = self.file._outline()
        return lengths, self._extended(first_row, list(self.values))

    def _block(self, block: int, columns: list[str]) -> pa.Table:
        stored = [column for column in columns if column not in self.values]
        table = self.file._block(block, stored or self.file.columns[:1])
        return self._extended(table, [column for column in columns if column in self.values])

    def _extended(self, table: pa.Table, keys: list[str]) -> pa.Table:
        for key in keys:
            table = table.append_column(key, pa.repeat(self.values[key], len(table)))
        return table
