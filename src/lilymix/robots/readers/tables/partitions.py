"""Partitioned tables, which keep a column's value in a folder's name, as in `task=pick/part-0.parquet`."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from lilymix.robots.readers.tables.files import TableFile


def with_partitions(files: Sequence[TableFile], root: Path) -> list[TableFile]:
    """The files with those columns. Arrow reads them from the paths alone, so the files' format does not matter."""
    names = [file.path.relative_to(root).as_posix() for file in files]
    options = ds.FileSystemFactoryOptions(partitioning=ds.HivePartitioning.discover())
    schema = ds.FileSystemDatasetFactory(LocalFileSystem(), names, ds.IpcFileFormat(), options).inspect(fragments=0)
    found = (ds.get_partition_keys(ds.HivePartitioning(schema).parse(name)) for name in names)
    return [PartitionFile(file, values) if values else file for file, values in zip(files, found, strict=True)]


class PartitionFile(TableFile):
    """A view of a file with further columns, each of one value. A column of the file's own wins."""

    def __init__(self, file: TableFile, values: dict[str, str | int | None]) -> None:
        self.file = file
        self.values = {key: "" if value is None else value for key, value in values.items() if key not in file.columns}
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
