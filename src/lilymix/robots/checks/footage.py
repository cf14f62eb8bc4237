"""What the audit keeps of one camera in one episode: how its picture changes at each step, and a small film of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

GREY_SIZE = (24, 18)  # so small that sensor noise averages out
SAMPLES = 6
FILM_COLUMNS = 12
# In grey levels of 255. Compression moves a still picture by a few.
MOVED = 8
_BLACK = 12
_FLAT = 3


@dataclass(frozen=True, slots=True)
class Film:
    """The frames at some `steps`, as the tiles of one JPEG file, `FILM_COLUMNS` in a row."""

    steps: list[int]
    height: int
    width: int
    jpeg: bytes


@dataclass(frozen=True, slots=True)
class Footage:
    change: np.ndarray
    """(T,) the mean difference from the frame before, in grey levels."""
    peak: np.ndarray
    """(T,) the largest difference from the frame before."""
    moved: np.ndarray
    """(T,) whether the picture has visibly changed since the last step at which it did. So slow motion counts too."""
    blank: np.ndarray
    """(T,) whether the picture is black, or of one colour."""
    samples: np.ndarray
    """(SAMPLES, H, W) small grey frames, evenly from the first to the last."""
    film: Film | None = None
    error: str | None = None
    """Why the frames could not be read."""

    @classmethod
    def of(cls, frames: Iterable[np.ndarray], steps: int, film_frames: int = 0) -> Self:
        """From each step's frame, (H, W, 3) RGB or (H, W) grey. `film_frames` of them are kept for the report."""
        shown = np.unique(np.linspace(0, steps - 1, film_frames).round().astype(int)).tolist()
        tiles = dict.fromkeys(shown, np.empty(0))
        grey = np.empty((steps, *GREY_SIZE[::-1]), np.uint8)
        moved = np.zeros(steps, bool)
        last_moved = 0
        for step, frame in enumerate(frames):
            if step in tiles:
                tiles[step] = frame
            full = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.ndim == 3 else frame
            grey[step] = cv2.resize(full, GREY_SIZE, interpolation=cv2.INTER_AREA)
            if cv2.norm(grey[step], grey[last_moved], cv2.NORM_INF) > MOVED:
                moved[step] = True
                last_moved = step
        pixels = grey.reshape(steps, -1)
        differences = cv2.absdiff(pixels, np.concatenate([pixels[:1], pixels[:-1]]))
        return cls(
            change=differences.mean(1, dtype=np.float32),
            peak=differences.max(1),
            moved=moved,
            blank=(pixels.max(1) <= _BLACK) | (np.ptp(pixels, axis=1) <= _FLAT),
            samples=grey[np.linspace(0, steps - 1, SAMPLES).round().astype(int)],
            film=_film(tiles) if tiles else None,
        )

    @classmethod
    def unreadable(cls, steps: int, error: str) -> Self:
        black = np.zeros(GREY_SIZE[::-1], np.uint8)
        return replace(cls.of([black] * steps, steps), error=error)

    def at(self, steps: np.ndarray) -> Self:
        """Only some of its steps."""
        return replace(
            self, change=self.change[steps], peak=self.peak[steps], moved=self.moved[steps], blank=self.blank[steps]
        )


def _film(tiles: dict[int, np.ndarray]) -> Film:
    frames = list(tiles.values())
    frames += [np.zeros_like(frames[0])] * (-len(frames) % min(FILM_COLUMNS, len(frames)))
    sheet = np.vstack(
        [np.hstack(frames[first : first + FILM_COLUMNS]) for first in range(0, len(frames), FILM_COLUMNS)]
    )
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(sheet, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 70])
    height, width = frames[0].shape[:2]
    return Film(list(tiles), height, width, jpeg.tobytes())
