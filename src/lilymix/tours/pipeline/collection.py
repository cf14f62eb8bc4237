"""Label every tour that is not finished yet, spread over the processes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tqdm.auto import tqdm

from lilymix.fingerprints import stable_seed
from lilymix.models.inverse_action import InverseActionModel
from lilymix.processes import Processes
from lilymix.tours.hub_models import load_strict
from lilymix.tours.pipeline.labelling import FrameLabeller, label_tour
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.store import StoredVideo, VideoStore, no_readable_video_error
from lilymix.tours.tour import Tour
from lilymix.tours.video.decoding import UnreadableVideo, check_not_truncated
from lilymix.tours.video.duplicates import find_exact_duplicates
from lilymix.tours.video.hashes import footage_groups
from lilymix.tours.video.sources import TourSource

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
    """Finished videos in the order of their ids, with the resolved that made them."""

    resolved: ResolvedSettings
    videos: tuple[StoredVideo, ...]
    skipped: tuple[SkippedVideo, ...]
    reused: int

    def splits(self) -> dict[str, list[StoredVideo]]:
        """By a hash of the id, unless the footage is also trained on. Everything trains if nothing else would."""
        held_out = {name for video in self.videos if is_test_video(name := video.source.video_id)}
        held_out -= self.moved_from_test.keys()
        test = [video for video in self.videos if video.source.video_id in held_out]
        train = [video for video in self.videos if video.source.video_id not in held_out]
        if not test or not train or (not any(map(has_path, train)) and any(map(has_path, test))):
            return {"train": list(self.videos)}
        return {"train": train, "test": test}

    @cached_property
    def moved_from_test(self) -> dict[str, str]:
        """For the id of each video that its footage keeps out of `test`, that of a training video which shows it."""
        groups = footage_groups([video.hashes() for video in self.videos])
        footage = dict(zip((video.source.video_id for video in self.videos), groups, strict=True))
        trained = {group: name for name, group in reversed(footage.items()) if not is_test_video(name)}
        return {name: trained[group] for name, group in footage.items() if group in trained and is_test_video(name)}


def is_test_video(video_id: str) -> bool:
    return stable_seed("split", video_id) % 100 < TEST_PER_CENT


def has_path(video: StoredVideo) -> bool:
    return bool(Tour.from_table(video.frames()).stretches)


def label_tours(
    sources: Sequence[TourSource], resolved: ResolvedSettings, folder: Path, processes: Processes
) -> TourCollection:
    """Finish every readable tour, keeping state in `folder`, which all processes share and the caller has locked."""
    store = VideoStore(folder)
    copies = processes.on_main(lambda: find_exact_duplicates(sources))
    sources = [source for source in sources if source not in copies]
    # Only the revisions travel: a resolved also holds paths into its own machine's model cache.
    resolved = replace(resolved, revisions=processes.on_main(lambda: store.pin_action_model(resolved, sources)))
    entries, pending, skipped = processes.on_main(lambda: _survey(store, sources, resolved))
    mine = balance_by_size(pending, processes.count)[processes.rank]
    failed = {
        file: cause for part in processes.each(lambda: _label(mine, store, resolved, processes)) for file, cause in part
    }
    skipped += [SkippedVideo(copy, f"is a copy of {original.video_id}.") for copy, original in copies.items()]
    skipped += [SkippedVideo(entry.source, failed[entry.file.name]) for entry in entries if entry.file.name in failed]
    videos = tuple(entry for entry in entries if entry.file.name not in failed)
    if not videos:
        processes.on_main(store.discard_if_unused)
        raise no_readable_video_error([str(video) for video in skipped])
    labelled = {entry.file for entry, _ in pending}
    reused = sum(video.file not in labelled for video in videos)
    return TourCollection(resolved, videos, tuple(sorted(skipped, key=lambda video: video.source.video_id)), reused)


def balance_by_size(pending: Sequence[tuple[StoredVideo, int]], count: int) -> list[list[StoredVideo]]:
    """Give each video, largest first, to the process with the fewest bytes so far."""
    shares: list[list[StoredVideo]] = [[] for _ in range(count)]
    loads = [0] * count
    for video, size in sorted(pending, key=lambda item: -item[1]):
        lightest = loads.index(min(loads))
        shares[lightest].append(video)
        loads[lightest] += size
    return shares


def _survey(
    store: VideoStore, sources: Sequence[TourSource], resolved: ResolvedSettings
) -> tuple[list[StoredVideo], list[tuple[StoredVideo, int]], list[SkippedVideo]]:
    """Every tour's entry; the unfinished ones with their sizes; and those that cannot be opened."""
    entries, skipped, labelling = [], [], resolved.labelling_digest()
    for source in sources:
        try:
            entries.append(store.entry(source, labelling))
        except UnreadableVideo as error:
            skipped.append(SkippedVideo(source, error.cause))
    unfinished = [entry for entry in entries if not entry.is_finished()]
    logger.info("%d of %d videos are to be labelled.", len(unfinished), len(sources))
    return (
        entries,
        [(entry, sum(file.stat().st_size for file in entry.source.files())) for entry in unfinished],
        skipped,
    )


def _label(
    videos: list[StoredVideo], store: VideoStore, resolved: ResolvedSettings, processes: Processes
) -> list[tuple[str, str]]:
    """Label and store this process's videos. Gives the name of the state file and the cause for each that fails."""
    if not videos:
        return []
    action_model = load_strict(
        InverseActionModel, resolved.settings.action_model or store.action_model, processes.device
    )
    labeller = FrameLabeller(resolved, processes.device)
    failures = []
    with tqdm(unit=" frames", disable=not processes.is_main) as progress:
        for number, video in enumerate(videos, start=1):
            progress.set_description_str(f"Labelling video {number}/{len(videos)}")
            try:
                if not video.source.is_folder:
                    check_not_truncated(video.source.path)
                video.write(label_tour(video.source, labeller, action_model, progress.update))
            except UnreadableVideo as error:
                failures.append((video.file.name, error.cause))
    return failures
