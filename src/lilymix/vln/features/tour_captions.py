"""Tours in the text features of captioned views, so that a model can go from the one to the other."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from lilymix.fingerprints import digest
from lilymix.tours.dataset import TourDataset
from lilymix.tours.tour import Tour
from lilymix.vln.features.captions import CaptionEncoder


class CaptionedTours(TourDataset):
    """The same tours, with the features of each frame's caption in place of those of its picture."""

    def __init__(self, tours: TourDataset, encoder: CaptionEncoder) -> None:
        vars(self).update(vars(tours))
        self._recent = OrderedDict()
        self._caption_encoder = encoder
        self.encoder = encoder.name
        self.feature_size = encoder.feature_size
        self.digest = digest(tours.digest, encoder.name)

    def _read_tour(self, frames: pa.Table) -> Tour:
        tour = super()._read_tour(frames)
        texts = frame_captions(tour, frames, self.rooms)
        return replace(tour, features=self._caption_encoder.embed(texts).astype(np.float16))


def frame_captions(tour: Tour, frames: pa.Table, rooms: Sequence[str]) -> list[str]:
    """The room that each frame shows most, its likeliest object and what the detector found in it."""
    shown = np.nan_to_num(tour.room_probs).argmax(axis=1)
    columns = zip(shown, frames["object"].to_pylist(), frames["detections"].to_pylist(), strict=True)
    return [
        " ".join([f"a {rooms[room]} with a", likeliest or "", *(found["name"] for found in detections or ())])
        for room, likeliest, detections in columns
    ]
