"""Looking at output folders, and a small stored dataset that needs no builder."""

from pathlib import Path

import datasets
import pyarrow as pa

from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import PRIVATE, OutputFolder

RECORDS = {".gitignore", "lock", "written.json"}  # all that `.lilymix` may hold after a command
NUMBERS = datasets.Features({"n": datasets.Value("int64")})


def contents(folder):
    """Every visible file's bytes, by relative path."""
    files = (file for file in Path(folder).rglob("*") if file.is_file() and PRIVATE not in file.parts)
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def write_numbers(folder, numbers, config="numbers", rows_per_shard=1000):
    """A dataset of one column, with the bare card that the others extend."""
    numbers = list(numbers)
    tables = (pa.table({"n": numbers[i : i + rows_per_shard]}) for i in range(0, len(numbers), rows_per_shard))
    with OutputFolder(folder, "card_base") as output:
        writer = DatasetWriter(output, shard_bytes=1)
        writer.add_tables(config, "train", NUMBERS, tables)
        writer.commit({"count": len(numbers)})
    return folder
