"""Read the primary camera's frames of a robot dataset, by step."""

from collections.abc import Sequence

import cv2
import numpy as np

from lilymix.devices import cores_per_process
from lilymix.errors import LilymixError
from lilymix.robots.dataset import RobotDataset

CACHE_BYTES = 2**29
MOST_WORKERS = 12


def decoding_workers() -> int:
    """The processes that decode frames for one GPU, which would otherwise wait."""
    return min(MOST_WORKERS, max(cores_per_process() - 1, 0))


class FrameReader:
    """Frames of some (domain, split) parts laid end to end, as squares. Small collections are decoded only once."""

    def __init__(self, dataset: RobotDataset, parts: Sequence[tuple[str, str]], size: int, cache: bool = True) -> None:
        self.size = size
        self.parts = list(parts)
        sizes = [dataset.domains[name].size(split) for name, split in parts]
        self.starts = np.cumsum([0, *sizes])
        cameras = [dataset.domains[name].primary_camera for name, _ in parts]
        self.tables = [
            dataset.rows(name, split).select_columns([camera]).with_format("arrow") if camera else None
            for (name, split), camera in zip(parts, cameras, strict=True)
        ]
        cached = sum(sizes) if cache and sum(sizes) * 3 * size**2 <= CACHE_BYTES else 0
        self._cache = np.zeros((cached, 3, size, size), np.uint8)
        self._cached = np.zeros(cached, bool)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """(*rows.shape, 3, size, size) uint8 RGB. A domain without a camera gives zeros, which the policy masks."""
        unique, inverse = np.unique(rows, return_inverse=True)
        if not len(self._cache):
            return self._decode(unique)[inverse]
        if len(new := unique[~self._cached[unique]]):
            self._cache[new] = self._decode(new)
            self._cached[new] = True
        return self._cache[rows]

    def _decode(self, rows: np.ndarray) -> np.ndarray:
        frames = np.zeros((len(rows), 3, self.size, self.size), np.uint8)
        parts = np.searchsorted(self.starts, rows, side="right") - 1
        for part in np.unique(parts):
            if (table := self.tables[part]) is None:
                continue
            places = np.flatnonzero(parts == part)
            column = table[(rows[places] - self.starts[part]).tolist()].column(0)
            for place, image in zip(places, column.to_pylist(), strict=True):
                frame = cv2.imdecode(np.frombuffer(image["bytes"], np.uint8), cv2.IMREAD_COLOR_RGB)
                if frame is None:
                    raise LilymixError(f"The domain {self.parts[part][0]!r} has a damaged image. Build it again.")
                if frame.shape[:2] != (self.size, self.size):
                    method = cv2.INTER_AREA if min(frame.shape[:2]) >= self.size else cv2.INTER_LINEAR
                    frame = cv2.resize(frame, (self.size, self.size), interpolation=method)
                frames[place] = frame.transpose(2, 0, 1)
        return frames
