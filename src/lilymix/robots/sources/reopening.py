"""Open a built dataset's sources again, for their frames as recorded."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lilymix.errors import LilymixError, format_list
from lilymix.hub.output import replace_file
from lilymix.robots.dataset import LOCATIONS_FILE, RobotDataset
from lilymix.robots.domain import Domain
from lilymix.robots.episode import Episode
from lilymix.robots.names import camera_columns
from lilymix.robots.settings import RobotsSettings, SourceSettings
from lilymix.robots.sources.arguments import RobotSource, resolve_sources
from lilymix.robots.sources.discovery import DetectedDataset
from lilymix.robots.sources.resampling import Resampling
from lilymix.robots.sources.source import Source
from lilymix.textfiles import StrPath

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReopenedSource:
    """`cameras` has the source's key for each image column, and `positions` each episode number's places in it."""

    path: Path
    episodes: Source
    cameras: dict[str, str]
    positions: dict[int, list[int]]
    resampling: Resampling | None

    def read(self, numbers: Sequence[int], columns: Sequence[str]) -> Iterator[Episode]:
        """Every episode that has one of these numbers, in the source's order and at its own rate."""
        places = sorted(place for number in set(numbers) for place in self.positions.get(number, ()))
        refs = [self.episodes.reader.episodes[place] for place in places]
        return self.episodes.read(refs, [self.cameras[column] for column in columns])


def remember_sources(sources: Sequence[RobotSource], private: Path) -> None:
    places = {
        source.name: [source.found.format, *(str(p.absolute()) for p in (source.found.path, *source.found.files))]
        for source in sources
    }
    replace_file(private / LOCATIONS_FILE, json.dumps(places))


def reopen_sources(
    dataset: RobotDataset, domains: Sequence[Domain], given: Sequence[StrPath] = ()
) -> dict[str, ReopenedSource]:
    """By name, those sources of `domains` that are `given` or are still where the build found them."""
    found = _remembered(dataset) | _match(dataset, resolve_sources(given, RobotsSettings()) if given else [])
    opened = {}
    for name, domain in {domain.source: domain for domain in domains}.items():
        if name in found and found[name].path.exists():
            opened[name] = _reopen(found[name], dataset, domain)
        else:
            where = f"is no longer at {found[name].path}" if name in found else f"({domain.source_id}) is not at hand"
            logger.warning("The source %s %s, so its stored frames are used. Name it with --sources.", name, where)
    return opened


def _remembered(dataset: RobotDataset) -> dict[str, DetectedDataset]:
    return {
        name: DetectedDataset(format, Path(path), Path(path), tuple(map(Path, files)))
        for name, (format, path, *files) in dataset.source_locations().items()
    }


def _match(dataset: RobotDataset, sources: Sequence[RobotSource]) -> dict[str, DetectedDataset]:
    names = {domain.source_id: domain.source for domain in dataset.domains.values()}
    names |= {name: name for name in names.values()}
    found = {names.get(source.name) or names.get(source.public_id, ""): source.found for source in sources}
    if found.keys() == {""}:
        raise LilymixError(
            f"{dataset.name} was not built from {format_list(source.name for source in sources)}. Give --sources as "
            f"NAME=PATH, with one of the names {format_list(sorted(set(names.values())))}."
        )
    return found


def _reopen(found: DetectedDataset, dataset: RobotDataset, domain: Domain) -> ReopenedSource:
    settings = dataset.metadata["settings"]
    options = SourceSettings(**settings["sources"][domain.source])
    reader = found.open(options)
    reader.faults.raise_all()
    episodes = Source.open(RobotSource(domain.source, found, options, "", found.path), reader, keep_non_finite=True)
    cameras = {column: key for key, column in camera_columns(episodes.selection.cameras).items()}
    if missing := domain.cameras.keys() - cameras.keys():
        raise changed_source(found.path, f"it lacks the camera {min(missing)}")
    positions: dict[int, list[int]] = {}
    for place, ref in enumerate(reader.episodes):
        positions.setdefault(ref.number, []).append(place)
    ratio = (episodes.recorded_fps or 0) / settings["fps"] if settings["fps"] else 1
    return ReopenedSource(found.path, episodes, cameras, positions, Resampling(ratio, ()) if ratio > 1 else None)


def changed_source(path: StrPath, how: str) -> LilymixError:
    return LilymixError(
        f"{path} has changed since the dataset was built: {how}. Build again, or export the stored frames with "
        "`--sources none`."
    )
