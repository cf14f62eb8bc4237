"""An output folder that is locked while it is written and in which only lilymix's own files are ever replaced."""

import errno
import json
import logging
import os
import shlex
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Self

from filelock import FileLock, Timeout

from lilymix.errors import LilymixError, format_list, is_disk_full
from lilymix.fingerprints import file_digest
from lilymix.hub.caches import cache_folder
from lilymix.hub.checksums import cached_digest, remember_digest, shard_digest
from lilymix.hub.locations import inside
from lilymix.hub.permissions import follow_umask
from lilymix.hub.switch import Switch, files_in, remove_if_empty
from lilymix.hub.work_folder import GITIGNORE, PRIVATE, make_ignored, move_work, work_folder
from lilymix.textfiles import StrPath, read_json

logger = logging.getLogger(__name__)

CARD = "README.md"
_LEDGER = Path(PRIVATE, "written.json")
_LOCK = "lock"
_WORTH_KEEPING = 100_000_000  # bytes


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

    Whatever a rerun needs and the public must not see goes to `private`, which lies outside the folder.

    Args:
        path: The folder. It may hold the user's own files.
        kind: What is being written. A folder holds one kind of output.
        writes: Names that will be committed, so that a clash with a user's file shows before the work starts.
        inputs: Datasets and models that the work reads, none of which may be this folder.
        subfolder: The part of `path` to write, for a command whose runs share one --output_dir.
    """

    def __init__(
        self,
        path: StrPath,
        kind: str,
        writes: Iterable[str] = (CARD,),
        inputs: Iterable[StrPath] = (),
        subfolder: str = "",
    ) -> None:
        self.path = inside(Path(path).expanduser(), subfolder)
        self.kind = kind
        self.private = work_folder(self.path, part_of=Path(path).expanduser())
        self._records = self.path / PRIVATE
        self._switch = Switch(self.path, self._records)
        self.stage = self._switch.stage
        self._writes = tuple(writes)
        self._inputs = tuple(inputs)
        self._lock = FileLock(self._records / _LOCK, timeout=0)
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
        self._made = [folder for folder in (self._records, *self._records.parents) if not folder.exists()]
        try:
            self._records.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise LilymixError(
                f"Another lilymix command is writing to {self.path}. Wait for it, or choose another --output_dir."
            ) from None
        except OSError as error:
            raise LilymixError(f"Cannot write to {self.path}: {error.strerror}. Choose another folder.") from error
        try:
            self._switch.settle()
            self._open_private()
            ledger = self._ledger()
            if ledger.kind not in (None, self.kind):
                raise LilymixError(
                    f"{self.path} holds {ledger.kind} output, which {self.kind} output would replace. "
                    "Choose another --output_dir."
                )
            self._refuse_foreign([*self._writes, *filter(shard_digest, ledger.files)], ledger)
            self.stage.mkdir()
        except BaseException as error:
            self.__exit__(None, error, None)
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

    @contextmanager
    def unfinished(self, name: str) -> Iterator[Path]:
        """A private folder for pieces of work, from which an interrupted run resumes. It goes when the block has ended.

        After bad input it goes too, so that nothing is left behind, unless it holds much work.
        """
        folder = self.private / name
        try:
            yield folder
        except LilymixError:
            if sum(file.stat().st_size for file in files_in(folder).values()) < _WORTH_KEEPING:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)

    def is_current(self, fingerprint: str) -> bool:
        """Whether the last commit had this fingerprint and all its files are still as they were written."""
        ledger = self._ledger()
        return ledger.fingerprint == fingerprint and all(self._is_ours(name, ledger) for name in ledger.files)

    def commit(self, fingerprint: str | None = None, keep: Iterable[str] = ()) -> None:
        """Replace the files of the previous commit with the staged ones, at one instant. Those in `keep` may stay."""
        old = self._ledger()
        staged = files_in(self.stage)
        self._refuse_foreign(staged, old)
        new = {name: [shard_digest(name) or file_digest(file)] for name, file in staged.items()}
        kept = {name: old.files[name] for name in keep if name not in new and self._is_ours(name, old)}
        gone = [name for name in old.files if name not in new and name not in kept and self._is_ours(name, old)]
        follow_umask(staged.values(), self.stage)
        for file in staged.values():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())

        # Recorded before anything moves, so that whatever an interrupted commit leaves is still known to be ours.
        both = {name: old.files.get(name, []) + new.get(name, []) for name in old.files | new}
        self._record(_Ledger(self.kind, None, both))
        # The card comes last, so that a dataset changes at one instant even on a disk without links.
        order = sorted(staged, key=lambda name: (name == CARD, name))
        try:
            self._switch.replace(order, gone)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            raise LilymixError(f"Part of {self.path} lies on another disk. Put or link it there as a whole.") from error
        self._record(_Ledger(self.kind, fingerprint, kept | new))
        for name, (found,) in new.items():
            remember_digest(self.path / name, found)

    def _open_private(self) -> None:
        if self._made:  # whoever deletes an output means to start afresh
            shutil.rmtree(self.private, ignore_errors=True)
        if self.private.parent == cache_folder("work"):
            logger.info("There is no room beside %s, so its resume state goes to %s.", self.path, self.private)
        make_ignored(self._records)
        make_ignored(self.private)
        move_work(self._records, self.private, {_LOCK, _LEDGER.name, GITIGNORE, *self._switch.own_names})

    def _ledger(self) -> _Ledger:
        return _Ledger.of(self.path)

    def _record(self, ledger: _Ledger) -> None:
        replace_file(self.path / _LEDGER, json.dumps(asdict(ledger), indent=1, sort_keys=True))

    def _is_ours(self, name: str, ledger: _Ledger) -> bool:
        file = inside(self.path, name)
        if name not in ledger.files or not file.is_file():
            return False
        if named := shard_digest(name):
            return cached_digest(file) == named
        # Version 0.1 recorded only the size of a Parquet file.
        return f"{file.stat().st_size} bytes" in ledger.files[name] or cached_digest(file) in ledger.files[name]

    def _refuse_foreign(self, names: Iterable[str], ledger: _Ledger) -> None:
        foreign = [name for name in names if os.path.lexists(self.path / name) and not self._is_ours(name, ledger)]
        if shards := [name for name in foreign if shard_digest(name) and name in ledger.files]:
            raise changed_dataset(self.path, shards)
        if foreign:
            edited, other = "was changed after lilymix wrote it", "was not written by lilymix for this folder"
            raise LilymixError(
                f"{self.path / foreign[0]} {edited if foreign[0] in ledger.files else other}, and would be "
                "overwritten. Move it, or choose another --output_dir."
            )

    def _ran_out_of_space(self, error: BaseException) -> bool:
        # torch reports a full disk without the cause.
        return is_disk_full(error) or (
            not isinstance(error, LilymixError) and shutil.disk_usage(self.path).free < 2**20
        )

    def _leave(self) -> None:
        try:
            self._switch.settle()
            if _is_unused(self.private):
                shutil.rmtree(self.private, ignore_errors=True)
                if _is_unused(self._records):
                    shutil.rmtree(self._records, ignore_errors=True)
                    remove_if_empty(self._made)
        finally:
            self._lock.release()


def changed_dataset(folder: Path, names: Sequence[str], source: StrPath | None = None) -> LilymixError:
    """The refusal of a dataset whose files differ from what was built. `source` is the Hub id that it came by."""
    repair = (
        "delete the files named and build the dataset again, or copy them again from their origin"
        if source is None
        else "download it again with `hf download --repo-type dataset --force-download`"
    )
    adopt = shlex.join(["lilymix", "adopt", str(source or folder), "--output_dir", "NEW"])
    return LilymixError(
        f"{source or folder} was changed after lilymix wrote it, in {format_list(names)}. To keep an edit, make a new "
        f"dataset of it with `{adopt}`. If it is damage, {repair}."
    )


def output_kind(folder: Path) -> str | None:
    """What lilymix last committed with this folder as its output."""
    return _Ledger.of(folder).kind


def written_files(folder: Path) -> set[Path]:
    """The files that lilymix wrote with this folder as its output."""
    return {folder / name for name in _Ledger.of(folder).files}


def replace_file(path: StrPath, data: str | bytes) -> None:
    """Write a file so that a reader, or a crash, finds either the old content or the new."""
    with replacing(path) as temporary:
        temporary.write_bytes(data.encode() if isinstance(data, str) else data)


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Where to write a file that appears at `path` once it is whole, even if two machines write it at once."""
    temporary = Path(path).with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _is_unused(folder: Path) -> bool:
    return not any(file.is_file() and file.name not in (_LOCK, GITIGNORE) for file in folder.rglob("*"))
