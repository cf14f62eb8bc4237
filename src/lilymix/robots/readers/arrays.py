"""Episodes that are groups of arrays with a row for each step: the common part of HDF5 and Zarr sources."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lilymix.errors import LilymixError, format_list
from lilymix.robots import keys
from lilymix.robots.keys import key_parts
from lilymix.robots.limits import MAX_FILE_STEPS, MAX_RECORD_BYTES, check_limit, check_resolution
from lilymix.robots.readers.base import EpisodeRef, Field, Reader, Record
from lilymix.robots.readers.columns import as_text, from_numbers, from_texts
from lilymix.robots.readers.files import reading
from lilymix.robots.readers.frames import ArrayFrames, EncodedFrames, MissingFrames, is_image_file, is_image_shape

Arrays = Mapping[str, Any]  # h5py's or Zarr's, by their paths in the group
Attributes = Mapping[str, str | float]


@dataclass(frozen=True, slots=True)
class Span:
    """An episode's location. It begins at the row `start` of a group that has `rows` of them."""

    path: Path
    group: str
    rows: int
    start: int = 0


class ArrayReader(Reader):
    file_kind: str
    file_errors: tuple[type[Exception], ...]
    """What the library raises for a damaged file."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._seen: dict[str, Counter[Field]] = {}
        self._misfits: set[str] = set()

    @staticmethod
    def count_rows(arrays: Arrays, action: Sequence[str] | None = None) -> int:
        """The length of the group's actions; 0 if it has none."""
        parts = [(key_parts(key), array.shape[0]) for key, array in arrays.items() if array.shape]
        if matched := [key for name in action or () for key in keys.matching(name, arrays) if arrays[key].shape]:
            return arrays[matched[0]].shape[0]
        for wanted in map(key_parts, (*(action or ()), "actions", "action")):
            lengths = [steps for key, steps in parts if key[: len(wanted)] == wanted]
            if lengths := lengths or [steps for key, steps in parts if key[-len(wanted) :] == wanted]:
                return lengths[0]
        actions = (key for key in arrays if "action" in key.lower() or keys.POSE_AS_ACTION.fullmatch(key))
        return next((arrays[key].shape[0] for key in actions if arrays[key].shape), 0)

    def add_group(self, episodes: Sequence[EpisodeRef], arrays: Arrays, attributes: Attributes) -> None:
        """Take the episodes of one group, and note its fields."""
        fields = {key: field for key, array in arrays.items() if (field := describe(array, episodes[0].location.rows))}
        self._misfits |= {key for key, array in arrays.items() if key not in fields and (array.size or 0) > 1}
        described = {
            k: Field("text" if isinstance(v, str) else "number", per_step=False) for k, v in attributes.items()
        }
        for key, field in (described | fields).items():
            self._seen.setdefault(key, Counter())[field] += len(episodes)
        self.episodes += episodes

    def add_joined(self, span: Span, file: str, ends: np.ndarray, arrays: Arrays, attributes: Attributes) -> None:
        """Take a group that holds many episodes end to end, which stop before the rows `ends`."""
        episodes = [
            EpisodeRef(len(self.episodes) + n, file, f"episode {n}", replace(span, start=start), end - start)
            for n, (start, end) in enumerate(pairwise([0, *ends.tolist()]))
        ]
        self.add_group(episodes, arrays, attributes)

    def settle_fields(self) -> None:
        """Give each key the form that it has in most episodes."""
        for key, variants in sorted(self._seen.items()):
            field, count = variants.most_common(1)[0]
            self.fields[key] = replace(field, shared=count == len(self.episodes))
        if misfits := sorted(key for key in self._misfits - self.fields.keys() if key not in keys.BOOKKEEPING):
            self.findings.append(
                f"Left out, since they do not have one row for each action: {format_list(misfits, 20)}."
            )

    def record(self, episode: EpisodeRef, wanted: Sequence[str], arrays: Arrays, attributes: Attributes) -> Record:
        span, steps = episode.location, episode.steps or 0
        record, rows = Record(steps), slice(span.start, span.start + steps)
        for key in wanted if steps else ():
            where, kind, array = f"{self.where(episode)}: {key!r}", self.fields[key].kind, arrays.get(key)
            field = None if array is None else describe(array, span.rows)
            if array is None or field is None or field.kind != kind:
                if kind == "image":
                    record.frames[key] = MissingFrames(where, steps)
                elif kind == "text":
                    record.columns[key] = from_texts([as_text(attributes.get(key))] * steps)
                elif isinstance(attributes.get(key), int | float):
                    record.columns[key] = from_numbers(np.full(steps, attributes[key]))
            elif kind == "image" and field.shape:
                check_resolution(field.shape, where)
                record.frames[key] = ArrayFrames(where, _Rows(self, array, episode))
            elif kind == "image":
                record.frames[key] = EncodedFrames(where, _Rows(self, array, episode), missing=0)
            elif kind == "text":
                texts = [as_text(value) for value in np.ravel(array[rows] if array.size > 1 else array[...])]
                record.columns[key] = from_texts(texts if array.size > 1 else texts * steps)
            else:
                size = steps * field.width * array.dtype.itemsize
                check_limit(size, MAX_RECORD_BYTES, f"{where}: its size in bytes", "Leave that key out.")
                record.columns[key] = from_numbers(array[rows])
        return record


def episode_ends(arrays: Arrays, rows: int, where: Path) -> tuple[np.ndarray, list[str]]:
    """The row before which each episode of a group stops, and the keys that say so. With none, it is one episode."""
    check_limit(rows, MAX_FILE_STEPS, f"{where}: the number of steps", "Divide it into several files.")
    if key := keys.EPISODE_ENDS.first(arrays):
        check_limit(arrays[key].size, rows, f"{where}: the length of {key!r}", "It must list where episodes end.")
        ends = np.ravel(arrays[key][...]).astype(np.int64)
        if not len(ends) or (np.diff(ends, prepend=0) < 0).any() or ends[-1] != rows:
            raise LilymixError(
                f"{where}: {key!r} must rise to the number of steps, {rows:,}, but holds "
                f"{format_list(ends[-4:]) or 'nothing'}"
                " at its end. The recording may have been interrupted: mend that array, or cut the others to fit."
            )
        return ends, [key]
    columns = [
        key for key, array in arrays.items() if array.shape in ((rows,), (rows, 1)) and array.dtype.kind in "fiub"
    ]
    if marks := keys.EPISODE.among(columns)[:1]:
        starts = np.diff(np.ravel(arrays[marks[0]][...])) != 0
    elif marks := keys.FIRST_FLAG.among(columns)[:1]:
        starts = np.ravel(arrays[marks[0]][...])[1:] != 0
    else:
        marks = keys.LAST_FLAG.among(columns)
        last = np.logical_or.reduce([np.zeros(rows, bool), *(np.ravel(arrays[key][...]) != 0 for key in marks)])
        starts = last[:-1] & ~last[1:]  # a flag may stay set for the last few steps
    return np.append(np.flatnonzero(starts) + 1, rows), marks


def describe(array: Any, steps: int) -> Field | None:
    """Observations may have one row more than there are actions: the one after the last."""
    shape, kind = array.shape, array.dtype.kind
    if shape is None or not array.size:
        return None
    per_step = bool(shape) and shape[0] in (steps, steps + 1)
    if kind in "SOUT":
        if len(shape) > 2 or array.size > steps + 1:
            return None
        first = array[(0,) * len(shape)]
        if kind in "SO" and per_step and not isinstance(first, str) and is_image_file(bytes(first[:8])):
            return Field("image")
        is_text = kind in "UT" or isinstance(first, bytes | str)
        return Field("text") if is_text and (per_step or array.size == 1) else None
    if kind not in "fiub" or not per_step:
        return None
    if array.dtype == np.uint8 and len(shape) == 2 and is_image_file(array[0, :8].tobytes()):
        return Field("image")  # files padded to one length
    return Field("image" if is_image_shape(shape[1:]) else "number", shape[1:])


class _Rows(Sequence[Any]):
    """An episode's rows of an array, read a whole chunk at a time, since any part of a chunk inflates all of it."""

    def __init__(self, reader: ArrayReader, array: Any, episode: EpisodeRef) -> None:
        self.reader, self.array, self.span, self.steps = reader, array, episode.location, episode.steps or 0
        row_bytes = max(1, array.nbytes // array.shape[0])
        self.block = max(1, min(array.chunks[0] if array.chunks else 1, 2**28 // row_bytes))
        self.start, self.rows = -1, np.empty(0)

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: Any) -> Any:
        row = self.span.start + int(step)
        start = row - row % self.block
        if start != self.start:
            with reading(self.span.path, self.reader.file_kind, *self.reader.file_errors):
                self.start, self.rows = start, self.array[start : start + self.block]
        return self.rows[row - start]
