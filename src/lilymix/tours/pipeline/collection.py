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
from lilymix.tours.hub_models import load_complete
from lilymix.tours.pipeline.labelling import FrameLabeller, label_tour
from lilymix.tours.pipeline.recipe import Recipe
from lilymix.tours.pipeline.store import StoredVideo, VideoStore, nothing_readable
from lilymix.tours.tour import Tour
from lilymix.tours.video.decoding import UnreadableVideo, check_whole
from lilymix.tours.video.duplicates import find_copies
from lilymix.tours.video.hashes import footage_groups
from lilymix.tours.video.sources import Source

logger = logging.getLogger(__name__)

TEST_PER_CENT = 5


@dataclass(frozen=True)
class SkippedVideo:
    source: Source
    cause: str

    def __str__(self) -> str:
        return f"{self.source.path} {self.cause}"


@dataclass(frozen=True)
class TourCollection:
    """Finished videos in the order of their ids, with the recipe that made them."""

    recipe: Recipe
    videos: tuple[StoredVideo, ...]
    skipped: tuple[SkippedVideo, ...]
    reused: int

    def splits(self) -> dict[str, list[StoredVideo]]:
        """By a hash of the id, unless the footage is also trained on. Everything trains if nothing else would."""
        held_out = {name for video in self.videos if is_test_video(name := video.source.video_id)}
        held_out -= self.moved_from_test.keys()
        test = [video for video in self.videos if video.source.video_id in held_out]
        train = [video for video in self.videos if video.source.video_id not in held_out]
        if not test or not train or (not any(map(holds_path, train)) and any(map(holds_path, test))):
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


def holds_path(video: StoredVideo) -> bool:
    return bool(Tour.from_table(video.frames()).stretches)


def label_tours(sources: Sequence[Source], recipe: Recipe, folder: Path, processes: Processes) -> TourCollection:
    """Finish every readable tour, keeping state in `folder`, which all processes share and the caller has locked."""
    store = VideoStore(folder)
    copies = processes.on_main(lambda: find_copies(sources))
    sources = [source for source in sources if source not in copies]
    # Only the revisions travel: a recipe also holds paths into its own machine's model cache.
    recipe = replace(recipe, revisions=processes.on_main(lambda: store.pin_action_model(recipe, sources)))
    entries, pending, skipped = processes.on_main(lambda: _survey(store, sources, recipe))
    mine = share_out(pending, processes.count)[processes.rank]
    failed = {
        file: cause for part in processes.each(lambda: _label(mine, store, recipe, processes)) for file, cause in part
    }
    skipped += [SkippedVideo(copy, f"is a copy of {original.video_id}.") for copy, original in copies.items()]
    skipped += [SkippedVideo(entry.source, failed[entry.file.name]) for entry in entries if entry.file.name in failed]
    videos = tuple(entry for entry in entries if entry.file.name not in failed)
    if not videos:
        processes.on_main(store.discard_if_unused)
        raise nothing_readable([str(video) for video in skipped])
    labelled = {entry.file for entry, _ in pending}
    reused = sum(video.file not in labelled for video in videos)
    return TourCollection(recipe, videos, tuple(sorted(skipped, key=lambda video: video.source.video_id)), reused)


def share_out(pending: Sequence[tuple[StoredVideo, int]], count: int) -> list[list[StoredVideo]]:
    """Give each video, largest first, to the process with the fewest bytes so far."""
    shares: list[list[StoredVideo]] = [[] for _ in range(count)]
    loads = [0] * count
    for video, size in sorted(pending, key=lambda item: -item[1]):
        lightest = loads.index(min(loads))
        shares[lightest].append(video)
        loads[lightest] += size
    return shares


def _survey(
    store: VideoStore, sources: Sequence[Source], recipe: Recipe
) -> tuple[list[StoredVideo], list[tuple[StoredVideo, int]], list[SkippedVideo]]:
    """Every tour's entry; the unfinished ones with their sizes; and those that cannot be opened."""
    entries, skipped, labelling = [], [], recipe.labelling_digest()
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


def _label(videos: list[StoredVideo], store: VideoStore, recipe: Recipe, processes: Processes) -> list[tuple[str, str]]:
    """Label and store this process's videos. Gives the name of the state file and the cause for each that fails."""
    if not videos:
        return []
    action_model = load_complete(
        InverseActionModel, recipe.settings.action_model or store.action_model, processes.device
    )
    labeller = FrameLabeller(recipe, processes.device)
    failures = []
    with tqdm(unit=" frames", disable=not processes.is_main) as progress:
        for number, video in enumerate(videos, start=1):
            progress.set_description_str(f"Labelling video {number}/{len(videos)}")
            try:
                if not video.source.is_folder:
                    check_whole(video.source.path)
                video.write(label_tour(video.source, labeller, action_model, progress.update))
            except UnreadableVideo as error:
                failures.append((video.file.name, error.cause))
    return failures
