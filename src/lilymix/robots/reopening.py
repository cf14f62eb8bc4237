"""From a built dataset back to its sources, which hold everything that the build did not store."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from PIL import Image

from lilymix.errors import Faults, LilymixError, format_list
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import Domain
from lilymix.robots.episode import Episode
from lilymix.robots.names import camera_columns
from lilymix.robots.readers.base import EpisodeRef
from lilymix.robots.reading import open_resolved
from lilymix.robots.settings import RobotsSettings, SourceSettings
from lilymix.robots.sources.arguments import RobotSource, resolve_sources
from lilymix.robots.sources.locations import remembered_source
from lilymix.robots.sources.source import Source
from lilymix.robots.sources.stored import stored_source
from lilymix.sharing import Map, check_shared, shared_maps
from lilymix.textfiles import StrPath
from lilymix.workers import batched

STORED_INSTEAD = "`--sources none` exports only what the build stored: the action, the state and shrunken frames."
# A mean difference in levels of 255. Another version of a decoder or of JPEG's encoder stays below it.
_OTHER_PICTURE = 3
# Steps in a batch of work, without cameras and with them.
_BATCH_STEPS = (100_000, 10_000)


def reopen_sources(
    dataset: RobotDataset, domains: Sequence[Domain], given: Sequence[StrPath], no_images: bool, fps: float | None
) -> dict[str, Source]:
    """By name, the sources of `domains`, read as the build read them. `fps` is for those that record no rate."""
    built = dataset.metadata["settings"]
    settings = RobotsSettings(
        fps=built["fps"], max_episodes=built["max_episodes"], no_images=no_images, keep_non_finite=True
    )
    named = _match(dataset, resolve_sources(given, settings)) if given else {}
    resolved, faults = [], Faults()
    by_source = {domain.source: domain for domain in domains}
    for name, domain in by_source.items():
        stored = built["sources"][name].items()
        values: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored}
        options = SourceSettings(**values)
        options = replace(options, split_by=None, source_fps=options.source_fps or (None if domain.fps else fps))
        with faults.gather():
            resolved.append(replace(named.get(name) or _find(dataset, domain, settings), name=name, options=options))
    faults.raise_all()
    return {source.name: _primary_first(source, by_source[source.name]) for source in open_resolved(resolved, settings)}


def find_episodes(
    dataset: RobotDataset,
    domains: Sequence[Domain],
    sources: Mapping[str, Source],
    check_pictures: bool,
    num_proc: int | None,
) -> dict[str, list[EpisodeRef]]:
    """By domain, its source's episode for each of its training episodes: the one with its number and its content."""
    check_shared([dataset.stored.path])
    searches = [_plan_search(dataset, domain, sources[domain.source], check_pictures) for domain in domains]
    found = shared_maps(searches, num_proc, "Finding", "episodes")
    return {
        domain.name: [sources[domain.source].refs[position] for positions in batches for position in positions]
        for domain, batches in zip(domains, found, strict=True)
    }


def _plan_search(dataset: RobotDataset, domain: Domain, source: Source, check_pictures: bool) -> Map[list[int]]:
    stored = stored_source(dataset, domain)
    cameras = {column: key for key, column in camera_columns(source.cameras).items()} if check_pictures else {}
    if check_pictures and (missing := domain.cameras.keys() - cameras.keys()):
        raise _changed(source.path, f"it lacks the camera {min(missing)}")
    cameras = {column: key for column, key in cameras.items() if column in domain.cameras}
    namesakes: dict[int, list[int]] = {}
    for position, ref in enumerate(source.refs):
        namesakes.setdefault(ref.number, []).append(position)
    candidates = [source.refs[position] for kept in stored.refs for position in namesakes.get(kept.number, ())]
    source.reader.fetch(candidates, list(cameras.values()))
    batches = batched(stored.refs, lambda ref: ref.steps or 0, _BATCH_STEPS[bool(cameras)])
    return partial(_find_batch, stored, source, cameras, namesakes), batches


def _find_batch(
    stored: Source, source: Source, cameras: dict[str, str], namesakes: dict[int, list[int]], kept: list[EpisodeRef]
) -> list[int]:
    """The position in the source of each of the `kept` episodes. `namesakes` has the positions for each number."""
    candidates = [(place, position) for place, ref in enumerate(kept) for position in namesakes.get(ref.number, ())]
    recorded = source.read([source.refs[position] for _, position in candidates], list(cameras.values()))
    groups = groupby(zip(candidates, recorded, strict=True), lambda pair: pair[0][0])
    found = []
    for episode in stored.read(kept, list(cameras)):
        group = next(groups)[1] if episode.number in namesakes else iter(())
        found.append(_first_match(episode, ((position, now) for (_, position), now in group), source, cameras))
    return found


def _first_match(
    then: Episode, candidates: Iterator[tuple[int, Episode]], source: Source, cameras: Mapping[str, str]
) -> int:
    how = f"episode {then.number} is missing or has other steps"
    for position, now in candidates:
        if _same_numbers(then, now, source):
            if not (other := [key for column, key in cameras.items() if not _same_picture(then, now, column, key)]):
                return position
            how = f"the camera {other[0]!r} shows something else in episode {then.number}"
    raise _changed(source.path, how)


def _same_numbers(then: Episode, now: Episode, source: Source) -> bool:
    """A subset may hold only the start of an episode. Resampled values are compared where a step was recorded."""
    if len(now) < len(then):
        return False
    rows = np.arange(len(then))
    pairs = [(then.state, now.state), (then.action, now.action)]
    if source.resampling:
        rows = rows[np.isclose(rows * source.resampling.ratio, now.kept[rows], rtol=0)]
        pairs.pop()
    return all(np.array_equal(stored[rows], recorded[rows], equal_nan=True) for stored, recorded in pairs)


def _same_picture(then: Episode, now: Episode, column: str, key: str) -> bool:
    """The first frame, stored again as the build stored it."""
    (stored,) = then.cameras[column].images([0])
    (again,) = now.cameras[key].jpegs(now.kept[:1], stored.size[::-1])
    return bool(np.abs(np.asarray(Image.open(io.BytesIO(again)), float) - stored).mean() <= _OTHER_PICTURE)


def _find(dataset: RobotDataset, domain: Domain, settings: RobotsSettings) -> RobotSource:
    if domain.source_revision:
        repository = "/".join(domain.source_id.split("/")[:2])
        for source in resolve_sources(f"{repository}@{domain.source_revision}", settings):
            if source.public_id == domain.source_id:
                return source
    found = remembered_source(dataset, domain)
    if found is None or not found.path.exists():
        where = f"is no longer at {found.path}" if found else f"({domain.source_id}) is not on record on this machine"
        raise LilymixError(
            f"The source {domain.source} {where}. Name it with `--sources {domain.source}=PATH`. {STORED_INSTEAD}"
        )
    return RobotSource(domain.source, found, SourceSettings(), domain.source_id, found.path)


def _match(dataset: RobotDataset, sources: Sequence[RobotSource]) -> dict[str, RobotSource]:
    names = {domain.source_id: domain.source for domain in dataset.domains.values()}
    names |= {name: name for name in names.values()}
    found = {names.get(source.name) or names.get(source.public_id, ""): source for source in sources}
    if found.keys() == {""}:
        raise LilymixError(
            f"{dataset.name} was not built from {format_list(source.name for source in sources)}. Give --sources as "
            f"NAME=PATH, with one of the names {format_list(sorted(set(names.values())))}."
        )
    return found


def _primary_first(source: Source, domain: Domain) -> Source:
    columns = camera_columns(source.cameras)
    cameras = sorted(
        source.cameras, key=lambda key: (columns[key] != domain.primary_camera, columns[key] not in domain.cameras)
    )
    return replace(source, selection=replace(source.selection, cameras=tuple(cameras)))


def _changed(path: StrPath, how: str) -> LilymixError:
    return LilymixError(f"{path} has changed since the dataset was built: {how}. Build again. {STORED_INSTEAD}")
