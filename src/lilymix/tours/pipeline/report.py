"""What report.html shows: a sample of paths to check, and for each video a timeline and its longest path."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from lilymix.fingerprints import digest
from lilymix.reports import render_report
from lilymix.tours.labels.filters import DROP_REASONS
from lilymix.tours.motion.geometry import Lens
from lilymix.tours.pipeline.collection import TourCollection
from lilymix.tours.pipeline.pairs import Pair
from lilymix.tours.pipeline.path_view import PathView, pictured_rows, view_path
from lilymix.tours.pipeline.store import StoredVideo
from lilymix.tours.pipeline.totals import Totals
from lilymix.tours.schema import UNKNOWN, UNNAMED

# Shared among all videos, so that a browser still opens the report of thousands.
THUMBNAIL_BYTES = 36_000_000
TIMELINE_COLUMNS = 400_000
SAMPLE_PATHS = 20
_TYPICAL_THUMBNAIL_BYTES = 3500

_ROOM_COLOURS = (
    "#4e79a7", "#f28e2b", "#ffbe7d", "#e15759", "#59a14f", "#b07aa1", "#9c755f", "#edc948", "#8cd17d", "#76b7b2",
    "#ff9da7", "#a0cbe8", "#b6992d", "#d37295", "#499894", "#d4a6c8",
)  # fmt: skip
_REASON_COLOURS = dict(zip(DROP_REASONS, ("#111111", "#7b3fb5", "#9aa3b0", "#1b8a3a", "#d11a2a"), strict=True))


@dataclass(frozen=True)
class Timeline:
    """SVG path data in a box `columns` wide, where a band is 1 high and the heading 100."""

    columns: int
    rooms: dict[str, str]
    reasons: dict[str, str]
    cuts: str
    heading: str
    heading_range: tuple[int, int]


@dataclass(frozen=True)
class VideoPage:
    video: StoredVideo
    split: str
    totals: Totals
    timeline: Timeline
    lens: Lens
    longest: PathView | None
    dropped: dict[str, float]  # by reason, the time of an example


def describe_video(
    video: StoredVideo, split: str, frames: pa.Table, pairs: Sequence[Pair], totals: Totals, video_count: int
) -> VideoPage:
    """`video_count` is the size of the build, which sets this video's share of thumbnails and timeline detail."""
    pictures = THUMBNAIL_BYTES // video_count // _TYPICAL_THUMBNAIL_BYTES
    # The longest path whose pictures fit the share, or else the shortest as text.
    by_length = sorted(pairs, key=lambda pair: len(pair.trajectory.rows))
    fitting = next((pair for pair in reversed(by_length) if len(pictured_rows(pair)) <= pictures), None)
    longest = view_path(fitting, video.thumbnails()) if fitting else view_path(by_length[0], None) if pairs else None

    drop_times = defaultdict(list)
    for row in frames.select(["drop_reason", "timestamp"]).drop_null().to_pylist():
        drop_times[row["drop_reason"]].append(row["timestamp"])
    dropped = {reason: times[len(times) // 2] for reason, times in drop_times.items()}
    timeline = draw_timeline(frames, min(max(TIMELINE_COLUMNS // video_count, 60), 1000))
    return VideoPage(video, split, totals, timeline, video.lens(), longest, dropped)


def sample_paths(collection: TourCollection, pages: Sequence[VideoPage]) -> list[PathView]:
    """Twenty paths at random, from as many videos as there are."""
    videos = sorted((page.video for page in pages if page.totals.pairs), key=lambda v: digest(v.source.video_id))
    by_video = [
        [(video, pair) for pair in sorted(collection.pairs(video.frames()), key=lambda pair: digest(pair.instruction))]
        for video in videos[:SAMPLE_PATHS]
    ]
    in_turn = (chosen for row in zip_longest(*by_video) for chosen in row if chosen)
    return [view_path(pair, video.thumbnails()) for video, pair in islice(in_turn, SAMPLE_PATHS)]


def draw_timeline(frames: pa.Table, most_columns: int) -> Timeline:
    """A long video is drawn by evenly spaced frames; every cut is still marked."""
    columns = min(len(frames), most_columns)
    rows = np.arange(columns) * len(frames) // columns
    shown = frames.select(["room", "drop_reason", "heading", "heading_source"]).take(rows).to_pydict()
    headings = np.array(shown["heading"])
    low, high = min(headings.min(), -20), max(headings.max(), 20)
    heights = np.rint(100 * (high - headings) / (high - low)).astype(int)
    # The line breaks where the turn is unknown, and "h0" leaves a dot for a frame with a break on both sides.
    line = "".join(
        f"M{column}.5 {height}h0" if column == 0 or source == UNKNOWN else f"L{column}.5 {height}"
        for column, (height, source) in enumerate(zip(heights, shown["heading_source"], strict=True))
    )
    cuts = np.unique((np.flatnonzero(np.diff(frames["stretch_id"].to_numpy())) + 1) * columns // len(frames))
    marks = "".join(f"M{column} 0v100" for column in cuts)
    return Timeline(
        columns, _bands(shown["room"]), _bands(shown["drop_reason"]), marks, line, (round(low), round(high))
    )


def render(
    name: str,
    collection: TourCollection,
    totals: Totals,
    videos: Sequence[VideoPage],
    sample: Sequence[PathView],
    **page: Any,
) -> str:
    """Unless `illustrated=True`, the page holds no footage and no folder's name; `link` leads to the one that does."""
    labels = collection.resolved.rooms.labels
    return render_report(
        "lilymix.tours.pipeline",
        "report.html.jinja",
        name=name,
        totals=totals,
        videos=sorted(videos, key=lambda page: page.video.source.video_id),
        sample=sample,
        skipped=collection.skipped,
        settings=collection.resolved.public_settings(),
        room_colours={label: _ROOM_COLOURS[index % len(_ROOM_COLOURS)] for index, label in enumerate(labels)}
        | {UNNAMED: "#c3c9d4"},
        reason_colours=_REASON_COLOURS,
        format_time=format_time,
        **page,
    )


def format_time(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes}:{second:02d}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02d}:{second:02d}"


def _bands(values: list[str | None]) -> dict[str, str]:
    """For each value, one path of the rectangles that its runs cover."""
    bands: dict[str, str] = defaultdict(str)
    start = 0
    for value, run in groupby(values):
        length = len(list(run))
        if value is not None:
            bands[value] += f"M{start} 0h{length}v1h-{length}z"
        start += length
    return dict(bands)
