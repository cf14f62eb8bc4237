"""The one exception that lilymix raises for bad input, and reading the exceptions of other libraries."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Arrow and safetensors report a full disk as text in exceptions of their own. The last is `datasets`' own check.
_DISK_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "Not enough disk space")
_MOST_FAULTS = 100


class LilymixError(Exception):
    """Something that the user can mend. The message names the file, the cause and the way out.

    ```python
    from lilymix import LilymixError, RobotDataset

    try:
        RobotDataset("nowhere")
    except LilymixError as error:
        print(error)
    ```
    """


class _SeveralErrors(LilymixError):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(messages)
        self.messages = messages

    def __str__(self) -> str:
        return str(many_faults(f"There are {len(self.messages):,} faults:", self.messages))


class Faults:
    """Gathers the errors of many files, so that one run tells the user of them all."""

    def __init__(self) -> None:
        self.errors: list[LilymixError] = []

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Note an error of this block, and go on after it."""
        try:
            yield
        except LilymixError as error:
            self.errors.append(error.with_traceback(None))

    def raise_all(self) -> None:
        messages = dict.fromkeys(text for error in self.errors for text in getattr(error, "messages", [str(error)]))
        if messages:
            raise self.errors[0] if len(messages) == 1 else _SeveralErrors(list(messages))


def check_all(check: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`check` of every item, or one error that names all that are faulty."""
    results, faults = [], Faults()
    for item in items:
        with faults.gather():
            results.append(check(item))
    faults.raise_all()
    return results


def many_faults(heading: str, messages: Sequence[str]) -> LilymixError:
    more = [f"and {len(messages) - _MOST_FAULTS:,} more"] if len(messages) > _MOST_FAULTS else []
    return LilymixError("\n".join([heading, *messages[:_MOST_FAULTS], *more]).replace("\n", "\n  "))


def format_list(items: Iterable[object], most: int = 8) -> str:
    """The first few of what may be thousands. Control characters in a file's or a key's name are spelt out."""
    texts = [text if text.isprintable() else ascii(text) for text in map(str, items)]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def first_line(error: BaseException) -> str:
    """What another library's exception says, short enough to quote in a message of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An exception, and those that its traceback would show as having led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def is_disk_full(error: BaseException) -> bool:
    return any(words in str(cause) for cause in causes(error) for words in _DISK_FULL)
