"""What report.html shows of each video: a timeline, sample paths and when frames were dropped.

A dropped frame is never shown. The detector has not seen it, or has found a person in it.
"""

import base64
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from lilymix.reports import render_report
from lilymix.tours.labels.filters import DROP_REASONS
from lilymix.tours.pipeline.collection import TourCollection
from lilymix.tours.pipeline.store import StoredVideo
from lilymix.tours.pipeline.totals import Totals, action_name
from lilymix.tours.schema import ROOM_NODE, UNKNOWN
from lilymix.tours.video.sources import TourSource

# Shared among all videos, so that a browser still opens the report of thousands.
THUMBNAIL_BYTES = 36_000_000
TIMELINE_COLUMNS = 400_000
SAMPLE_PATHS = 3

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
    source: TourSource
    split: str
    totals: Totals
    timeline: Timeline
    paths: list[dict[str, Any]]  # rows of the pairs config, with the `times` of their room nodes
    thumbnails: dict[float, str]  # data URIs by time
    dropped: dict[str, float]  # by reason, the time of an example


def describe_video(video: StoredVideo, split: str, frames: pa.Table, pairs: pa.Table, video_count: int) -> VideoPage:
    """`video_count` is the size of the build, which sets this video's share of thumbnails and timeline detail."""
    rows = pairs.select(["instruction", "rooms", "actions", "turn_angles", "node_kinds", "key_timestamps"]).to_pylist()
    for row in rows:
        nodes = zip(row["key_timestamps"], row["node_kinds"], strict=True)
        row["times"] = [time for time, kind in nodes if kind == ROOM_NODE]
    # The three longest paths whose thumbnails fit are shown, or failing that the shortest, as text.
    images, allowance = video.thumbnails(), THUMBNAIL_BYTES // video_count
    paths: list[dict[str, Any]] = []
    for row in sorted(rows, key=lambda row: -len(row["rooms"])):
        if len(paths) < SAMPLE_PATHS and (size := sum(len(images[time]) for time in row["times"])) <= allowance:
            paths.append(row)
            allowance -= size
    shown = {time for row in paths for time in row["times"]}
    uris = {time: "data:image/webp;base64," + base64.b64encode(images[time]).decode() for time in shown}
    paths = paths or sorted(rows, key=lambda row: len(row["rooms"]))[:1]

    drop_times = defaultdict(list)
    for row in frames.select(["drop_reason", "timestamp"]).drop_null().to_pylist():
        drop_times[row["drop_reason"]].append(row["timestamp"])
    dropped = {reason: times[len(times) // 2] for reason, times in drop_times.items()}
    timeline = draw_timeline(frames, min(max(TIMELINE_COLUMNS // video_count, 60), 1000))
    return VideoPage(video.source, split, Totals.of_video(frames, pairs), timeline, paths, uris, dropped)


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


def render(name: str, collection: TourCollection, totals: Totals, videos: Sequence[VideoPage], **page: Any) -> str:
    """Unless `illustrated=True`, the page holds no footage and no folder's name; `link` leads to the one that does."""
    labels = collection.resolved.rooms.labels
    return render_report(
        "lilymix.tours.pipeline",
        "report.html.jinja",
        name=name,
        totals=totals,
        videos=sorted(videos, key=lambda video: video.source.video_id),
        skipped=collection.skipped,
        settings=collection.resolved.public_settings(),
        room_colours={label: _ROOM_COLOURS[index % len(_ROOM_COLOURS)] for index, label in enumerate(labels)},
        reason_colours=_REASON_COLOURS,
        format_time=format_time,
        describe_turn=_describe_turn,
        **page,
    )


def format_time(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes}:{second:02d}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02d}:{second:02d}"


def _describe_turn(action: int | None, angle: float | None) -> str:
    return f"{action_name(action)} {abs(angle):.0f}°" if action and angle is not None else action_name(action)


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
