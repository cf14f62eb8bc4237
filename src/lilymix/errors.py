"""The one exception that lilymix raises for bad input, and reading the exceptions of other libraries."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Arrow and safetensors report a full disk as text in exceptions of their own. The last is `datasets`' own check.
_DISK_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "Not enough disk space")
_MOST_FAULTS = 100


class LilymixError(Exception):
    """Something that the user can mend. The message names the file, the cause and the way out."""


def format_list(names: Sequence[object], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def check_all(check: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`check` of every item. If some are faulty, one error names them all, so that one run finds them all."""
    results, faults = [], {}
    for item in items:
        try:
            results.append(check(item))
        except LilymixError as error:
            faults[str(error)] = error
    if len(faults) == 1:
        raise faults.popitem()[1]
    if faults:
        raise many_faults(f"There are {len(faults):,} faults:", list(faults))
    return results


def many_faults(heading: str, messages: Sequence[str]) -> LilymixError:
    more = [f"and {len(messages) - _MOST_FAULTS:,} more"] if len(messages) > _MOST_FAULTS else []
    return LilymixError("\n".join([heading, *messages[:_MOST_FAULTS], *more]).replace("\n", "\n  "))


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
