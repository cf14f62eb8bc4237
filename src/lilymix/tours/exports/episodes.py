"""A dataset's paths as episodes: the frames that an agent sees, about one a second, and its action at each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter

import numpy as np

from lilymix.tours.dataset import TourDataset, Walk
from lilymix.tours.exports.actions import STOP, Action, next_action
from lilymix.tours.schema import HASHES
from lilymix.tours.tour import camera_track


@dataclass(frozen=True)
class WalkEpisode:
    instruction: str
    rows: list[int]  # within the video, of kept frames only
    actions: list[Action | None]  # for each of those

    def examples(self) -> Iterator[tuple[list[int], Action]]:
        """For each step whose action is known, the rows seen so far and that action."""
        return ((self.rows[: step + 1], action) for step, action in enumerate(self.actions) if action)


@dataclass(frozen=True)
class VideoEpisodes:
    video_id: str
    split: str
    episodes: list[WalkEpisode]
    hashes: dict[int, int]  # by row, the perceptual hash of the frame that the build saw

    @property
    def rows(self) -> set[int]:
        return {row for episode in self.episodes for row in episode.rows}

    def count_actions(self) -> Counter[str | None]:
        """Steps by their action's name, and under None those that have no action."""
        return Counter(action.name if action else None for episode in self.episodes for action in episode.actions)


def video_episodes(dataset: TourDataset) -> Iterator[VideoEpisodes]:
    """Each video that has a path with a known action before its stop."""
    fps = dataset.metadata["settings"]["fps"]
    for split in dataset.splits:
        for video_id, walks in groupby(dataset.walks(split), attrgetter("video_id")):
            episodes: list[WalkEpisode] = []
            hashes: dict[int, int] = {}
            for walk in walks:
                rows = np.rint(walk.frames["timestamp"].to_numpy() * fps).astype(int).tolist()
                if episode := _episode(walk, rows, dataset.tour(video_id).showable[rows], max(1, round(fps))):
                    episodes.append(episode)
                    hashes |= {
                        row: own[0] for row, own in zip(rows, walk.frames[HASHES].to_pylist(), strict=True) if own
                    }
            if episodes:
                yield VideoEpisodes(video_id, split, episodes, hashes)


def _episode(walk: Walk, rows: list[int], showable: np.ndarray, stride: int) -> WalkEpisode | None:
    track = camera_track(walk.frames)
    steps = range((len(rows) - 1) % stride, len(rows), stride)
    actions = [*(next_action(track, start, end) for start, end in pairwise(steps)), STOP]
    kept = {rows[step]: action for step, action in zip(steps, actions, strict=True) if showable[step]}
    return WalkEpisode(walk.instruction, list(kept), list(kept.values())) if {*kept.values()} - {None, STOP} else None
