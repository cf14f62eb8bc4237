"""Where an output's resume state lies: outside its folder, so that any tool may publish that folder."""

import logging
import os
import shutil
from collections.abc import Container
from pathlib import Path

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.caches import cache_folder
from lilymix.hub.switch import files_in
from lilymix.launch import spans_machines

logger = logging.getLogger(__name__)

PRIVATE = ".lilymix"
GITIGNORE = ".gitignore"


def work_folder(output: Path, part_of: Path | None = None) -> Path:
    """`.NAME.lilymix` beside `output`, where every process and colleague that sees the one sees the other.

    An output inside another, or inside `part_of`, has it beside the outermost. The top of a disk, and a folder in a
    read-only one, have no such place, and use the cache.
    """
    output = output.resolve()
    outer = (folder for folder in reversed(output.parents) if os.path.isdir(folder / PRIVATE))  # noqa: PTH112
    top = next(outer, part_of.resolve() if part_of and output.is_relative_to(part_of.resolve()) else output)
    if not os.path.ismount(top) and (not top.parent.exists() or os.access(top.parent, os.W_OK)):
        return top.with_name(_fitting(f".{'--'.join(output.relative_to(top.parent).parts)}{PRIVATE}"))
    if spans_machines():
        raise LilymixError(
            f"The machines share their work in a folder beside {top}, where there is no room for one on the same "
            f"disk. Give a subfolder, such as {top / 'run'}, as --output_dir."
        )
    return cache_folder("work") / _fitting(f"{output.name}-{digest(output)}")


def _fitting(name: str) -> str:
    """File systems allow a name 255 bytes."""
    return name if len(os.fsencode(name)) <= 255 else f".{digest(name)}{PRIVATE}"


def make_ignored(folder: Path) -> None:
    """Make a folder that `git add` passes over."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / GITIGNORE).exists() or not (folder / GITIGNORE).stat().st_size:
        (folder / GITIGNORE).write_text("*\n")


def move_work(old: Path, new: Path, staying: Container[str]) -> None:
    """Version 0.1 kept its work inside the output. Files move one by one, so a move that is interrupted goes on."""
    for entry in sorted(entry for entry in old.iterdir() if entry.name not in staying):
        logger.info("Moving %s to %s, outside the output.", entry, new)
        for file in files_in(entry).values() if entry.is_dir() else [entry]:
            (new / file.relative_to(old)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, new / file.relative_to(old))
        shutil.rmtree(entry, ignore_errors=True)
