"""Whether a file still has the content that it was written with, at the price of reading it once."""

import contextlib
import re
from pathlib import Path

from lilymix.fingerprints import digest, file_digest
from lilymix.hub.caches import cache_folder

_SHARD = re.compile(r"data/[^/]+/\w+-\d{5,}-([0-9a-f]{16})\.parquet")
_WORTH_REMEMBERING = 2**20


def shard_digest(name: str) -> str | None:
    """The digest in a shard's name, which is relative to its dataset. None for any other file."""
    return match[1] if (match := _SHARD.fullmatch(name)) else None


def cached_digest(file: Path) -> str:
    """`file_digest`, remembered in the user's cache for as long as the file keeps its size and time stamps."""
    stamp = _stamp(file)
    with contextlib.suppress(OSError):
        if match := re.fullmatch(stamp + " ([0-9a-f]{16})", _entry(file).read_text("ascii")):
            return match[1]
    found = file_digest(file)
    if _stamp(file) == stamp:
        remember_digest(file, found)
    return found


def remember_digest(file: Path, found: str) -> None:
    """Where the cache cannot be written, the file is just read again next time."""
    if file.stat().st_size >= _WORTH_REMEMBERING:
        with contextlib.suppress(OSError):
            _entry(file).parent.mkdir(parents=True, exist_ok=True)
            _entry(file).write_text(f"{_stamp(file)} {found}", "ascii")


def _entry(file: Path) -> Path:
    return cache_folder("checksums") / digest(file.resolve())


def _stamp(file: Path) -> str:
    # `cp -p` and `rsync -t` set the modification time. They cannot set the change time.
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
