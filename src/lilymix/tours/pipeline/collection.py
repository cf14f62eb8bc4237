"""Label every tour that is not finished yet, spread over the processes."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from tqdm.auto import tqdm

from lilymix.fingerprints import stable_seed
from lilymix.processes import Processes
from lilymix.tours.language.describer import Describer
from lilymix.tours.pipeline.describing import describe_videos
from lilymix.tours.pipeline.labelling import FrameLabeller, label_tour
from lilymix.tours.pipeline.pairs import Pair, draw_pairs
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.scan_workers import several_at_once
from lilymix.tours.pipeline.stages import STAGES
from lilymix.tours.pipeline.store import StoredVideo, VideoStore, no_readable_video_error
from lilymix.tours.tour import has_path
from lilymix.tours.video.decoding import UnreadableVideo, check_not_truncated
from lilymix.tours.video.duplicates import find_exact_duplicates
from lilymix.tours.video.hashes import group_near_duplicates
from lilymix.tours.video.sources import TourSource
from lilymix.workers import cores_per_process

logger = logging.getLogger(__name__)

TEST_PER_CENT = 5


@dataclass(frozen=True)
class SkippedVideo:
    source: TourSource
    cause: str

    def __str__(self) -> str:
        return f"{self.source.path} {self.cause}"


@dataclass(frozen=True)
class TourCollection:
    """Finished videos in the order of their ids, with the settings that made them."""

    resolved: ResolvedSettings
    videos: tuple[StoredVideo, ...]
    skipped: tuple[SkippedVideo, ...]
    reused: int
    described: dict[str, list[str]]  # by video id, the describer's unchecked texts

    def pairs(self, frames: pa.Table) -> list[Pair]:
        """Of one of these videos' frames."""
        described = self.described.get(frames["video_id"][0].as_py(), ())
        return draw_pairs(frames, self.resolved.templates, self.resolved.settings.seed, described)

    def splits(self) -> dict[str, list[StoredVideo]]:
        """5% are tested on, by a hash of the id. All train if `train` would be empty, or only `test` have a path."""
        splits: dict[str, list[StoredVideo]] = {"train": [], "test": []}
        for video in self.videos:
            name = video.source.video_id
            splits["test" if is_test_video(name) and name not in self.moved_from_test else "train"].append(video)
        train, test = (any(has_path(video.frames()) for video in videos) for videos in splits.values())
        return splits if all(splits.values()) and (train or not test) else {"train": list(self.videos)}

    @cached_property
    def moved_from_test(self) -> dict[str, str]:
        """For each video that is kept out of `test` as a near duplicate of a training video, that video's id."""
        groups = group_near_duplicates([video.hashes() for video in self.videos])
        footage = dict(zip((video.source.video_id for video in self.videos), groups, strict=True))
        trained = {group: name for name, group in reversed(footage.items()) if not is_test_video(name)}
        return {name: trained[group] for name, group in footage.items() if group in trained and is_test_video(name)}


def is_test_video(video_id: str) -> bool:
    return stable_seed("split", video_id) % 100 < TEST_PER_CENT


def label_tours(
    sources: Sequence[TourSource],
    resolved: ResolvedSettings,
    folder: Path,
    processes: Processes,
    describer: Describer | None = None,
) -> TourCollection:
    """Finish every readable tour, keeping state in `folder`, which all processes share and the caller has locked."""
    store = VideoStore(folder)
    copies = processes.on_main(lambda: find_exact_duplicates(sources))
    sources = [source for source in sources if source not in copies]
    # Only the revisions travel: resolved settings also hold paths into its own machine's model cache.
    resolved = replace(resolved, revisions=processes.on_main(lambda: store.pin_action_model(resolved)))
    entries, unfinished, causes = processes.on_main(lambda: _find_unfinished(store, sources, resolved))
    share = balance_by_size(unfinished, processes.count)[processes.rank]
    for failures in processes.each(lambda: _label(share, store, resolved, processes) if share else {}):
        causes |= failures
    causes |= {copy: f"is a copy of {original.video_id}." for copy, original in copies.items()}
    skipped = tuple(SkippedVideo(source, causes[source]) for source in sorted(causes, key=lambda s: s.video_id))
    videos = tuple(entry for entry in entries if entry.source not in causes)
    if not videos:
        processes.on_main(store.discard_if_unused)
        raise no_readable_video_error(skipped)
    described = describe_videos(videos, resolved, folder, processes, describer)
    return TourCollection(resolved, videos, skipped, sum(video not in unfinished for video in videos), described)


def balance_by_size(sizes: dict[StoredVideo, int], count: int) -> list[list[StoredVideo]]:
    """Give each video, largest first, to the process with the fewest bytes so far."""
    shares: list[list[StoredVideo]] = [[] for _ in range(count)]
    loads = [0] * count
    for video in sorted(sizes, key=lambda video: -sizes[video]):
        lightest = loads.index(min(loads))
        shares[lightest].append(video)
        loads[lightest] += sizes[video]
    return shares


def _find_unfinished(
    store: VideoStore, sources: Sequence[TourSource], resolved: ResolvedSettings
) -> tuple[list[StoredVideo], dict[StoredVideo, int], dict[TourSource, str]]:
    """Every tour's entry, the sizes of the unfinished ones, and the cause for each that cannot be opened."""
    entries, causes, labelling = [], {}, resolved.labelling_digest()
    for source in sources:
        try:
            entries.append(store.entry(source, labelling))
        except UnreadableVideo as error:
            causes[source] = error.cause
    sizes = {e: sum(file.stat().st_size for file in e.source.files()) for e in entries if not e.is_finished()}
    logger.info("%d of %d videos are to be labelled.", len(sizes), len(sources))
    earlier = (store.earlier_work(entry, resolved) for entry in sizes)
    for (valid, changed), count in Counter((work.valid, work.changed) for work in earlier if work.file).items():
        redone = ", ".join(stage for stage in STAGES if stage not in valid)
        reused = f" Reusing {', '.join(valid)}." if valid else ""
        logger.info("For %d of them, %s changed: redoing %s.%s", count, " and ".join(changed), redone, reused)
    return entries, sizes, causes


def _label(
    videos: list[StoredVideo], store: VideoStore, resolved: ResolvedSettings, processes: Processes
) -> dict[TourSource, str]:
    """Label and store this process's videos, and give the cause for each that fails."""
    labeller = FrameLabeller(resolved, processes.device, store.action_model)
    count = min(_videos_at_once(resolved.settings.num_proc, processes.device.type), len(videos))
    failures: dict[TourSource, str] = {}

    def label(video: StoredVideo) -> None:
        try:
            if not video.source.is_folder:
                check_not_truncated(video.source.path)
            finished = store.earlier_work(video, resolved).columns()
            video.write(label_tour(video.source, labeller, finished, progress.update, scan), resolved)
        except UnreadableVideo as error:
            failures[video.source] = error.cause

    with (
        several_at_once(count) as (scan, run_all),
        tqdm(desc=f"Labelled 0/{len(videos)} videos", unit=" frames", disable=not processes.is_main) as progress,
    ):
        for number, _ in enumerate(run_all(label, videos), start=1):
            progress.set_description_str(f"Labelled {number}/{len(videos)} videos")
    return failures


def _videos_at_once(num_proc: int | None, device_type: str) -> int:
    """A GPU waits for the cores that decode and track. On a CPU the models need the cores themselves."""
    if sys.platform != "linux":  # the workers are forked
        return 1
    return num_proc or (cores_per_process() if device_type == "cuda" else 1)
