"""Find the edits that jump elsewhere, so that no path crosses one as if it had been walked.

Two frames with nothing in common are not enough: at one frame a second, a quick turn looks just like that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lilymix.tours.motion.tracking import TrackingFrame
from lilymix.tours.schema import MODEL, TRACKING, UNKNOWN

SLIDE_SHOW_SECONDS = 0.45
"""Pictures that follow each other faster than this leave no time to turn away from everything in view."""
MIN_OVERLAP = 0.7
"""Below this probability of overlap, two frames are taken to show different places."""

_MAX_TURN_JUMP = 40.0  # degrees
_MIN_CHANGE = 8.0  # levels of mean change
_MIN_HISTOGRAM_DISTANCE = 0.35  # the share of the colours that is replaced


@dataclass(frozen=True, slots=True)
class Step:
    """From one frame to the next different one.

    Args:
        start, end: When the first was last seen and the second first seen, in seconds.
        interval: Seconds since the first one appeared, which is long in a slide show whatever its frame rate.
        turn: Degrees, right positive; 0 if `source` is unknown.
        overlap: The probability that both show the same place.
        change: Their mean difference in levels.
        histograms: Their colour histograms.
        faded: Whether the screen was black or white in between.
    """

    start: float
    end: float
    interval: float
    turn: float
    source: str
    overlap: float
    change: float
    histograms: tuple[bytes, bytes]
    faded: bool = False


def is_cut(steps: Sequence[Step], index: int) -> bool:
    """Whether `steps[index]` is an edit."""
    step = steps[index]
    before, after = steps[max(index - 1, 0) : index], steps[index + 1 : index + 2]
    around = [*before, *after]
    if step.source == MODEL and step.interval < SLIDE_SHOW_SECONDS and len(around) == 2:
        # The model can take two rooms of one style for the same. No camera lurches so, between two calm steps.
        return all(other.source == TRACKING and abs(step.turn - other.turn) > _MAX_TURN_JUMP for other in around)
    if step.source != UNKNOWN:
        return False
    if step.faded:
        return True
    if step.overlap >= MIN_OVERLAP or step.change < _MIN_CHANGE:
        return False
    if step.interval < SLIDE_SHOW_SECONDS or any(other.interval < SLIDE_SHOW_SECONDS for other in after):
        # A whip pan or a pass along a bare wall loses the way for several quick steps; an edit takes one.
        quick = [
            *(before if step.interval < SLIDE_SHOW_SECONDS else ()),
            *(s for s in after if s.interval < SLIDE_SHOW_SECONDS),
        ]
        return all(other.source != UNKNOWN or other.change < step.change / 2 for other in quick)
    # In a slide show, only a steady walk that goes on at once in other colours is taken for an edit.
    if len(around) < 2 or any(other.source == UNKNOWN for other in around):
        return False
    return (
        min(histogram_distance(a, b) for a in before[0].histograms for b in after[0].histograms)
        > _MIN_HISTOGRAM_DISTANCE
    )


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
    max_similarity, max_distance, max_contrast, min_density = (
        (0.5, 0.6, 0.8, 1.1) if strict else (0.6, 0.75, 0.85, 1.08)
    )
    start, mixed, end = (frame.layout for frame in (first, middle, last))
    if (start * end).sum() > max_similarity * np.linalg.norm(start) * np.linalg.norm(end):
        return False
    if np.linalg.norm(mixed - (start + end) / 2) > max_distance * np.linalg.norm(start - end):
        return False
    strength, density = np.array([frame.edges for frame in (first, middle, last)]).T
    fainter = strength[1] < max_contrast * np.sqrt((strength[0] ** 2 + strength[2] ** 2) / 2)
    return bool(fainter and density[1] > min_density * (density[0] + density[2]) / 2)
