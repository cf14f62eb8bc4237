"""The streaming pass over a source: check and summarise every episode, without decoding an image."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lilymix.errors import Faults, LilymixError
from lilymix.robots.episode import Episode
from lilymix.robots.planning.duplicates import numbers_digest
from lilymix.robots.readers.base import EpisodeRef
from lilymix.robots.sources.source import Source
from lilymix.robots.statistics import Moments
from lilymix.sharing import shared_map
from lilymix.workers import batched

_BATCH_STEPS = 20_000
_USUAL_STEPS = 200  # stands in for a length that only reading will tell


@dataclass(frozen=True, slots=True)
class EpisodeSummary:
    ref: EpisodeRef
    steps: int
    group: str
    numbers: bytes
    """Equal for episodes with the same actions and states."""
    task: str
    moments: Moments
    """Of the action and the state, side by side."""
    missing_frames: tuple[float, ...]
    """For each camera, the share of steps that have no frame."""
    success: bool | None
    success_from: str | None


@dataclass(frozen=True)
class Survey:
    episodes: list[EpisodeSummary]
    recorded_steps: int
    left_out: int
    """Episodes that are empty, or that a preset rejects."""


def survey(
    source: Source,
    refs: Sequence[EpisodeRef],
    cameras: Sequence[str],
    name: str,
    num_proc: int | None,
    faults: Faults,
    decode: bool = False,
) -> Survey:
    """Faulty episodes are left out, and noted in `faults`. With `decode`, damage within any frame is found too."""
    batches = batched(refs, lambda ref: ref.steps or _USUAL_STEPS, _BATCH_STEPS)
    episodes, recorded = [], 0
    results = shared_map(
        partial(_summarise, source, cameras, decode), batches, num_proc, f"Checking {name}", "episodes"
    )
    for (result, errors), batch in zip(results, batches, strict=True):
        faults.errors += errors
        for position, (steps, facts) in result.items():
            recorded += steps
            if facts:
                episodes.append(EpisodeSummary(batch[position], *facts))
    return Survey(episodes, recorded, len(refs) - len(episodes))


_Facts = tuple[int, str, bytes, str, Moments, tuple[float, ...], bool | None, str | None]


def _summarise(
    source: Source, cameras: Sequence[str], decode: bool, refs: list[EpisodeRef]
) -> tuple[dict[int, tuple[int, _Facts | None]], list[LilymixError]]:
    def summarise(episode: Episode) -> tuple[int, _Facts | None]:
        for frames in episode.cameras.values():
            frames.check()
            deque(frames.images(episode.kept) if decode else (), maxlen=0)
        return episode.recorded_steps, _facts(episode, cameras) if len(episode) else None

    faults = Faults()
    return source.try_each(refs, cameras, summarise, faults), faults.errors


def _facts(episode: Episode, cameras: Sequence[str]) -> _Facts:
    numbers = numbers_digest(episode.action, episode.state)
    moments = Moments.of(np.hstack([episode.action, episode.state]))
    missing = tuple(episode.cameras[camera].missing / episode.recorded_steps for camera in cameras)
    return (
        len(episode),
        episode.group,
        numbers,
        episode.tasks[0],
        moments,
        missing,
        episode.success,
        episode.success_from,
    )
