"""Dissolves. A hard cut shows itself, since nothing matches across it, but tracks run right through a dissolve.

While two shots are mixed, each has only a share of its contrast. So the contrast of the tracked points falls and then
rises again, and in between the picture has faint detail everywhere.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from lilymix.tours.motion.tracking import Matches

DISSOLVE_DEPTH = 0.6  # the fall and the rise together, in nats; two equal shots mixed in halves give 1.4 and more
# A camera that whips round blurs its picture and changes its exposure, which takes contrast away as well.
_CALM_SWEEP = 0.8  # views a second
_HASTE_DEPTH = 1.9  # nats for each view beyond that
_HALF_DISSOLVE_SECONDS = 1.1
_CELL = 4  # pixels; at this scale motion blur takes little contrast away


@dataclass(frozen=True)
class Contrast:
    """Of one frame."""

    local: np.ndarray  # (H / 4, W / 4) log contrast, less half the log brightness, which exposure changes too
    detail: np.ndarray  # (96, 128, 3) the size of its fine detail

    @classmethod
    def of(cls, image: np.ndarray) -> "Contrast":
        size = tuple(max(round(side / _CELL), 1) for side in image.shape[1::-1])
        small = cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        smooth, mean = cv2.GaussianBlur(small, (0, 0), 2), np.full((1, 3), 1 / 3, np.float32)
        spread = np.sqrt(cv2.GaussianBlur(cv2.transform(np.square(small - smooth), mean), (0, 0), 2))
        fine = cv2.resize(image, (128, 96), interpolation=cv2.INTER_AREA).astype(np.float32)
        detail = np.abs(fine - cv2.blur(fine, (5, 5)))
        return cls(np.log(spread + 0.5) - np.log(cv2.transform(smooth, mean) + 10) / 2, detail)

    def haze(self, shift: np.ndarray) -> float:
        """How evenly fine detail is spread: the log of its geometric mean over its root mean square.

        It is taken in what stays in view after a `shift` (2,), in shares of the frame, so that a pan changes nothing.
        """
        size = np.array(self.detail.shape[1::-1])
        moved = np.rint(shift.clip(-0.75, 0.75) * size).astype(int)
        (left, top), (right, bottom) = np.maximum(-moved, 0), size - np.maximum(moved, 0)
        detail = self.detail[top:bottom, left:right]
        grey = cv2.transform(detail, np.full((1, 3), 1 / 3, np.float32))
        return float(np.log(grey + 0.3).mean() - np.log(np.square(detail).mean() + 0.09) / 2)

    def at(self, points: np.ndarray) -> np.ndarray:
        x, y = (points // _CELL).astype(int).clip(0, np.array(self.local.shape[::-1]) - 1).T
        return self.local[y, x]


def contrast_gain(first: Contrast, second: Contrast, matches: Matches) -> float:
    """How much clearer the second frame shows the matched points than the first, in nats."""
    gain = np.median(second.at(matches.after) - first.at(matches.before))
    shift = matches.shift / matches.shape[1::-1]
    return float(gain - (second.haze(-shift) - first.haze(shift)) / 2)


def find_dissolves(times: np.ndarray, gains: np.ndarray, sweeps: np.ndarray) -> list[tuple[int, int]]:
    """For each dissolve, the clear frames before and after it.

    Args:
        times: (N + 1,) when each distinct frame appears.
        gains: (N,) the `contrast_gain` of each step, 0 where nothing was matched.
        sweeps: (N,) how much of the view each step replaces.
    """
    levels = np.concatenate([[0.0], np.cumsum(gains)])
    found = []
    for middle in range(1, len(levels) - 1):
        if levels[middle] > min(levels[middle - 1], levels[middle + 1]):
            continue
        first = min(int(np.searchsorted(times, times[middle] - _HALF_DISSOLVE_SECONDS)), middle - 1)
        last = max(int(np.searchsorted(times, times[middle] + _HALF_DISSOLVE_SECONDS, "right")), middle + 2)
        fall, rise = levels[first:middle][::-1] - levels[middle], levels[middle + 1 : last] - levels[middle]
        # Each side ends at the first frame that has most of its contrast back.
        before, after = (int((side >= 0.8 * side.max()).argmax()) + 1 for side in (fall, rise))
        start, end = middle - before, middle + after
        haste = max(sweeps[start:end].sum() - _CALM_SWEEP * (times[end] - times[start]), 0)
        if min(fall.max(), rise.max()) > 0 and fall.max() + rise.max() > DISSOLVE_DEPTH + _HASTE_DEPTH * haste:
            found.append((start, end))
    return found
