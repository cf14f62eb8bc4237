"""Field checks shared by the readers of annotation, prediction and candidate files."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError
from lilymix.textfiles import read_json, read_text

ID_KEYS = ("instr_id", "instruction_id")  # the second is RxR's


def read_records(path: str | Path, what: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of a JSON list or of a .jsonl file, each with its place for error messages."""
    records = _json_lines(path) if ".jsonl" in Path(path).name.lower() else read_json(Path(path))
    number = 0
    for number, record in enumerate(records if isinstance(records, list | Iterator) else (), start=1):
        where = f"{path}, record {number}"
        if not isinstance(record, dict):
            raise LilymixError(f"{where} is not a JSON object, so this is not a file of {what}.")
        yield where, {key.strip(): value for key, value in record.items()}
    if not number:
        raise LilymixError(f"{path} is not a file of {what}: it must hold a JSON list of one or more objects.")


def _json_lines(path: str | Path) -> Iterator[Any]:
    """One at a time: RxR's word timings would take gigabytes as objects."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            if line.strip():
                yield json.loads(line)
        except (json.JSONDecodeError, RecursionError) as error:
            raise LilymixError(f"{path}: line {number} is not valid JSON. Mend or replace the file.") from error


def required(record: dict[str, Any], where: str, *keys: str) -> Any:
    """The value of the first of `keys` that the record has."""
    for key in keys:
        if record.get(key) is not None:
            return record[key]
    wanted = " or ".join(repr(key) for key in keys)
    raise LilymixError(f"{where} has no {wanted}. Its keys are: {', '.join(record) or 'none'}.")


def identifier(value: Any, what: str, where: str) -> str:
    """An id as text, so that 215, 215.0 and " 215" are the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise LilymixError(f"{where}: {what} must be text or a whole number, not {value!r:.60}.")
    return str(value).strip()


def finite_number(value: Any, what: str, where: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise LilymixError(f"{where}: {what} must be a finite number, not {value!r:.60}.")


def viewpoint_sequence(steps: Any, where: str) -> tuple[str, ...]:
    """A path's viewpoints. A step is `[viewpoint, heading, elevation]`, a list of viewpoints, or a viewpoint."""
    names: list[str] = []
    for step in steps if isinstance(steps, list) else []:
        step = step if isinstance(step, list) else [step]
        if all(isinstance(item, str) for item in step):
            names += [name.strip() for name in step]
        elif isinstance(step[0], str) and len(step) <= 3 and all(isinstance(item, int | float) for item in step[1:]):
            names.append(step[0].strip())
        else:
            raise LilymixError(
                f"{where}: the step {step!r:.80} is neither [viewpoint, heading, elevation] nor a list of viewpoints."
            )
    if not names:
        raise LilymixError(f"{where}: a path must be a list that holds at least the starting viewpoint.")
    return tuple(names)
