"""Have the describer word every path, spread over the processes. A model's texts are kept, video by video."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tqdm.auto import tqdm

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.processes import Processes
from lilymix.tours.language.describer import REQUEST, Describer, ModelDescriber
from lilymix.tours.pipeline.frames_table import open_thumbnail
from lilymix.tours.pipeline.pairs import PAIRS_VERSION, draw_pairs
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.store import StoredVideo


def describe_videos(
    videos: Sequence[StoredVideo],
    resolved: ResolvedSettings,
    folder: Path,
    processes: Processes,
    function: Describer | None = None,
) -> dict[str, list[str]]:
    """By video id, the unchecked text for each of its pairs; nothing without a describer."""
    if function is not None:  # nothing tells whether a function has changed, so it is always asked again
        share = tqdm(
            videos[processes.rank :: processes.count], "Describing", disable=None if processes.is_main else True
        )
        parts = processes.each(lambda: {video.source.video_id: _describe(video, resolved, function) for video in share})
        return {video_id: texts for part in parts for video_id, texts in part.items()}
    if not (source := resolved.settings.describer):
        return {}
    inputs = resolved.revisions["describer"], REQUEST, PAIRS_VERSION, resolved.templates, resolved.settings.seed
    files = {folder / "described" / f"{v.file.stem}-{digest(v.source.video_id, inputs)}.json": v for v in videos}
    model = cache(lambda: ModelDescriber(source, processes.device))
    processes.write_missing(
        files, lambda video: json.dumps(_describe(video, resolved, lambda *given: model()(*given))), "Describing"
    )
    return {video.source.video_id: json.loads(file.read_text("utf-8")) for file, video in files.items()}


def _describe(video: StoredVideo, resolved: ResolvedSettings, describer: Describer) -> list[str]:
    thumbnails, texts = video.thumbnails(), []
    for pair in draw_pairs(video.frames(), resolved.templates, resolved.settings.seed):
        images = [open_thumbnail(thumbnails[visit.key].as_py()) for visit in pair.trajectory.visits]
        if not isinstance(text := describer(images, pair.trajectory.route), str):
            raise LilymixError(
                f"The describer returned a {type(text).__name__}. It must return the instruction as a str."
            )
        texts.append(" ".join(text.split()))
    return texts
