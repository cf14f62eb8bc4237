import pickle

import numpy as np
import pyarrow as pa
import pytest

from lilymix.tours import dataset as dataset_module
from lilymix.tours.dataset import TourDataset
from lilymix.tours.schema import ADDED_COLUMNS, cast_to_features
from lilymix.tours.tour import Tour
from tests.support.frames import ROOMS, frames_table, make_frames, write_tables

LONG = make_frames("long", rooms=ROOMS * 40)  # more rows than one Arrow batch holds
TRAIN = [
    make_frames("b"),
    frames_table(["kitchen"] * 3, video_id="one room"),
    LONG,
    frames_table(["kitchen", "office"], video_id="cut", stretch_id=[0, 1]),
    frames_table([None, "kitchen", None, "office"], video_id="a"),
]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return TourDataset(write_tables(tmp_path_factory.mktemp("tours") / "youtube-vln", TRAIN, [make_frames("held out")]))


def test_it_lists_the_videos_that_hold_a_path(dataset):
    assert dataset.video_ids("train") == ["a", "b", "long"]
    assert dataset.video_ids("test") == ["held out"]
    assert dataset.video_ids("validation") == []
    assert (dataset.name, dataset.encoder, dataset.feature_size, dataset.rooms) == (
        "youtube-vln",
        "synthetic",
        16,
        ROOMS,
    )


def test_a_tour_comes_back_as_it_was_stored_also_in_a_worker(dataset, monkeypatch):
    monkeypatch.setattr(dataset_module, "CACHED_TOURS", 2)
    for reader in (pickle.loads(pickle.dumps(dataset)), dataset):
        for table in TRAIN * 2:
            stored = Tour.from_table(table)
            tour = reader.tour(stored.video_id)
            assert tour.visits == stored.visits
            np.testing.assert_array_equal(tour.features, stored.features)
            np.testing.assert_array_equal(tour.headings, stored.headings)
    assert len(dataset._recent) == 2


def test_features_keep_their_rows_when_dropped_frames_have_none(dataset):
    np.testing.assert_array_equal(dataset.tour("a").features[[1, 3]], TRAIN[-1]["features"].drop_null().to_pylist())


def test_a_column_that_a_dataset_lacks_reads_as_null(tmp_path):
    frames = make_frames("old")
    older = TourDataset(
        write_tables(tmp_path / "older", [frames.drop_columns(list({*ADDED_COLUMNS} & {*frames.column_names}))])
    )
    visits = older.tour("old").visits
    assert [(v.room, v.frames, v.key) for v in visits] == [
        (v.room, v.frames, v.key) for v in Tour.from_table(frames).visits
    ]
    assert {(visit.arrival.course, visit.landmarks) for visit in visits} == {(None, ())}
    assert (older.hashes("old").whole.shape, older.hashes("old").whole.dtype) == ((0,), np.uint64)
    filled = cast_to_features(frames.select(["video_id"]))
    assert filled.schema == frames.schema and {column.null_count for column in filled.columns[1:]} == {len(frames)}


def test_scattered_rows_are_read_in_their_videos_order(tmp_path):
    frames = frames_table(["office"] * 30, video_id="a")
    folder = write_tables(
        tmp_path / "scattered",
        [pa.concat_tables([frames[:20], frames_table(["hallway"] * 5, video_id="b"), frames[20:]])],
    )
    assert TourDataset(folder).tour("a").timestamps.tolist() == frames["timestamp"].to_pylist()
