"""A built domain's training episodes as a source: only what the build stored, with its shrunken frames."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import Domain
from lilymix.robots.readers.base import EpisodeRef, Field, Reader, Record
from lilymix.robots.readers.frames import EncodedFrames
from lilymix.robots.settings import SourceSettings
from lilymix.robots.sources.arguments import RobotSource
from lilymix.robots.sources.discovery import DetectedDataset
from lilymix.robots.sources.selection import Selection
from lilymix.robots.sources.source import Source


class StoredReader(Reader):
    format = "stored"

    def __init__(self, dataset: RobotDataset, domain: Domain) -> None:
        super().__init__(dataset.stored.path)
        self.dataset, self.domain = dataset, domain
        self.fps, self.robot_type = domain.fps, domain.robot_type or domain.robot
        for key, names in (("action", domain.action_names), ("state", domain.state_names)):
            self.fields[key] = Field("number", (len(names),), names)
        self.fields |= {"task": Field("text")} | dict.fromkeys(domain.cameras, Field("image"))
        listed = domain.episodes["train"]
        for position, (index, steps, number) in enumerate(zip(listed.index, listed.steps, listed.source, strict=True)):
            file = domain.source_files[index] if domain.source_files else ""
            self.episodes.append(EpisodeRef(number, file, f"{domain.name}, episode {index}", position, steps))

    def read(self, episodes: Iterable[EpisodeRef], keys: Sequence[str]) -> Iterator[Record]:
        """`episodes` must be in the domain's order."""
        listed = self.domain.episodes["train"].at([episode.location for episode in episodes])
        tables = self.dataset.tables(self.domain.name, "train", list(keys), listed)
        rows = next(tables)
        for steps in listed.steps:
            while len(rows) < steps:
                rows = pa.concat_tables([rows, next(tables)])
            record = Record(steps)
            for key in keys:
                column = rows[key][:steps].combine_chunks()
                if key in self.domain.cameras:
                    where = f"{self.dataset.name}, {self.domain.name}"
                    record.frames[key] = EncodedFrames(where, column.field("bytes").to_pylist())
                else:
                    record.columns[key] = column
            rows = rows[steps:]
            yield record


def stored_source(dataset: RobotDataset, domain: Domain, fps: float | None = None) -> Source:
    """`fps` is for a domain that records no rate."""
    path = dataset.stored.path
    options = SourceSettings(source_fps=domain.fps or fps)
    given = RobotSource(domain.source, DetectedDataset("stored", path, path), options, domain.source_id, path)
    cameras = sorted(domain.cameras, key=lambda column: column != domain.primary_camera)
    selection = Selection(("action",), ("state",) * bool(domain.state_width), tuple(cameras), "task")
    reader = StoredReader(dataset, domain)
    return Source(given, reader, selection, keep_non_finite=True, fingerprint=f"{dataset.digest}-{domain.name}")
