"""Where a built dataset's sources lay. Local paths must not be published, so they are kept outside its folder."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lilymix.fingerprints import digest
from lilymix.hub.caches import cache_folder
from lilymix.hub.output import replace_file
from lilymix.robots.dataset import LOCATIONS_FILE, RobotDataset
from lilymix.robots.domain import Domain
from lilymix.robots.sources.arguments import RobotSource
from lilymix.robots.sources.discovery import DetectedDataset
from lilymix.textfiles import read_json


def remember_sources(sources: Sequence[RobotSource], dataset: RobotDataset, private: Path) -> None:
    """In the work folder, for colleagues, and in the cache, which a renamed or read-only dataset still finds."""
    places = {
        source.name: [source.found.format, *(str(p.absolute()) for p in (source.found.path, *source.found.files))]
        for source in sources
    }
    replace_file(private / LOCATIONS_FILE, json.dumps(places))
    with suppress(OSError):  # a read-only cache costs only the second copy
        cache_folder("sources").mkdir(parents=True, exist_ok=True)
        for domain in {domain.source: domain for domain in dataset.domains.values()}.values():
            replace_file(_cached(domain), json.dumps(places[domain.source]))


def remembered_source(dataset: RobotDataset, domain: Domain) -> DetectedDataset | None:
    """Where the build found the domain's source. It may be there no longer."""
    place = dataset.source_locations().get(domain.source)
    if place is None and os.path.isfile(_cached(domain)):  # noqa: PTH113 (Path's raises where the cache is closed to us)
        place = read_json(_cached(domain))
    if place is None:
        return None
    format, path, *files = place
    return DetectedDataset(format, Path(path), Path(path), tuple(map(Path, files)))


def _cached(domain: Domain) -> Path:
    """Named after what a subset keeps of its source too."""
    identity = domain.source, domain.source_id, domain.source_steps, domain.action_statistics.mean
    return cache_folder("sources") / f"{digest(identity)}.json"
