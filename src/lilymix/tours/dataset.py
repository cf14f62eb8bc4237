"""Read a stored youtube-vln dataset one video at a time, for training."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any, cast

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.errors import LilymixError, first_line
from lilymix.fingerprints import digest
from lilymix.hub.loaded import Loaded, held_out_split, is_loaded, origin, refuse_divided, sequences, splits_of
from lilymix.hub.stored import open_dataset
from lilymix.hub.upload import PushResult
from lilymix.textfiles import StrPath
from lilymix.tours.loaded import cut_at_gaps, describe_frames, frame_rows, gaps
from lilymix.tours.schema import DESCRIBER, KIND, cast_to_features
from lilymix.tours.templates import TemplateBank
from lilymix.tours.tour import Tour, Visit, has_path
from lilymix.tours.video.hashes import VideoHashes, kept_frame_hashes

CACHED_TOURS = 128


@dataclass(frozen=True)
class Walk:
    """A row of the `pairs` config, with the footage that its instruction describes."""

    pair: Mapping[str, Any]  # all columns but `node_features`
    frames: pa.Table  # rows of the `frames` config, dropped ones too: from its `start` to its `end`

    @property
    def video_id(self) -> str:
        return self.pair["video_id"]

    @property
    def instruction(self) -> str:
        return self.pair["instruction"]


@dataclass(frozen=True)
class _Video:
    split: str
    rows: np.ndarray  # in time order
    after_gap: np.ndarray | None  # for each row, if a filter took out any frames


class TourDataset:
    """The frames of a youtube-vln folder or Hub dataset, memory-mapped, with the vocabularies and templates.

    ```python
    from lilymix import TourDataset

    dataset = TourDataset("youtube-vln")
    print([visit.room for visit in dataset.tour(dataset.video_ids("train")[0]).visits])
    for walk in dataset.walks("train"):
        print(walk.instruction, walk.frames["timestamp"], walk.frames["bearing"])
    ```

    It also takes what `load_dataset` returns for the `frames` config. Those rows come without `pairs`, and `notes`
    says what else is unknown or broken in them.
    """

    def __init__(self, source: "StrPath | Loaded") -> None:
        self._stored = None if is_loaded(source) else open_dataset(cast(StrPath, source), KIND)
        self.notes: list[str] = []
        if stored := self._stored:
            self.name: str = stored.name
            self.digest: str = stored.digest
            self._frames = {
                split: frame_rows(stored.load("frames", split), self.name) for split in stored.configs["frames"]
            }
            self.metadata = stored.metadata
        else:
            given = splits_of(cast(Loaded, source))
            held_out = held_out_split(given, "test")
            splits = {"train": given["train"]} | ({} if held_out is None else {"test": held_out})
            self.name = origin(list(splits.values()))
            self.digest = digest({split: rows._fingerprint for split, rows in splits.items()})
            self._frames = {split: frame_rows(rows, self.name) for split, rows in splits.items()}
            self.metadata, self.notes = describe_frames(list(splits.values()), self._frames["train"], self.name)
        self.encoder: str | None = self.metadata["encoder"]
        self.feature_size: int = self.metadata["feature_size"]
        self.rooms: tuple[str, ...] = tuple(self.metadata["rooms"])
        self.objects: tuple[str, ...] = tuple(self.metadata["objects"])
        self.templates = TemplateBank(self.metadata["templates"])
        self.splits: tuple[str, ...] = tuple(self._frames)
        self._videos: dict[str, _Video] = {}
        self._with_path: dict[str, list[str]] = {split: [] for split in self.splits}
        self._recent: OrderedDict[str, Tour] = OrderedDict()
        recorded = {split: self._find_videos(split) for split in self.splits}
        refuse_divided(recorded.get("train", {}), recorded.get("test", {}), f"videos of {self.name}", "video_id")
        self.broken_videos = sum(video.after_gap is not None for video in self._videos.values())
        if broken := self.broken_videos:
            self.notes.append(
                f"{broken:,} videos of {self.name} have frames missing in the middle. Paths are drawn only from what "
                "is unbroken."
            )

    def push_to_hub(
        self, repo_id: str, private: bool = True, token: str | None = None, revision: str | None = None
    ) -> PushResult:
        """Publish the dataset with its card. A new repository is private unless `private=False`."""
        if self._stored is None:
            raise LilymixError("These tours are loaded rows. Push them with their own `push_to_hub(private=True)`.")
        return self._stored.push_to_hub(repo_id, private, token, revision)

    def video_ids(self, split: str) -> list[str]:
        """List the split's videos that hold a path, sorted; none if the dataset has no such split."""
        return sorted(self._with_path.get(split, ()))

    def frame_count(self, video_id: str) -> int:
        return len(self._videos[video_id].rows)

    def hashes(self, video_id: str) -> VideoHashes:
        """The perceptual hashes of the video's kept frames; none if the dataset stores none."""
        return kept_frame_hashes(self._rows(video_id))

    def tour(self, video_id: str) -> Tour:
        if video_id not in self._recent:
            self._recent[video_id] = self._read_tour(self._rows(video_id))
            if len(self._recent) > CACHED_TOURS:
                self._recent.popitem(last=False)
        self._recent.move_to_end(video_id)
        return self._recent[video_id]

    def walks(self, split: str) -> Iterator[Walk]:
        """The split's stored paths, in order; none if it has none."""
        for pair in self._pairs[split].remove_columns("node_features") if split in self._pairs else ():
            rows = self._rows_of(pair)
            yield Walk(pair, self._rows(pair["video_id"]).slice(rows.start, len(rows)))

    def described(self, video_id: str, visits: Sequence[Visit]) -> str | None:
        """The describer's instruction for this path, if `pairs` holds one."""
        return self._described.get((video_id, self.tour(video_id).timestamps[visits[0].key], len(visits)))

    def _read_tour(self, frames: pa.Table) -> Tour:
        return Tour.from_table(frames)

    def _find_videos(self, split: str) -> dict[str, np.ndarray]:
        """Note the split's videos, and give their timestamps by their stored ids."""
        recorded = {}
        frames = self._frames[split]
        codes, names = frames.codes("video_id")
        timestamps = frames.numbers("timestamp")
        for rows in sequences(codes, timestamps, self.name):
            name = names[codes[rows[0]]]
            recorded[name] = timestamps[rows]
            namesakes = chain([name], (f"{name} ({number})" for number in count(2)))
            video_id = next(each for each in namesakes if each not in self._videos)
            after_gap = None if self._stored else gaps(timestamps[rows], self.metadata["fps"])
            self._videos[video_id] = _Video(split, rows, after_gap if np.any(after_gap) else None)
            if has_path(self._rows(video_id)):
                self._with_path[split].append(video_id)
        return recorded

    @cached_property
    def _pairs(self) -> dict[str, datasets.Dataset]:
        stored = self._stored
        return {split: stored.load("pairs", split) for split in stored.configs.get("pairs", ())} if stored else {}

    @cached_property
    def _described(self) -> dict[tuple[str, float, int], str]:
        found = {}
        has_describer = DESCRIBER in self.metadata.get("totals", {}).get("instruction_sources", ())
        for pairs in self._pairs.values() if has_describer else ():
            if "instruction_source" in pairs.column_names:
                table = pairs.data.table.select(
                    ["video_id", "key_timestamps", "rooms", "instruction", "instruction_source"]
                )
                for row in table.filter(pc.field("instruction_source") == DESCRIBER).to_pylist():
                    found[row["video_id"], row["key_timestamps"][0], len(row["rooms"])] = row["instruction"]
        return found

    def _rows_of(self, pair: Mapping[str, Any]) -> range:
        tour = self.tour(pair["video_id"])
        if pair.get("start") is not None:
            return range(bisect_left(tour.timestamps, pair["start"]), bisect_right(tour.timestamps, pair["end"]))
        # A path that was stored without these runs from the first sight of its first room until the last is reached.
        starts = [tour.timestamps[visit.frames[0]] for visit in tour.visits]
        first, last = (tour.visits[max(bisect_right(starts, pair["key_timestamps"][end]) - 1, 0)] for end in (0, -1))
        return range(first.frames[0], last.end + 1)

    def _rows(self, video_id: str) -> pa.Table:
        video = self._videos[video_id]
        try:
            frames = cast_to_features(self._frames[video.split].take(video.rows))
        except pa.ArrowException as error:
            raise LilymixError(f"A column of {self.name} has another type than it had: {first_line(error)}") from error
        if frames["video_id"][0].as_py() != video_id:
            frames = frames.set_column(0, "video_id", pa.repeat(video_id, len(frames)))
        return frames if video.after_gap is None else cut_at_gaps(frames, video.after_gap)
