"""Gather what is wrong with many files, so that one run tells the user of them all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lilymix.errors import LilymixError

_SHOWN = 200


class Faults:
    """The distinct messages of the errors that were met so far."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Note an error of this block, and go on after it."""
        try:
            yield
        except LilymixError as error:
            self.add(getattr(error, "messages", [str(error)]))

    def add(self, messages: Iterable[str]) -> None:
        self.messages += messages

    def raise_all(self) -> None:
        if self.messages:
            raise _Several(list(dict.fromkeys(self.messages)))


class _Several(LilymixError):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(messages)
        self.messages = messages

    def __str__(self) -> str:
        if len(self.messages) == 1:
            return self.messages[0]
        rest = [f"and {len(self.messages) - _SHOWN:,} more."] if len(self.messages) > _SHOWN else []
        return "\n- ".join([f"{len(self.messages):,} faults were found:", *self.messages[:_SHOWN], *rest])
