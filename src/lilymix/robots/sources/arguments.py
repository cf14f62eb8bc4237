"""From what the user typed, in arguments, flags and a YAML file, to named sources with their options."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError, check_all
from lilymix.hub.locations import hub_reference, locate, public_name
from lilymix.robots.names import check_name, safe_name
from lilymix.robots.readers.base import frame_rate
from lilymix.robots.readers.lerobot.hub_videos import HubVideos
from lilymix.robots.settings import RobotsSettings, SourceSettings
from lilymix.robots.sources.discovery import DetectedDataset, discover
from lilymix.robots.sources.episode_dicts import EpisodeDicts, save_episodes
from lilymix.robots.sources.presets import PRESETS
from lilymix.textfiles import StrPath, check_names, read_yaml

# `[NAME=]SOURCE`, several of them, or by name a path or a user's own episodes.
SourceArguments = StrPath | Sequence[StrPath] | Mapping[str, StrPath | EpisodeDicts]

OPTIONS = tuple(field.name for field in fields(SourceSettings))
_KEY_LISTS = ("action", "state", "cameras", "joints", "rename_cameras")
_TEXT_LISTS = ("units", "rename_tasks")  # their items may hold commas
_WITHOUT_MEDIA = (
    *("*.json", "*.jsonl", "*.md", "*.csv", "*.tsv", "*.parquet", "*.arrow", "*.tfrecord*"),
    *("*.hdf5", "*.h5", "*.hdf", "*.zarr/*", "*.zip"),
)
_CHOICES = {
    "preset": ["auto", "none", *PRESETS],
    "action_kind": ["absolute", "relative"],
    "jpeg_channels": ["rgb", "bgr"],
}


@dataclass(frozen=True)
class RobotSource:
    name: str
    found: DetectedDataset
    options: SourceSettings
    public_id: str
    given: Path
    """The file or folder that the user named, which may hold other sources too."""
    revision: str | None = None


@dataclass(frozen=True)
class _Entry:
    """One argument, or one item of a YAML file. It may turn out to hold several datasets."""

    name: str | None
    location: StrPath
    options: dict[str, Any]


def resolve_sources(arguments: SourceArguments, settings: RobotsSettings) -> list[RobotSource]:
    """Find, and if need be download, the datasets behind `[NAME=]SOURCE` arguments. The result is sorted by name."""
    if isinstance(arguments, Mapping):
        entries = [_named_entry(check_name(name), source) for name, source in arguments.items()]
    else:
        arguments = [arguments] if isinstance(arguments, str | os.PathLike) else arguments
        entries = [entry for argument in arguments for entry in _entries(argument)]
    if not entries:
        raise LilymixError("No source was given. Name at least one dataset.")
    expanded = [source for found in check_all(lambda entry: _expand(entry, settings), entries) for source in found]
    sources = _name_uniquely(expanded)
    flags = _flags_by_source(settings, [source.name for source in sources])
    # From weakest to strongest: a flag for all sources, the YAML file, a flag for one source.
    merged = [
        replace(source, options=SourceSettings(**flags[None] | _given(source.options) | flags[source.name]))
        for source in sources
    ]
    return sorted(merged, key=lambda source: source.name)


def _named_entry(name: str, source: StrPath | EpisodeDicts) -> _Entry:
    if isinstance(source, str | os.PathLike):
        return _Entry(name, source, {})
    folder, fps = save_episodes(name, source)
    return _Entry(name, folder, {"source_fps": fps})


def _entries(argument: StrPath) -> list[_Entry]:
    if not isinstance(argument, str | os.PathLike):
        raise LilymixError('A source is a path or a Hub id. Give episodes of your own a name, as in {"lab": episodes}.')
    # `Path.exists` raises for a name that is too long to be a file's.
    if isinstance(argument, str) and "=" in argument and not os.path.exists(argument):  # noqa: PTH110
        name, _, location = argument.partition("=")
        if not location.strip():
            raise LilymixError(f"{argument!r} gives no source after the '='. Write NAME=PATH or NAME=HUB_ID.")
        if os.path.exists(location) or not any(slash in name for slash in "/\\"):  # noqa: PTH110
            return [_Entry(check_name(name), location, {})]
    if Path(argument).suffix.lower() in (".yaml", ".yml"):
        return _read_sources_file(Path(argument).expanduser())
    return [_Entry(None, argument, {})]


def _read_sources_file(path: Path) -> list[_Entry]:
    content = read_yaml(path)
    if isinstance(content, dict):
        check_names(content, ["sources"], "key", path)
    if not isinstance(content, dict) or not isinstance(content.get("sources"), dict):
        raise LilymixError(
            f"{path} must hold `sources:` and, under it, each source's name with its `path` and options."
        )
    entries = []
    for name, item in content["sources"].items():
        where = f"{path}, source {name!r}"
        item = item if isinstance(item, dict) else {"path": item}
        check_names(item, ["path", *OPTIONS], "key", where)
        text = str(item["path"]).strip() if isinstance(item.get("path"), str | int | float) else ""
        if not text or "\0" in text:
            raise LilymixError(f"{where}: give its `path`, which is a folder, a file or a Hub id.")
        beside = path.parent / os.path.expanduser(text)  # noqa: PTH111 (Path's own raises on an unknown ~user)
        location = text if hub_reference(text) and not beside.exists() else beside
        options = {
            key: _option(key, value, where) for key, value in item.items() if key != "path" and value is not None
        }
        entries.append(_Entry(check_name(name.strip()), location, options))
    return entries


def _option(key: str, value: Any, where: str) -> Any:
    if key.startswith("rename_") and isinstance(value, dict):
        value = [f"{old}:{new}" for old, new in value.items()]
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict | bool) or item is None for item in items):
        raise LilymixError(f"{where}: {key} cannot be {value!r}. Give text, in quotes if need be.")
    texts = [str(item).strip() for item in items]
    if key in _TEXT_LISTS:
        return tuple(texts)
    if key in _KEY_LISTS:
        keys = tuple(part.strip() for text in texts for part in text.split(",") if part.strip())
        if key == "action" and keys in ((), ("none",)):
            raise LilymixError(f"{where}: action needs at least one key.")
        return () if keys == ("none",) else keys
    if len(texts) != 1:
        raise LilymixError(f"{where}: {key} takes one value for each source, not {value!r}.")
    if key == "source_fps":
        rate = frame_rate(float(texts[0])) if texts[0].replace(".", "", 1).isdecimal() else None
        if rate is None:
            raise LilymixError(f"{where}: source_fps must be a positive number, not {texts[0]!r}.")
        return rate
    if key in _CHOICES:
        check_names(texts, _CHOICES[key], key, where)
    return texts[0]


def _given(options: SourceSettings) -> dict[str, Any]:
    return {key: getattr(options, key) for key in OPTIONS if getattr(options, key) is not None}


def _flags_by_source(settings: RobotsSettings, names: list[str]) -> dict[str | None, dict[str, Any]]:
    flags: dict[str | None, dict[str, Any]] = {name: {} for name in (None, *names)}
    for key in OPTIONS:
        given = getattr(settings, key)
        values: dict[str | None, list[str]] = {}
        for item in map(str, given if isinstance(given, list | tuple) else [] if given is None else [given]):
            name, equals, value = item.partition("=")
            # A pattern may hold a '=' of its own, but what comes before that is then no name.
            if equals and safe_name(name) == name:
                check_names([name], names, "source", f"--{key}")
                values.setdefault(name, []).append(value)
            else:
                values.setdefault(None, []).append(item)
        for target, items in values.items():
            flags[target][key] = _option(key, items, f"--{key}")
    return flags


def _expand(entry: _Entry, settings: RobotsSettings) -> list[tuple[RobotSource, list[str]]]:
    """Each dataset of an entry, with the names of the folders around it, which can tell it from a namesake."""
    root = locate(entry.location, "dataset", _patterns(settings))
    datasets = discover(root)
    if entry.name and len(datasets) > 1 and all(found.format == "hdf5" for found in datasets):
        datasets = [DetectedDataset("hdf5", root, root, tuple(file for found in datasets for file in found.files))]
    hub = hub_reference(entry.location)
    sources = []
    for found in datasets:
        place = Path(os.path.abspath(found.named_after))  # noqa: PTH100 (a link keeps its own name)
        below = found.path.relative_to(root).parts if len(datasets) > 1 else ()
        if hub:
            parts = [*hub[0].split("/"), *(found.named_after.relative_to(root).parts if below else ())]
            public_id = "/".join([hub[0], *below])
            if settings.max_episodes and not settings.no_images:
                found = replace(found, hub_videos=HubVideos(hub[0], root))
        else:
            parts, public_id = list(place.parts[1:]) or ["root"], public_name(found.named_after)
        if found.named_after.is_file():
            parts[-1] = found.named_after.stem
        parts[-1] = parts[-1].removesuffix(".zarr")
        if entry.name:
            parts = [f"{entry.name}-{parts[-1]}" if below else entry.name]
        source = RobotSource(
            safe_name(parts[-1]), found, SourceSettings(**entry.options), public_id, root, root.name if hub else None
        )
        sources.append((source, parts[:-1]))
    return sources


def _patterns(settings: RobotsSettings) -> tuple[str, ...] | None:
    """What to download at once. A sample fetches its videos when it knows its episodes."""
    if settings.no_images:
        return _WITHOUT_MEDIA
    return (*_WITHOUT_MEDIA, "*.png", "*.jpg", "*.jpeg") if settings.max_episodes else None


def _name_uniquely(expanded: list[tuple[RobotSource, list[str]]]) -> list[RobotSource]:
    """`can/low_dim.hdf5` and `lift/low_dim.hdf5` become `can_low_dim` and `lift_low_dim`."""
    while True:
        counts = Counter(source.name.casefold() for source, _ in expanded)
        clashing = [(source, above) for source, above in expanded if counts[source.name.casefold()] > 1]
        if not clashing:
            return [source for source, _ in expanded]
        places = [source.found.path.resolve() for source, _ in clashing]
        if len(set(places)) < len(places) or not any(above for _, above in clashing):
            raise LilymixError(
                f"Two sources are both called {clashing[0][0].name!r}: {clashing[0][0].found.path} and another. "
                "Give each dataset once, or name them as in NAME=SOURCE."
            )
        expanded = [
            (replace(source, name=safe_name(f"{above[-1]}_{source.name}")), above[:-1])
            if above and counts[source.name.casefold()] > 1
            else (source, above)
            for source, above in expanded
        ]
