"""Cut detection: hard cuts, fades and dissolves end a stretch, so that no path crosses one as if it had been walked.

Two unrelated frames are not enough: at one frame a second, a quick turn looks the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lilymix.tours.motion.tracking import TrackingFrame
from lilymix.tours.schema import MODEL, TRACKING, UNKNOWN

SLIDE_SHOW_SECONDS = 0.45  # in a shorter step, the camera has no time to turn away from everything in view
MIN_OVERLAP = 0.7  # below this probability of overlap, two frames show different places

_MAX_TURN_JUMP = 40.0  # degrees
_MIN_CHANGE = 8.0  # mean absolute difference, in levels out of 255
_MIN_HISTOGRAM_DISTANCE = 0.35


@dataclass(frozen=True, slots=True)
class Segment:
    """A span of the video in seconds, the turn in it in degrees (0 if unknown), and what measured that."""

    start: float
    end: float
    turn: float
    source: str


@dataclass(frozen=True, slots=True)
class Step(Segment):
    """From when one frame is last seen to when the next different one appears."""

    interval: float  # seconds since the first appeared, which is long in a slide show whatever its frame rate
    overlap: float  # the probability that both show the same place
    change: float  # their mean absolute difference
    histograms: tuple[bytes, bytes]
    faded: bool = False  # whether the screen was black or white in between

    @property
    def quick(self) -> bool:
        return self.interval < SLIDE_SHOW_SECONDS


def is_cut(steps: Sequence[Step], index: int) -> bool:
    """Whether `steps[index]` is a hard cut or a fade."""
    step = steps[index]
    before, after = steps[max(index - 1, 0) : index], steps[index + 1 : index + 2]
    around = [*before, *after]
    if step.source == MODEL and step.quick and len(around) == 2:
        # The model can match two rooms of one style. A jump of over 40 degrees between two tracked steps is a cut.
        return all(other.source == TRACKING and abs(step.turn - other.turn) > _MAX_TURN_JUMP for other in around)
    if step.source != UNKNOWN:
        return False
    if step.faded:
        return True
    if step.overlap >= MIN_OVERLAP or step.change < _MIN_CHANGE:
        return False
    if step.quick or any(other.quick for other in after):
        # A whip pan or a bare wall is unknown for several steps. A cut changes over twice as much as those beside it.
        quick = [*(before if step.quick else ()), *(other for other in after if other.quick)]
        return all(other.source != UNKNOWN or other.change < step.change / 2 for other in quick)
    # In a slide show, a cut needs measured steps on both sides, whose colour histograms are over 0.35 apart.
    if len(around) < 2 or any(other.source == UNKNOWN for other in around):
        return False
    distance = min(histogram_distance(a, b) for a in before[0].histograms for b in after[0].histograms)
    return distance > _MIN_HISTOGRAM_DISTANCE


def colour_histogram(frame: TrackingFrame) -> bytes:
    """A histogram of 4 x 4 x 4 colours whose counts sum to about 255."""
    shares = np.maximum(1 - np.abs(frame.thumbnail.reshape(-1, 3, 1) / 85 - np.arange(4)), 0)
    red_green = (shares[:, 0, :, None] * shares[:, 1, None]).reshape(-1, 16)
    return np.round(red_green.T @ shares[:, 2] * 255 / len(shares)).astype(np.uint8).tobytes()


def histogram_distance(first: bytes, second: bytes) -> float:
    """From 0 for the same colours to 1 for none in common."""
    return 1 - float(np.minimum(np.frombuffer(first, np.uint8), np.frombuffer(second, np.uint8)).sum()) / 255


def is_dissolve(first: TrackingFrame, middle: TrackingFrame, last: TrackingFrame, strict: bool) -> bool:
    """Whether `middle` looks like a dissolve from `first` to `last`, though the camera may be moving in both.

    A mix of two unlike scenes lies near their mean, and has twice as many edges as either, each half as strong. A wide
    turn can look a little like that too, so it needs the `strict` test.
    """
    max_cosine, max_distance, max_contrast, min_density = (0.5, 0.6, 0.8, 1.1) if strict else (0.6, 0.75, 0.85, 1.08)
    start, mixed, end = (frame.layout for frame in (first, middle, last))
    if (start * end).sum() > max_cosine * np.linalg.norm(start) * np.linalg.norm(end):
        return False
    if np.linalg.norm(mixed - (start + end) / 2) > max_distance * np.linalg.norm(start - end):
        return False
    strength, density = np.array([frame.edges for frame in (first, middle, last)]).T
    fainter = strength[1] < max_contrast * np.sqrt((strength[0] ** 2 + strength[2] ** 2) / 2)
    return bool(fainter and density[1] > min_density * (density[0] + density[2]) / 2)
