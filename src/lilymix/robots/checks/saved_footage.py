"""The footage of a batch of episodes as a file, so that an interrupted audit does not decode those frames again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lilymix.fingerprints import digest
from lilymix.hub.output import replacing
from lilymix.robots.checks.footage import GREY_SIZE, SAMPLES, Film, Footage

_VERSION = 1  # raise it with any change to what `Footage.of` gives
_ARRAYS = {"change": np.float32, "peak": np.uint8, "moved": np.bool_, "blank": np.bool_, "samples": np.uint8}

SavedFootage = dict[tuple[int, str], Footage]  # by the episode's position and the camera


@contextmanager
def saved_footage(folder: Path | None, *identity: object) -> Iterator[SavedFootage]:
    """What an earlier run saved under this `identity`. Whatever the block adds is saved, unless `folder` is None."""
    file = None if folder is None else folder / f"{digest(_VERSION, identity)}.arrow"
    saved = _read(file) if file and file.exists() else {}
    known = len(saved)
    yield saved
    if file and len(saved) > known:
        _write(file, saved)


def _write(file: Path, saved: SavedFootage) -> None:
    rows = pa.Table.from_pylist(
        [
            {"position": position, "camera": camera, "film": footage.film and asdict(footage.film)}
            | {name: getattr(footage, name).tobytes() for name in _ARRAYS}
            for (position, camera), footage in saved.items()
        ]
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as path, path.open("wb") as stream, pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)


def _read(file: Path) -> SavedFootage:
    saved = {}
    for row in pa.ipc.open_stream(file.read_bytes()).read_all().to_pylist():
        arrays: dict[str, Any] = {name: np.frombuffer(row[name], kind).copy() for name, kind in _ARRAYS.items()}
        arrays["samples"] = arrays["samples"].reshape(SAMPLES, *GREY_SIZE[::-1])
        saved[row["position"], row["camera"]] = Footage(**arrays, film=row["film"] and Film(**row["film"]))
    return saved
