"""Read a stored youtube-vln dataset one video at a time, for training."""

from collections import OrderedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.errors import LilymixError
from lilymix.hub.stored import open_dataset
from lilymix.textfiles import StrPath
from lilymix.tours.schema import KIND, cast_to_features
from lilymix.tours.templates import TemplateBank
from lilymix.tours.tour import Tour, has_path
from lilymix.tours.video.hashes import kept_frame_hashes

CACHED_TOURS = 128


class TourDataset:
    """The frames of a youtube-vln folder or Hub dataset, memory-mapped, with the vocabularies and templates.

    ```python
    from lilymix import TourDataset

    dataset = TourDataset("youtube-vln")
    print([visit.room for visit in dataset.tour(dataset.video_ids("train")[0]).visits])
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

    def _rows(self, video_id: str) -> pa.Table:
        split, start, length = self._spans[video_id]
        return cast_to_features(self._frames[split].data.fast_slice(start, length))
