"""Measure how the camera turned and moved between two frames, from Lucas-Kanade tracks or other matches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from scipy.special import softmax

from lilymix.tours.motion.geometry import Lens, fit_motion

TRACKING_SIZE = 320
FIELD_OF_VIEW = 70.0
DEFAULT_LENS = Lens(FIELD_OF_VIEW)

MIN_TRACKS = 12
_MAX_CORNERS = 140
_SPACING = 15  # pixels; corners near and far are needed to tell a sidestep from a turn
_MIN_INLIER_RATIO = 0.25  # of the corners that are still in view
_GOOD_INLIER_RATIO = 0.5  # with this many, no other starting guess is tried
_MIN_CELLS = 4  # of a 4 x 4 grid; tracks from one spot say little about the camera
_NOISE = 0.4  # pixels
_STILL = 0.25  # pixels
_BLANK_STD = 2.0  # levels
_REPEAT_DIFFERENCE = 0.6  # levels
_FLOW = {"winSize": (15, 15), "maxLevel": 3, "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)}
_REFINING_FLOW = {"winSize": (13, 13), "maxLevel": 1}
_REFINING_REACH = 24  # pixels from a coarse match
_REFINED_NOISE = 0.6


class TrackingFrame:
    """An RGB frame at tracking size, and what is derived from it on first use."""

    def __init__(self, image: np.ndarray, shape: tuple[int, ...] | None = None) -> None:
        shape = shape or tuple(max(round(side * TRACKING_SIZE / max(image.shape[:2])), 1) for side in image.shape[:2])
        if image.shape[:2] != shape[:2]:
            image = cv2.resize(image, (shape[1], shape[0]), interpolation=cv2.INTER_AREA)
        self.image = image

    @cached_property
    def blank(self) -> bool:
        """One colour, or nearly: a fade's black or white, or a wall too near and plain to show anything."""
        return bool(self._deviations.max() < _BLANK_STD)

    def difference(self, other: "TrackingFrame") -> float:
        """The mean change of the thumbnail, in levels out of 255."""
        return float(np.abs(self.thumbnail - other.thumbnail).mean())

    def repeats(self, other: "TrackingFrame") -> bool:
        """Whether this is the same image again, give or take compression."""
        return self.difference(other) < min(_REPEAT_DIFFERENCE, 0.02 * float(self._deviations.mean()))

    @cached_property
    def thumbnail(self) -> np.ndarray:
        """(24, 32, 3) float32, whatever the frame's shape."""
        return cv2.resize(self.image, (32, 24), interpolation=cv2.INTER_AREA).astype(np.float32)

    @cached_property
    def _deviations(self) -> np.ndarray:
        """Of the thumbnail's three colours."""
        return cv2.meanStdDev(self.thumbnail)[1]

    @cached_property
    def grey(self) -> np.ndarray:
        """Grey levels less their wide average, so that tracks survive a change of exposure."""
        grey = cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)
        return cv2.addWeighted(grey, 1.0, cv2.blur(grey, (81, 81)), -0.8, 102)

    @cached_property
    def corners(self) -> np.ndarray:
        """(N, 2) points worth tracking. The quality level is low, because painted walls have little contrast."""
        found = cv2.goodFeaturesToTrack(self.grey, _MAX_CORNERS, 0.001, _SPACING, blockSize=5)
        return np.empty((0, 2), np.float32) if found is None else found[:, 0]


@dataclass(frozen=True)
class Matches:
    """The same N points in two frames of one shape."""

    before: np.ndarray  # (N, 2) pixels
    after: np.ndarray
    shape: tuple[int, ...]
    noise: float  # pixels: the error of a good match

    @cached_property
    def shift(self) -> np.ndarray:
        """(2,) the median optical flow in pixels."""
        return np.median(self.after - self.before, axis=0)


@dataclass(frozen=True)
class Motion:
    """What the matches between two frames show, in the first frame's axes."""

    rotation: np.ndarray  # (3,) rotation vector in degrees
    translation: np.ndarray  # (3,) in units of the median distance to what is in view
    inliers: Matches
    matches: Matches  # all of them, since under another lens others would fit

    @property
    def still(self) -> bool:
        return bool(np.abs(self.inliers.shift).max() < _STILL and np.abs(self.rotation).max() < 0.1)


def track(first: TrackingFrame, second: TrackingFrame, lens: Lens, last: Motion | None = None) -> Motion | None:
    """The motion from `first` to `second`, or None if tracking fails. `last` is the motion just before."""
    if first.image.shape != second.image.shape or len(first.corners) < MIN_TRACKS:
        return None
    ratio, before, after = 0.0, first.corners[:0], first.corners[:0]
    for shift in _initial_shifts(first, second, last):
        attempt = _track_forward_backward(first, second, shift)
        if len(attempt[1]) > len(before):
            ratio, before, after = attempt
        if ratio >= _GOOD_INLIER_RATIO:
            break
    if len(before) < MIN_TRACKS or ratio < _MIN_INLIER_RATIO:
        return None
    motion = fit_matches(Matches(before, after, first.image.shape, _NOISE), lens)
    points = motion.inliers.before
    enough = len(points) >= MIN_TRACKS and ratio * len(points) / len(before) >= _MIN_INLIER_RATIO
    return motion if enough and _occupied_cells(points, first.image.shape) >= _MIN_CELLS else None


def refine_matches(first: TrackingFrame, second: TrackingFrame, coarse: Matches) -> Matches:
    """Tracks that start from coarse matches, and so reach much further than Lucas-Kanade does alone.

    The second frame is first warped onto the first, since a patch that has grown by a third no longer tracks.
    """
    distances = np.linalg.norm(first.corners[:, None] - coarse.before, axis=2)
    near = distances.min(axis=1) < _REFINING_REACH
    affine = cv2.estimateAffine2D(coarse.before, coarse.after, method=cv2.LMEDS)[0]
    start = first.corners[near]
    if affine is None or len(start) < MIN_TRACKS:
        return Matches(start[:0], start[:0], coarse.shape, _REFINED_NOISE)
    weights = softmax(-((2 * distances[near] / _REFINING_REACH) ** 2), axis=1)
    guess = (start + weights @ (coarse.after - coarse.before)).astype(np.float32)
    guess = cv2.transform(guess[None], cv2.invertAffineTransform(affine))[0]
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    warped = cv2.warpAffine(second.grey, affine, second.grey.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    end, tracked = _track_both_ways(first.grey, warped, start, guess - start, _REFINING_FLOW)
    tracked &= np.linalg.norm(end - guess, axis=1) < _REFINING_REACH / 3
    return Matches(start[tracked], cv2.transform(end[None], affine)[0][tracked], coarse.shape, _REFINED_NOISE)


def fit_matches(matches: Matches, lens: Lens) -> Motion:
    focal = lens.focal_length(matches.shape)
    starts, ends = (lens.directions(points, matches.shape) for points in (matches.before, matches.after))
    rotation, translation, errors = fit_motion(starts, ends, matches.noise / focal)
    fit = errors * focal < 3 * matches.noise + 0.02 * np.linalg.norm(matches.after - matches.before, axis=1)
    inliers = Matches(matches.before[fit], matches.after[fit], matches.shape, matches.noise)
    return Motion(np.degrees(rotation), translation, inliers, matches)


def _initial_shifts(first: TrackingFrame, second: TrackingFrame, last: Motion | None) -> Iterator[np.ndarray]:
    """Shifts (2,) to start from, cheapest first. Lucas-Kanade alone reaches about a tenth of the frame."""
    tried = np.zeros(2) if last is None else last.inliers.shift
    yield tried
    height, width = first.grey.shape
    size = (max(width // 4, 8), max(height // 4, 8))
    small = [cv2.resize(p.grey, size, interpolation=cv2.INTER_AREA).astype(np.float32) for p in (first, second)]
    found, _ = cv2.phaseCorrelate(*(image - image.mean() for image in small))
    for guess in (4 * np.nan_to_num(found), np.zeros(2)):
        if np.abs(guess - tried).max() > 8:
            yield guess


def _track_forward_backward(
    first: TrackingFrame, second: TrackingFrame, guess: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Tracks with a forward-backward error under 1 pixel: their share of the corners in view, and both ends (N, 2)."""
    shape, shift = first.image.shape, guess.astype(np.float32)
    start = first.corners[_inside(first.corners + shift, shape)]
    if len(start) < MIN_TRACKS:
        return 0.0, start[:0], start[:0]
    end, tracked = _track_both_ways(first.grey, second.grey, start, shift, _FLOW)
    # A logo or caption would pass for the far distance, so static points count only if they fill 60% of the grid cells.
    static = tracked & (np.linalg.norm(end - start, axis=1) < _STILL)
    overlay = static & (_occupied_cells(start[static], shape) < 0.6 * _occupied_cells(start, shape))
    tracked &= ~overlay
    return float(tracked.sum() / max((~overlay).sum(), 1)), start[tracked], end[tracked]


def _track_both_ways(
    first: np.ndarray, second: np.ndarray, start: np.ndarray, shift: np.ndarray, flow: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Where points (N, 2) of one grey image end in another, and (N,) whether they track back to within a pixel."""
    flags = cv2.OPTFLOW_USE_INITIAL_FLOW
    end, there, _ = cv2.calcOpticalFlowPyrLK(first, second, start, start + shift, flags=flags, **flow)
    again, back, _ = cv2.calcOpticalFlowPyrLK(second, first, end, end - shift, flags=flags, **flow)
    returned = (there & back)[:, 0].astype(bool) & (np.linalg.norm(again - start, axis=1) < 1)
    return end, returned & _inside(end, first.shape)


def _inside(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return ((points >= 2) & (points <= np.array([shape[1], shape[0]]) - 3)).all(axis=1)


def _occupied_cells(points: np.ndarray, shape: tuple[int, ...]) -> int:
    cells = (points * 4 // np.array([shape[1], shape[0]])).astype(int)
    return len(set((cells @ [1, 4]).tolist()))
