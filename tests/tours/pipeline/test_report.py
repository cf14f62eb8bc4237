import base64
import io
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
from PIL import Image

from lilymix.tours.motion.geometry import Lens
from lilymix.tours.pipeline.pairs import draw_pairs
from lilymix.tours.pipeline.report import THUMBNAIL_BYTES, describe_video, draw_timeline, format_time
from lilymix.tours.pipeline.sketch import sketch_walk
from lilymix.tours.pipeline.totals import Totals
from lilymix.tours.video.sources import TourSource
from tests.support.frames import frames_table


def test_the_timeline_shows_rooms_drops_edits_and_unknown_turns():
    frames = frames_table(
        ["kitchen", "kitchen", None, "office", "kitchen"],
        [0, 30, 60, 60, 80],
        stretch_id=[0, 0, 0, 1, 1],
        heading_source=["tracking", "tracking", "model", "unknown", "tracking"],
    )
    timeline = draw_timeline(frames, 100)
    assert timeline.rooms == {"kitchen": "M0 0h2v1h-2zM4 0h1v1h-1z", "office": "M3 0h1v1h-1z"}
    assert timeline.reasons == {"person": "M2 0h1v1h-1z"}
    assert timeline.cuts == "M3 0v100"
    assert timeline.heading == "M0.5 80h0L1.5 50L2.5 20M3.5 20h0L4.5 0"


def test_a_long_video_is_drawn_with_a_fixed_number_of_columns():
    timeline = draw_timeline(frames_table(["kitchen"] * 150 + ["office"] * 50), 4)
    assert timeline.rooms == {"kitchen": "M0 0h3v1h-3z", "office": "M3 0h1v1h-1z"}


def page_of(frames, video_count=1):
    """Each row's thumbnail is as many pixels wide as its number, from 1."""
    thumbnails = [io.BytesIO() for _ in range(len(frames))]
    for width, file in enumerate(thumbnails, start=1):
        Image.new("RGB", (width, 4)).save(file, "JPEG")
    jpegs = pa.array([file.getvalue() for file in thumbnails])
    video = SimpleNamespace(source=TourSource("a", Path("a.mp4")), thumbnails=lambda: jpegs, lens=lambda: Lens(70))
    return describe_video(video, "train", frames, draw_pairs(frames, (), 0), Totals(), video_count)


def pictured(path):
    pictures = (base64.b64decode(moment.thumbnail.partition(",")[2]) for moment in path.moments if moment.thumbnail)
    return [Image.open(io.BytesIO(picture)).width - 1 for picture in pictures]


def test_no_dropped_frame_is_pictured_nor_one_next_to_a_person():
    page = page_of(
        frames_table(["kitchen", None, None, None, "office"], drop_reason=[None, "person", "outdoor", "title", None])
    )
    assert pictured(page.longest) == [4]
    assert page.dropped == {"person": 1, "outdoor": 2, "title": 3}


def test_a_path_shows_its_first_and_last_frames_and_each_clause_beside_its_own():
    path = page_of(frames_table(["kitchen"] * 12, [0] * 5 + [90] * 7)).longest
    assert pictured(path) == [moment.time for moment in path.moments]
    assert (path.moments[0].time, path.moments[-1].time) == (0, 11)
    assert " ".join(moment.words for moment in path.moments if moment.words) == path.instruction
    assert [moment.time for moment in path.moments if "right" in moment.words] == [4]


def test_a_video_whose_thumbnails_exceed_its_share_shows_a_path_as_text():
    frames = frames_table(["kitchen", "office", "bedroom", "bathroom"])
    fitting, too_large = (page_of(frames, THUMBNAIL_BYTES // share).longest for share in (20_000, 100))
    assert pictured(fitting) == [0, 1, 2, 3]
    assert too_large.instruction and not pictured(too_large)


def test_the_sketch_follows_the_way_walked_and_not_the_way_looked():
    (pair,) = draw_pairs(frames_table(["kitchen"] * 5 + ["office"] * 4, [0] * 9, bearing=[0] * 5 + [45] * 4), (), 0)
    sketch = sketch_walk(pair.tour, pair.trajectory)
    assert (sketch.end[0] - sketch.start[0], sketch.start[1] - sketch.end[1]) == pytest.approx((31, 74), abs=1)


def test_times_are_shown_as_a_player_shows_them():
    assert [format_time(seconds) for seconds in (7.9, 61, 3725)] == ["0:07", "1:01", "1:02:05"]
