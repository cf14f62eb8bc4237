"""Follow the camera through a video: its heading, its direction of travel and the cuts.

A step from one distinct frame to the next is measured by feature tracking. Where that fails, the step is halved for as
long as the video has frames in between, and then left to the inverse action model. A step that neither can match is a
cut: when in doubt, a stretch ends.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from lilymix.tours.motion import lens
from lilymix.tours.motion.cuts import Contrast, contrast_gain, find_dissolves
from lilymix.tours.motion.geometry import Lens, PitchEstimator
from lilymix.tours.motion.matching import Matcher
from lilymix.tours.motion.tracking import (
    DEFAULT_LENS,
    TRACKING_SIZE,
    Matches,
    Motion,
    TrackingFrame,
    fit_matches,
    refine_matches,
    track,
)
from lilymix.tours.motion.travel import Travel, level, measure_travel
from lilymix.tours.schema import MODEL, TRACKING, UNKNOWN

ActionMode = Literal["auto", "model"]
SkippedFrames = Sequence[tuple[float, Callable[[], np.ndarray]]]  # each one's time, and a function that renders it

MAX_UNSEEN_SECONDS = 2.0

_QUICK_SECONDS = 0.45  # in a shorter step, most of the view must stay
_MIN_MATCHES, _MIN_QUICK_MATCHES = 18, 45  # of the model's 112, that fit one camera motion
_MAX_DISAGREEMENT = 8.0  # degrees between the model's turn and that of its matches, for their translation to count
_MIN_REFINED = 16
_MODEL_ERROR = 15.0  # degrees
_BARE_WALL_CHANGE = 8.0  # levels out of 255
_CODEC_CHANGE = 3.0
_OCCLUSION_SECONDS = 0.65  # a flash or a passing hand is bridged if it is over by then
_VIEW_DEGREES = 60.0
_RECENT_FRAMES = 6
_MODEL_STRIDE_SECONDS = 0.55  # between the frames that the model compares when it works alone
_VERTICAL_SECONDS = 4.0  # for which the rotations carry a measured vertical forward
_MAX_UNCALIBRATED_STEPS = 3000
_SOURCES_BY_CERTAINTY = (TRACKING, MODEL, UNKNOWN)


@dataclass(frozen=True)
class HeadingTrack:
    """Arrays and lists have one entry for each sampled frame."""

    headings: np.ndarray  # (N,) degrees turned since the first frame, right positive, unwrapped; an unknown step adds 0
    sources: list[str]  # what measured the step from the previous sampled frame: the least certain of its parts
    stretch_ids: np.ndarray  # (N,) from 0, and one higher after each cut
    travel: Travel
    lens: Lens


@dataclass(frozen=True, slots=True)
class _Segment:
    """A span of the video in seconds, the turn in it in degrees (0 if unknown), and what measured that."""

    start: float
    end: float
    turn: float = 0.0
    source: str = UNKNOWN


@dataclass(frozen=True, slots=True)
class _Step(_Segment):
    """From when one frame is last seen to when the next different one appears. Vectors are in the first's axes."""

    linked: bool = False  # whether both show the same place
    refined: bool = False  # whether tracks gave the model's turn its exact size
    gain: float = 0.0  # in contrast
    rotation: np.ndarray | None = None
    translation: np.ndarray | None = None
    vanishing_point: np.ndarray | None = None  # the first frame's vertical one

    @property
    def sweep(self) -> float:
        """Roughly how much of the view it replaces."""
        moved = 0.0 if self.translation is None else float(np.linalg.norm(self.translation))
        return abs(self.turn) / _VIEW_DEGREES + moved


@dataclass
class _DistinctFrame:
    """A frame, when it first and last was on screen, and how many steps came before it."""

    frame: TrackingFrame
    since: float
    until: float
    steps: int = 0
    sampled: bool = False

    @cached_property
    def contrast(self) -> Contrast:
        return Contrast.of(self.frame.image)


class HeadingTracker:
    """Follows one video. It keeps a few recent frames, and a small record for each step.

    Args:
        field_of_view: Degrees across the frame's longer side. By default it is measured in the first turns.
        actions: "auto", or "model" to take every turn from the model. Cuts and travel are found alike in both.
    """

    def __init__(self, matcher: Matcher, field_of_view: float | None = None, actions: ActionMode = "auto") -> None:
        self._matcher = matcher
        self._model_only = _ModelOnlyTracker(self._matcher) if actions == "model" else None
        self._lens = Lens(field_of_view) if field_of_view else DEFAULT_LENS
        # By step, the matches to fit again once the lens is known.
        self._uncalibrated: dict[int, Matches] | None = None if field_of_view else {}
        self._turning: list[Matches] = []
        self._recent: deque[_DistinctFrame] = deque(maxlen=_RECENT_FRAMES)
        self._motion: Motion | None = None
        self._steps: list[_Step] = []
        self._samples: list[float] = []
        self._first_seen = math.inf
        self._blank = False

    def add(self, image: np.ndarray, timestamp: float, sampled: bool, skipped: SkippedFrames = ()) -> None:
        """Take the next frame, RGB uint8 (H, W, 3). About five a second are best; sampled ones must all be given.

        Args:
            skipped: The video's frames since the last one that was given. They are looked at only if tracks get lost.
        """
        if sampled:
            self._samples.append(timestamp)
        frame = TrackingFrame(image)
        self._follow(frame, timestamp, skipped)
        if not frame.blank:
            self._recent[-1].sampled |= sampled
            if self._model_only is not None:
                self._model_only.add(self._recent[-1], sampled, self._lens.pinhole_field_of_view)

    def finish(self) -> HeadingTrack:
        """What was measured, at the frames that were sampled."""
        self._calibrate()
        times, pitch = np.array(self._samples, dtype=np.float64), PitchEstimator()
        steps = [
            replace(step, turn=pitch.yaw(step.rotation))
            if (step.source == TRACKING or step.refined) and step.rotation is not None
            else step
            for step in self._steps
        ]
        cuts = list(self._cuts())
        last_seen = self._recent[-1].until if self._recent else -math.inf
        unseen = [_Segment(-math.inf, self._first_seen), _Segment(last_seen, math.inf)]
        segments = steps if self._model_only is None else self._model_only.segments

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
            turns[span], jumps[span] = 0, True  # frames inside a dissolve belong to neither side
        sources = [_SOURCES_BY_CERTAINTY[level] for level in uncertainty]

        spans = np.array([(step.start, step.end) for step in steps]).reshape(-1, 2)
        travel = measure_travel(spans, np.array([step.turn for step in steps]), *self._level_moves(), times)
        travel = travel.without(np.array(sources) == UNKNOWN)
        return HeadingTrack(np.cumsum(turns), sources, np.cumsum(jumps), travel, self._lens)

    def _follow(self, frame: TrackingFrame, timestamp: float, skipped: SkippedFrames) -> None:
        if frame.blank:
            self._blank = True
            return
        if not self._recent:
            self._recent.append(_DistinctFrame(frame, timestamp, timestamp))
        elif frame.repeats(self._recent[-1].frame):
            self._recent[-1].until = timestamp
        elif (motion := track(self._recent[-1].frame, frame, self._lens, self._motion)) or not skipped:
            self._step_to(_DistinctFrame(frame, timestamp, timestamp), motion)
        else:
            middle = len(skipped) // 2
            time, render = skipped[middle]
            self._follow(TrackingFrame(render()), time, skipped[:middle])
            self._follow(frame, timestamp, skipped[middle + 1 :])
        self._first_seen = min(self._first_seen, timestamp)
        self._blank = False

    def _step_to(self, current: _DistinctFrame, tracked: Motion | None) -> None:
        step, matches = self._measure(self._recent[-1], current, tracked)
        if self._motion and self._motion.still and current.frame.difference(self._recent[-1].frame) < _CODEC_CHANGE:
            # A codec sharpens a held slide over several frames, which must not count as quick steps.
            self._recent[-1].until = current.since
            return
        for origin in list(self._recent)[-2::-1]:
            if matches or self._steps[origin.steps].linked or current.since - origin.until > _OCCLUSION_SECONDS:
                continue
            tracked = track(origin.frame, current.frame, self._lens, self._motion)
            if (bridge := self._measure(origin, current, tracked))[1]:
                step, matches = bridge
                del self._steps[origin.steps :]
                if self._uncalibrated:
                    self._uncalibrated = {i: kept for i, kept in self._uncalibrated.items() if i < origin.steps}
                while self._recent[-1] is not origin:
                    self._recent.pop()
        self._steps.append(step)
        current.steps = len(self._steps)
        self._recent.append(current)
        if self._uncalibrated is not None:
            if matches and step.rotation is not None:
                self._uncalibrated[current.steps - 1] = matches
            if matches and step.source == TRACKING and abs(step.turn) > lens.TURNING_DEGREES:
                self._turning.append(matches)
            if len(self._turning) >= lens.CALIBRATION_STEPS or len(self._steps) >= _MAX_UNCALIBRATED_STEPS:
                self._calibrate()

    def _measure(
        self, first: _DistinctFrame, second: _DistinctFrame, tracked: Motion | None
    ) -> tuple[_Step, Matches | None]:
        step = _Step(first.until, second.since)
        quick = second.since - first.since < _QUICK_SECONDS
        motion = self._motion = tracked
        if self._blank and step.end - step.start > MAX_UNSEEN_SECONDS:
            return step, None
        if motion is not None:
            step = replace(step, source=TRACKING, turn=float(motion.rotation[1]))
        else:
            found = self._matcher.compare(first.frame, second.frame, self._lens.pinhole_field_of_view)
            motion = fit_matches(found.matches, self._lens) if found.matches else None
            if motion is None or len(motion.inliers.before) < (_MIN_QUICK_MATCHES if quick else _MIN_MATCHES):
                return replace(step, linked=quick and second.frame.difference(first.frame) < _BARE_WALL_CHANGE), None
            if found.turn is not None:
                step = replace(step, source=MODEL, turn=found.turn)
                if refined := self._refine(first.frame, second.frame, motion.matches, found.turn):
                    motion = refined
                    step = replace(step, turn=float(refined.rotation[1]), refined=True)
        gain = contrast_gain(first.contrast, second.contrast, motion.inliers)
        vertical = lens.vertical_vanishing_point(first.frame) if first.sampled else None
        step = replace(step, linked=True, gain=gain, vanishing_point=vertical)
        if step.source != UNKNOWN and abs(step.turn - motion.rotation[1]) < _MAX_DISAGREEMENT:
            step = replace(step, rotation=motion.rotation, translation=motion.translation)
        return step, motion.matches

    def _refine(self, first: TrackingFrame, second: TrackingFrame, coarse: Matches, turn: float) -> Motion | None:
        """The motion by tracks that start from the model's matches, if enough of them bear out its turn."""
        matches = refine_matches(first, second, coarse)
        motion = fit_matches(matches, self._lens) if len(matches.before) >= _MIN_REFINED else None
        agrees = motion and len(motion.inliers.before) >= _MIN_REFINED and abs(motion.rotation[1] - turn) < _MODEL_ERROR
        return motion if agrees else None

    def _calibrate(self) -> None:
        """Measure the lens, and correct the steps that were measured with the default one."""
        if self._uncalibrated is None:
            return
        self._lens = lens.estimate_lens(self._turning)
        if self._lens != DEFAULT_LENS:
            scale = self._lens.field_of_view / DEFAULT_LENS.field_of_view
            self._steps = [replace(step, turn=step.turn * scale) for step in self._steps]
            for index, matches in self._uncalibrated.items():
                fit = fit_matches(matches, self._lens)
                self._steps[index] = replace(self._steps[index], rotation=fit.rotation, translation=fit.translation)
            if self._model_only is not None:
                self._model_only.segments = [replace(s, turn=s.turn * scale) for s in self._model_only.segments]
        self._uncalibrated, self._turning = None, []

    def _cuts(self) -> Iterator[_Segment]:
        steps = self._steps
        yield from (_Segment(step.start, step.end) for step in steps if not step.linked)
        for source, group in groupby(steps, key=lambda step: step.source):
            run = list(group)
            if source == UNKNOWN and len(run) > 2 and run[-1].end - run[0].start > MAX_UNSEEN_SECONDS:
                yield _Segment(run[0].start, run[-1].end)
        times = np.array([self._first_seen, *(step.end for step in steps)])
        gains = np.array([step.gain for step in steps])
        for first, last in find_dissolves(times, gains, np.array([step.sweep for step in steps])):
            yield _Segment(steps[first].start, steps[last - 1].end)

    def _level_moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Each step's translation (S, 3) as right, ahead and up, and (S,) whether the vertical was known."""
        focal = self._lens.focal_length((TRACKING_SIZE, TRACKING_SIZE))
        moves, upright = np.full((len(self._steps), 3), np.nan), np.zeros(len(self._steps), bool)
        down = measured = np.array([0.0, 1.0, 0.0])
        expires = -math.inf
        for index, step in enumerate(self._steps):
            if step.vanishing_point is not None and not self._lens.fisheye:
                down = measured = lens.downward(step.vanishing_point, focal)
                expires = step.start + _VERTICAL_SECONDS
            if step.rotation is None or step.translation is None:
                expires = -math.inf
                continue
            upright[index] = step.start < expires
            moves[index] = level(step.translation, down if upright[index] else measured)
            down = Rotation.from_rotvec(-step.rotation, degrees=True).apply(down)
        return moves, upright


def _samples_of(segment: _Segment, times: np.ndarray) -> slice:
    """The sampled frames whose step from the previous one overlaps `segment`."""
    first = max(int(np.searchsorted(times, segment.start, side="right")), 1)
    return slice(first, max(min(int(np.searchsorted(times, segment.end)) + 1, len(times)), first))


class _ModelOnlyTracker:
    """Chains the model's turns over 0.55 s each, and halves a span while it is unsure."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._pending: list[_DistinctFrame] = []
        self.segments: list[_Segment] = []

    def add(self, current: _DistinctFrame, sampled: bool, field_of_view: float) -> None:
        if not self._pending or current is not self._pending[-1]:
            self._pending.append(current)
        if len(self._pending) > 1 and (sampled or current.until - self._pending[0].until >= _MODEL_STRIDE_SECONDS):
            self.segments += self._chain(self._pending, field_of_view)
            self._pending = [current]

    def _chain(self, frames: Sequence[_DistinctFrame], field_of_view: float) -> list[_Segment]:
        turn = self._matcher.compare(frames[0].frame, frames[-1].frame, field_of_view).turn
        if turn is None and len(frames) > 2:
            middle = len(frames) // 2
            return self._chain(frames[: middle + 1], field_of_view) + self._chain(frames[middle:], field_of_view)
        return [_Segment(frames[0].until, frames[-1].since, turn or 0.0, UNKNOWN if turn is None else MODEL)]
