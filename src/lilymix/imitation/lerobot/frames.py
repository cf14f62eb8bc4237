"""A domain's episodes with their frames: from the source where it is at hand, and otherwise as stored."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from PIL import Image

from lilymix.robots.action_kinds import Steps, next_actions
from lilymix.robots.dataset import RobotDataset, to_matrix
from lilymix.robots.domain import Domain, EpisodeList
from lilymix.robots.episode import Episode
from lilymix.robots.readers.frames import EncodedFrames, Frames, Size
from lilymix.robots.sources.reopening import ReopenedSource, changed_source

# A mean difference in levels of 255. Another version of a decoder or of JPEG's encoder stays below it.
_OTHER_PICTURE = 3


@dataclass(frozen=True)
class ExportedEpisode:
    """`frames`, by LeRobot's key, are images that must be used before the next episode is taken."""

    steps: Steps
    tasks: list[str]
    frames: dict[str, Iterator[np.ndarray]]


@dataclass(frozen=True)
class DomainReader:
    """`cameras` has the image column for each of LeRobot's keys. If `shifted`, a step takes the next one's action."""

    dataset: RobotDataset
    domain: Domain
    cameras: dict[str, str]
    source: ReopenedSource | None
    shifted: bool

    def frame_sizes(self) -> dict[str, Size]:
        episodes = self.read(self.domain.episodes["train"].at([0]), {})  # the files are open while this lives
        return {key: next(frames).shape[:2] for key, frames in next(episodes).frames.items()}

    def read(self, listed: EpisodeList, sizes: dict[str, Size]) -> Iterator[ExportedEpisode]:
        columns = [*dict.fromkeys(self.cameras.values())]
        rows = pa.concat_tables(
            self.dataset.tables(self.domain.name, "train", ["action", "state", "task", *columns], listed)
        )
        recorded = self.source.read(listed.source, columns) if self.source else iter(())
        for start, length, number in zip(listed.starts, listed.steps, listed.source, strict=True):
            own = rows.slice(start, length)
            steps = to_matrix(own["action"]), to_matrix(own["state"])
            episode, kept = self._find(recorded, steps, number) if self.source else (None, np.arange(length))
            frames = {}
            for key, column in self.cameras.items():
                jpegs = own[column].combine_chunks().field("bytes").to_pylist()
                stored = EncodedFrames(f"{self.dataset.name}, {self.domain.name}", jpegs)
                if episode and self.source:
                    frames[key] = _checked(episode.cameras[self.source.cameras[column]], kept, stored, sizes.get(key))
                else:
                    frames[key] = stored.arrays(kept, sizes.get(key))
            action = next_actions(steps[0]) if self.shifted else steps[0]
            yield ExportedEpisode((action, steps[1]), own["task"].to_pylist(), frames)

    def _find(self, recorded: Iterator[Episode], steps: Steps, number: int) -> tuple[Episode, np.ndarray]:
        """The next episode that has these steps, and the recorded step of each."""
        assert self.source
        resampling, (action, state) = self.source.resampling, steps
        for episode in recorded:
            kept = (resampling.kept_steps(len(episode)) if resampling else episode.kept)[: len(action)]
            pairs = [(state, episode.state)] + [(action, episode.action)] * (resampling is None)
            if all(np.array_equal(ours, theirs[kept], equal_nan=True) for ours, theirs in pairs):
                return episode, kept
        raise changed_source(self.source.path, f"episode {number} is missing or has other steps")


def _checked(frames: Frames, kept: np.ndarray, stored: Frames, size: Size | None) -> Iterator[np.ndarray]:
    """The source's frames, of which three are stored again as the build stored them, and compared."""
    for step, image in enumerate(frames.arrays(kept, size)):
        if step in (0, len(kept) // 2, len(kept) - 1):
            (then,) = stored.images([step])
            now = Image.open(io.BytesIO(*frames.jpegs(kept[[step]], then.size[::-1])))
            if abs(np.asarray(now, float) - then).mean() > _OTHER_PICTURE:
                raise changed_source(frames.where, f"it shows something else at step {kept[step]}")
        yield image
