"""Each episode as it is written: its rows with fresh counters, and its entry in the index."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from lilymix.robots.episode import Episode
from lilymix.robots.readers.columns import innermost
from lilymix.robots.readers.frames import EncodedFrames, Frames
from lilymix.robots.readers.lerobot.metadata import is_depth_map
from lilymix.robots.sources.source import Source
from lilymix.robots.writer.columns import COUNTERS, ENVIRONMENT_STATE, shape_of, written_columns
from lilymix.robots.writer.cuts import Cut, in_batches, read_cuts
from lilymix.robots.writer.layout import Layout
from lilymix.robots.writer.statistics import DatasetStatistics, Stats
from lilymix.robots.writer.survey import SourceSurvey
from lilymix.workers import batched

PART_STEPS, PART_BYTES = 50_000, 100 * 2**20
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


@dataclass(frozen=True)
class WrittenEpisode:
    index: int
    first_row: int
    rows: pa.RecordBatch
    tasks: list[str]
    notes: dict[str, Any]
    stats: Stats

    @property
    def entry(self) -> dict[str, Any]:
        return {"episode_index": self.index, "tasks": self.tasks, "length": len(self.rows)}


@dataclass(frozen=True)
class Part:
    """Consecutive cuts, which one process writes. Its length counts their repeats."""

    number: int
    cuts: list[Cut]
    first_episode: int
    first_row: int

    def __len__(self) -> int:
        return sum(cut.repeats for cut in self.cuts)


class EpisodeStream:
    """The dataset's episodes, in parts that can be written side by side."""

    def __init__(self, layout: Layout, cuts: Sequence[Cut], surveys: Sequence[SourceSurvey]) -> None:
        self.layout, self.cuts = layout, cuts
        self.cameras = {survey.source: survey.cameras for survey in surveys}
        self.footage = {cut: each for survey in surveys for cut, each in zip(survey.cuts, survey.footage, strict=True)}
        self.notes = {cut: each for survey in surveys for cut, each in zip(survey.cuts, survey.notes, strict=True)}
        # Only images are declared: the way in which `datasets` declares lists changed, and v2.1's readers predate it.
        declared = json.dumps({"info": {"features": {key: {"_type": "Image"} for key in layout.images}}})
        types = layout.columns | dict.fromkeys(layout.images, _IMAGE) | COUNTERS
        self._plain = pa.schema(types, {"huggingface": declared} if layout.images else None)
        self.episodes = sum(cut.repeats for cut in cuts)
        self.steps = sum(cut.repeats * cut.steps for cut in cuts)

    def parts(self) -> list[Part]:
        """They depend on the data alone, so that any number of processes writes the same files."""
        numbers = sum(math.prod(shape_of(kind) or ()) for kind in self.layout.columns.values())
        pixels = sum(math.prod(size) for size in self.layout.images.values())
        steps = min(PART_STEPS, PART_BYTES // (4 * numbers + pixels))  # a stored image has about a byte a pixel
        parts = []
        first_episode = first_row = 0
        for number, cuts in enumerate(batched(self.cuts, lambda cut: cut.repeats * cut.steps, steps)):
            parts.append(Part(number, cuts, first_episode, first_row))
            first_episode += len(parts[-1])
            first_row += sum(cut.repeats * cut.steps for cut in cuts)
        return parts

    def new_statistics(self, part: Part) -> DatasetStatistics:
        layout = self.layout
        colour = [key for key in layout.videos | layout.images if not is_depth_map(layout.declared(key))]
        return DatasetStatistics(self._plain, colour, self.steps, 256 * self.episodes, seed=part.number)

    def read(self, part: Part, statistics: DatasetStatistics) -> Iterator[WrittenEpisode]:
        """The part's episodes, each of which is added to `statistics`."""
        index, first_row = part.first_episode, part.first_row
        for run in in_batches(part.cuts, self.steps):
            images = {key: self.cameras[run[0].source][key] for key in self.layout.images}
            for cut, episode in read_cuts(run, list(images.values())):
                columns, tasks = self._columns(cut.source, episode, images)
                pixels = {key: footage.pixels for key, footage in self.footage[cut].items() if footage}
                for _ in range(cut.repeats):
                    columns["episode_index"] = np.full(len(episode), index)
                    columns["index"] = first_row + np.arange(len(episode))
                    rows = pa.RecordBatch.from_pydict(columns, self._plain)
                    stats = statistics.add(rows, pixels)
                    yield WrittenEpisode(index, first_row, _with_matrices(rows), tasks, self.notes[cut], stats)
                    index += 1
                    first_row += len(episode)

    def _columns(self, source: Source, episode: Episode, images: dict[str, str]) -> tuple[dict[str, Any], list[str]]:
        """Those that are the same in each repeat, and the tasks that they refer to."""
        layout = self.layout
        columns: dict[str, Any] = written_columns(source, episode)
        if layout.state_copy:
            columns[ENVIRONMENT_STATE] = columns[layout.state_copy]
        tasks = dict.fromkeys(episode.tasks)
        known = source.reader.tasks
        for key, kind in layout.columns.items():
            if key.startswith("annotation.") and pa.types.is_integer(kind):  # GR00T's: numbers in the table of tasks
                numbers = columns[key].to_pylist()
                tasks |= dict.fromkeys(known[number] for number in numbers if number in known)
                columns[key] = pa.array([layout.tasks.get(known.get(number), number) for number in numbers])  # type: ignore[arg-type]
            columns[key] = columns[key].cast(kind, safe=False)
        for key, camera in images.items():
            files = _image_files(episode.cameras[camera], episode.kept)
            columns[key] = pa.array([{"bytes": file, "path": None} for file in files], _IMAGE)
        columns["frame_index"] = np.arange(len(episode))
        columns["timestamp"] = (columns["frame_index"] / layout.fps).astype(np.float32)
        columns["task_index"] = [layout.tasks[task] for task in episode.tasks]
        return columns, list(tasks)


def _with_matrices(rows: pa.RecordBatch) -> pa.RecordBatch:
    """LeRobot stores a column of matrices in the array types of `datasets`."""
    for position, column in enumerate(rows.schema):
        if 2 <= len(shape := shape_of(column.type) or ()) <= 5:
            dtype = innermost(column.type).to_pandas_dtype().__name__
            kind = getattr(datasets, f"Array{len(shape)}D")(shape, dtype)()
            matrices = pa.ExtensionArray.from_storage(kind, rows[position].cast(kind.storage_type))
            rows = rows.set_column(position, column.name, matrices)
    return rows


def _image_files(frames: Frames, steps: np.ndarray) -> Iterator[bytes]:
    if isinstance(frames, EncodedFrames) and not frames.bgr:
        yield from (bytes(frames.files[step]) for step in steps)
        return
    for image in frames.images(steps):
        image.save(file := io.BytesIO(), "PNG")
        yield file.getvalue()
