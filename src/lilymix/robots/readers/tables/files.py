"""Parquet and Arrow files, read a block of rows at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lilymix.errors import LilymixError
from lilymix.robots.limits import MAX_CELL_BYTES, MAX_EPISODE_STEPS, MAX_FILE_STEPS, MAX_RECORD_BYTES, check_limit
from lilymix.robots.readers.base import Field
from lilymix.robots.readers.columns import is_list
from lilymix.robots.readers.files import reading
from lilymix.robots.readers.tables import columns as arrow_columns
from lilymix.workers import batched

ONE_STEP_A_ROW = "A table has one row of column names and then a row for each step: no title, units or totals."
_BLOCK_BYTES = 16_000_000


class TableFile:
    """A Parquet file with one step in each row."""

    def __init__(self, path: Path, split: str = "train") -> None:
        self.path, self.split = path, split
        lengths, first_row = self._outline()
        self.bounds = np.cumsum([0, *lengths])
        """The first row of each block, then the number of rows."""
        self.columns: list[str] = first_row.column_names
        cells = arrow_columns.leaves(first_row)
        self.types = {key: cell.type for key, cell in cells.items()}
        # A null says nothing about its column's width.
        if nulls := [key for key, cell in cells.items() if cell.null_count]:
            cells |= {key: column.drop_null()[:1] for key, column in self.read_block(0, nulls).items()}
        self.fields: dict[str, Field] = {key: arrow_columns.describe(cell) for key, cell in cells.items()}

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def has_number(self, key: str) -> bool:
        """Whether `key` is a column of one number a row."""
        return key in self.fields and (self.fields[key].kind, self.fields[key].width) == ("number", 1)

    def read_block(self, block: int, keys: Sequence[str]) -> dict[str, pa.Array]:
        """Those of `keys` that the file has."""
        keys = [key for key in keys if key in self.types]
        parents = {key if key in self.columns else max(self._parents(key), key=len) for key in keys}
        columns = arrow_columns.leaves(self._block(block, sorted(parents)))
        return {key: columns[key] for key in keys}

    def column(self, key: str) -> pa.Array:
        """A whole column of one value a row, such as the episode's number."""
        values = pa.concat_arrays([self._values(block, key) for block in range(len(self.bounds) - 1)])
        if len(values) != len(self) or values.null_count:
            raise LilymixError(
                f"{self.path}: the column {key!r} must have exactly one value in every row. {ONE_STEP_A_ROW}"
            )
        return values

    def episode_ids(self, key: str) -> np.ndarray:
        """The column that numbers episodes. One that is too long is refused before the whole column is in memory."""
        steps: Counter[object] = Counter()
        for block in range(len(self.bounds) - 1 if len(self) > MAX_EPISODE_STEPS else 0):
            for run in self._values(block, key).value_counts().to_pylist():
                steps[run["values"]] += run["counts"]
                if steps[run["values"]] > MAX_EPISODE_STEPS:
                    raise LilymixError(
                        f"{self.path}: the number of steps of episode {run['values']!r} is over the limit of "
                        f"{MAX_EPISODE_STEPS:,}. Cut it into episodes."
                    )
        return self.column(key).to_numpy(zero_copy_only=False)

    def _values(self, block: int, key: str) -> pa.Array:
        values = self.read_block(block, [key])[key]
        while is_list(values.type):
            values = values.flatten()
        return values

    def _parents(self, key: str) -> list[str]:
        return [column for column in self.columns if key.startswith(f"{column}.")]

    def _outline(self) -> tuple[list[int], pa.Table]:
        """The rows in each block, and the first row."""
        with self._parquet() as file:
            groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
            what = f"{self.path}: the number of rows"
            check_limit(file.metadata.num_rows, MAX_FILE_STEPS, what, "Divide it into several files.")
            for index in range(file.metadata.num_columns if groups else 0):
                column = groups[0].column(index)
                what = f"{self.path}: the size in bytes of one row of {column.path_in_schema!r}"
                check_limit(
                    _decoded_bytes(column) // max(1, groups[0].num_rows), MAX_CELL_BYTES, what, "Drop that column."
                )
            # LeRobot writes a row group for each episode, and every opening parses the description of them all.
            sizes = [sum(_decoded_bytes(group.column(i)) for i in range(group.num_columns)) for group in groups]
            self._blocks = batched(range(len(groups)), sizes.__getitem__, _BLOCK_BYTES)
            first = next(file.iter_batches(1, use_threads=False), None)
            table = file.schema_arrow.empty_table() if first is None else pa.Table.from_batches([first])
            return [sum(groups[group].num_rows for group in block) for block in self._blocks], table

    def _block(self, block: int, columns: list[str]) -> pa.Table:
        prefixes = tuple(f"{name}." for name in columns)
        with self._parquet() as file:
            groups = [file.metadata.row_group(group) for group in self._blocks[block]]
            for index in range(file.metadata.num_columns):
                if f"{groups[0].column(index).path_in_schema}.".startswith(prefixes):
                    size = sum(_decoded_bytes(group.column(index)) for group in groups)
                    what = f"{self.path}: the size in bytes of one column of a row group"
                    check_limit(size, MAX_RECORD_BYTES, what, "Write the file again with smaller row groups.")
            return file.read_row_groups(self._blocks[block], columns=columns, use_threads=False)

    @contextmanager
    def _parquet(self) -> Iterator[pq.ParquetFile]:
        with (
            reading(self.path, "Parquet", pa.ArrowException),
            pq.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True) as file,
        ):
            yield file


class ArrowFile(TableFile):
    """An Arrow stream, as `save_to_disk` writes it."""

    def _outline(self) -> tuple[list[int], pa.Table]:
        table = self._table()
        blocks = batched(table.to_batches(), lambda batch: batch.nbytes, _BLOCK_BYTES)
        return [sum(map(len, block)) for block in blocks], table.slice(0, 1)

    def _block(self, block: int, columns: list[str]) -> pa.Table:
        return self._table().select(columns)[int(self.bounds[block]) : int(self.bounds[block + 1])]

    def _table(self) -> pa.Table:
        with reading(self.path, "Arrow", pa.ArrowException), pa.memory_map(str(self.path)) as file:
            return pa.ipc.open_stream(file).read_all()


class EpisodeRows(TableFile):
    """A view, with one step in each row, of a file that has a whole episode in each row."""

    EPISODE = "episode_index"

    def __init__(self, file: TableFile, action: str, first_number: int) -> None:
        self.file, self.action, self.first_number = file, action, first_number
        super().__init__(file.path, file.split)

    def _outline(self) -> tuple[list[int], pa.Table]:
        stored = self.file.read_block(0, list(self.file.types))
        steps = self.file.fields[self.action].shape[0]
        lists = {key: column for key, column in stored.items() if is_list(column.type)}
        self.per_step = {key for key, cells in lists.items() if cells.value_lengths()[0].as_py() in (steps, steps + 1)}
        blocks = range(len(self.file.bounds) - 1)
        lengths = [len(self.file.read_block(block, [self.action])[self.action].flatten()) for block in blocks]
        return lengths, self._block(0, [*stored, self.EPISODE]).slice(0, 1)

    def _block(self, block: int, columns: list[str]) -> pa.Table:
        stored = self.file.read_block(block, [*columns, self.action])
        rows = pc.list_parent_indices(stored[self.action]).to_numpy()
        step = np.arange(len(rows)) - np.searchsorted(rows, rows)
        steps = {self.EPISODE: pa.array(rows + self.first_number + self.file.bounds[block])}
        for key in columns:
            if key in self.per_step:
                lengths = stored[key].value_lengths().fill_null(0).to_numpy()
                if (step >= lengths[rows]).any():
                    raise LilymixError(f"{self.path}: in some rows {key!r} is shorter than {self.action!r}.")
                steps[key] = stored[key].flatten().take((np.cumsum(lengths) - lengths)[rows] + step)
            elif key in stored:
                steps[key] = stored[key].take(rows)
        return pa.table(steps)


def _decoded_bytes(column: pq.ColumnChunkMetaData) -> int:
    """Runs of equal values take no room on disk, so the number of values bounds the memory as well."""
    return max(column.total_uncompressed_size, 4 * column.num_values)
