"""Write cuts of episodes as one LeRobot dataset: survey them, settle one layout, encode what must be, and copy."""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError, format_list
from lilymix.fingerprints import digest, file_digest
from lilymix.hub.cards import RunRecord, render_card
from lilymix.hub.output import CARD, OutputFolder
from lilymix.hub.push import LEROBOT_KIND
from lilymix.robots.readers.frames import Stretch
from lilymix.robots.readers.lerobot.metadata import INFO
from lilymix.robots.sources.source import Source
from lilymix.robots.writer.cuts import Cut
from lilymix.robots.writer.extras import ORIGINS_FILE, carried_files, write_origins
from lilymix.robots.writer.features import describe_features
from lilymix.robots.writer.layout import Layout, plan_layout
from lilymix.robots.writer.rows import EpisodeStream, Part
from lilymix.robots.writer.settings import VERSIONS, WriterSettings
from lilymix.robots.writer.statistics import DatasetStatistics
from lilymix.robots.writer.survey import survey_cuts
from lilymix.robots.writer.v21 import V21Writer
from lilymix.robots.writer.v30 import V30Writer
from lilymix.robots.writer.video_files import VideoFile, write_videos
from lilymix.robots.writer.videos import find_stretches
from lilymix.sharing import check_shared, shared_map
from lilymix.textfiles import StrPath, check_names

logger = logging.getLogger(__name__)

_STATS = "meta/stats.json"
_ALWAYS_WRITTEN = (CARD, INFO, _STATS, ORIGINS_FILE)


@dataclass(frozen=True)
class Purpose:
    """What the command that writes has to say."""

    run: RunRecord
    card: Mapping[str, Any]
    """Values for the card's template."""
    way_out: str
    """How to go on with sources that cannot share a dataset."""
    inputs: Sequence[Path] = ()
    """What it read besides the sources."""


def check_output(sources: Sequence[Source], output_dir: StrPath, format: str, inputs: Sequence[Path] = ()) -> None:
    """Refuse whatever can be told before an episode is read."""
    check_names([format], VERSIONS, "format", "--format")
    if unknown := [source.path.name for source in sources if not source.fps]:
        raise LilymixError(
            f"LeRobot needs a frame rate, and none is recorded in {format_list(unknown)}. "
            "Give the steps a second, as in --source_fps 10."
        )
    with OutputFolder(output_dir, LEROBOT_KIND, _ALWAYS_WRITTEN, [*inputs, *(source.path for source in sources)]):
        pass


def write_lerobot(
    cuts: Sequence[Cut], output_dir: StrPath, format: str, settings: WriterSettings, purpose: Purpose
) -> tuple[Path, Layout]:
    """Every column, camera and task of the `cuts`, in their order within each split. An interrupted run resumes."""
    check_output(list(dict.fromkeys(cut.source for cut in cuts)), output_dir, format, purpose.inputs)
    splits = sorted(dict.fromkeys(cut.split for cut in cuts), key=lambda split: split != "train")
    cuts = sorted(cuts, key=lambda cut: splits.index(cut.split))
    surveys = survey_cuts(cuts, settings)
    sources = [survey.source for survey in surveys]
    layout = plan_layout(surveys, VERSIONS[format], settings, purpose.way_out)
    files, lost = carried_files(sources, layout.videos | layout.images)
    layout.notes += lost
    for note in layout.notes:
        logger.warning("%s", note)

    listed = [(c.source.name, c.ref.label, c.ranges, c.repeats, c.split, c.shift_actions, c.origin) for c in cuts]
    described = [source.fingerprint for source in sources], replace(settings, num_proc=None), purpose.run, purpose.card
    with OutputFolder(output_dir, LEROBOT_KIND, _ALWAYS_WRITTEN) as output:
        check_shared([output.private, *purpose.inputs])
        work = output.private / "parts"
        fingerprint = digest(format, listed, described, output.name)
        if output.is_current(fingerprint):
            logger.info("%s is up to date.", output_dir)
        else:
            stretches = find_stretches(layout, surveys, work, settings.num_proc)
            videos = _write_episodes(EpisodeStream(layout, cuts, surveys), stretches, output.stage, settings.num_proc)
            write_videos(videos, layout.fps, work / fingerprint, settings.num_proc)
            for name in (video.name for video in videos):
                (output.stage / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(work / fingerprint / name, output.stage / name)
            for name, content in files.items():
                (output.stage / name).write_bytes(content)
            write_origins(cuts, output.stage / ORIGINS_FILE)
            _write_card(output, layout, purpose)
            output.commit(fingerprint)
        shutil.rmtree(work, ignore_errors=True)
    return output.path, layout


def _write_part(writer: V21Writer | V30Writer, stream: EpisodeStream, part: Part) -> tuple[Any, DatasetStatistics]:
    statistics = stream.new_statistics(part)
    return writer.write_rows(part.number, stream.read(part, statistics)), statistics


def _write_episodes(
    stream: EpisodeStream, by_cut: Mapping[Cut, Mapping[str, Stretch]], folder: Path, num_proc: int | None
) -> list[VideoFile]:
    """Write all but the videos, which are returned."""
    layout = stream.layout
    stretches = [by_cut[cut] for cut in stream.cuts for _ in range(cut.repeats)]
    writer: V21Writer | V30Writer
    if layout.version == "v2.1":
        writer = V21Writer(folder, layout, stretches)
    else:
        writer = V30Writer(folder, layout, stretches, list(stream.notes.values()))
    written = shared_map(partial(_write_part, writer, stream), stream.parts(), num_proc, "Writing", "episodes")
    first, statistics = next(written)

    def listings() -> Iterator[Any]:
        yield first
        for listing, more in written:
            statistics.merge(more)
            yield listing

    paths = writer.write_index(listings())
    splits, start = {}, 0
    for split, cuts in groupby(stream.cuts, lambda cut: cut.split):
        stop = start + sum(cut.repeats for cut in cuts)
        splits[split] = f"{start}:{stop}"
        start = stop
    info = {
        "codebase_version": layout.version,
        "robot_type": layout.robot_type,
        "total_episodes": stream.episodes,
        "total_frames": stream.steps,
        "total_tasks": len(layout.tasks),
        "fps": layout.fps,
        "splits": splits,
        **paths,
        "features": describe_features(layout, {key: each.codec for key, each in stretches[0].items()}),
    }
    for name, content in (INFO, info), (_STATS, statistics.total()):
        (folder / name).write_text(json.dumps(content, indent=4), encoding="utf-8")
    return writer.videos


def _write_card(output: OutputFolder, layout: Layout, purpose: Purpose) -> None:
    # `datasets` caches by the card's header, and would serve the old rows of a folder that was written again.
    content = digest([file_digest(file) for file in sorted(output.stage.glob("data/*/*.parquet"))])
    config = {"config_name": "default", "description": content, "data_files": "data/*/*.parquet"}
    run = replace(purpose.run, notes=[*purpose.run.notes, *layout.notes])
    card = render_card(LEROBOT_KIND, output.name, run, {"configs": [config]}, version=layout.version, **purpose.card)
    (output.stage / CARD).write_text(card, encoding="utf-8")
