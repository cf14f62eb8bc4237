"""What a source says about whether an episode succeeded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lilymix.robots import keys
from lilymix.robots.readers.base import Field, Record
from lilymix.robots.readers.columns import to_numbers
from lilymix.robots.sources.arguments import RobotSource


def outcome_keys(fields: Mapping[str, Field]) -> list[str]:
    """The column of flags that records success, if there is one."""
    flags = [key for key, field in fields.items() if field.kind == "number" and field.width == 1]
    return keys.SUCCESS.among(flags, part=-1)[:1]


def read_outcome(
    flags: Sequence[str], record: Record, notes: Mapping[str, Any], file: Path, source: RobotSource
) -> tuple[bool | None, str | None]:
    """Whether the episode succeeded, and what says so. A flag for each step need be set at only one of them."""
    for key in flags:
        values = to_numbers(record.columns[key], f"{file}: {key!r}") if key in record.columns else np.empty(0)
        if not np.isnan(values).all():
            return bool((values > 0).any()), key
    for key in keys.SUCCESS.among(notes, part=-1):
        if isinstance(notes[key], bool | int):
            return notes[key] > 0, key
    # Folders above what the user named say nothing about this data.
    named = source.given if source.given.is_dir() else source.given.parent
    folders = [named.name, *file.parent.relative_to(named).parts] if file.parent.is_relative_to(named) else [named.name]
    for folder in reversed(folders):
        if folder in keys.OUTCOME_FOLDER:
            return folder in keys.SUCCESS_FOLDER, f"{folder}/"
    return None, None
