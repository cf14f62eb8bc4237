"""Examples for the inverse action model, made from unlabelled footage.

Footage is cut into short windows. Each gives pairs whose turn was tracked (or read from poses), pairs made by warping,
and unrelated pairs, from which the model learns to give a low confidence.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.action_model.warps import random_camera_warp
from lilymix.tours.motion.geometry import Lens, PitchEstimator
from lilymix.tours.motion.tracking import TRACKING_SIZE, TrackingFrame, track
from lilymix.tours.video.frames import tracked_frames
from lilymix.tours.video.sources import TourSource

EXAMPLE_KINDS = ("warp", "tracking", "poses", "unrelated")

WINDOW_FRAMES = 11
_USED_FRAMES = (0, 1, 3, 6, 10)
_WARPS = 5
_MIN_VISIBLE = 0.15  # the share of a warped view that must come from its frame
_MAX_PAIR_SECONDS = 2.5

Clip = Iterable[tuple[float, np.ndarray]]  # a video as (seconds, RGB frame)


@dataclass(frozen=True)
class Window:
    """Consecutive distinct frames of one clip, with their true headings if there are poses."""

    times: Sequence[float]
    frames: Sequence[TrackingFrame]
    headings: Sequence[float] | None = None


@dataclass(frozen=True)
class ActionExamples(torch.utils.data.Dataset):
    """`votes` (N, C, A), `turns` (N,) in degrees or NaN, and indices into `EXAMPLE_KINDS` (N,).

    As a dataset it also holds the mirror image of each example.
    """

    votes: torch.Tensor
    turns: torch.Tensor
    kinds: torch.Tensor

    def __len__(self) -> int:
        return 2 * len(self.turns)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        votes, turn = self.votes[index // 2].float(), self.turns[index // 2]
        return {"votes": votes.flip(1), "labels": -turn} if index % 2 else {"votes": votes, "labels": turn}

    def counts(self) -> dict[str, int]:
        return {kind: int((self.kinds == index).sum()) for index, kind in enumerate(EXAMPLE_KINDS)}

    @classmethod
    def join(cls, parts: Sequence["ActionExamples"]) -> "ActionExamples":
        columns = ([getattr(part, name) for part in parts] for name in ("votes", "turns", "kinds"))
        return cls(*(torch.cat(column) if parts else torch.empty(0) for column in columns))


def read_clip(source: TourSource, folder_fps: float | None = None) -> Clip:
    """The frames that the tracker gets in a build."""
    return ((frame.time, frame.rgb(TRACKING_SIZE)) for frame, _ in tracked_frames(source, folder_fps=folder_fps))


def sample_windows(clip: Clip, count: int, rng: np.random.Generator, among: int) -> list[Window]:
    """At most `count` of a clip's first `among` windows, by reservoir sampling, without blank or repeated frames."""
    kept: list[Window] = []
    frames = _distinct(clip)
    for seen in range(among):
        batch = list(itertools.islice(frames, WINDOW_FRAMES))
        if not batch:
            break
        window = Window([time for time, _ in batch], [frame for _, frame in batch])
        if len(kept) < count:
            kept.append(window)
        elif (index := rng.integers(seen + 1)) < count:
            kept[index] = window
    return kept


def make_examples(model: InverseActionModel, windows: Iterable[Window], rng: np.random.Generator) -> ActionExamples:
    """Examples from at least one window, in memory that does not grow with the frames."""
    parts = []
    earlier: tuple[np.ndarray, torch.Tensor] | None = None
    for number, window in enumerate(windows):
        # Every other window is mirrored. It is then another room in the same style, whichever clip it came from.
        side = -1 if number % 2 else 1
        used = sorted({min(index, len(window.frames) - 1) for index in _USED_FRAMES})
        images = [np.ascontiguousarray(window.frames[index].image[:, ::side]) for index in used]
        background = images[0][::-1] if earlier is None else earlier[0]
        pairs = [
            (used.index(first), used.index(second), side * turn, kind)
            for first, second, turn, kind in _measured_turns(window, used, model.config.field_of_view)
            if abs(turn) <= model.config.max_angle
        ]
        for origin in rng.integers(len(used), size=_WARPS):
            view, turn, seen = random_camera_warp(images[origin], background, model.config.field_of_view, rng)
            if seen >= _MIN_VISIBLE and abs(turn) <= model.config.max_angle:
                images.append(view)
                pairs.append((int(origin), len(images) - 1, turn, "warp"))
        pairs += [(second, first, -turn, kind) for first, second, turn, kind in pairs if kind == "warp"]
        if earlier is None:
            images.append(np.ascontiguousarray(background))
        features = model.extract_features(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2))
        others = features[-1:] if earlier is None else earlier[1]
        for origin in range(min(len(used), 4)):
            pairs.append((origin, len(features) + int(rng.integers(len(others))), np.nan, "unrelated"))
        earlier = (images[len(used) - 1], features[: len(used)])

        firsts, seconds, turns, kinds = (list(column) for column in zip(*pairs, strict=True))
        votes = model.compute_votes(features[firsts], torch.cat([features, others])[seconds], images[0].shape)
        codes = torch.tensor([EXAMPLE_KINDS.index(kind) for kind in kinds])
        parts.append(ActionExamples(votes.half().cpu(), torch.tensor(turns, dtype=torch.float32), codes))
    return ActionExamples.join(parts)


def _distinct(clip: Clip) -> Iterator[tuple[float, TrackingFrame]]:
    last: TrackingFrame | None = None
    for time, image in clip:
        frame = TrackingFrame(image)
        if last is not None and frame.image.shape != last.image.shape:
            frame = TrackingFrame(image, last.image.shape)  # a folder of mixed photos; a window is one batch
        if not frame.blank and (last is None or not frame.repeats(last)):
            last = frame
            yield time, frame


def _measured_turns(window: Window, used: list[int], field_of_view: float) -> Iterator[tuple[int, int, float, str]]:
    """The turns between frames of the window that poses give, or that tracks followed all the way."""
    if window.headings is not None:
        steps, kind = np.diff(window.headings), "poses"
    else:
        steps, kind = np.full(len(window.frames) - 1, np.nan), "tracking"
        motion, pitch = None, PitchEstimator()
        for index, (first, second) in enumerate(itertools.pairwise(window.frames)):
            if (motion := track(first, second, Lens(field_of_view), motion)) is not None:
                steps[index] = pitch.yaw(motion.rotation)
    for start, end in itertools.combinations(used, 2):
        turn = float(steps[start:end].sum())
        if np.isfinite(turn) and (end == start + 1 or window.times[end] - window.times[start] <= _MAX_PAIR_SECONDS):
            yield start, end, turn, kind
