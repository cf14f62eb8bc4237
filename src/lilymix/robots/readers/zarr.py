"""Zarr replay buffers, as Diffusion Policy and UMI write them: arrays under `data/`, and `meta/episode_ends`."""

import math
import os
import re
import uuid
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError, format_list
from lilymix.robots.keys import RATE
from lilymix.robots.readers.arrays import ArrayReader, Span, episode_ends
from lilymix.robots.readers.base import EmptySourceError, EpisodeRef, Record, frame_rate
from lilymix.robots.readers.files import reading, walk

_GROUP_FILES = (".zgroup", "zarr.json")
_CHUNK = re.compile(r"(.+?)(?:/c)?(?:[/.]\d+)+")  # data/img/3.0.0.0, or data/img/c/3/0/0/0

_Contents = tuple[dict[str, Any], dict[str, str | float]]  # arrays and attributes


def is_zarr(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in _GROUP_FILES)
    return path.name.lower().endswith(".zarr.zip") or (zipfile.is_zipfile(path) and bool(_zipped_groups(path)))


class ZarrReader(ArrayReader):
    format = "zarr"
    file_kind = "Zarr"
    file_errors = (ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error)

    def __init__(self, path: Path, action: Sequence[str] | None = None) -> None:
        super().__init__(path.parent)
        self.path = path
        self.files = walk(path) if path.is_dir() else [path]
        self._opening = uuid.uuid4().hex
        with self._open() as (arrays, attributes):
            rows = self.count_rows(arrays, action)
            if not any(array.size for array in arrays.values()):
                raise EmptySourceError(f"{path} is empty: no step was recorded in it.")
            ends, marks = episode_ends(arrays, rows, path) if rows else ([], [])
            if not marks:
                raise LilymixError(
                    f"{path} is not a replay buffer. Expected data/action and meta/episode_ends; name another action "
                    f"with --action. Its arrays: {', '.join(arrays) or 'none'}."
                )
            self.add_joined(Span(path, "", rows), path.name, ends, arrays, attributes)  # type: ignore[arg-type]
            self.fps = frame_rate(attributes.get(RATE.first(attributes) or ""))
            # Some writers leave out a chunk of zeros, so this may be harmless.
            if partial := self._partial_arrays(arrays):
                self.findings.append(
                    f"Chunks of {format_list(partial)} are absent, and read as zeros. Unless those steps were zeros, "
                    "the buffer was copied in part."
                )
        self.settle_fields()

    def read(self, episodes: Iterable[EpisodeRef], keys: Sequence[str]) -> Iterator[Record]:
        with self._open() as (arrays, attributes):
            for episode in episodes:
                yield self.record(episode, keys, arrays, attributes)

    @contextmanager
    def _open(self) -> Iterator[_Contents]:
        with reading(self.path, self.file_kind, *self.file_errors):
            yield _open_store(self.path, self._opening, os.getpid())

    def _partial_arrays(self, arrays: dict[str, Any]) -> list[str]:
        """Those with fewer chunks than their shape needs. Zarr's own count takes quadratic time."""
        if self.path.is_dir():
            names = [file.relative_to(self.path).as_posix() for file in self.files]
        else:
            with zipfile.ZipFile(self.path) as archive:
                names = archive.namelist()
        chunks = Counter(match[1] for name in set(names) if (match := _CHUNK.fullmatch(name)))
        partial = []
        for key, array in arrays.items():
            sides = zip(array.shape, array.shards or array.chunks, strict=True)
            if array.ndim and chunks[array.path] < math.prod(math.ceil(side / chunk) for side, chunk in sides):
                partial.append(key)
        return partial


@lru_cache(maxsize=1)
def _open_store(path: Path, opening: str, process: int) -> _Contents:
    """A zip's index has an entry for each chunk, so a process reads it once for all the batches of one `opening`."""
    # Both take long to import, and few sources need them.
    import imagecodecs.numcodecs
    import zarr

    imagecodecs.numcodecs.register_codecs(verbose=False)  # UMI's frames are JPEG XL
    groups = [""] if path.is_dir() else _zipped_groups(path) or [""]
    if len(groups) > 1:
        raise LilymixError(f"{path} holds several Zarr datasets. Unpack it, and give its folder.")
    store = (zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore)(path, read_only=True)
    group = zarr.open_group(store, path=groups[0], mode="r")
    members = dict(sorted(group.members(max_depth=None), key=lambda member: member[0]))
    arrays = {key.removeprefix("data/"): member for key, member in members.items() if isinstance(member, zarr.Array)}
    for key, array in arrays.items():
        if "pickle" in repr((array.filters, array.compressors, array.serializer)).lower():
            raise LilymixError(f"{path}: {key!r} is pickled, which could run code. Save it as numbers.")
    return arrays, {key: value for key, value in group.attrs.items() if isinstance(value, str | int | float)}


def _zipped_groups(path: Path) -> list[str]:
    """The outermost Zarr groups in an archive."""
    with zipfile.ZipFile(path) as archive:
        groups = {name.rpartition("/")[0] for name in archive.namelist() if name.rpartition("/")[2] in _GROUP_FILES}
    return sorted(group for group in groups if not group or group.rpartition("/")[0] not in groups)
