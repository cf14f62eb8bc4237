"""An output folder that is locked while it is written and in which only lilymix's own files are ever replaced."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from traceback import format_exception
from types import TracebackType
from typing import Self

from filelock import FileLock, Timeout

from lilymix.errors import LilymixError
from lilymix.fingerprints import file_digest
from lilymix.hub.locations import inside
from lilymix.hub.switch import Switch, files_in, remove_if_empty
from lilymix.textfiles import StrPath, read_json

PRIVATE = ".lilymix"
CARD = "README.md"
_LEDGER = Path(PRIVATE, "written.json")


@dataclass(frozen=True)
class _Ledger:
    """What lilymix wrote in a folder. During a commit a name has two identities, the old file's and the new one's."""

    kind: str | None = None
    fingerprint: str | None = None
    files: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path) -> Self:
        return cls(**read_json(folder / _LEDGER)) if (folder / _LEDGER).exists() else cls()


class OutputFolder:
    """A context in which new files are written under `stage` and then moved into place by `commit`.

    Args:
        path: The folder. It may hold the user's own files.
        kind: What is being written. A folder holds one kind of output.
        writes: Names that will be committed, so that a clash with a user's file shows before the work starts.
        inputs: Datasets and models that the work reads, none of which may be this folder.
    """

    def __init__(
        self, path: StrPath, kind: str, writes: Iterable[str] = (CARD,), inputs: Iterable[StrPath] = ()
    ) -> None:
        self.path = Path(path).expanduser()
        self.kind = kind
        self.private = self.path / PRIVATE
        self._switch = Switch(self.path, self.private)
        self.stage = self._switch.stage
        self._writes = tuple(writes)
        self._inputs = tuple(inputs)
        self._lock = FileLock(self.private / "lock", timeout=0)
        self._made: list[Path] = []

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def __enter__(self) -> Self:
        if os.path.lexists(self.path) and not self.path.is_dir():
            what = "a file" if self.path.exists() else "a link to nothing"
            raise LilymixError(f"{self.path} is {what}. Give a folder as --output_dir.")
        if any(Path(source).expanduser().resolve() == self.path.resolve() for source in self._inputs):
            raise LilymixError(f"{self.path} is also an input, and would be replaced. Choose another --output_dir.")
        self._made = [folder for folder in (self.private, *self.private.parents) if not folder.exists()]
        try:
            self.private.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise LilymixError(
                f"Another lilymix command is writing to {self.path}. Wait for it, or choose another --output_dir."
            ) from None
        except OSError as error:
            raise LilymixError(f"Cannot write to {self.path}: {error.strerror}. Choose another folder.") from error
        try:
            self._switch.settle()
            ledger = self._ledger()
            if ledger.kind not in (None, self.kind):
                raise LilymixError(
                    f"{self.path} holds {ledger.kind} output, which {self.kind} output would replace. "
                    "Choose another --output_dir."
                )
            self._refuse_foreign(self._writes, ledger)
            self.stage.mkdir()
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        full = isinstance(error, Exception) and self._ran_out_of_space(error)
        self._leave()
        if full:
            raise LilymixError(
                f"No space is left on the disk of {self.path}. Its earlier output is unchanged. "
                "Free some space and run the command again to resume."
            ) from error

    def is_current(self, fingerprint: str) -> bool:
        """Whether the last commit had this fingerprint and all its files are still as they were written."""
        ledger = self._ledger()
        return ledger.fingerprint == fingerprint and all(self._is_ours(name, ledger) for name in ledger.files)

    def commit(self, fingerprint: str | None = None) -> None:
        """Replace the files of the previous commit with the staged ones, at one instant."""
        old = self._ledger()
        staged = files_in(self.stage)
        self._refuse_foreign(staged, old)
        new = {name: [_identity(file)] for name, file in staged.items()}
        for file in staged.values():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())

        # Recorded before anything moves, so that whatever an interrupted commit leaves is still known to be ours.
        both = {name: old.files.get(name, []) + new.get(name, []) for name in old.files | new}
        self._record(_Ledger(self.kind, None, both))
        # The card comes last, so that a dataset changes at one instant even on a disk without links.
        order = sorted(staged, key=lambda name: (name == CARD, name))
        try:
            self._switch.replace(order, [name for name in old.files if name not in new and self._is_ours(name, old)])
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            raise LilymixError(f"Part of {self.path} lies on another disk. Put or link it there as a whole.") from error
        self._record(_Ledger(self.kind, fingerprint, new))

    def _ledger(self) -> _Ledger:
        return _Ledger.of(self.path)

    def _record(self, ledger: _Ledger) -> None:
        replace_file(self.path / _LEDGER, json.dumps(asdict(ledger), indent=1, sort_keys=True))

    def _is_ours(self, name: str, ledger: _Ledger) -> bool:
        file = inside(self.path, name)
        return name in ledger.files and file.is_file() and _identity(file) in ledger.files[name]

    def _refuse_foreign(self, names: Iterable[str], ledger: _Ledger) -> None:
        for name in names:
            # A shard that the ledger lists is named after its content: if it differs now, it is damaged, not edited.
            damaged_shard = name in ledger.files and name.endswith(".parquet")
            if os.path.lexists(self.path / name) and not damaged_shard and not self._is_ours(name, ledger):
                edited, foreign = "was changed after lilymix wrote it", "was not written by lilymix for this folder"
                cause = edited if name in ledger.files else foreign
                raise LilymixError(
                    f"{self.path / name} {cause}, and would be overwritten. Move it, or choose another --output_dir."
                )

    def _ran_out_of_space(self, error: BaseException) -> bool:
        # Arrow, safetensors and torch each report a full disk in an exception of their own, torch without the cause.
        chain = "".join(format_exception(error, limit=0))
        if any(os.strerror(code) in chain for code in (errno.ENOSPC, errno.EDQUOT)):
            return True
        return not isinstance(error, LilymixError) and shutil.disk_usage(self.private).free < 2**20

    def _leave(self) -> None:
        try:
            self._switch.settle()
            lock_file = Path(self._lock.lock_file)
            if not any(file.is_file() and file != lock_file for file in self.private.rglob("*")):
                shutil.rmtree(self.private, ignore_errors=True)
                remove_if_empty(self._made)
        finally:
            self._lock.release()


def written_files(folder: Path) -> set[Path]:
    """The files that lilymix wrote with this folder as its output."""
    return {folder / name for name in _Ledger.of(folder).files}


def replace_file(path: StrPath, data: str | bytes) -> None:
    """Write a file so that a reader, or a crash, finds either the old content or the new."""
    target = Path(path)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _identity(file: Path) -> str:
    # Shards run to terabytes and nobody edits them in place, so their size is enough.
    return f"{file.stat().st_size} bytes" if file.suffix == ".parquet" else file_digest(file)
