import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from lilymix.tours.video.hashes import (
    NEAR_BITS,
    VideoHashes,
    crop_hashes,
    group_near_duplicates,
    kept_frame_hashes,
    perceptual_hash,
)
from tests.support.frames import frames_table

PICTURE = np.asarray(
    Image.fromarray(np.random.RandomState(0).randint(256, size=(9, 16, 3)).astype(np.uint8)).resize((320, 180))
)


def film(seed, length=300):
    return np.random.default_rng(seed).integers(2**64, size=length, dtype=np.uint64)


def encoded_again(hashes, seed=0):
    """One bit of each hash flips."""
    return hashes ^ np.uint64(1) << np.random.default_rng(seed).integers(64, size=len(hashes), dtype=np.uint64)


def groups(videos):
    return group_near_duplicates(list(map(VideoHashes, videos)))


def as_jpeg(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=20)
    return np.asarray(Image.open(file))


def test_the_hash_of_a_picture_stays_what_stored_datasets_hold():
    assert (perceptual_hash(PICTURE) ^ 0xA8440D745FDDA5F4).bit_count() <= 1  # one pattern is near zero


@pytest.mark.parametrize(
    "change",
    [as_jpeg, lambda picture: picture[::2, ::2], lambda picture: picture // 2 + 20],
    ids=["jpeg", "smaller", "dimmer"],
)
def test_a_copy_of_a_picture_has_a_near_hash(change):
    assert (perceptual_hash(change(PICTURE)) ^ perceptual_hash(PICTURE)).bit_count() <= NEAR_BITS / 2


def test_another_picture_has_a_far_hash_and_a_flat_one_has_none():
    assert (perceptual_hash(PICTURE[::-1]) ^ perceptual_hash(PICTURE)).bit_count() > 2 * NEAR_BITS
    assert perceptual_hash(PICTURE // 64) is None


def test_excerpts_and_new_edits_join_their_original():
    whole, other = film(0), film(1)
    edited = np.concatenate([whole[200:], film(2, 100), whole[:100]])
    videos = [whole[:40], other, whole[-40:], whole, edited, other[::5], film(3)]
    assert groups([encoded_again(video, seed) for seed, video in enumerate(videos)]) == [
        0,
        1,
        0,
        0,
        0,
        1,
        2,
    ]


def test_a_mirrored_copy_joins_its_original():
    pictures = np.random.default_rng(0).integers(256, size=(20, 36, 64, 3), dtype=np.uint8)
    videos = [pictures[:10], pictures[10:], np.ascontiguousarray(pictures[:10, :, ::-1])]
    hashes = [np.array([perceptual_hash(picture) for picture in video], np.uint64) for video in videos]
    assert groups(hashes) == [0, 1, 0]


@pytest.mark.parametrize(
    "margins",
    [(7, 7, 13), (16, 16, 29), (25, 25, 44), (0, 0, 40), (0, 0, 109), (0, 36, 0), (0, 14, 0), (20, 0, 0)],
    ids=str,
)
def test_a_cropped_copy_joins_its_original_whichever_comes_first(margins):
    def hashed(pictures):
        hashes = {
            "picture_hashes": [[perceptual_hash(picture)] for picture in pictures],
            "crop_hashes": list(map(crop_hashes, pictures)),
        }
        columns = {name: pa.array(values, pa.list_(pa.uint64())) for name, values in hashes.items()}
        return kept_frame_hashes(pa.table(columns | {"visit_id": [0] * len(pictures)}))

    patches = np.random.default_rng(0).integers(256, size=(60, 9, 16, 3), dtype=np.uint8)
    pictures = np.array([Image.fromarray(patch).resize((320, 180)) for patch in patches])
    top, bottom, left = margins
    original, other = hashed(pictures[:30]), hashed(pictures[30:])
    copy = hashed(pictures[:30, top : 180 - bottom, left : 320 - left])
    assert group_near_duplicates([original, other, copy]) == group_near_duplicates([copy, other, original]) == [0, 1, 0]


def test_a_channels_opening_does_not_join_its_tours():
    videos = [np.concatenate([film(0, 50), film(seed)]) for seed in range(1, 6)]
    assert groups([*videos, encoded_again(videos[2])]) == [0, 1, 2, 3, 4, 2]


def test_long_stills_at_both_ends_do_not_join_short_tours():
    opening, closing = (encoded_again(np.repeat(film(seed, 1), 25)) for seed in (8, 9))
    assert groups([np.concatenate([opening, film(seed, 30), closing]) for seed in range(3)]) == [0, 1, 2]


def test_a_compilation_does_not_hide_an_excerpt_from_its_original():
    whole = film(0)
    assert groups([whole, np.concatenate([film(1), whole[:40]]), whole[:40]]) == [0, 0, 0]


def test_dropped_frames_are_not_compared():
    hashes = [[1, 2], [3], [4], [5, 6]]
    assert kept_frame_hashes(frames_table([None, "kitchen", None, "office"], picture_hashes=hashes)).whole.tolist() == [
        3,
        5,
        6,
    ]


@pytest.mark.parametrize("count", range(4))
def test_videos_without_hashes_stay_apart(count):
    assert groups([film(0, 0)] * count) == list(range(count))
