"""A video's heading and uncut stretches: by feature tracking, and by the inverse action model where that fails."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
import torch

from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.motion.cuts import MIN_OVERLAP, Segment, Step, colour_histogram, is_cut, is_dissolve
from lilymix.tours.motion.geometry import PitchEstimator
from lilymix.tours.motion.tracking import FIELD_OF_VIEW, Motion, TrackingFrame, track
from lilymix.tours.schema import MODEL, TRACKING, UNKNOWN

ActionMode = Literal["auto", "model"]
MIN_CONFIDENCE = 0.6

_OCCLUSION_SECONDS = 0.65  # a flash or a passing hand is bridged if it is over by then
_BLANK_SECONDS = 1.5  # across a longer fade the turn is unknown
_MODEL_STRIDE_SECONDS = 0.55  # between the frames that the model compares when it works alone
_DISSOLVE_RADII = (1, 2, 3, 4, 6)  # frames on each side of a dissolve's middle
_DISSOLVE_SECONDS = 2.5
_WIDE_TURN = 40.0  # degrees
_CODEC_CHANGE = 3.0  # levels
_SOURCES_BY_CERTAINTY = (TRACKING, MODEL, UNKNOWN)


@dataclass(frozen=True)
class HeadingTrack:
    """One entry for each sampled frame."""

    headings: np.ndarray  # (N,) degrees turned since the first frame, right positive, unwrapped; an unknown step adds 0
    sources: list[str]  # what measured the step from the previous sampled frame: the least certain of its parts
    stretch_ids: np.ndarray  # (N,) from 0, and one higher after each cut


@dataclass
class _DistinctFrame:
    """A frame, when it first and last was on screen, and how many steps came before it."""

    frame: TrackingFrame
    since: float
    until: float
    histogram: bytes
    steps: int = 0


class HeadingTracker:
    """Follows one video. It keeps a few recent frames, and a small record for each step.

    Args:
        field_of_view: Degrees across the frame's longer side.
        actions: "auto", or "model" to take every turn from the model. Cuts are found in the same way in both.
    """

    def __init__(
        self, model: InverseActionModel, field_of_view: float = FIELD_OF_VIEW, actions: ActionMode = "auto"
    ) -> None:
        self._predict = _TurnPredictor(model, field_of_view)
        self._model_only = _ModelOnlyTracker(self._predict) if actions == "model" else None
        self._field_of_view = field_of_view
        self._recent: deque[_DistinctFrame] = deque(maxlen=2 * max(_DISSOLVE_RADII) + 1)
        self._motion: Motion | None = None
        self._pitch = PitchEstimator()
        self._steps: list[Step] = []
        self._dissolves: list[Segment] = []
        self._samples: list[float] = []
        self._first_seen = math.inf
        self._faded = False

    def add(self, image: np.ndarray, timestamp: float, sampled: bool) -> None:
        """Take the next frame, RGB uint8 (H, W, 3). About five a second are best; sampled ones must all be given."""
        if sampled:
            self._samples.append(timestamp)
        frame = TrackingFrame(image)
        if frame.blank:
            self._faded |= not 24 < frame.thumbnail.mean() < 245
            return
        if not self._recent:
            self._recent.append(_DistinctFrame(frame, timestamp, timestamp, colour_histogram(frame)))
        elif frame.repeats(self._recent[-1].frame):
            self._recent[-1].until = timestamp
        else:
            self._step_to(_DistinctFrame(frame, timestamp, timestamp, colour_histogram(frame)))
        self._first_seen = min(self._first_seen, timestamp)
        self._faded = False
        if self._model_only is not None:
            self._model_only.add(self._recent[-1], sampled)

    def finish(self) -> HeadingTrack:
        """The headings and stretches of the frames that were sampled."""
        times = np.array(self._samples, dtype=np.float64)
        hard = [replace(step, source=UNKNOWN) for index, step in enumerate(self._steps) if is_cut(self._steps, index)]
        cuts: list[Segment] = [*hard, *self._dissolves]
        last_seen = self._recent[-1].until if self._recent else -math.inf
        unseen = [Segment(-math.inf, self._first_seen, 0, UNKNOWN), Segment(last_seen, math.inf, 0, UNKNOWN)]
        segments = self._steps if self._model_only is None else self._model_only.segments

        uncertainty = np.full(len(times), 0 if self._model_only is None else 1)
        turns, jumps = np.zeros(len(times)), np.zeros(len(times), dtype=bool)
        for segment in [*segments, *unseen, *cuts]:
            span = _samples_of(segment, times)
            uncertainty[span] = np.maximum(uncertainty[span], _SOURCES_BY_CERTAINTY.index(segment.source))
        for segment in segments:
            span = _samples_of(segment, times)
            elapsed = (times[max(span.start - 1, 0) : span.stop] - segment.start) / (segment.end - segment.start)
            turns[span] += segment.turn * np.diff(elapsed.clip(0, 1))
        for cut in cuts:
            span = _samples_of(cut, times)
            turns[span], jumps[span.start : span.start + 1] = 0, True
            jumps[span][-1:] = True  # frames inside a dissolve belong to neither side
        return HeadingTrack(np.cumsum(turns), [_SOURCES_BY_CERTAINTY[level] for level in uncertainty], np.cumsum(jumps))

    def _step_to(self, current: _DistinctFrame) -> None:
        step = self._measure(self._recent[-1], current)
        if self._motion is not None and self._motion.still and step.change < _CODEC_CHANGE:
            # A codec sharpens a held slide over several frames, which must not count as quick steps.
            self._recent[-1].until = current.since
            return
        if step.source == UNKNOWN:
            for back in range(2, min(len(self._recent), 3) + 1):
                origin = self._recent[-back]
                if self._steps[origin.steps].source != UNKNOWN or current.since - origin.until > _OCCLUSION_SECONDS:
                    continue
                if (bridge := self._measure(origin, current)).source != UNKNOWN:
                    step = bridge
                    del self._steps[origin.steps :]
                    while self._recent[-1] is not origin:
                        self._recent.pop()
                    break
        self._steps.append(step)
        current.steps = len(self._steps)
        self._recent.append(current)
        self._detect_dissolve()

    def _measure(self, first: _DistinctFrame, second: _DistinctFrame) -> Step:
        self._motion = track(first.frame, second.frame, self._field_of_view, self._motion)
        if self._motion is not None:
            turn, source, overlap = self._pitch.yaw(self._motion.rotation), TRACKING, 1.0
        else:
            turn, source, overlap = self._predict(first.frame, second.frame)
        if self._faded and source == MODEL and second.since - first.until > _BLANK_SECONDS:
            turn, source = 0.0, UNKNOWN
        interval, change = second.since - first.since, second.frame.difference(first.frame)
        histograms = first.histogram, second.histogram
        return Step(first.until, second.since, turn, source, interval, overlap, change, histograms, self._faded)

    def _detect_dissolve(self) -> None:
        """Tracking succeeds right through a slow dissolve, so windows of up to 2.5 s are checked for one."""
        for radius in _DISSOLVE_RADII:
            if len(self._recent) <= 2 * radius:
                return
            first, middle, last = (self._recent[-1 - back * radius] for back in (2, 1, 0))
            if last.since - first.until > _DISSOLVE_SECONDS:
                return
            if self._dissolves and first.until < self._dissolves[-1].end:
                return
            between = self._steps[first.steps :]
            turned = float(np.ptp(np.cumsum([0, *(step.turn for step in between)])))
            if turned > _WIDE_TURN:
                return  # the turn explains why the view is new
            strict = turned > _WIDE_TURN / 2 or any(step.source == UNKNOWN or not step.quick for step in between)
            if is_dissolve(first.frame, middle.frame, last.frame, strict) and (
                self._predict(first.frame, last.frame)[2] < MIN_OVERLAP
            ):
                self._dissolves.append(Segment(first.until, last.since, 0, UNKNOWN))


def _samples_of(segment: Segment, times: np.ndarray) -> slice:
    """The sampled frames whose step from the previous one overlaps `segment`."""
    first = max(int(np.searchsorted(times, segment.start, side="right")), 1)
    return slice(first, max(min(int(np.searchsorted(times, segment.end)) + 1, len(times)), first))


class _TurnPredictor:
    """The inverse action model on two frames, with the features of the last six cached."""

    def __init__(self, model: InverseActionModel, field_of_view: float) -> None:
        self._model, self._field_of_view = model, field_of_view
        self._features = lru_cache(6)(
            lambda frame: model.extract_features_with_flip(torch.from_numpy(frame.image.copy()).permute(2, 0, 1)[None])
        )

    @torch.inference_mode()
    def __call__(self, first: TrackingFrame, second: TrackingFrame) -> tuple[float, str, float]:
        """The turn, its source and the probability of overlap."""
        features = self._features(first), self._features(second)
        output = self._model.predict_from_features(*features, first.image.shape, self._field_of_view)
        angle, confidence, overlap = (float(output[name]) for name in ("angle", "confidence", "overlap"))
        if confidence < MIN_CONFIDENCE or first.image.shape != second.image.shape:
            return 0.0, UNKNOWN, overlap
        return angle, MODEL, overlap


class _ModelOnlyTracker:
    """Chains the model's turns over 0.55 s each, and halves a span while its confidence is under 0.6."""

    def __init__(self, predict: _TurnPredictor) -> None:
        self._predict = predict
        self._pending: list[_DistinctFrame] = []
        self.segments: list[Segment] = []

    def add(self, current: _DistinctFrame, sampled: bool) -> None:
        if not self._pending or current is not self._pending[-1]:
            self._pending.append(current)
        if len(self._pending) > 1 and (sampled or current.until - self._pending[0].until >= _MODEL_STRIDE_SECONDS):
            self.segments += self._chain(self._pending)
            self._pending = [current]

    def _chain(self, frames: Sequence[_DistinctFrame]) -> list[Segment]:
        turn, source, _ = self._predict(frames[0].frame, frames[-1].frame)
        if source == UNKNOWN and len(frames) > 2:
            middle = len(frames) // 2
            return self._chain(frames[: middle + 1]) + self._chain(frames[middle:])
        return [Segment(frames[0].until, frames[-1].since, turn, source)]
