"""A build's private state: its action model, and one Parquet file for each finished video."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from lilymix.errors import LilymixError, many_faults
from lilymix.fingerprints import digest, file_stamp
from lilymix.hub.locations import model_revision
from lilymix.hub.output import replace_file
from lilymix.tours.action_model.default import default_action_model
from lilymix.tours.motion.geometry import Lens
from lilymix.tours.pipeline import stages
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.schema import CROP_HASHES, FRAMES_FEATURES, HASHES, cast_to_features
from lilymix.tours.video.decoding import UnreadableVideo, os_errors_as_unreadable
from lilymix.tours.video.hashes import VideoHashes, kept_frame_hashes
from lilymix.tours.video.sources import TourSource

_INPUTS = b"stage_inputs"


@dataclass(frozen=True)
class EarlierWork:
    """What an earlier run left of a video: the stages that still hold, and the settings that changed the others."""

    file: Path | None = None
    valid: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()

    def columns(self) -> stages.Columns:
        if self.file is None:
            return {}
        table = pq.read_table(self.file, columns=[name for stage in self.valid for name in stages.COLUMNS[stage]])
        return {name: table[name] for name in table.column_names}


@dataclass(frozen=True)
class StoredVideo:
    """A tour and the file that holds its rows once it is finished."""

    source: TourSource
    file: Path

    def is_finished(self) -> bool:
        try:
            return pq.read_metadata(self.file).num_rows > 0
        except (OSError, pa.ArrowInvalid):
            return False

    def write(self, table: pa.Table, resolved: ResolvedSettings) -> None:
        """The table has no id, which changes when the video is renamed or another file gets its stem."""
        sink = pa.BufferOutputStream()
        pq.write_table(table.replace_schema_metadata({_INPUTS: json.dumps(resolved.stage_inputs())}), sink)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.file, sink.getvalue().to_pybytes())

    def frames(self) -> pa.Table:
        """Its rows of the frames config."""
        table = self._read([name for name in FRAMES_FEATURES if name != "video_id"])
        return cast_to_features(table.append_column("video_id", pa.repeat(self.source.video_id, len(table))))

    def hashes(self) -> VideoHashes:
        return kept_frame_hashes(self._read([HASHES, CROP_HASHES, "visit_id"]))

    def thumbnails(self) -> pa.ChunkedArray:
        """A JPEG for each row; null where the filters dropped it."""
        return self._read(["thumbnail"])["thumbnail"]

    def lens(self) -> Lens:
        return Lens(**self._read(["field_of_view", "fisheye"]).slice(0, 1).to_pylist()[0])

    def _read(self, columns: list[str]) -> pa.Table:
        with pq.ParquetFile(self.file) as file:
            return file.read(columns)


class VideoStore:
    def __init__(self, folder: Path) -> None:
        self.action_model = folder / "action_model"
        self._videos = folder / "videos"

    def entry(self, source: TourSource, labelling_digest: str) -> StoredVideo:
        """Where the tour's rows belong. The name follows the content, so moving a video costs nothing."""
        return StoredVideo(source, self._videos / f"{content_key(source)}-{labelling_digest}.parquet")

    def earlier_work(self, video: StoredVideo, resolved: ResolvedSettings) -> EarlierWork:
        """Of this video's tables under other settings, the one that leaves least to redo."""
        found, wanted = [EarlierWork()], resolved.stage_inputs()
        for file in self._files_by_content[video.file.name.partition("-")[0]]:
            try:
                recorded = json.loads((pq.read_schema(file).metadata or {}).get(_INPUTS, "{}"))
            except (OSError, pa.ArrowInvalid):
                continue
            valid = tuple(stage for stage in stages.COLUMNS if recorded.get(stage) == wanted[stage])
            changed = {
                name if stage in recorded else stages.CODE
                for stage, inputs in wanted.items()
                for name, value in inputs.items()
                if recorded.get(stage, {}).get(name) != value
            }
            found.append(EarlierWork(file, valid, tuple(sorted(changed))))
        return max(found, key=lambda work: (len(work.valid), len(work.changed) > 0))

    @cached_property
    def _files_by_content(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for file in sorted(self._videos.glob("*.parquet")):
            files[file.name.partition("-")[0]].append(file)
        return files

    def pin_action_model(self, resolved: ResolvedSettings) -> dict[str, str | None]:
        """The revisions, with that of the default action model, which is copied to where every machine can read it."""
        if resolved.settings.action_model:
            return resolved.revisions
        default = default_action_model()
        revision = model_revision(default)
        if not self.action_model.is_dir() or model_revision(self.action_model) != revision:
            shutil.copytree(default, self.action_model, dirs_exist_ok=True)
        return resolved.revisions | {"action_model": revision}

    def discard_if_unused(self) -> None:
        """A build that could read no video leaves nothing behind."""
        if not any(self._videos.glob("*.parquet")):
            shutil.rmtree(self.action_model, ignore_errors=True)

    def remove_superseded(self, videos: Sequence[StoredVideo]) -> None:
        """Delete these videos' rows under other settings. Other videos' stay, in case they are named again."""
        current = {video.file.name.partition("-")[0]: video.file.stem for video in videos}
        for file in [*self._videos.iterdir(), *self._videos.parent.glob("described/*")]:
            if file.suffix == ".tmp" or not file.name.startswith(current.get(file.name.partition("-")[0], "")):
                file.unlink()


def content_key(source: TourSource) -> str:
    """Changes whenever the tour's files do, without reading them whole."""
    with os_errors_as_unreadable(source.path):
        return digest(source.content_sample(), [file_stamp(file) for file in source.files()])


def content_key_or_error(source: TourSource) -> str:
    """For a fingerprint of many tours, which one that cannot be opened must not stop."""
    try:
        return content_key(source)
    except UnreadableVideo as error:
        return error.cause


def no_readable_video_error(failures: Sequence[object]) -> LilymixError:
    messages, heading = sorted(map(str, failures)), f"None of the {len(failures)} videos can be read:"
    return many_faults(heading, messages) if len(messages) > 1 else LilymixError(messages[0])
