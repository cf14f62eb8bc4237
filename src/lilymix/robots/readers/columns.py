"""Every reader gives an episode's columns as Arrow arrays. These turn them into numbers and text, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.errors import LilymixError


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def innermost(kind: pa.DataType) -> pa.DataType:
    return innermost(kind.value_type) if is_list(kind) else kind


def to_numbers(column: pa.Array, where: str) -> np.ndarray:
    """(T, W). A null number becomes NaN."""
    values = column
    while is_list(kind := values.type):
        is_fixed = isinstance(kind, pa.FixedSizeListType)
        if values.null_count or not (is_fixed or len(pc.unique(values.value_lengths())) <= 1):
            raise LilymixError(f"{where} is missing at some steps, or changes its length. Mend or remove the episode.")
        if is_fixed:  # `flatten` takes ten times as long, and this runs for every column of every episode
            values = values.values.slice(values.offset * kind.list_size, len(values) * kind.list_size)
        else:
            values = values.flatten()
    if pa.types.is_boolean(kind):
        values = values.cast(pa.int8())
    return values.to_numpy(zero_copy_only=False).reshape(len(column), -1)


def from_numbers(values: np.ndarray, shape: Sequence[int] | None = None) -> pa.Array:
    """A column of (T, ...) `values`, whose rows have `shape`. By default that is the shape which they have now."""
    # HDF5 files may be big-endian, and may hold floats wider than Arrow's.
    dtype = np.dtype(np.float64) if values.dtype.itemsize > 8 else values.dtype.newbyteorder("=")
    column = pa.array(np.ascontiguousarray(values, dtype).ravel())
    for side in reversed(values.shape[1:] if shape is None else shape):
        column = pa.FixedSizeListArray.from_arrays(column, side)
    return column


def to_texts(column: pa.Array) -> list[str]:
    if is_list(column.type):
        return [as_text(value[0] if value else None) for value in column.to_pylist()]
    encoded = column.dictionary_encode(null_encoding="encode")
    texts = np.array([as_text(value) for value in encoded.dictionary.to_pylist()], dtype=object)
    return texts[encoded.indices.to_numpy()].tolist()


def from_texts(texts: Sequence[str]) -> pa.Array:
    return pa.array(texts, pa.string())


def as_text(value: Any) -> str:
    # JSON can spell half a character, fixed-width fields are padded, and word processors join words with U+00A0.
    data = value if isinstance(value, bytes) else b"" if value is None else str(value).encode(errors="replace")
    return data.decode(errors="replace").rstrip("\0").replace("\xa0", " ")
