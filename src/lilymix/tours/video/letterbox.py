"""Detect letterbox and pillarbox bars."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

_TOLERANCE = 10  # grey levels that compression moves a flat bar by
_FLAT_SHARE = 0.9  # of a line's pixels; the rest may be a logo
_MAX_BLEED = 1 / 300  # of the frame's longer side: the lines beside a bar that scaling may have mixed with it
_UNMIXED = 0.9  # a line stands out from the bar by this share of what those further in do
_SMALLEST_PICTURE = 0.2  # of the frame, along each axis


@dataclass(frozen=True)
class Crop:
    """The share of the frame to remove at each side."""

    top: float = 0.0
    bottom: float = 0.0
    left: float = 0.0
    right: float = 0.0

    def slices(self, height: int, width: int) -> tuple[slice, slice]:
        """The rows and the columns of the picture inside the bars."""
        return (
            slice(round(self.top * height), height - round(self.bottom * height)),
            slice(round(self.left * width), width - round(self.right * width)),
        )

    def apply(self, image: np.ndarray) -> np.ndarray:
        """(H, W, ...) -> a view of that picture."""
        return image[self.slices(*image.shape[:2])]


def detect_letterbox(grey: np.ndarray) -> Crop | None:
    """The bars of one (H, W) uint8 frame, or None if it is too blank to tell."""
    rows = _bar_widths(grey)
    if rows is None:
        return None
    columns = _bar_widths(Crop(*rows).apply(grey).T)
    if columns is None:
        return None
    # Beside wide side bars a plain wall passes for a flat row, so rows are judged again between those bars.
    rows = _bar_widths(Crop(0, 0, *columns).apply(grey))
    return None if rows is None else Crop(*rows, *columns)


def common_letterbox(frames: Iterable[np.ndarray]) -> Crop:
    """The bars that two thirds of a video's (H, W) uint8 frames have, whatever its title card shows."""
    crops = [crop for crop in map(detect_letterbox, frames) if crop is not None]
    if not crops:
        return Crop()
    sides = np.sort([(crop.top, crop.bottom, crop.left, crop.right) for crop in crops], axis=0)
    return Crop(*sides[(len(crops) - 1) // 3].tolist())


def symmetric_letterbox(grey: np.ndarray) -> Crop:
    """The bars of a lone (H, W) uint8 frame. Without other frames to agree, opposite bars must be within 1.5%."""
    crop = detect_letterbox(grey) or Crop()
    rows = (crop.top, crop.bottom) if abs(crop.top - crop.bottom) < 0.015 else (0.0, 0.0)
    columns = (crop.left, crop.right) if abs(crop.left - crop.right) < 0.015 else (0.0, 0.0)
    return Crop(*rows, *columns)


def _bar_widths(grey: np.ndarray) -> tuple[float, float] | None:
    """The shares of the first and last rows that are flat and of one colour. A bar at one end only is scenery."""
    colour = int(np.median(grey[0]))
    if not _are_flat(grey[[0, -1]], colour).all():
        return 0.0, 0.0
    flat = _are_flat(grey, colour)
    if flat.all():
        return None
    first, last = int(flat.argmin()), int(flat[::-1].argmin())
    bleed = math.ceil(_MAX_BLEED * max(grey.shape))
    if len(grey) - first - last - 2 * bleed < _SMALLEST_PICTURE * len(grey):
        return None
    first += _mixed_rows(grey[first:][: bleed + 1], colour)
    last += _mixed_rows(grey[::-1][last:][: bleed + 1], colour)
    return first / len(grey), last / len(grey)


def _mixed_rows(rows: np.ndarray, colour: int) -> int:
    """How many of the rows that lead inward from a bar have some of its colour. The last has none."""
    contrasts = np.abs(rows.astype(np.int16) - colour).mean(axis=1)
    return int((contrasts >= _UNMIXED * contrasts[-1]).argmax())


def _are_flat(rows: np.ndarray, colour: int) -> np.ndarray:
    return (np.abs(rows.astype(np.int16) - colour) <= _TOLERANCE).mean(axis=1) >= _FLAT_SHARE
