"""Open sources: list their files, choose their keys, and say what was chosen and what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lilymix.errors import Faults, format_list
from lilymix.fingerprints import digest, file_stamp
from lilymix.hub.cards import FORMAT_VERSION
from lilymix.robots.planning.survey import survey
from lilymix.robots.readers.files import walk
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.arguments import RobotSource, resolve_sources
from lilymix.robots.sources.episodes import EpisodeSource
from lilymix.robots.sources.selection import describe_left_out, find_cameras
from lilymix.robots.sources.unread import describe_unread, may_hold_data
from lilymix.textfiles import StrPath


@dataclass(frozen=True)
class OpenedSource:
    """A source whose files are listed and whose keys are chosen; its episodes have not been read."""

    source: RobotSource
    episodes: EpisodeSource
    findings: tuple[str, ...]
    fingerprint: str
    """Changes with any of its files, options or settings."""

    def describe_choices(self) -> str:
        selection = self.episodes.selection
        keys = {"action": selection.action, "state": selection.state, "task": [selection.task or "none"]}
        chosen = {what: format_list(names, 12) or "none" for what, names in keys.items()} | self.episodes.reader.chosen
        return f"{self.source.name}: " + "; ".join(f"{what}: {names}" for what, names in chosen.items())


def open_sources(arguments: StrPath | Sequence[StrPath], settings: RobotsSettings) -> list[OpenedSource]:
    """The sources behind `[NAME=]SOURCE` arguments. If any file is faulty, the error tells of all that are."""
    faults, opened = Faults(), []
    for source in resolve_sources(arguments, settings):
        with faults.gather():
            reader = source.found.open(source.options)
            faults.errors += reader.faults.errors
            episodes = EpisodeSource.open(reader, source.options, str(source.found.path), settings.keep_non_finite)
            opened.append((source, episodes))
    for source, episodes in opened if faults.errors else ():
        cameras = () if settings.no_images else episodes.selection.cameras
        survey(episodes, episodes.reader.episodes, cameras, source.name, settings.num_proc, faults)
    faults.raise_all()
    unread = _unread_files(opened)
    return [_describe(source, episodes, unread.get(source.name, []), settings) for source, episodes in opened]


def _unread_files(opened: Sequence[tuple[RobotSource, EpisodeSource]]) -> dict[str, list[Path]]:
    """By the source nearest to them, the files in the folders that the user gave which no source reads."""
    read = {file for _, episodes in opened for file in episodes.reader.files}
    nearest = {source.found.named_after: source for source, _ in opened}
    unread: dict[str, list[Path]] = {}
    for folder, first in {source.given: source for source, _ in reversed(opened)}.items():
        for file in filter(may_hold_data, walk(folder)):
            if file not in read:
                owners = (nearest[p] for p in file.parents if p in nearest and nearest[p].given == folder)
                unread.setdefault(next(owners, first).name, []).append(file)
    return unread


def _describe(
    source: RobotSource, episodes: EpisodeSource, unread: list[Path], settings: RobotsSettings
) -> OpenedSource:
    reader = episodes.reader
    cameras = find_cameras(reader.fields) if settings.no_images else episodes.selection.cameras
    own_keys = [key for keys in reader.chosen.values() for key in keys.split(", ")]
    findings = [*reader.findings, *describe_left_out(reader.fields, [*episodes.keys, *cameras, *own_keys])]
    if unread:
        findings.append(describe_unread(unread, source.given))
    if reader.jpeg_finding and cameras and not settings.no_images and source.options.jpeg_channels is None:
        findings.append(reader.jpeg_finding)
    files = [] if source.revision else reader.files  # a commit pins its files
    stamps = [(file.relative_to(reader.root), file_stamp(file)) for file in files if file.exists()]
    identity = (source.name, source.public_id, source.revision, source.options, episodes.selection, findings)
    return OpenedSource(source, episodes, tuple(findings), digest(FORMAT_VERSION, identity, settings.shared(), stamps))
