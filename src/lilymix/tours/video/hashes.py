"""Near-duplicate videos: the same footage encoded again, scaled, trimmed, cropped, mirrored or saved as frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lilymix.tours.schema import CROP_HASHES, HASHES

_SIDE = 32
_MIN_STD = 4.0  # grey levels; a flatter frame gets no hash
# The 64 lowest frequencies after the DC term, lowest first.
_DCT_TERMS = np.argsort(np.hypot(*np.indices((_SIDE, _SIDE))), axis=None, kind="stable")[1:65]
_HALF = np.uint64(32)
_CROPPED = np.uint64(2**31)
# Mirroring a picture changes the sign of each term with an odd horizontal frequency.
_MIRROR = np.uint64(int.from_bytes(np.packbits(_DCT_TERMS % 2).tobytes()))

# Two videos are near duplicates if 25% of the shorter one's hashes lie within 12 bits of one of the other's.
# No more is asked, because a trimmed copy is sampled at other instants.
NEAR_BITS = 12
_NEAR_CROP_BITS = 8  # each of the many crops is another chance of a false match
MIN_OVERLAP_RATIO = 0.25
_STILL_BITS = 2
_PROBES = 64
_NEIGHBOURS = 8
_SHARED_KEYS = 2
# The share that each crop takes off the top, the bottom and either side. A hash bears half the step between two crops.
CROPS = (
    *((step / 40,) * 3 for step in range(1, 7)),
    (0, 0, 0.125),  # from 16:9 to 4:3
    (0, 0, 0.342),  # from 16:9 to portrait
    (0.125, 0.125, 0),  # from 4:3 to 16:9
    *((0, step / 16, 0) for step in range(1, 5)),  # a logo or subtitles cut away
    *((step / 16, 0, 0) for step in range(1, 5)),
)


@dataclass(frozen=True)
class VideoHashes:
    """The uint64 hashes of a video's pictures in time order: of the `whole` pictures, and of each of their `crops`."""

    whole: np.ndarray
    crops: Sequence[np.ndarray] = ()

    def shows(self, copy: np.ndarray) -> bool:
        """Whether the whole pictures of another video are this one's, or a crop or a mirror image of them."""
        views = [(self.whole, NEAR_BITS), *((crop, _NEAR_CROP_BITS) for crop in self.crops)]
        return any(
            overlap_ratio(view, other, bits) >= MIN_OVERLAP_RATIO
            for view, bits in views
            if len(view) and len(copy)
            for other in (copy, copy ^ _MIRROR)
        )


def perceptual_hash(image: np.ndarray) -> int | None:
    """64 bits that hardly change with size, compression or brightness: the signs of the frame's coarse DCT."""
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    if cv2.meanStdDev(grey)[1].item() < _MIN_STD:
        return None
    return int.from_bytes(np.packbits(cv2.dct(grey.astype(np.float32)).ravel()[_DCT_TERMS] > 0).tobytes())


def crop_hashes(image: np.ndarray) -> list[int]:
    """The hash of each of the `CROPS` of a frame, or 0 for a flat one."""
    height, width = image.shape[:2]
    margins = (np.multiply(CROPS, (height, height, width)) + 0.5).astype(int)
    crops = (image[top : max(height - low, top + 1), side : max(width - side, side + 1)] for top, low, side in margins)
    return [perceptual_hash(crop) or 0 for crop in crops]


def kept_frame_hashes(frames: pa.Table) -> VideoHashes:
    """The hashes of a video's kept rows: titles and outdoor openings are shared by unrelated tours."""
    is_kept = frames["visit_id"].is_valid()
    whole, crops = (pc.list_flatten(frames[column].filter(is_kept)).to_numpy() for column in (HASHES, CROP_HASHES))
    return VideoHashes(whole, [crop[crop != 0] for crop in crops.reshape(-1, len(CROPS)).T])


def overlap_ratio(first: np.ndarray, second: np.ndarray, bits: int) -> float:
    """Of the video with fewer frames, the share that the other shows too, in any order. A still counts once."""
    fewer, more = min(
        (_without_repeats(first), second), (_without_repeats(second), first), key=lambda pair: len(pair[0])
    )
    probes = fewer[:: -(-len(fewer) // _PROBES)]
    return float(np.mean(np.bitwise_count(more ^ probes[:, None]).min(1) <= bits))


def group_near_duplicates(videos: Sequence[VideoHashes]) -> list[int]:
    """A group number for each video. Videos of the same footage share one."""
    if len(videos) < 2:
        return [0] * len(videos)
    pairs = [
        (a, b)
        for a, b in _candidate_pairs(videos)
        if videos[a].shows(videos[b].whole) or videos[b].shows(videos[a].whole)
    ]
    links = coo_array((np.ones(len(pairs)), np.array(pairs, np.int64).reshape(-1, 2).T), shape=(len(videos),) * 2)
    return connected_components(links, directed=False)[1].tolist()


def _without_repeats(hashes: np.ndarray) -> np.ndarray:
    return hashes[np.append(True, np.bitwise_count(hashes[1:] ^ hashes[:-1]) > _STILL_BITS)]


def _keys(hashes: np.ndarray) -> np.ndarray:
    """The coarser half of each hash, once. It is the same for a mirrored picture."""
    return np.unique(np.minimum(hashes, hashes ^ _MIRROR) >> _HALF)


def _entries(video: VideoHashes, number: int) -> np.ndarray:
    """Each of a video's keys in the upper half, then whether only a crop has it, then the video's number."""
    keys = _keys(np.concatenate([video.whole, *video.crops]))
    return keys << _HALF | _CROPPED * np.isin(keys, _keys(video.whole), invert=True) | np.uint64(number)


def _candidate_pairs(videos: Sequence[VideoHashes]) -> list[list[int]]:
    """Pairs in which some whole pictures of one have a key of the other. One sort finds them among thousands."""
    entries = np.concatenate([_entries(video, number) for number, video in enumerate(videos)])
    entries.sort()
    # Each is paired with its next few only, so that a logo in every video does not cost all pairs of videos.
    found = []
    for step in range(1, _NEIGHBOURS + 1):
        equal = np.flatnonzero((entries[step:] ^ entries[:-step]) >> _HALF == 0)
        equal = equal[entries[equal] & _CROPPED == 0]
        first, second = np.sort([entries[equal] % _CROPPED, entries[equal + step] % _CROPPED], axis=0)
        found.append(first << _HALF | second)
    pairs, counts = np.unique(np.concatenate(found), return_counts=True)
    return np.column_stack(np.divmod(pairs[counts >= _SHARED_KEYS], np.uint64(2**32))).tolist()
