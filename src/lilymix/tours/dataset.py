"""Read a stored youtube-vln dataset one video at a time, for training."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.errors import LilymixError
from lilymix.hub.stored import open_dataset
from lilymix.textfiles import StrPath
from lilymix.tours.schema import DESCRIBER, KIND, ROOM_NODE, cast_to_features
from lilymix.tours.templates import TemplateBank
from lilymix.tours.tour import Tour, Visit, has_path
from lilymix.tours.trajectories import walk_rows
from lilymix.tours.video.hashes import kept_frame_hashes

CACHED_TOURS = 128


@dataclass(frozen=True)
class Walk:
    """A row of the `pairs` config, with the footage that its instruction describes."""

    pair: Mapping[str, Any]  # all columns but `node_features`
    frames: pa.Table  # rows of the `frames` config, dropped ones too: from entering the first room to the stop

    @property
    def video_id(self) -> str:
        return self.pair["video_id"]

    @property
    def instruction(self) -> str:
        return self.pair["instruction"]


class TourDataset:
    """The frames of a youtube-vln folder or Hub dataset, memory-mapped, with the vocabularies and templates.

    ```python
    from lilymix import TourDataset

    dataset = TourDataset("youtube-vln")
    print([visit.room for visit in dataset.tour(dataset.video_ids("train")[0]).visits])
    for walk in dataset.walks("train"):
        print(walk.instruction, walk.frames["timestamp"], walk.frames["bearing"])
    ```
    """

    def __init__(self, source: StrPath) -> None:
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
        self._pairs = {split: stored.load("pairs", split) for split in stored.configs.get("pairs", ())}
        self._spans: dict[str, tuple[str, int, int]] = {}
        self._with_path: dict[str, list[str]] = {split: [] for split in self.splits}
        self._recent: OrderedDict[str, Tour] = OrderedDict()
        for split, frames in self._frames.items():
            end = 0
            for video in pc.value_counts(frames.data.table["video_id"]).to_pylist():  # in order of first appearance
                video_id, start, end = video["values"], end, end + video["counts"]
                rows = frames.data.fast_slice(start, end - start)
                if len(rows["video_id"].unique()) > 1:
                    raise LilymixError(
                        f"{source}: the frames of {video_id!r} are not stored together, so the dataset was reordered "
                        "after it was built. Build it again with `lilymix tours build`."
                    )
                self._spans[video_id] = (split, start, len(rows))
                if has_path(rows):
                    self._with_path[split].append(video_id)

    def video_ids(self, split: str) -> list[str]:
        """List the split's videos that hold a path, sorted; none if the dataset has no such split."""
        return sorted(self._with_path.get(split, ()))

    def frame_count(self, video_id: str) -> int:
        return self._spans[video_id][2]

    def hashes(self, video_id: str) -> np.ndarray:
        """The perceptual hashes of the video's kept frames; none if the dataset stores none."""
        return kept_frame_hashes(self._rows(video_id))

    def tour(self, video_id: str) -> Tour:
        if video_id not in self._recent:
            self._recent[video_id] = Tour.from_table(self._rows(video_id))
            if len(self._recent) > CACHED_TOURS:
                self._recent.popitem(last=False)
        self._recent.move_to_end(video_id)
        return self._recent[video_id]

    def walks(self, split: str) -> Iterator[Walk]:
        """The split's stored paths, in order; none if it has none."""
        for pair in self._pairs[split].remove_columns("node_features") if split in self._pairs else ():
            rows = walk_rows(self._visits_of(pair))
            yield Walk(pair, self._rows(pair["video_id"]).slice(rows.start, len(rows)))

    def described(self, video_id: str, visits: Sequence[Visit]) -> str | None:
        """The describer's instruction for this path, if `pairs` holds one."""
        return self._described.get((video_id, self.tour(video_id).timestamps[visits[0].key], len(visits)))

    @cached_property
    def _described(self) -> dict[tuple[str, float, int], str]:
        found = {}
        for pairs in self._pairs.values():
            if "instruction_source" in pairs.column_names:
                table = pairs.data.table.select(
                    ["video_id", "key_timestamps", "rooms", "instruction", "instruction_source"]
                )
                for row in table.filter(pc.field("instruction_source") == DESCRIBER).to_pylist():
                    found[row["video_id"], row["key_timestamps"][0], len(row["rooms"])] = row["instruction"]
        return found

    def _visits_of(self, pair: Mapping[str, Any]) -> list[Visit]:
        tour = self.tour(pair["video_id"])
        starts = [tour.timestamps[visit.frames[0]] for visit in tour.visits]
        times = (
            time for time, kind in zip(pair["key_timestamps"], pair["node_kinds"], strict=True) if kind == ROOM_NODE
        )
        return [tour.visits[max(bisect_right(starts, time) - 1, 0)] for time in times]

    def _rows(self, video_id: str) -> pa.Table:
        split, start, length = self._spans[video_id]
        return cast_to_features(self._frames[split].data.fast_slice(start, length))
