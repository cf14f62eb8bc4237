"""`tours export`: frames, instructions and next actions, for a vision-language model."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal

from tqdm.auto import tqdm

from lilymix.errors import LilymixError, format_list
from lilymix.fingerprints import digest
from lilymix.hub.cards import RunRecord, render_card
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import CARD, OutputFolder
from lilymix.hub.push import PushableFolder
from lilymix.options import option
from lilymix.sharing import check_shared, shared_map
from lilymix.textfiles import StrPath, check_names
from lilymix.tours.dataset import TourDataset
from lilymix.tours.exports.episodes import video_episodes
from lilymix.tours.exports.frames import FrameJob, write_frames
from lilymix.tours.exports.messages import MESSAGES_FEATURES, message_tables
from lilymix.tours.exports.navila import ANNOTATIONS, write_navila
from lilymix.tours.schema import UNKNOWN
from lilymix.tours.video.sources import find_sources

logger = logging.getLogger(__name__)

KIND = "tour-steps"


@dataclass
class TourExportSettings:
    """What `export_tours` writes.

    ```python
    from lilymix import TourExportSettings

    settings = TourExportSettings(format="navila", image_size=384)
    ```
    """

    format: Literal["messages", "navila"] = option("messages", "A `datasets` folder in chat form, or NaVILA's files.")
    history: int = option(3, "How many earlier frames an example of `messages` has. NaVILA's loader picks its own.")
    image_size: int = option(512, "Shrink a frame's longer side to at most this many pixels.")
    skip_missing: bool = option(False, "Leave out videos that are missing or have changed, instead of stopping.")
    num_proc: int | None = option(
        None, "How many processes to use. By default one for each core, when there is enough work."
    )

    def __post_init__(self) -> None:
        check_names([self.format], ("messages", "navila"), "format", "tours export")
        for name, least in ("history", 0), ("image_size", 64), ("num_proc", 1):
            if (value := getattr(self, name)) is not None and value < least:
                raise LilymixError(f"--{name} is {value}. It must be at least {least}.")


@dataclass(frozen=True)
class TourExport(PushableFolder):
    path: Path
    actions: dict[str, Counter[str]]  # examples by split and action
    unknown: int  # steps that were left out, since no frame looks their way
    skipped: dict[str, str]  # the cause, by video id


def export_tours(
    dataset: StrPath,
    videos: Iterable[StrPath] | StrPath,
    output_dir: StrPath,
    settings: TourExportSettings | None = None,
) -> TourExport:
    """Write an example for each step of the dataset's paths: the instruction, the frames so far, and the next action.

    ```python
    from lilymix import export_tours

    print(export_tours("youtube-vln", "sources/tours", "steps").actions)
    ```

    No frame is written that the build dropped, or that lies next to one with a person. An interrupted export resumes.

    Args:
        videos: Where the dataset's videos are. Copies in another size or codec will do.
    """
    tours, settings = TourDataset(dataset), settings or TourExportSettings()
    sources, built = {source.video_id: source for source in find_sources(videos)}, tours.metadata["settings"]
    writes = (CARD, *ANNOTATIONS.values()) if settings.format == "navila" else (CARD,)
    with OutputFolder(output_dir, KIND, writes, [dataset]) as output:
        work, jobs, skipped = output.private / "frames", {}, {}
        steps: dict[str, tuple[str, Counter[str | None]]] = {}
        for video in video_episodes(tours):
            if source := sources.get(video.video_id):
                steps[video.video_id] = video.split, video.count_actions()
                name = digest(video, source.content_sample(), built, settings.image_size)
                jobs[video.video_id] = FrameJob(source, frozenset(video.rows), video.hashes, work / name)
            else:
                skipped[video.video_id] = f"{video.video_id} is not among the videos."
        _check(tours, bool(jobs), skipped, settings)
        fingerprint = digest(tours.digest, [job.folder.name for job in jobs.values()], replace(settings, num_proc=None))
        if output.is_current(fingerprint):
            result = _count(output.path, steps, skipped)
        else:
            write = partial(write_frames, built["fps"], built["folder_fps"], settings.image_size)
            check_shared([output.private, *(file for job in jobs.values() for file in job.source.files())])
            # The longest go first, so that no process is left alone with one at the end.
            order = sorted(jobs, key=lambda name: -max(jobs[name].rows))
            done = shared_map(
                write, [jobs[name] for name in order], settings.num_proc, "Decoding", "videos", lambda _: 1
            )
            causes = dict(zip(order, done, strict=True))
            changed = {name: cause for name in jobs if (cause := causes[name])}
            _check(tours, len(jobs) > len(changed), changed, settings)
            result = _count(output.path, steps, skipped | changed)
            folders = {name: job.folder for name, job in jobs.items() if name not in changed}
            # Only decoding tells that a video has changed, so an export that left one out is never taken as current.
            _write(output, tours, folders, settings, result, None if changed else fingerprint)
        shutil.rmtree(work, ignore_errors=True)
    return result


def _check(tours: TourDataset, has_videos: bool, skipped: Mapping[str, str], settings: TourExportSettings) -> None:
    causes = format_list([cause.rstrip(".") for cause in skipped.values()], 20)
    if skipped and not (has_videos and settings.skip_missing):
        way_out = ", or leave them out with --skip_missing" if has_videos else ""
        raise LilymixError(f"{causes}. Give the videos that {tours.name} was built from{way_out}.")
    if skipped:
        logger.warning("Left out: %s.", causes)
    if not has_videos:
        raise LilymixError(f"{tours.name} has no step to learn from. {_why_no_step(tours)}")


def _why_no_step(tours: TourDataset) -> str:
    tracks = [tours.tour(video_id).track for split in tours.splits for video_id in tours.video_ids(split)]
    if not tracks:
        return "It has no path, and its report says why. Build it from footage in which the camera walks indoors."
    if all((track.motions == UNKNOWN).all() for track in tracks):
        return "Its frames have no direction of travel, so build it again with `lilymix tours build`."
    return "On none of its paths does the camera walk the way that it looks. Add footage of a walk forward."


def _count(path: Path, steps: Mapping[str, tuple[str, Counter[str | None]]], skipped: dict[str, str]) -> TourExport:
    actions: dict[str, Counter[str]] = {}
    unknown = 0
    for video_id, (split, counts) in steps.items():
        if video_id not in skipped:
            actions.setdefault(split, Counter()).update({name: count for name, count in counts.items() if name})
            unknown += counts[None]
    return TourExport(path, actions, unknown, skipped)


def _write(
    output: OutputFolder,
    tours: TourDataset,
    frames: Mapping[str, Path],
    settings: TourExportSettings,
    result: TourExport,
    fingerprint: str | None,
) -> None:
    built, writer = tours.metadata["settings"], DatasetWriter(output)
    found = (video for video in video_episodes(tours) if video.video_id in frames)
    for split, videos in groupby(tqdm(found, "Writing", len(frames), disable=None), lambda video: video.split):
        with_frames = ((video, frames[video.video_id]) for video in videos)
        if settings.format == "navila":
            write_navila(split, with_frames, output.stage)
        else:
            tables = (table for pair in with_frames for table in message_tables(*pair, settings.history, built["fps"]))
            writer.add_tables("default", split, MESSAGES_FEATURES, tables)
    run = RunRecord(
        {"dataset": tours.name, "videos": len(frames), "person detector": built["detector"]},
        {"format": settings.format, "image_size": settings.image_size},
        {f"{split} examples": dict(counts.most_common()) for split, counts in result.actions.items()},
        [f"Videos that were missing or had changed: {format_list(result.skipped, 20)}."] if result.skipped else [],
    )
    if settings.format == "navila":
        (output.stage / CARD).write_text(render_card(KIND, output.name, run), encoding="utf-8")
        output.commit(fingerprint)
    else:
        writer.commit({"history": settings.history}, run, fingerprint=fingerprint)
