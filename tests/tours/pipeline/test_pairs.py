import re
from itertools import groupby

import numpy as np
import pyarrow as pa

from lilymix.tours.pipeline.pairs import pairs_table
from lilymix.tours.schema import PAIRS_FEATURES
from tests.support.frames import ROOMS, frames_table, make_frames


def test_a_row_agrees_with_the_frames_that_it_names():
    frames = make_frames(rooms=ROOMS)
    by_time = {row["timestamp"]: row for row in frames.to_pylist()}
    pairs = pairs_table(frames, (), seed=0)
    assert pairs.schema == PAIRS_FEATURES.arrow_schema
    assert pairs.num_rows > 2
    for row in pairs.to_pylist():
        keys = [by_time[time] for time in row["key_timestamps"]]
        room_keys = [key for key, kind in zip(keys, row["node_kinds"], strict=True) if kind == "room"]
        assert row["rooms"] == [key["room"] for key in room_keys]
        assert row["rooms"] == [room for room, _ in groupby(re.findall("|".join(ROOMS), row["instruction"]))]
        assert all(row["start"] <= time <= row["end"] for times in row["node_timestamps"] for time in times)
        assert row["key_headings"] == [key["heading"] for key in keys]
        np.testing.assert_array_equal(row["node_features"], [key["features"] for key in keys])
        for key in room_keys:
            assert key["entropy"] == min(f["entropy"] for f in by_time.values() if f["visit_id"] == key["visit_id"])
        for key, times in zip(keys, row["node_timestamps"], strict=True):
            assert key["timestamp"] in times
            assert {by_time[time]["visit_id"] for time in times} == {key["visit_id"]}
        assert row["actions"] == [{0: 0, -90: 1, 90: 2}[angle] for angle in row["turn_angles"]]
        assert row["action_sources"] == ["tracking"] * (len(row["rooms"]) - 1)


def test_the_longest_paths_of_each_stretch_are_there_and_none_crosses_an_edit():
    rooms = [*ROOMS, "kitchen", "office", "bedroom"]
    frames = frames_table(np.repeat(rooms, 3).tolist(), stretch_id=[0] * 24 + [1] * 6 + [2] * 3)
    for seed in range(5):
        paths = [(row["stretch_id"], *row["rooms"]) for row in pairs_table(frames, (), seed).to_pylist()]
        assert paths[:3] == [(0, *ROOMS[:7]), (0, *ROOMS[1:]), (1, "kitchen", "office")]
        assert len(set(paths)) == len(paths) > 3
        assert all(stretch == 0 and " ".join(path) in " ".join(ROOMS) for stretch, *path in paths[3:])


def test_an_unknown_turn_is_null_and_never_stated():
    frames = frames_table(["kitchen"] * 3 + ["office"] * 3, [0, 0, 90, 90, 90, 90], heading_source=["unknown"] * 6)
    for seed in range(20):
        (row,) = pairs_table(frames, (), seed).to_pylist()
        assert (row["actions"], row["turn_angles"], row["action_sources"]) == ([None], [None], ["unknown"])
        assert not re.search("left|right|straight|forward|turn", row["instruction"].lower())


def test_the_rows_depend_on_the_seed_and_not_on_how_the_frames_are_chunked():
    frames = make_frames()
    pairs = pairs_table(frames, (), seed=0)
    assert pairs_table(pa.Table.from_batches(frames.to_batches(max_chunksize=7)), (), seed=0) == pairs
    assert pairs_table(frames, (), seed=1) != pairs


def test_a_video_without_a_walk_gives_no_rows():
    for rooms in ([], [None, None], ["kitchen", None, "kitchen"]):
        assert pairs_table(frames_table(rooms), (), seed=0) == PAIRS_FEATURES.arrow_schema.empty_table()
