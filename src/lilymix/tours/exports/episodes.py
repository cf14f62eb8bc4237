"""A dataset's paths as episodes: the frames that an agent sees, about one a second, and its action at each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np

from lilymix.tours.dataset import TourDataset
from lilymix.tours.exports.actions import FORWARD, Action, Step, walk_steps
from lilymix.tours.schema import HASHES


@dataclass(frozen=True)
class WalkEpisode:
    instruction: str
    steps: list[Step]
    left_out: int  # steps forward that no frame shows

    def examples(self) -> Iterator[tuple[list[int], Action]]:
        """For each step, the row of every step so far, and its action."""
        rows = [step.row for step in self.steps]
        return ((rows[: index + 1], step.action) for index, step in enumerate(self.steps))


@dataclass(frozen=True)
class VideoEpisodes:
    video_id: str
    split: str
    episodes: list[WalkEpisode]
    hashes: dict[int, int]  # by row, the perceptual hash of the frame that the build saw

    @property
    def rows(self) -> set[int]:
        return {step.row for episode in self.episodes for step in episode.steps}

    def count_actions(self) -> Counter[str | None]:
        """Steps by their action's name, and under None those that were left out."""
        counts: Counter[str | None] = Counter(step.action.name for episode in self.episodes for step in episode.steps)
        counts[None] = sum(episode.left_out for episode in self.episodes)
        return counts


def video_episodes(dataset: TourDataset) -> Iterator[VideoEpisodes]:
    """Each video that has a path with a step forward."""
    for split in dataset.splits:
        for video_id, walks in groupby(dataset.walks(split), attrgetter("video_id")):
            tour = dataset.tour(video_id)
            episodes: list[WalkEpisode] = []
            hashes: dict[int, int] = {}
            for walk in walks:
                first = int(np.searchsorted(tour.timestamps, walk.frames["timestamp"][0].as_py()))
                steps, left_out = walk_steps(tour, range(first, first + len(walk.frames)))
                if any(step.action == FORWARD for step in steps):
                    episodes.append(WalkEpisode(walk.instruction, steps, left_out))
                    by_row = enumerate(walk.frames[HASHES].to_pylist(), start=first)
                    hashes |= {row: tracked[0] for row, tracked in by_row if tracked}
            if episodes:
                yield VideoEpisodes(video_id, split, episodes, hashes)
