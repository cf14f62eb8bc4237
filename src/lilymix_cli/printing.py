"""What a command says when it ends."""

import logging
import re
import shlex
from pathlib import Path

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def say(*parts: object) -> None:
    """Print, on the main process only."""
    from lilymix.launch import is_main_process  # `lilymix --help` does without the package

    if is_main_process():
        print(printable(" ".join(map(str, parts))), flush=True)


def printable(text: str) -> str:
    """Spell out control characters, so that a file name or a task's text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def command_line(*words: object, program: str = "lilymix") -> str:
    """A command to show to the user, safe to paste into a shell. A `Path` never reads as a flag."""
    texts = (f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word) for word in words)
    return shlex.join([program, *texts])
