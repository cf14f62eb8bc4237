"""What a source says about whether an episode succeeded."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lilymix.robots import keys
from lilymix.robots.readers.base import Field, Record
from lilymix.robots.readers.columns import to_numbers


def outcome_keys(fields: Mapping[str, Field]) -> list[str]:
    """The column of flags that records success, if there is one."""
    flags = [key for key, field in fields.items() if field.kind == "number" and field.width == 1]
    return keys.SUCCESS.among(flags, part=-1)[:1]


def read_outcome(
    flags: Sequence[str], record: Record, notes: Mapping[str, Any], where: str
) -> tuple[bool | None, str | None]:
    """Whether the episode succeeded, and the key that says so. A flag for each step need be set at only one of them."""
    for key in flags:
        values = to_numbers(record.columns[key], f"{where}: {key!r}") if key in record.columns else np.empty(0)
        if not np.isnan(values).all():
            return bool((values > 0).any()), key
    for key in keys.SUCCESS.among(notes, part=-1) if notes else ():
        if isinstance(notes[key], bool | int):
            return notes[key] > 0, key
    return None, None


@lru_cache(maxsize=64)
def folder_outcome(given: Path, root: Path, file: str) -> tuple[bool | None, str | None]:
    """The same by the folders that hold `file`. Those above the one that the user has `given` say nothing about it."""
    named = given if given.is_dir() else given.parent
    folder = (root / file).parent
    names = [named.name, *(folder.relative_to(named).parts if folder.is_relative_to(named) else ())]
    for name in reversed(names):
        if name in keys.OUTCOME_FOLDER:
            return name in keys.SUCCESS_FOLDER, f"{name}/"
    return None, None
