"""Videos in, a youtube-vln folder and its report out."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from tqdm.auto import tqdm

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import CARD, OutputFolder, replace_file
from lilymix.hub.push import PushableFolder
from lilymix.hub.stored import open_dataset
from lilymix.processes import Processes
from lilymix.textfiles import StrPath
from lilymix.tours.language.describer import Describer
from lilymix.tours.pipeline import report
from lilymix.tours.pipeline.collection import SkippedVideo, TourCollection, label_tours
from lilymix.tours.pipeline.pairs import PAIRS_VERSION, to_table
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.store import StoredVideo, VideoStore
from lilymix.tours.pipeline.totals import Totals
from lilymix.tours.schema import FRAMES_FEATURES, KIND, PAIRS_FEATURES
from lilymix.tours.settings import TourSettings
from lilymix.tours.video.sources import find_sources

logger = logging.getLogger(__name__)

REPORT = "report.html"


@dataclass(frozen=True)
class BuiltTours(PushableFolder):
    path: Path
    totals: Totals
    skipped: tuple[SkippedVideo, ...]
    reused: int  # videos that an earlier run had finished
    illustrated_report: Path  # it shows the footage, so it lies outside the dataset

    @property
    def report(self) -> Path:
        return self.path / REPORT


def build_tours(
    sources: Iterable[StrPath] | StrPath,
    output_dir: StrPath = "youtube-vln",
    settings: TourSettings | None = None,
    describer: Describer | None = None,
) -> BuiltTours:
    """Build the dataset of exactly these sources: videos, folders of videos and folders of frames.

    ```python
    from lilymix import TourSettings, build_tours

    print(build_tours("videos", "tours", TourSettings(detector="none", action_model="inverse-action")).totals)
    ```

    Videos that an earlier run into `output_dir` finished are reused, and unreadable ones are skipped and listed.
    Under `accelerate launch`, every process calls it, and each labels a share of the videos.

    Args:
        describer: Words an instruction, in place of the model in `settings.describer`. It gets a PIL key frame for
            each room and the path's `Route`. A text that contradicts the route is replaced by our own, and counted.
    """
    if describer and settings and settings.describer:
        raise LilymixError("Give a describer function or the `describer` setting, not both.")
    processes = Processes()
    found = processes.on_main(lambda: find_sources(sources))
    # Each machine needs the models on its own disk, and they must be the same ones.
    by_process = processes.each(lambda: ResolvedSettings.from_settings(settings or TourSettings()))
    if len({resolved.labelling_digest() for resolved in by_process}) > 1:
        raise LilymixError("The processes have different settings or model revisions. Give each the same ones.")
    output = OutputFolder(output_dir, KIND, writes=(CARD, REPORT))
    with ExitStack() as lock:
        processes.on_main(lambda: lock.enter_context(output) and None)
        collection = label_tours(found, by_process[processes.rank], output.private, processes, describer)
        totals = processes.on_main(lambda: _publish(collection, output))
    return BuiltTours(output.path, totals, collection.skipped, collection.reused, output.private / REPORT)


def _publish(collection: TourCollection, output: OutputFolder) -> Totals:
    resolved = collection.resolved
    fingerprint = digest(
        [(video.source.video_id, video.source.name, video.file.name) for video in collection.videos],
        [(video.source.name, video.cause) for video in collection.skipped],
        resolved.public_settings(),
        resolved.templates,
        collection.described,
        PAIRS_VERSION,
        output.name,
    )
    illustrated = output.private / REPORT
    if output.is_current(fingerprint) and illustrated.exists():
        return Totals(**open_dataset(output.path, KIND).metadata["totals"])

    for name, original in collection.moved_from_test.items():
        logger.warning("%s is not put in the test split, as it shows the same footage as %s.", name, original)
    for video in collection.videos:
        if (lens := video.lens()).fisheye:
            message = "%s was filmed through a fisheye lens of about %.0f degrees, for which its turns are corrected."
            logger.warning(message, video.source.path, lens.field_of_view)
    writer, splits, totals, pages = DatasetWriter(output), collection.splits(), Totals(), []

    def pairs_of(split: str) -> Iterator[pa.Table]:
        for video in tqdm(splits[split], desc=f"Writing the {split} pairs", unit=" videos", delay=2):
            frames = video.frames()
            rows = to_table(pairs := collection.pairs(frames))
            totals.add(counted := Totals.of_video(frames, rows, (pair.rejection for pair in pairs)))
            pages.append(report.describe_video(video, split, frames, pairs, counted, len(collection.videos)))
            if pairs:
                yield rows

    for split in splits:
        writer.add_tables("pairs", split, PAIRS_FEATURES, pairs_of(split))
    for split, videos in splits.items():
        writer.add_tables("frames", split, FRAMES_FEATURES, map(StoredVideo.frames, videos))
    # A link that led any further would spell out a local path.
    link = f"../{output.private.name}/{REPORT}" if output.private.parent == output.path.resolve().parent else None
    render = partial(report.render, output.name, collection, totals, pages, report.sample_paths(collection, pages))
    (output.stage / REPORT).write_text(render(illustrated=False, link=link), encoding="utf-8")
    illustrated.unlink(missing_ok=True)
    writer.commit(_metadata(collection, totals, pages), _record(collection, totals), "pairs", fingerprint)
    replace_file(illustrated, render(illustrated=True))
    VideoStore(output.private).remove_superseded(collection.videos)
    return totals


def _metadata(collection: TourCollection, totals: Totals, pages: list[report.VideoPage]) -> dict[str, Any]:
    resolved = collection.resolved
    return {
        "encoder": resolved.encoder.name,
        "feature_size": len(collection.videos[0].frames()["features"][0]),
        "rooms": resolved.rooms.labels,
        "objects": resolved.objects.labels,
        "settings": resolved.public_settings(),
        "revisions": dict(sorted(resolved.revisions.items())),
        "totals": vars(totals),
        "videos": [page.totals.video_record(page.video.source.video_id, page.split) for page in pages],
        "skipped": [{"video_id": video.source.video_id, "cause": video.cause} for video in collection.skipped],
        "templates": resolved.templates,
    }


def _record(collection: TourCollection, totals: Totals) -> RunRecord:
    resolved, defaults = collection.resolved, asdict(TourSettings())
    settings = resolved.public_settings()
    models = {
        name: f"{settings[name] or 'the default'}, revision {revision}"
        for name, revision in sorted(resolved.revisions.items())
    }
    results = {
        "frames kept": f"{totals.kept} of {totals.frames}",
        "frames by room": totals.rooms,
        "frames by drop reason": totals.drop_reasons,
        "steps by action": totals.actions,
        "steps by source": totals.action_sources,
        "instructions by source": totals.instruction_sources if collection.described else None,
        "the describer's texts that were rejected": totals.rejections,
        "videos kept out of test as copies of training footage": len(collection.moved_from_test),
    }
    return RunRecord(
        data={"videos": totals.videos, "duration": report.format_time(totals.frames / resolved.settings.fps), **models},
        settings={name: value for name, value in settings.items() if value != defaults[name]},
        results={name: value for name, value in results.items() if value},
        notes=[f"There is no pairs config. {why}"] if (why := totals.why_no_path()) else [],
    )
