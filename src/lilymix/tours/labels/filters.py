"""Why a frame is dropped. It gets the first of `DROP_REASONS` that applies, and skips the later filters."""

import cv2
import numpy as np

from lilymix.tours.video.frames import downscale

BLACK, TITLE, BLURRED, OUTDOOR, PERSON = DROP_REASONS = ("black", "title", "blurred", "outdoor", "person")

_SIZE = 320  # every frame is judged at one scale, so that 4K footage is not called soft
_DARK = 32  # a frame is black if 99.8% of its pixels are darker
_FLAT_SHARE = 0.75  # a portrait clip between side bars is 68% flat
_SHARP = 0.45
_NEAR_SECONDS = 1.001


def pixel_drop_reason(image: np.ndarray) -> str | None:
    """Whether an (H, W, 3) uint8 frame is black, a title card or blurred, by its pixels alone; else None."""
    small = downscale(image, _SIZE)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    if np.percentile(grey, 99.8) < _DARK:
        return BLACK
    background = np.median(small[::4, ::4].reshape(-1, 3), axis=0).astype(int)
    distance = np.maximum.reduce(cv2.split(cv2.absdiff(small, (*background.tolist(), 0))))
    # Light falls off along a real wall, so only graphics stay within 3 levels of one colour over 75% of a frame.
    if (distance <= 3).mean() >= _FLAT_SHARE:
        return TITLE if (distance > 48).mean() > 0.001 else BLURRED
    return BLURRED if sharpness(grey) < _SHARP else None


def drop_non_rooms(reasons: np.ndarray, graphic: np.ndarray, outdoor: np.ndarray, outdoor_threshold: float) -> None:
    """Mark in `reasons` (N,) the kept frames whose probability of a graphic is over 0.5, then the outdoor ones."""
    reasons[(graphic > 0.5) & ~reasons.astype(bool)] = TITLE
    reasons[(outdoor > outdoor_threshold) & ~reasons.astype(bool)] = OUTDOOR


def may_be_shown(reasons: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
    """(T,) whether a frame may appear in an export or a report: it was kept, and no person was found next to it.

    The detector often finds a small figure in one frame and misses it in the next. "Next to" is the frame before or
    after, and any other within a second.
    """
    shown = ~reasons.astype(bool)
    for row in np.flatnonzero(reasons == PERSON):
        first, end = np.searchsorted(timestamps, timestamps[row] + np.array([-_NEAR_SECONDS, _NEAR_SECONDS]))
        shown[max(min(first, row - 1), 0) : max(end, row + 2)] = False
    return shown


def sharpness(grey: np.ndarray) -> float:
    """The share of gradient energy that a further blur removes, along the softer axis of an (H, W) frame.

    An already blurred frame loses little. Being a ratio, it passes a dim or sparsely furnished room that is in focus.
    """
    shares = []
    for rows in (grey.astype(np.float32), grey.T.astype(np.float32, order="C")):
        before, after = (np.square(np.diff(values)).sum() for values in (rows, cv2.blur(rows, (9, 1))))
        shares.append(1 - after / before if before else 1.0)
    return float(min(shares))
