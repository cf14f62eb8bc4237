"""The first pass over what is to be written: its columns' types, its tasks, and where its frames lie."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError
from lilymix.robots.episode import Episode
from lilymix.robots.readers.frames import Frames, Size, Stretch
from lilymix.robots.sources.source import Source
from lilymix.robots.statistics import Moments
from lilymix.robots.writer.columns import written_cameras, written_columns
from lilymix.robots.writer.cuts import Cut, in_batches, read_cuts
from lilymix.robots.writer.settings import WriterSettings
from lilymix.sharing import shared_map

_BATCH_STEPS = 20_000
_SAMPLED_FRAMES, _SAMPLED_PIXELS = 4, 64


@dataclass(frozen=True, slots=True)
class Footage:
    """One camera in one cut."""

    size: Size
    stretch: Stretch | None
    """The packets that show it, if they can be copied."""
    pixels: np.ndarray
    """(N, channels) a sample, for the statistics."""


@dataclass
class SourceSurvey:
    source: Source
    cameras: dict[str, str]
    """The source's key for each written one."""
    types: dict[str, set[pa.DataType | None]] = field(default_factory=dict)
    """Those that each column has in some cut; None where a cut lacks it."""
    tasks: dict[str, None] = field(default_factory=dict)
    footage: list[dict[str, Footage | None]] = field(default_factory=list)
    """For each cut. None where a camera has no frames."""
    notes: list[dict[str, Any]] = field(default_factory=list)
    cuts: list[Cut] = field(default_factory=list)
    moments: list[Moments] = field(default_factory=list)
    """Of the action and the state side by side, in some parts. Empty if no other source is written."""

    def add(self, types: dict[str, set[pa.DataType | None]]) -> None:
        for key in dict.fromkeys([*self.types, *types]) if self.types else ():
            self.types[key] = self.types.get(key, {None}) | types.get(key, {None})
        self.types = self.types or types


def survey_cuts(cuts: Sequence[Cut], settings: WriterSettings) -> list[SourceSurvey]:
    """One survey for each source, in the order in which they first appear."""
    sources = dict.fromkeys(cut.source for cut in cuts)
    surveys = {source: SourceSurvey(source, written_cameras(source, settings)) for source in sources}
    for source, survey in surveys.items():
        source.reader.fetch([cut.ref for cut in cuts if cut.source is source], list(survey.cameras.values()))
    batches = in_batches(cuts, _BATCH_STEPS)
    job = partial(_survey_batch, settings, len(surveys) > 1)
    results = shared_map(job, batches, settings.num_proc, "Checking", "episodes")
    for batch, (types, tasks, footage, notes, moments) in zip(batches, results, strict=True):
        survey = surveys[batch[0].source]
        survey.add(types)
        survey.tasks |= tasks
        survey.footage += footage
        survey.notes += notes
        survey.cuts += batch
        survey.moments += moments
    return list(surveys.values())


def _survey_batch(settings: WriterSettings, is_compared: bool, cuts: list[Cut]) -> tuple[Any, ...]:
    """The fields of a survey, without the source, which would be sent back from the worker with them."""
    source = cuts[0].source
    survey = SourceSurvey(source, written_cameras(source, settings))
    for _, episode in read_cuts(cuts, list(survey.cameras.values())):
        survey.add({key: {column.type} for key, column in written_columns(source, episode).items()})
        survey.tasks |= dict.fromkeys(episode.tasks)
        survey.footage.append({key: _footage(episode.cameras[name], episode) for key, name in survey.cameras.items()})
        outcome = {"success": episode.success} if (episode.success_from or "").endswith("/") else {}
        survey.notes.append({key.replace("/", "."): value for key, value in episode.notes.items()} | outcome)
        if is_compared:
            survey.moments.append(Moments.of(np.hstack([episode.action, episode.state])))
    moments = [reduce(operator.add, survey.moments)] if is_compared else []
    return survey.types, survey.tasks, survey.footage, survey.notes, moments


def _footage(frames: Frames, episode: Episode) -> Footage | None:
    if frames.missing == episode.recorded_steps:
        return None
    if frames.missing:
        raise LilymixError(f"{frames.where} lacks {frames.missing:,} frames. Restore them, or choose other --cameras.")
    cheap = frames.cheap_steps(episode.kept)
    steps = np.unique(cheap[np.linspace(0, len(cheap) - 1, _SAMPLED_FRAMES).astype(int)])
    rng = np.random.default_rng(abs(episode.number))
    pixels = []
    for image in frames.arrays(steps):
        size = image.shape[:2]
        pixels.append(image[rng.integers(size[0], size=_SAMPLED_PIXELS), rng.integers(size[1], size=_SAMPLED_PIXELS)])
    return Footage(size, frames.stretch(episode.kept), np.concatenate(pixels))
