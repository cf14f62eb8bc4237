"""The read step: from what the user named to `Source`s, which give `Episode`s."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lilymix.errors import Faults
from lilymix.fingerprints import digest, file_stamp
from lilymix.hub.cards import FORMAT_VERSION
from lilymix.robots.episode import Episode
from lilymix.robots.readers.base import EmptySourceError
from lilymix.robots.readers.files import walk
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.arguments import RobotSource, SourceArguments, resolve_sources
from lilymix.robots.sources.selection import describe_left_out, find_cameras
from lilymix.robots.sources.source import Source
from lilymix.robots.sources.unread import describe_unread, may_hold_data
from lilymix.sharing import check_shared


def open_sources(arguments: SourceArguments, settings: RobotsSettings | None = None) -> list[Source]:
    """Find the sources, list their files and choose their keys. Their findings name whatever will not be read.

    ```python
    from lilymix import open_sources

    (source,) = open_sources("demos")
    for episode in source.read(all_columns=True):
        print(episode.file, episode.success, list(episode.columns))
    ```

    If any file is faulty, the error tells of all that are.
    """
    settings = settings or RobotsSettings()
    return open_resolved(resolve_sources(arguments, settings), settings)


def open_resolved(resolved: Sequence[RobotSource], settings: RobotsSettings) -> list[Source]:
    faults = Faults()
    sources: list[Source] = []
    empty: dict[RobotSource, EmptySourceError] = {}
    for given in resolved:
        with faults.gather():
            try:
                reader = given.found.open(given.options)
            except EmptySourceError as error:
                empty[given] = error
                continue
            faults.errors += reader.faults.errors
            sources.append(Source.open(given, reader, settings.keep_non_finite))
    folders = {source.given.given for source in sources}
    faults.errors += [error for given, error in empty.items() if given.given not in folders]
    for source in sources if faults.errors else ():
        source.try_each(source.refs, () if settings.no_images else source.cameras, check_frames, faults)
    faults.raise_all()
    check_shared(file for source in sources for file in source.reader.files)
    passed_over = _passed_over(sources, list(empty))
    sources = [_describe(source, passed_over.get(source.name, []), settings) for source in sources]
    return [source.at_rate(settings.fps) if settings.fps else source for source in sources]


def check_frames(episode: Episode) -> None:
    for frames in episode.cameras.values():
        frames.check()


def _passed_over(sources: Sequence[Source], empty: Sequence[RobotSource]) -> Mapping[str, list[str]]:
    """By the source nearest to them, findings on what lies in the user's folders and is read by no source."""
    read = {file for source in sources for file in source.reader.files}
    nearest = {source.given.found.named_after: source.given for source in sources}
    findings: dict[str, list[str]] = {}
    for folder, first in {source.given.given: source.given for source in reversed(sources)}.items():
        sessions = [given.found.path for given in empty if given.given == folder]
        if sessions:
            names = ", ".join(path.relative_to(folder).as_posix() for path in sessions)
            findings[first.name] = [f"Passed over, since no step was recorded in them: {names}."]
        unread: dict[str, list[Path]] = {}
        for file in filter(may_hold_data, walk(folder)):
            if file not in read and not any(map(file.is_relative_to, sessions)):
                owners = (nearest[p] for p in file.parents if p in nearest and nearest[p].given == folder)
                unread.setdefault(next(owners, first).name, []).append(file)
        for name, files in unread.items():
            findings.setdefault(name, []).append(describe_unread(files, folder))
    return findings


def _describe(source: Source, passed_over: list[str], settings: RobotsSettings) -> Source:
    reader, given = source.reader, source.given
    cameras = find_cameras(reader.fields) if settings.no_images else source.cameras
    reader_keys = [key for keys in reader.chosen.values() for key in keys.split(", ")]
    unstored = describe_left_out(reader.fields, [*source.keys, *cameras, *reader_keys])
    findings = [*reader.findings, *unstored, *passed_over]
    if reader.jpeg_finding and cameras and not settings.no_images and given.options.jpeg_channels is None:
        findings.append(reader.jpeg_finding)
    files = [] if given.revision else reader.files  # a commit pins its files
    stamps = [(file.relative_to(reader.root), file_stamp(file)) for file in files if file.exists()]
    identity = (given.name, given.public_id, given.revision, given.options, source.selection, findings)
    fingerprint = digest(FORMAT_VERSION, identity, settings.shared(), stamps)
    return replace(source, findings=tuple(findings), unstored=tuple(unstored), fingerprint=fingerprint)
