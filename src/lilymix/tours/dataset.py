"""Read a stored youtube-vln dataset one video at a time, for training."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.errors import LilymixError
from lilymix.hub.stored import open_dataset
from lilymix.tours.schema import HASHES, KIND
from lilymix.tours.templates import TemplateBank
from lilymix.tours.tour import Tour, visit_rows
from lilymix.tours.video.hashes import kept_frame_hashes

CACHED_TOURS = 128


class TourDataset:
    """The frames of a youtube-vln folder or Hub dataset, memory-mapped, with the vocabularies and templates."""

    def __init__(self, source: str | Path) -> None:
        stored = open_dataset(source, KIND)
        self.name: str = stored.name
        self.digest: str = stored.digest
        self.metadata = stored.metadata
        self.encoder: str = stored.metadata["encoder"]
        self.feature_size: int = stored.metadata["feature_size"]
        self.rooms: tuple[str, ...] = tuple(stored.metadata["rooms"])
        self.objects: tuple[str, ...] = tuple(stored.metadata["objects"])
        self.templates = TemplateBank(stored.metadata["templates"])
        self.splits: tuple[str, ...] = tuple(stored.configs["frames"])
        self._frames = {split: stored.load("frames", split) for split in self.splits}
        self.has_hashes = all(HASHES in frames.column_names for frames in self._frames.values())
        self._spans: dict[str, tuple[str, int, int]] = {}
        self._with_path: dict[str, list[str]] = {split: [] for split in self.splits}
        self._recent: OrderedDict[str, Tour] = OrderedDict()
        for split, frames in self._frames.items():
            places = frames.data.table.select(["stretch_id", "visit_id"])
            for video_id, start, length in _runs(frames.data.table["video_id"]):
                if video_id in self._spans:
                    raise LilymixError(
                        f"{source}: the frames of {video_id!r} are not stored together, so the dataset was reordered "
                        "after it was built. Build it again with `lilymix tours build`."
                    )
                self._spans[video_id] = (split, start, length)
                if _holds_path(places.slice(start, length)):
                    self._with_path[split].append(video_id)

    def video_ids(self, split: str) -> list[str]:
        """List the split's videos that hold a path, sorted; none if the dataset has no such split."""
        return sorted(self._with_path.get(split, ()))

    def frame_count(self, video_id: str) -> int:
        return self._spans[video_id][2]

    def hashes(self, video_id: str) -> np.ndarray:
        return kept_frame_hashes(self._rows(video_id))

    def tour(self, video_id: str) -> Tour:
        if video_id not in self._recent:
            self._recent[video_id] = Tour.from_table(self._rows(video_id))
            if len(self._recent) > CACHED_TOURS:
                self._recent.popitem(last=False)
        self._recent.move_to_end(video_id)
        return self._recent[video_id]

    def _rows(self, video_id: str) -> pa.Table:
        split, start, length = self._spans[video_id]
        return self._frames[split].data.fast_slice(start, length)


def _runs(column: pa.ChunkedArray) -> Iterator[tuple[str, int, int]]:
    """Yield (value, start, length) for each run of equal values, wherever the chunks happen to end."""
    pieces = (
        (value, end - begin)
        for chunk in map(pc.run_end_encode, column.chunks)
        for value, (begin, end) in zip(
            chunk.values.to_pylist(), pairwise([0, *chunk.run_ends.to_pylist()]), strict=True
        )
    )
    start = 0
    for value, run in groupby(pieces, key=lambda piece: piece[0]):
        length = sum(length for _, length in run)
        yield value, start, length
        start += length


def _holds_path(places: pa.Table) -> bool:
    stretch_ids = places["stretch_id"].to_numpy()
    return any(stretch_ids[a[0]] == stretch_ids[b[0]] for a, b in pairwise(visit_rows(places)))
