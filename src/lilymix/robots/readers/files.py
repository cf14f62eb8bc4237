"""Find a source's files, and name what is wrong with a file that will not open."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from lilymix.errors import LilymixError
from lilymix.hub.output import PRIVATE, written_files
from lilymix.textfiles import natural_order

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_MAGIC = {"Parquet": b"PAR1", "HDF5": HDF5_MAGIC}
_PLACEHOLDER = re.compile(r"\{(\w+)(?::0?(\d{1,2})d)?\}")


def walk(root: Path) -> list[Path]:
    """Every file under `root` that is not hidden, in natural order. Linked folders are entered once.

    What lilymix wrote into a subfolder is left out, since people put outputs inside their sources.
    """
    found, seen, outputs = [], set(), set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if PRIVATE in folders and Path(folder) != root:
            outputs |= written_files(Path(folder))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(set(found) - outputs, key=lambda path: (natural_order(path.as_posix()), path))


def head(path: Path, count: int = 64) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        cause = "it is a link to a file that is not there" if path.is_symlink() else error.strerror
        raise LilymixError(f"Cannot read {path}: {cause}.") from error


def refuse_placeholder(path: Path) -> None:
    """Raise if the file stands in for data that was never downloaded."""
    start = head(path)
    if start.startswith(b"version https://git-lfs"):
        raise LilymixError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    if not start:
        raise LilymixError(f"{path} is empty: it was truncated or never downloaded. Copy or download it again.")


@contextmanager
def reading(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about a `kind` file into a message that names the cause."""
    caught: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except caught as error:
        if not path.is_dir():
            refuse_placeholder(path)
        if kind in _MAGIC and not _MAGIC[kind].startswith(head(path, len(_MAGIC[kind]))):
            raise LilymixError(f"{path} is not in {kind} format. Remove it from the dataset or replace it.") from error
        if kind == "HDF5" and re.search("plugin|required filter", str(error)):
            raise LilymixError(
                f"{path} needs an HDF5 compression plugin. Set HDF5_PLUGIN_PATH to a folder that holds it, such as "
                "that of the hdf5plugin package, or save the file with gzip."
            ) from error
        raise LilymixError(
            f"{path} is a truncated or damaged {kind} file ({str(error).strip()[:200]}). Copy or download it again."
        ) from error


def fill_template(template: str, values: Mapping[str, int | str]) -> str:
    """Fill `{name}` and `{name:06d}`. Unlike `str.format`, a template cannot reach attributes or ask for gigabytes."""

    def fill(match: re.Match[str]) -> str:
        return str(values[match[1]]).zfill(int(match[2] or 0)) if match[1] in values else match[0]

    return _PLACEHOLDER.sub(fill, template)
