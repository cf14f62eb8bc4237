"""Read raw sources or a built dataset into the audit's episodes. Each frame is decoded once, and not kept."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np

from lilymix.errors import Faults, LilymixError
from lilymix.robots.checks.episodes import AuditedEpisode, Layout
from lilymix.robots.checks.footage import Footage
from lilymix.robots.checks.saved_footage import saved_footage
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import SPLITS, Domain
from lilymix.robots.episode import Episode
from lilymix.robots.names import unique_names
from lilymix.robots.readers.base import draw
from lilymix.robots.readers.frames import Frames
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.source import Source
from lilymix.robots.stored_frames import cells
from lilymix.sharing import Map
from lilymix.workers import batched

_FRAME_SIDE = 160
_FILM_FPS = 5
_FILM_FRAMES = (3, 120)  # the fewest and most of one camera in one episode
_ALL_FILM_FRAMES = 150_000
# Steps in a batch of work, without cameras and with them.
_BATCH_STEPS = (200_000, 2_000)


def film_frames(clips: int) -> int:
    """The most frames that the report keeps of one camera in one episode, when there are `clips` of those."""
    return int(np.clip(_ALL_FILM_FRAMES // max(clips, 1), *_FILM_FRAMES))


def _frames_to_show(steps: int, layout: Layout, most: int) -> int:
    return min(most, max(10, math.ceil(_FILM_FPS * steps / layout.steps(1))))


@dataclass(frozen=True)
class RawEpisodes:
    """Of a source. An episode's index is its position in the source, and its domain is named as a build would."""

    source: Source
    settings: RobotsSettings
    alone: bool

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.source.action_names), len(self.source.state_names)

    @property
    def cameras(self) -> tuple[str, ...]:
        return () if self.settings.no_images else self.source.cameras

    @property
    def positions(self) -> list[int]:
        refs = self.source.refs
        return sorted(draw(refs, self.settings.max_episodes or len(refs), "audit", self.settings.seed))

    @property
    def clips(self) -> int:
        return len(self.positions) * len(self.cameras)

    @property
    def layout(self) -> Layout:
        source = self.source
        return Layout(
            source.name,
            source.action_names,
            source.state_names,
            source.action_kind.repeats_state,
            source.fps,
            source.options.robot,
            pads_cameras=source.format == "rlds",
        )

    def plan(self, most_film_frames: int, work: Path | None) -> Map:
        """It also downloads the videos. `work` is where the footage of finished batches is kept."""
        refs, positions = self.source.refs, self.positions
        self.source.reader.fetch([refs[position] for position in positions], self.cameras)
        batches = batched(positions, lambda at: refs[at].steps or 100, _BATCH_STEPS[bool(self.cameras)])
        return partial(self._read_batch, self.layout, most_film_frames, work), batches

    def join(
        self, batches: Iterable[tuple[list[AuditedEpisode], list[LilymixError]]], notes: list[str]
    ) -> list[AuditedEpisode]:
        """The episodes, from what the batches of its `plan` gave."""
        source = self.source
        episodes: list[AuditedEpisode] = []
        faults = Faults()
        for read, errors in batches:
            episodes += read
            faults.errors += errors
        faults.raise_all()
        if not episodes:
            raise LilymixError(f"{source.path} has no episode to audit: all are empty, or left out by its preset.")
        notes += [f"{source.name}: {finding}" for finding in (*source.findings, *self._describe_gaps(episodes))]

        success_from = next((episode.layout.success_from for episode in episodes if episode.success is False), None)
        layout = replace(self.layout, success_from=success_from)
        labels = list(dict.fromkeys(episode.domain for episode in episodes))
        texts = (source.name if not label else label if self.alone else f"{source.name}-{label}" for label in labels)
        names = dict(zip(labels, unique_names(texts).values(), strict=True))
        for episode in episodes:
            episode.layout = layout
            episode.domain = names[episode.domain]
        return episodes

    def _describe_gaps(self, episodes: Sequence[AuditedEpisode]) -> Iterator[str]:
        """A camera that no episode has was not downloaded, and says nothing about any of them."""
        for camera in self.cameras:
            if all(episode.cameras[camera].error for episode in episodes):
                yield f"The camera {camera} was not checked: {episodes[0].cameras[camera].error}"
                for episode in episodes:
                    del episode.cameras[camera]
        if len(self.positions) < len(self.source.refs):
            yield f"Only a sample was audited: {len(self.positions):,} of {len(self.source.refs):,} episodes."
        if empty := len(self.positions) - len(episodes):
            yield f"Episodes without a row, since they are empty or its preset leaves them out: {empty:,}."

    def _read_batch(
        self, layout: Layout, most_film_frames: int, work: Path | None, positions: list[int]
    ) -> tuple[list[AuditedEpisode], list[LilymixError]]:
        sizes: dict[str, tuple[int, int]] = {}

        def footage(episode: Episode, camera: str) -> Footage:
            try:
                frames = episode.cameras[camera]
                if camera not in sizes:
                    sizes[camera] = _small_size(frames)
                shown = _frames_to_show(len(episode), layout, most_film_frames)
                return Footage.of(frames.arrays(episode.kept, sizes[camera]), len(episode), shown)
            except LilymixError as error:
                return Footage.unreadable(len(episode), str(error).replace(f"{self.source.reader.root}/", ""))

        def convert(episode: Episode) -> AuditedEpisode | None:
            if not len(episode):
                return None
            return AuditedEpisode(
                replace(layout, success_from=episode.success_from) if episode.success is False else layout,
                episode.group,
                0,
                episode.number,
                episode.file,
                episode.tasks[0].strip().casefold(),
                episode.action,
                episode.state,
                episode.held_out,
                episode.success,
                {camera: footage(episode, camera) for camera in undecoded},
            )

        faults = Faults()
        refs = [self.source.refs[at] for at in positions]
        with saved_footage(work, self.source.fingerprint, most_film_frames, positions) as saved:
            finished = {camera for _, camera in saved}
            undecoded = [camera for camera in self.cameras if camera not in finished]
            read = self.source.try_each(refs, undecoded, convert, faults)
            episodes = [replace(episode, index=positions[at]) for at, episode in read.items() if episode]
            for camera in undecoded:
                # A fault may pass, as when a download is finished, so a camera that has one is read again.
                if not faults.errors and not any(episode.cameras[camera].error for episode in episodes):
                    saved |= {(episode.index, camera): episode.cameras[camera] for episode in episodes}
        for episode in episodes:
            decoded = episode.cameras
            episode.cameras = {camera: decoded.get(camera) or saved[episode.index, camera] for camera in self.cameras}
        return episodes, faults.errors


def _small_size(frames: Frames) -> tuple[int, int]:
    height, width = next(frames.arrays([0])).shape[:2]
    shrink = max(1, height / _FRAME_SIDE, width / _FRAME_SIDE)
    return max(1, round(height / shrink)), max(1, round(width / shrink))


@dataclass(frozen=True)
class BuiltEpisodes:
    """Of one domain of a built dataset."""

    dataset: RobotDataset
    domain: Domain

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def is_stored(self) -> bool:
        return hasattr(self.dataset, "stored")

    @property
    def widths(self) -> tuple[int, int]:
        return self.domain.action_width, self.domain.state_width

    @property
    def clips(self) -> int:
        return sum(map(len, self.domain.episodes.values())) * len(self.domain.cameras)

    @property
    def layout(self) -> Layout:
        domain = self.domain
        return Layout(
            domain.source,
            domain.action_names,
            domain.state_names,
            domain.repeats_state,
            domain.fps,
            domain.robot,
            domain.success_from,
            pads_cameras=domain.source_format == "rlds",
        )

    def plan(self, most_film_frames: int, work: Path | None) -> Map:
        """Only the frames are shared out. `work` is where the footage of finished batches is kept."""
        batches = []
        for split in SPLITS if self.domain.cameras else ():
            steps = self.domain.episodes[split].steps
            for positions in batched(range(len(steps)), steps.__getitem__, _BATCH_STEPS[True]):
                batches.append([(split, position) for position in positions])
        return partial(self._read_batch, self.layout, most_film_frames, work if self.is_stored else None), batches

    def join(self, batches: Iterable[list[dict[str, Footage]]], notes: list[str]) -> list[AuditedEpisode]:
        """The episodes, with the footage that the batches of its `plan` gave."""
        domain = self.domain
        layout = self.layout
        footage = chain.from_iterable(batches)
        episodes = []
        for split in SPLITS:
            listed = domain.episodes[split]
            tasks = cells(self.dataset, domain, split, "task", listed.starts)
            steps = self.dataset.episodes(domain.name, split)
            for index, number, task, (action, state) in zip(listed.index, listed.source, tasks, steps, strict=True):
                cameras = next(footage) if domain.cameras else {}
                file = domain.source_files[index] if domain.source_files else ""
                success = domain.successes[index] if domain.successes else None
                facts = domain.name, index, number, file, (task or "").strip().casefold()
                episodes.append(AuditedEpisode(layout, *facts, action, state, split != "train", success, cameras))
        return sorted(episodes, key=lambda episode: episode.index)

    def _read_batch(
        self, layout: Layout, most_film_frames: int, work: Path | None, places: list[tuple[str, int]]
    ) -> list[dict[str, Footage]]:
        """`places` are the split and the position of each episode, all in one split."""
        split = places[0][0]
        positions = [position for _, position in places]
        listed = self.domain.episodes[split].at(positions)
        identity = work and self.dataset.digest, self.domain.name, split, most_film_frames, listed
        with saved_footage(work, identity) as saved:
            for camera, size in () if saved else self.domain.cameras.items():
                tables = self.dataset.tables(self.domain.name, split, [camera], listed)
                frames = (_decode(image["bytes"], size) for table in tables for image in table[camera].to_pylist())
                for position, steps in zip(positions, listed.steps, strict=True):
                    shown = _frames_to_show(steps, layout, most_film_frames)
                    saved[position, camera] = Footage.of(islice(frames, steps), steps, shown)
        return [{camera: saved[position, camera] for camera in self.domain.cameras} for position in positions]


def _decode(jpeg: bytes, size: tuple[int, int]) -> np.ndarray:
    """JPEG can decode straight to a half, a quarter or an eighth."""
    reduced = (cv2.IMREAD_COLOR, cv2.IMREAD_REDUCED_COLOR_2, cv2.IMREAD_REDUCED_COLOR_4, cv2.IMREAD_REDUCED_COLOR_8)
    halvings = min(3, max(0, math.ceil(math.log2(max(size) / _FRAME_SIDE))))
    if (frame := cv2.imdecode(np.frombuffer(jpeg, np.uint8), reduced[halvings])) is None:
        raise LilymixError("The dataset has a damaged image. Build it again.")
    return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
