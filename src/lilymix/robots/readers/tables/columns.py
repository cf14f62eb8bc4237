"""Read Arrow columns, however they are nested, as numbers, text or frames."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.hub.locations import inside
from lilymix.robots import keys
from lilymix.robots.limits import check_resolution
from lilymix.robots.readers.base import Field
from lilymix.robots.readers.columns import is_list, to_numbers
from lilymix.robots.readers.frames import ArrayFrames, EncodedFrames, Frames, is_image_file, is_image_shape

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")


def leaves(table: pa.Table | pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns by dotted path, with structs opened up except for those that are images, and decimals as floats."""
    classes = _class_names(table.schema)

    def visit(key: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        array = array.storage if isinstance(array, pa.ExtensionArray) else array
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if pa.types.is_struct(array.type) and not _is_file(array.type):
            for child, values in zip(array.type, array.flatten(), strict=True):
                yield from visit(f"{key}.{child.name}", values)
        elif pa.types.is_decimal(array.type):
            yield key, array.cast(pa.float64())
        elif key in classes and pa.types.is_integer(array.type):
            numbers = pa.array(range(len(classes[key])), array.type)
            yield key, pa.array(classes[key], pa.string()).take(pc.index_in(array, numbers))
        else:
            yield key, _as_clock(array) if key in keys.CLOCK else array

    columns = zip(table.column_names, table.columns, strict=True)
    return dict(leaf for name, column in columns for leaf in visit(name, column))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For a split or a task that `datasets` stored as a `ClassLabel`, what its numbers stand for."""
    labels = keys.SPLIT_COLUMN.among(schema.names) + keys.TASK.among(schema.names)
    if not labels or b"huggingface" not in (schema.metadata or {}):
        return {}
    features = json.loads(schema.metadata[b"huggingface"]).get("info", {}).get("features", {})
    return {key: features[key]["names"] for key in labels if "names" in features.get(key, ())}


def _as_clock(column: pa.Array) -> pa.Array:
    """Dates, durations and ISO 8601 text as numbers that put rows in order. Anything else stays as it is."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        dates = pd.to_datetime(column.to_pandas(), format="ISO8601", utc=True, errors="coerce")
        column = pa.array(dates.dt.as_unit("us")) if dates.notna().any() else column
    return (
        column.cast(pa.int64()) if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type) else column
    )


def describe(column: pa.Array) -> Field:
    """What a column holds, judging by its first row."""
    values, shape = column.slice(0, 1), []
    while is_list(values.type):
        shape.append((values.value_lengths()[0].as_py() or 0) if len(values) else 0)
        values = values.slice(0, 1).flatten()
    kind = values.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return Field("image" if is_image_shape(shape) else "number", tuple(shape))
    if shape not in ([], [1]):
        return Field("other")
    first = values[0].as_py() if len(values) else None
    if _is_file(kind):
        data, path = (first or {}).get("bytes"), (first or {}).get("path") or ""
        return Field("image" if not data or is_image_file(data) or path.lower().endswith(IMAGE_SUFFIXES) else "other")
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return Field("image" if is_image_file(first or b"") else "text")
    return Field("text" if pa.types.is_string(kind) or pa.types.is_large_string(kind) else "other")


def frames(column: pa.Array, field: Field, root: Path, where: str) -> Frames:
    if field.shape:
        check_resolution(field.shape, where)
        return ArrayFrames(where, to_numbers(column, where).reshape(len(column), *field.shape))
    column = column.flatten() if is_list(column.type) else column
    if not _is_file(column.type):
        return EncodedFrames(where, column.to_pylist())
    files: list[bytes | Path | None] = []
    for cell in column.to_pylist():
        data, path = (cell or {}).get("bytes"), (cell or {}).get("path")
        if not data and path:
            path = Path(path).relative_to(root.absolute()) if Path(path).is_relative_to(root.absolute()) else path
            file = inside(root, str(path))
            data = file if file.is_file() else None
        files.append(data)
    return EncodedFrames(where, _LazyFiles(files), missing=sum(not file for file in files))


class _LazyFiles(Sequence[Any]):
    def __init__(self, files: list[bytes | Path | None]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, step: Any) -> Any:
        file = self.files[step]
        return file.read_bytes() if isinstance(file, Path) else file or b""


def _is_file(kind: pa.DataType) -> bool:
    """Whether this is how `datasets` stores a media file."""
    return pa.types.is_struct(kind) and {child.name for child in kind} in ({"bytes", "path"}, {"bytes"})
