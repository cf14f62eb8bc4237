"""Replacing many files of a folder at one instant.

A rename replaces one file, and the folder itself cannot be swapped because the user's files live in it. So, for the
moment of the change, each name is a link that goes through `current`, and the one rename is that of `current`:

    config.json -> .lilymix/current/config.json        current -> previous, then -> stage
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path


class Switch:
    """Moves the files of `stage` into `folder`. Its own state lies in `private`, a subfolder."""

    def __init__(self, folder: Path, private: Path) -> None:
        self.stage = private / "stage"
        self._folder = folder
        self._previous = private / "previous"
        self._current = private / "current"
        self._spare = private / "link"
        self.own_names = {path.name for path in (self.stage, self._previous, self._current, self._spare)}

    def replace(self, staged: Sequence[str], retired: Sequence[str]) -> None:
        """Show the `staged` names and delete the `retired` ones, all at once.

        A file system without links, such as exFAT, gets them one by one, in that order.
        """
        names = [*staged, *retired]
        try:
            for name in staged:
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            if self._keep_previous(names):
                for name in names:
                    self._point(self._folder / name, self._route(name))
                self._point(self._current, self.stage.name)
            else:
                for name in staged:
                    (self.stage / name).replace(self._folder / name)
                for name in retired:
                    self._delete(name)
        finally:
            self.settle()

    def settle(self) -> None:
        """Turn the links into the files that they show, old or new, and delete the rest. It also mends after a kill."""
        for name in files_in(self._previous) | files_in(self.stage):
            visible = self._folder / name
            if not visible.is_symlink() or visible.readlink() != self._route(name):
                continue
            if visible.exists():
                (self._current / name).replace(visible)
            else:
                self._delete(name)
        for leftover in (self._current, self._spare, self._previous, self.stage):
            if leftover.is_symlink():
                leftover.unlink()
            shutil.rmtree(leftover, ignore_errors=True)

    def _keep_previous(self, names: Iterable[str]) -> bool:
        """Make `current` show these files as they are. False if the file system lacks what the switch needs."""
        try:
            self._previous.mkdir()
            for name in names:
                if (self._folder / name).exists():
                    (self._previous / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._previous / name).hardlink_to((self._folder / name).resolve())
            # Twice, because some systems can make a link to a folder and cannot replace it.
            self._point(self._current, self.stage.name)
            self._point(self._current, self._previous.name)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            return False
        return True

    def _route(self, name: str) -> Path:
        """Relative, so that a folder that was moved after a kill is still whole."""
        private = os.path.relpath(self._current.parent.resolve(), (self._folder / name).parent.resolve())
        return Path(private, self._current.name, name)

    def _point(self, link: Path, target: Path | str) -> None:
        self._spare.symlink_to(target)
        self._spare.replace(link)

    def _delete(self, name: str) -> None:
        (self._folder / name).unlink()
        remove_if_empty(self._folder / parent for parent in Path(name).parents[:-1])


def files_in(folder: Path) -> dict[str, Path]:
    """The files at any depth, by their relative names."""
    return {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def link_tree(source: Path, target: Path) -> None:
    """Stage finished work that must outlive a failed commit. Where the disk has links it takes no second space."""
    shutil.copytree(source, target, copy_function=_link, dirs_exist_ok=True)


def _link(file: str, target: str) -> None:
    try:
        Path(target).hardlink_to(file)
    except OSError:
        shutil.copyfile(file, target)
