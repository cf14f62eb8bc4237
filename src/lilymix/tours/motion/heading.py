"""A video's heading and uncut stretches: by tracking where tracks hold, by the inverse action model where not."""

import math
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from lilymix.errors import LilymixError
from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.motion.cuts import FLUENT_SECONDS, UNRELATED, Step, is_blend, is_cut, palette
from lilymix.tours.motion.geometry import Tilt
from lilymix.tours.motion.tracking import FIELD_OF_VIEW, Motion, Picture, track
from lilymix.tours.schema import MODEL, TRACKING, UNKNOWN

ACTION_MODES = ("auto", "model")
MIN_CONFIDENCE = 0.6

_GLITCH_SECONDS = 0.65  # a flash or a passing hand is bridged if it is over by then
_BLANK_SECONDS = 1.5  # nobody can say what the camera did in a longer darkness
_MODEL_SECONDS = 0.55  # between the frames that the model compares when it works alone
_DISSOLVE_REACH = (1, 2, 3, 4, 6)  # pictures on each side of a dissolve's middle
_DISSOLVE_SECONDS = 2.5
_WIDE_TURN = 40.0  # degrees
_CODEC_CHANGE = 3.0  # levels
_TRUST = (TRACKING, MODEL, UNKNOWN)


@dataclass(frozen=True)
class HeadingTrack:
    """One entry for each sampled frame.

    Args:
        headings: (N,) degrees turned since the first frame, right positive and unwrapped. An unknown step adds 0.
        sources: What measured the step from the previous sampled frame: the least certain of its parts.
        stretch_ids: (N,) from 0, and one higher after each edit.
    """

    headings: np.ndarray
    sources: list[str]
    stretch_ids: np.ndarray


@dataclass
class _Shown:
    """A picture, when it first and last was on screen, and how many steps came before it."""

    picture: Picture
    since: float
    until: float
    palette: bytes
    steps: int = 0


@dataclass(frozen=True)
class _Leg:
    start: float
    end: float
    turn: float
    source: str


class HeadingTracker:
    """Follows one video. It keeps a few recent pictures, and a small record for each step.

    Args:
        field_of_view: Degrees across the frame's longer side.
        actions: "auto", or "model" to take every turn from the model. Edits are found in the same way in both.
    """

    def __init__(self, model: InverseActionModel, field_of_view: float = FIELD_OF_VIEW, actions: str = "auto") -> None:
        if actions not in ACTION_MODES:
            raise LilymixError(f"actions must be one of {', '.join(ACTION_MODES)}, not {actions!r}.")
        self._judge = _Judge(model, field_of_view)
        self._alone = _ModelAlone(self._judge) if actions == "model" else None
        self._field_of_view = field_of_view
        self._recent: deque[_Shown] = deque(maxlen=2 * max(_DISSOLVE_REACH) + 1)
        self._motion: Motion | None = None
        self._tilt = Tilt()
        self._steps: list[Step] = []
        self._dissolves: list[_Leg] = []
        self._samples: list[float] = []
        self._first_seen = math.inf
        self._faded = False

    def add(self, image: np.ndarray, timestamp: float, sampled: bool) -> None:
        """Take the next frame, RGB uint8 (H, W, 3). About five a second are best; sampled ones must all be given."""
        if sampled:
            self._samples.append(timestamp)
        picture = Picture(image)
        if picture.blank:
            self._faded |= not 24 < picture.thumbnail.mean() < 245
            return
        if not self._recent:
            self._recent.append(_Shown(picture, timestamp, timestamp, palette(picture)))
        elif picture.repeats(self._recent[-1].picture):
            self._recent[-1].until = timestamp
        else:
            self._step_to(_Shown(picture, timestamp, timestamp, palette(picture)))
        self._first_seen = min(self._first_seen, timestamp)
        self._faded = False
        if self._alone is not None:
            self._alone.add(self._recent[-1], sampled)

    def finish(self) -> HeadingTrack:
        """The headings and stretches of the frames that were sampled."""
        times = np.array(self._samples, dtype=np.float64)
        steps = [_Leg(step.start, step.end, step.turn, step.source) for step in self._steps]
        cuts = [replace(leg, source=UNKNOWN) for index, leg in enumerate(steps) if is_cut(self._steps, index)]
        edits = cuts + self._dissolves
        last_seen = self._recent[-1].until if self._recent else -math.inf
        unseen = [_Leg(-math.inf, self._first_seen, 0, UNKNOWN), _Leg(last_seen, math.inf, 0, UNKNOWN)]
        legs = steps if self._alone is None else self._alone.legs

        trust = np.full(len(times), 0 if self._alone is None else 1)
        turns, jumps = np.zeros(len(times)), np.zeros(len(times), dtype=bool)
        for leg in [*legs, *unseen, *edits]:
            span = _samples_of(leg, times)
            trust[span] = np.maximum(trust[span], _TRUST.index(leg.source))
        for leg in legs:
            span = _samples_of(leg, times)
            passed = np.clip((times[max(span.start - 1, 0) : span.stop] - leg.start) / (leg.end - leg.start), 0, 1)
            turns[span] += leg.turn * np.diff(passed)
        for edit in edits:
            span = _samples_of(edit, times)
            turns[span], jumps[span.start : span.start + 1] = 0, True
            jumps[span][-1:] = True  # frames inside a dissolve belong to neither side
        return HeadingTrack(np.cumsum(turns), [_TRUST[level] for level in trust], np.cumsum(jumps))

    def _step_to(self, shown: _Shown) -> None:
        step = self._measure(self._recent[-1], shown)
        if self._motion is not None and self._motion.still and step.change < _CODEC_CHANGE:
            # A codec sharpens a held slide over several frames, which must not pass for fluent footage.
            self._recent[-1].until = shown.since
            return
        if step.source == UNKNOWN:
            for back in range(2, min(len(self._recent), 3) + 1):
                origin = self._recent[-back]
                if self._steps[origin.steps].source != UNKNOWN or shown.since - origin.until > _GLITCH_SECONDS:
                    continue
                if (bridge := self._measure(origin, shown)).source != UNKNOWN:
                    step = bridge
                    del self._steps[origin.steps :]
                    while self._recent[-1] is not origin:
                        self._recent.pop()
                    break
        self._steps.append(step)
        shown.steps = len(self._steps)
        self._recent.append(shown)
        self._look_for_dissolve()

    def _measure(self, first: _Shown, second: _Shown) -> Step:
        self._motion = track(first.picture, second.picture, self._field_of_view, self._motion)
        if self._motion is not None:
            turn, source, overlap = self._tilt.level_turn(self._motion.rotation), TRACKING, 1.0
        else:
            turn, source, overlap = self._judge(first.picture, second.picture)
        change, palettes = second.picture.difference(first.picture), (first.palette, second.palette)
        pace = second.since - first.since
        step = Step(first.until, second.since, pace, turn, source, overlap, change, palettes, self._faded)
        if self._faded and source == MODEL and step.end - step.start > _BLANK_SECONDS:
            return replace(step, turn=0.0, source=UNKNOWN)
        return step

    def _look_for_dissolve(self) -> None:
        """Tracks hold right through a slow dissolve, first on one scene and then on the other."""
        for reach in _DISSOLVE_REACH:
            if len(self._recent) <= 2 * reach:
                return
            first, middle, last = (self._recent[-1 - back * reach] for back in (2, 1, 0))
            if last.since - first.until > _DISSOLVE_SECONDS:
                return
            if self._dissolves and first.until < self._dissolves[-1].end:
                return
            between = self._steps[first.steps :]
            turned = float(np.ptp(np.cumsum([0, *(step.turn for step in between)])))
            if turned > _WIDE_TURN:
                return  # the turn explains why the view is new
            strict = turned > _WIDE_TURN / 2 or any(s.source == UNKNOWN or s.pace >= FLUENT_SECONDS for s in between)
            if is_blend(first.picture, middle.picture, last.picture, strict) and (
                self._judge(first.picture, last.picture)[2] < UNRELATED
            ):
                self._dissolves.append(_Leg(first.until, last.since, 0, UNKNOWN))


def _samples_of(leg: _Leg, times: np.ndarray) -> slice:
    """The sampled frames whose step from the previous one overlaps `leg`."""
    first = max(int(np.searchsorted(times, leg.start, side="right")), 1)
    return slice(first, max(min(int(np.searchsorted(times, leg.end)) + 1, len(times)), first))


class _Judge:
    """Asks the model about two pictures, and describes each picture only once."""

    def __init__(self, model: InverseActionModel, field_of_view: float) -> None:
        self._model, self._field_of_view = model, field_of_view
        self._described: OrderedDict[Picture, torch.Tensor] = OrderedDict()

    @torch.inference_mode()
    def __call__(self, first: Picture, second: Picture) -> tuple[float, str, float]:
        """The turn, its source and the probability of overlap."""
        said = self._model.judge(self._describe(first), self._describe(second), first.image.shape, self._field_of_view)
        angle, confidence, overlap = (float(said[name]) for name in ("angle", "confidence", "overlap"))
        if confidence < MIN_CONFIDENCE or first.image.shape != second.image.shape:
            return 0.0, UNKNOWN, overlap
        return angle, MODEL, overlap

    def _describe(self, picture: Picture) -> torch.Tensor:
        if picture not in self._described:
            frame = torch.from_numpy(np.array(picture.image)).permute(2, 0, 1)[None]
            self._described[picture] = self._model.describe_both_ways(frame)
            if len(self._described) > 6:
                self._described.popitem(last=False)
        return self._described[picture]


class _ModelAlone:
    """Chains the model's turns over about half a second each, and over less where it is unsure."""

    def __init__(self, judge: _Judge) -> None:
        self._judge = judge
        self._waiting: list[_Shown] = []
        self.legs: list[_Leg] = []

    def add(self, shown: _Shown, sampled: bool) -> None:
        if not self._waiting or shown is not self._waiting[-1]:
            self._waiting.append(shown)
        if len(self._waiting) > 1 and (sampled or shown.until - self._waiting[0].until >= _MODEL_SECONDS):
            self.legs += self._chain(self._waiting)
            self._waiting = [shown]

    def _chain(self, shown: Sequence[_Shown]) -> list[_Leg]:
        turn, source, _ = self._judge(shown[0].picture, shown[-1].picture)
        if source == UNKNOWN and len(shown) > 2:
            middle = len(shown) // 2
            return self._chain(shown[: middle + 1]) + self._chain(shown[middle:])
        return [_Leg(shown[0].until, shown[-1].since, turn, source)]
