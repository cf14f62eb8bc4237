import base64
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa

from lilymix.tours.pipeline.pairs import pairs_table
from lilymix.tours.pipeline.report import THUMBNAIL_BYTES, describe_video, draw_timeline, format_time
from lilymix.tours.templates import default_templates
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


def test_no_dropped_frame_is_pictured_even_where_its_thumbnail_was_stored():
    frames = frames_table(["kitchen", None, None, None, "office"])
    reasons = pa.array([None, "person", "outdoor", "title", None])
    frames = frames.set_column(frames.column_names.index("drop_reason"), "drop_reason", reasons)
    thumbnails = {float(second): bytes([second]) for second in range(5)}
    video = SimpleNamespace(source=TourSource("a", Path("a.mp4")), thumbnails=lambda: thumbnails)
    page = describe_video(video, "train", frames, pairs_table(frames, default_templates(), 0), 1)
    shown = {base64.b64decode(uri.partition(",")[2])[0] for uri in page.thumbnails.values()}
    assert shown == {0, 4} and page.dropped == {"person": 1, "outdoor": 2, "title": 3}


def test_a_video_whose_thumbnails_exceed_its_share_shows_its_shortest_path_as_text():
    frames = frames_table(["kitchen", "office", "bedroom", "bathroom"])
    video = SimpleNamespace(source=None, thumbnails=lambda: {float(second): bytes(100) for second in range(4)})
    pairs = pairs_table(frames, default_templates(), 0)
    fitting, too_large = (describe_video(video, "train", frames, pairs, THUMBNAIL_BYTES // n) for n in (400, 100))
    assert ([len(path["rooms"]) for path in fitting.paths], len(fitting.thumbnails)) == ([4], 4)
    assert ([len(path["rooms"]) for path in too_large.paths], too_large.thumbnails) == ([3], {})
    assert {len(rooms) for rooms in pairs["rooms"].to_pylist()} == {3, 4}


def test_times_are_shown_as_a_player_shows_them():
    assert [format_time(seconds) for seconds in (7.9, 61, 3725)] == ["0:07", "1:01", "1:02:05"]
