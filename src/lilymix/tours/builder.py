"""The `datasets` builder of youtube-vln."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets.builder import Key
from filelock import FileLock

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.processes import Processes
from lilymix.textfiles import StrPath
from lilymix.tours.pipeline.collection import TourCollection, label_tours
from lilymix.tours.pipeline.pairs import to_table
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.store import StoredVideo, content_key_or_error
from lilymix.tours.schema import FRAMES_FEATURES, PAIRS_FEATURES
from lilymix.tours.settings import TourSettings
from lilymix.tours.tour import has_path
from lilymix.tours.video.sources import find_sources

logger = logging.getLogger(__name__)


class YouTubeVLNBuilder(datasets.ArrowBasedBuilder):
    """House tours as a dataset in the `datasets` cache. `build_tours` writes the same rows to a folder to publish.

    ```python
    from lilymix import TourSettings, YouTubeVLNBuilder

    builder = YouTubeVLNBuilder("videos", TourSettings(detector="none", action_model="inverse-action"))
    builder.download_and_prepare()
    pairs = builder.as_dataset("train")
    ```

    Keyword arguments, such as `config_name` and `cache_dir`, go to `datasets.DatasetBuilder`.
    """

    BUILDER_CONFIGS = [
        datasets.BuilderConfig("pairs", description="Paths through the rooms, each with an instruction"),
        datasets.BuilderConfig("frames", description="Every sampled frame, with its labels and heading"),
    ]
    DEFAULT_CONFIG_NAME = "pairs"

    def __init__(
        self, sources: Iterable[StrPath] | StrPath, settings: TourSettings | None = None, **kwargs: Any
    ) -> None:
        paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
        self._state_name = digest(sorted(map(os.path.abspath, paths)))
        self._sources = find_sources(paths)
        self._resolved = resolved = ResolvedSettings.from_settings(settings or TourSettings())
        contents = {source.video_id: content_key_or_error(source) for source in self._sources}
        # `datasets` keys its cache on the class alone, and would serve old rows for a changed video.
        inputs = digest(
            contents, resolved.labelling_digest(), resolved.templates, resolved.settings.seed, resolved.revisions
        )
        super().__init__(dataset_name="youtube_vln", hash=inputs, **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        features = PAIRS_FEATURES if self.config.name == "pairs" else FRAMES_FEATURES
        return datasets.DatasetInfo(description=self.config.description, features=features)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        # Both configs, and later runs on these paths, share this folder, so that a video is labelled once.
        state = Path(self._cache_dir_root) / "youtube_vln" / "state" / self._state_name
        state.mkdir(parents=True, exist_ok=True)
        with FileLock(state / "lock"):
            collection = label_tours(self._sources, self._resolved, state, Processes(launched=False))
        for video in collection.skipped:
            logger.warning("Skipped: %s", video)
        splits = collection.splits()
        if self.config.name == "pairs":
            splits = {split: videos for split, videos in splits.items() if any(has_path(v.frames()) for v in videos)}
        if not splits:
            raise LilymixError("No video shows a walk within one uncut stretch. The `frames` config shows why.")
        return [
            datasets.SplitGenerator(split, gen_kwargs={"videos": videos, "collection": collection})
            for split, videos in splits.items()
        ]

    def _generate_tables(self, videos: list[StoredVideo], collection: TourCollection) -> Iterator[tuple[Key, pa.Table]]:
        for index, video in enumerate(videos):
            table = video.frames()
            if self.config.name == "pairs":
                table = to_table(collection.pairs(table))
            if table.num_rows:
                yield Key(index, 0), table
