"""A user's own episodes, as dicts. An iterable may be good for one pass only, so they are saved as Parquet first."""

import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from tqdm.auto import tqdm

from lilymix.errors import LilymixError, first_line
from lilymix.fingerprints import digest, file_digest
from lilymix.hub.caches import cache_folder, writing_cache
from lilymix.robots import keys
from lilymix.robots.limits import check_resolution
from lilymix.robots.readers.base import frame_rate
from lilymix.robots.readers.columns import from_numbers, from_texts
from lilymix.robots.readers.frames import ArrayFrames, is_image_file, is_image_shape

EpisodeDicts = Iterable[Mapping[str, Any]]

_EXAMPLE = 'An episode is a dict such as {"action": (T, A) array, "state": (T, S) array, "task": "text", "fps": 10}.'
_IMAGE_ROWS = 64  # in a row group


def save_episodes(name: str, episodes: EpisodeDicts) -> tuple[Path, float | None]:
    """A folder of tables in the cache, named after its content, and the rate that the episodes give."""
    cache = cache_folder("episodes")
    with writing_cache(cache, "HF_ASSETS_CACHE"):
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=cache))
    try:
        (unfinished / name).mkdir()
        rates, digests = set(), []
        for number, episode in enumerate(tqdm(episodes, f"Reading {name}", unit=" episodes", disable=None, delay=1)):
            where = f"Episode {number} of {name}"
            if not isinstance(episode, Mapping):
                raise LilymixError(f"{where} is a {type(episode).__name__}. {_EXAMPLE}")
            values = dict(_flatten(episode))
            rates.add(frame_rate(values.pop("fps", None)))
            table = _table(values, number, where)
            file = unfinished / name / f"episode_{number:06d}.parquet"
            has_images = any(pa.types.is_struct(kind) for kind in table.schema.types)
            with writing_cache(cache, "HF_ASSETS_CACHE"):
                pq.write_table(table, file, row_group_size=_IMAGE_ROWS if has_images else None)
            digests.append(file_digest(file))
        if not digests:
            raise LilymixError(f"{name} gave no episode. If it is a generator that was used before, make it again.")
        if len(rates) > 1:
            listed = " and ".join(sorted(f"{rate:g}" if rate else "none" for rate in rates))
            raise LilymixError(f"The episodes of {name} give their fps as {listed}. Make a source of each rate.")
        if not (folder := cache / digest(name, digests)).exists():
            unfinished.rename(folder)
        return folder / name, rates.pop()
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _table(values: dict[str, Any], number: int, where: str) -> pa.Table:
    actions = keys.ACTION_GROUP.among(values, part=0)
    if not actions or not hasattr(values[actions[0]], "__len__"):
        raise LilymixError(f"{where} has no `action` with a row for each step. {_EXAMPLE}")
    steps = len(values[actions[0]])
    columns = {}
    for key, value in values.items():
        try:
            columns[key] = _column(value, steps, f"{where}: {key!r}")
        except (ValueError, TypeError, pa.ArrowException) as error:
            raise LilymixError(
                f"{where}: {key!r} is not numbers of one shape, text or images ({first_line(error)}). Leave it out."
            ) from error
    return pa.table(columns | {"episode_index": np.full(steps, number), "frame_index": np.arange(steps)})


def _column(value: Any, steps: int, where: str) -> pa.Array:
    """One value stands for every step. Observations may have one row more: the one after the last action."""
    if isinstance(value, str):
        return from_texts([value] * steps)
    if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return from_numbers(np.full(steps, value))
    if len(value) not in (steps, steps + 1):
        raise LilymixError(
            f"{where} has {len(value):,} rows for {steps:,} actions. Give one for each step, or one value."
        )
    rows = value[:steps]
    first: Any = rows[0] if steps else None
    if isinstance(first, str):
        return from_texts([str(text) for text in rows])
    if isinstance(first, Image.Image | bytes) or (is_image_shape(np.shape(first)) and _is_colour(first)):
        return pa.array([{"bytes": _image_file(row, where), "path": ""} for row in rows])
    return from_numbers(np.asarray(rows))


def _is_colour(pixels: Any) -> bool:
    """One channel of anything but bytes is a depth map, which is kept as numbers."""
    return np.asarray(pixels).dtype == np.uint8 or 1 not in np.shape(pixels)


def _image_file(image: Any, where: str) -> bytes:
    if isinstance(image, bytes):
        if not is_image_file(image):
            raise LilymixError(f"{where} holds bytes that are no JPEG or PNG file. Decode them, or leave it out.")
        return image
    if not isinstance(image, Image.Image):
        (image,) = ArrayFrames(where, [image]).images([0])
    check_resolution(image.size, where)
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()
