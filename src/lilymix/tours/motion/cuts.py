"""Find the edits that jump elsewhere, so that no path crosses one as if it had been walked.

Two frames with nothing in common are not enough: at one picture a second, a quick turn looks just like that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lilymix.tours.motion.tracking import Picture
from lilymix.tours.schema import MODEL, TRACKING, UNKNOWN

FLUENT_SECONDS = 0.45
"""Pictures that follow each other faster than this leave no time to turn away from everything in view."""
UNRELATED = 0.7
"""Below this probability of overlap, two frames are taken to show different places."""

_LURCH = 40.0  # degrees
_JUMP = 8.0  # levels of mean change
_NEW_PALETTE = 0.35  # the share of the colours that is replaced


@dataclass(frozen=True, slots=True)
class Step:
    """From one picture to the next different one.

    Args:
        start, end: When the first was last seen and the second first seen, in seconds.
        pace: Seconds since the first one appeared, which is long in a slide show whatever its frame rate.
        turn: Degrees, right positive; 0 if `source` is unknown.
        overlap: The probability that both show the same place.
        change: Their mean difference in levels.
        palettes: Their colour histograms.
        faded: Whether the screen was black or white in between.
    """

    start: float
    end: float
    pace: float
    turn: float
    source: str
    overlap: float
    change: float
    palettes: tuple[bytes, bytes]
    faded: bool = False


def is_cut(steps: Sequence[Step], index: int) -> bool:
    """Whether `steps[index]` is an edit."""
    step = steps[index]
    before, after = steps[max(index - 1, 0) : index], steps[index + 1 : index + 2]
    around = [*before, *after]
    if step.source == MODEL and step.pace < FLUENT_SECONDS and len(around) == 2:
        # The model can take two rooms of one style for the same. No camera lurches so, between two calm steps.
        return all(other.source == TRACKING and abs(step.turn - other.turn) > _LURCH for other in around)
    if step.source != UNKNOWN:
        return False
    if step.faded:
        return True
    if step.overlap >= UNRELATED or step.change < _JUMP:
        return False
    if step.pace < FLUENT_SECONDS or any(other.pace < FLUENT_SECONDS for other in after):
        # A whip pan or a pass along a bare wall loses the way for several quick steps; an edit takes one.
        quick = [*(before if step.pace < FLUENT_SECONDS else ()), *(s for s in after if s.pace < FLUENT_SECONDS)]
        return all(other.source != UNKNOWN or other.change < step.change / 2 for other in quick)
    # In a slide show, only a steady walk that goes on at once in other colours is taken for an edit.
    if len(around) < 2 or any(other.source == UNKNOWN for other in around):
        return False
    return min(palette_distance(a, b) for a in before[0].palettes for b in after[0].palettes) > _NEW_PALETTE


def palette(picture: Picture) -> bytes:
    """A histogram of 4 x 4 x 4 colours whose counts sum to about 255."""
    shares = np.maximum(1 - np.abs(picture.thumbnail.reshape(-1, 3, 1) / 85 - np.arange(4)), 0)
    red_green = (shares[:, 0, :, None] * shares[:, 1, None]).reshape(-1, 16)
    return np.round(red_green.T @ shares[:, 2] * 255 / len(shares)).astype(np.uint8).tobytes()


def palette_distance(first: bytes, second: bytes) -> float:
    """From 0 for the same colours to 1 for none in common."""
    return 1 - float(np.minimum(np.frombuffer(first, np.uint8), np.frombuffer(second, np.uint8)).sum()) / 255


def is_blend(first: Picture, middle: Picture, last: Picture, strict: bool) -> bool:
    """Whether `middle` looks like a dissolve from `first` to `last`, though the camera may be moving in both.

    A mix of two unlike scenes lies near their mean, and has twice as many edges as either, each half as strong. A wide
    turn can look a little like that too, so it needs the `strict` test.
    """
    likeness, distance, contrast, crowding = (0.5, 0.6, 0.8, 1.1) if strict else (0.6, 0.75, 0.85, 1.08)
    start, mixed, end = (picture.layout for picture in (first, middle, last))
    if (start * end).sum() > likeness * np.linalg.norm(start) * np.linalg.norm(end):
        return False
    if np.linalg.norm(mixed - (start + end) / 2) > distance * np.linalg.norm(start - end):
        return False
    strength, spread = np.array([picture.edges for picture in (first, middle, last)]).T
    fainter = strength[1] < contrast * np.sqrt((strength[0] ** 2 + strength[2] ** 2) / 2)
    return bool(fainter and spread[1] > crowding * (spread[0] + spread[2]) / 2)
