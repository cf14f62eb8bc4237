"""Zarr replay buffers, as Diffusion Policy and UMI write them: arrays under `data/`, and `meta/episode_ends`."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError, format_list
from lilymix.robots.readers.arrays import ArrayReader, Span, episode_ends
from lilymix.robots.readers.base import EpisodeRef, Record, frame_rate
from lilymix.robots.readers.files import reading, walk

_GROUP_FILES = (".zgroup", "zarr.json")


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
        self.path, self.files = path, walk(path) if path.is_dir() else [path]
        with self._open() as (arrays, attributes):
            rows = self.count_rows(arrays, action)
            ends, marks = episode_ends(arrays, rows, path) if rows else ([], [])
            if not marks:
                raise LilymixError(
                    f"{path} is not a replay buffer. Expected data/action and meta/episode_ends; name another action "
                    f"with --action. Its arrays: {', '.join(arrays) or 'none'}."
                )
            self.add_joined(Span(path, "", rows), path.name, ends, arrays, attributes)  # type: ignore[arg-type]
            self.fps = frame_rate(attributes.get("fps"))
            # Some writers leave out a chunk of zeros, so this may be harmless.
            if partial := [key for key, array in arrays.items() if array.nchunks_initialized < array.nchunks]:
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
    def _open(self) -> Iterator[tuple[dict[str, Any], dict[str, str | float]]]:
        # Both take long to import, and few sources need them.
        import imagecodecs.numcodecs
        import zarr

        imagecodecs.numcodecs.register_codecs(verbose=False)  # UMI's frames are JPEG XL
        with reading(self.path, self.file_kind, *self.file_errors):
            groups = [""] if self.path.is_dir() else _zipped_groups(self.path) or [""]
            if len(groups) > 1:
                raise LilymixError(f"{self.path} holds several Zarr datasets. Unpack it, and give its folder.")
            store = (zarr.storage.LocalStore if self.path.is_dir() else zarr.storage.ZipStore)(
                self.path, read_only=True
            )
            with closing(store):
                group = zarr.open_group(store, path=groups[0], mode="r")
                members = dict(sorted(group.members(max_depth=None), key=lambda member: member[0]))
                arrays = {k.removeprefix("data/"): v for k, v in members.items() if isinstance(v, zarr.Array)}
                for key, array in arrays.items():
                    if "pickle" in repr((array.filters, array.compressors, array.serializer)).lower():
                        raise LilymixError(
                            f"{self.path}: {key!r} is pickled, which could run code. Save it as numbers."
                        )
                yield arrays, {key: value for key, value in group.attrs.items() if isinstance(value, str | int | float)}


def _zipped_groups(path: Path) -> list[str]:
    """The outermost Zarr groups in an archive."""
    with zipfile.ZipFile(path) as archive:
        groups = {name.rpartition("/")[0] for name in archive.namelist() if name.rpartition("/")[2] in _GROUP_FILES}
    return sorted(group for group in groups if not group or group.rpartition("/")[0] not in groups)
