"""What to write of one episode."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from lilymix.errors import LilymixError
from lilymix.robots.episode import Episode
from lilymix.robots.readers.base import EpisodeRef
from lilymix.robots.sources.source import Source
from lilymix.workers import batched


@dataclass(frozen=True, eq=False, slots=True)
class Cut:
    source: Source
    ref: EpisodeRef
    ranges: tuple[tuple[int, int], ...]
    """The steps to write, each range as (start, stop)."""
    repeats: int = 1
    split: str = "train"
    shift_actions: bool = False
    """Give each step the next one's action."""
    origin: Mapping[str, object] = field(default_factory=dict)
    """Further columns for meta/origins.csv."""

    @property
    def steps(self) -> int:
        return sum(stop - start for start, stop in self.ranges)


def in_batches(cuts: Sequence[Cut], steps: int) -> list[list[Cut]]:
    """Consecutive cuts of one source, with about `steps` steps in each batch."""
    runs = (run for _, run in groupby(cuts, lambda cut: cut.source))
    return [batch for run in runs for batch in batched(run, lambda cut: cut.steps, steps)]


def read_cuts(cuts: Sequence[Cut], cameras: Sequence[str], all_columns: bool = True) -> Iterator[tuple[Cut, Episode]]:
    """Each of one source's cuts, with an episode of only its steps."""
    source = cuts[0].source
    for cut, episode in zip(cuts, source.read([cut.ref for cut in cuts], cameras, all_columns), strict=True):
        if cut.ranges[-1][1] > len(episode):
            raise LilymixError(f"{source.reader.where(cut.ref)} changed while it was read. Run the command again.")
        if cut.shift_actions:
            episode = episode.with_next_actions(source.selection.action)
        yield cut, episode.at(np.concatenate([np.arange(*span) for span in cut.ranges]))
