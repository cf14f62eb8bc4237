"""An episode's columns and cameras under the keys that they are written with.

A LeRobot source keeps all its keys. Any other gets the three that LeRobot's policies look for: `action`,
`observation.state` and `observation.images.NAME`. Its other columns keep their names, with dots for slashes, and
matrices become vectors, since LeRobot's tools cannot split a dataset that has matrices.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError
from lilymix.robots.episode import Episode
from lilymix.robots.names import camera_columns
from lilymix.robots.readers.base import Field
from lilymix.robots.readers.columns import from_numbers, from_texts, is_list, to_numbers, to_texts
from lilymix.robots.sources.selection import named
from lilymix.robots.sources.source import Source
from lilymix.robots.writer.settings import WriterSettings

ACTION, STATE, ENVIRONMENT_STATE = "action", "observation.state", "observation.environment_state"
COUNTERS = {
    "timestamp": pa.float32(),
    **dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), pa.int64()),
}


def is_lerobot(source: Source) -> bool:
    return source.format == "lerobot"


def policy_keys(source: Source) -> list[str]:
    """The written keys of the action and the state."""
    if is_lerobot(source):
        return [*source.selection.action, *source.selection.state]
    return [ACTION, STATE] if source.selection.state else [ACTION]


def written_columns(source: Source, episode: Episode) -> dict[str, pa.Array]:
    """Everything but the counters, which are worked out afresh, and the cameras."""
    fields, selection = source.reader.fields, source.selection
    if is_lerobot(source):
        # Unless the files have a column of that name, `task` was looked up by the reader.
        keys = [
            key for key in episode.columns if key not in COUNTERS and (key != "task" or key in source.reader.declared)
        ]
        return {key: _regular(episode.columns[key], fields[key]) for key in keys}
    columns = {ACTION: _vectors([episode.action] if source.preset else map(episode.numbers, selection.action))}
    if selection.state:
        columns[STATE] = _vectors(map(episode.numbers, selection.state))
    taken = {*selection.action, *selection.state, selection.task, *COUNTERS}
    for key, column in episode.columns.items():
        if key not in taken and fields[key].per_step:
            name = key.replace("/", ".")
            flat = replace(fields[key], shape=(fields[key].width,))
            # LeRobot's policies take whatever is called an observation or an action for numbers.
            is_mistaken = fields[key].kind == "text" and name.startswith(("observation", "action"))
            is_taken = name in (ACTION, STATE, "task")
            columns[f"source.{name}" if is_taken or is_mistaken else name] = _regular(column, flat)
    return columns


def written_cameras(source: Source, settings: WriterSettings) -> dict[str, str]:
    """The source's key for each camera that is to be written."""
    if settings.no_images or settings.cameras == ["none"]:
        return {}
    if settings.cameras == ["primary"]:
        return {"observation.images.primary": source.cameras[0]} if source.cameras else {}
    available = list(source.cameras)
    if is_lerobot(source) and source.options.cameras is None:
        available = [key for key in source.reader.fields if key not in source.reader.column_keys]  # depth maps too
    stored_as = camera_columns(available)
    keys = {key: key if is_lerobot(source) else _camera_key(column) for key, column in stored_as.items()}
    if settings.cameras:
        aliases = {alias: key for key in available for alias in (keys[key], stored_as[key])}
        fields = {key: source.reader.fields[key] for key in available}
        available = list(named([aliases.get(name, name) for name in settings.cameras], fields, "camera", source.name))
    return {keys[key]: key for key in available}


def shape_of(kind: pa.DataType) -> tuple[int, ...] | None:
    """The shape of a row of numbers; None for a column of anything else."""
    if pa.types.is_fixed_size_list(kind):
        inner = shape_of(kind.value_type)
        return None if inner is None else (kind.list_size, *inner)
    return () if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind) else None


def _camera_key(column: str) -> str:
    return "observation.image" if column == "image" else f"observation.images.{column.removeprefix('image_')}"


def _vectors(parts: Iterable[np.ndarray]) -> pa.Array:
    values = np.hstack(list(parts))
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    return from_numbers(values[:, 0] if values.shape[1] == 1 else values)


def _regular(column: pa.Array, field: Field) -> pa.Array:
    """As LeRobot stores it: lists of a fixed size, and a single number bare. A ragged column stays as it is."""
    if field.kind == "text" and not is_list(column.type) and not pa.types.is_string(column.type):
        return from_texts(to_texts(column))
    if field.kind != "number" or not is_list(column.type):
        return column
    with suppress(LilymixError):
        if to_numbers(column, "").shape[1] == field.width:
            while is_list(column.type):
                column = column.flatten()
            for side in reversed(field.shape if field.width > 1 else ()):
                column = pa.FixedSizeListArray.from_arrays(column, side)
    return column
