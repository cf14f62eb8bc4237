"""CSV, JSON Lines and JSON tables, as people save them."""

import contextlib
from functools import lru_cache
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.json

from lilymix.errors import LilymixError, first_line
from lilymix.fingerprints import file_stamp
from lilymix.robots.keys import ORDER, may_be_measured
from lilymix.robots.limits import MAX_TEXT_BYTES, check_limit
from lilymix.robots.readers.tables.csv import read_csv
from lilymix.robots.readers.tables.files import ONE_STEP_A_ROW, ArrowFile
from lilymix.textfiles import read_json

TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_JSON_FORM = "Each step must be one JSON object, with one type for each key and no NaN, comments or trailing commas."


class TextFile(ArrowFile):
    """Parsed whole, since only its last row settles a column's type. One file at a time is kept in memory."""

    def _table(self) -> pa.Table:
        return _parse(self.path, *file_stamp(self.path))


@lru_cache(maxsize=1)
def _parse(path: Path, size: int, modified: int) -> pa.Table:
    check_limit(size, MAX_TEXT_BYTES, f"{path}: the size in bytes", "Divide it into several files, or use Parquet.")
    try:
        if path.suffix.lower() in (".csv", ".tsv"):
            return read_csv(path)
        if path.suffix.lower() == ".jsonl":
            options = pyarrow.json.ReadOptions(use_threads=False, block_size=size + 1)
            return _unquoted(pyarrow.json.read_json(path, options))
        if not isinstance(rows := read_json(path), list) or not all(isinstance(row, dict) for row in rows):
            raise LilymixError(f"{path} is not a list of rows. From pandas, save it with `orient='records'`.")
        return _unquoted(pa.Table.from_struct_array(pa.array(rows)))
    except UnicodeDecodeError as error:
        raise LilymixError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, TypeError, OverflowError, pa.ArrowException, pd.errors.ParserWarning) as error:
        form = _JSON_FORM if "json" in path.suffix.lower() else ONE_STEP_A_ROW
        raise LilymixError(f"{path} cannot be read as a table: {first_line(error).rstrip('.')}. {form}") from error


def _unquoted(table: pa.Table) -> pa.Table:
    """Databases write exact numbers into JSON as text."""
    for index, name in enumerate(table.column_names):
        if pa.types.is_string(table[index].type) and (may_be_measured(name) or name in ORDER):
            with contextlib.suppress(pa.ArrowInvalid):
                table = table.set_column(index, name, table[index].cast(pa.float64()))
    return table
