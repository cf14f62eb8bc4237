"""Read the primary camera's frames of a robot dataset, by step."""

import os
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.output import replace_file
from lilymix.robots.dataset import RobotDataset
from lilymix.workers import cores_per_process

CACHE_BYTES = 2**29
MOST_WORKERS = 12


def decoding_workers() -> int:
    """The processes that decode frames for one GPU, which would otherwise wait."""
    return min(MOST_WORKERS, max(cores_per_process() - 1, 0))


class FrameReader:
    """Frames of some (domain, split) parts laid end to end, as squares. Small collections are decoded only once.

    Parquet cannot be read a row at a time, so their JPEG files are copied into `folder`, which goes with the run.
    """

    def __init__(
        self, dataset: RobotDataset, parts: Sequence[tuple[str, str]], size: int, folder: Path, cache: bool = True
    ) -> None:
        self.size, self.file = size, folder / f"frames-{digest(dataset.digest, parts)}"
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.file.with_suffix(".lock")):  # the first process to come does the work for all
            if not (index := self.file.with_suffix(".ends")).exists():
                replace_file(index, _copy_frames(dataset, parts, self.file).tobytes())
        self.bounds = np.append(0, np.fromfile(index, np.int64))
        rows = len(self.bounds) - 1
        cached = rows if cache and rows * 3 * size**2 <= CACHE_BYTES else 0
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
        with self.file.open("rb", buffering=0) as file:
            for place, row in enumerate(rows.tolist()):
                if length := self.bounds[row + 1] - file.seek(self.bounds[row]):
                    frame = cv2.imdecode(np.frombuffer(file.read(length), np.uint8), cv2.IMREAD_COLOR_RGB)
                    if frame is None:
                        raise LilymixError("The dataset has a damaged image. Build it again.")
                    frames[place] = square_frame(frame, self.size)
        return frames


def square_frame(frame: np.ndarray, size: int) -> np.ndarray:
    """(3, size, size) from (H, W, 3), alike in training and in rollouts."""
    method = cv2.INTER_AREA if min(frame.shape[:2]) >= size else cv2.INTER_LINEAR
    return cv2.resize(frame, (size, size), interpolation=method).transpose(2, 0, 1)


def _copy_frames(dataset: RobotDataset, parts: Sequence[tuple[str, str]], path: Path) -> np.ndarray:
    """Write the primary camera's files end to end, and give where each row's ends."""
    lengths = []
    with path.open("wb") as file:
        for name, split in parts:
            trained = dataset.trained_rows(name, split)
            if camera := dataset.domains[name].primary_camera:
                images = (
                    image for table in dataset.tables(name, split, [camera]) for image in table[camera].to_pylist()
                )
                lengths.append(np.array([file.write(image["bytes"]) for image in compress(images, trained)]))
            else:
                lengths.append(np.zeros(trained.sum(), np.int64))
        file.flush()
        os.fsync(file.fileno())
    return np.cumsum(np.concatenate(lengths), dtype=np.int64)
