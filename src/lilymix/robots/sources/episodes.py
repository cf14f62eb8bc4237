"""One type of episode from every format: a reader's records, with the chosen keys, preset and rate applied."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from lilymix.errors import Faults, LilymixError
from lilymix.robots.limits import MAX_EPISODE_STEPS, check_limit
from lilymix.robots.readers.base import EpisodeRef, Reader, Record
from lilymix.robots.readers.frames import EncodedFrames, Frames
from lilymix.robots.settings import SourceSettings
from lilymix.robots.sources.grouping import Grouping, parse_grouping
from lilymix.robots.sources.presets import ACTION_NAMES, MIN_STEPS, PRESETS, Preset
from lilymix.robots.sources.resampling import Resampling
from lilymix.robots.sources.selection import Selection, dimension_names, select

T = TypeVar("T")


@dataclass(frozen=True)
class Episode:
    """Its length is 0 where a preset leaves it out."""

    action: np.ndarray  # (T, A) float32
    state: np.ndarray  # (T, S) float32
    tasks: list[str]
    frames: dict[str, Frames]
    kept: np.ndarray
    """(T,): the recorded step, and so the frame, of each row."""
    recorded_steps: int
    group: str = ""

    def __len__(self) -> int:
        return len(self.kept)


@dataclass(frozen=True)
class EpisodeSource:
    reader: Reader
    selection: Selection
    preset: Preset | None = None
    grouping: Grouping | None = None
    jpeg_channels: str | None = None
    resampling: Resampling | None = None
    keep_non_finite: bool = False

    @classmethod
    def open(
        cls, reader: Reader, options: SourceSettings, where: str, keep_non_finite: bool = False
    ) -> "EpisodeSource":
        preset = _find_preset(reader, options, where)
        if preset:
            cameras = (
                (preset.camera,) if options.cameras is None and preset.camera in reader.fields else options.cameras
            )
            # A preset may read the state to make its action; that must not take it out of the state.
            actions = tuple(key for key in preset.inputs if key.startswith("action"))
            options = replace(options, action=actions, cameras=cameras)
        selection = select(reader.fields, options, where)
        grouping = parse_grouping(options.split_by, reader, selection.task, where) if options.split_by else None
        return cls(reader, selection, preset, grouping, options.jpeg_channels, None, keep_non_finite)

    def recorded_fps(self, options: SourceSettings) -> float | None:
        known = self.preset or PRESETS.get(self.reader.dataset_name or "")
        return options.source_fps or self.reader.fps or (float(known.fps) if known else None)

    @property
    def keys(self) -> list[str]:
        """The fields that are read, besides the cameras."""
        keys = [*self.selection.action, *self.selection.state, self.selection.task]
        keys += [*self.preset.inputs, self.preset.success] if self.preset else []
        keys += [self.grouping.key] if self.grouping else []
        return [key for key in dict.fromkeys(keys) if key is not None]

    @property
    def action_names(self) -> tuple[str, ...]:
        return ACTION_NAMES if self.preset else dimension_names(self.selection.action, self.reader.fields)

    @property
    def state_names(self) -> tuple[str, ...]:
        return dimension_names(self.selection.state, self.reader.fields)

    def read(self, refs: Sequence[EpisodeRef], cameras: Sequence[str] = ()) -> Iterator[Episode]:
        """One episode for each of `refs`. Its frames must be used before the next is taken."""
        records = self.reader.read(refs, [*self.keys, *cameras])
        for ref in refs:
            self._check_length(ref, ref.steps or 0)
            record = next(records)
            self._check_length(ref, record.steps)
            for frames in record.frames.values() if self.jpeg_channels else ():
                if isinstance(frames, EncodedFrames):
                    frames.bgr = self.jpeg_channels == "bgr"
            yield self._episode(ref, record)

    def try_each(
        self, refs: Sequence[EpisodeRef], cameras: Sequence[str], work: Callable[[Episode], T], faults: Faults
    ) -> dict[int, T]:
        """`work` of each episode, by its position in `refs`. One that is faulty is noted in `faults` instead."""
        results: dict[int, T] = {}
        position = 0
        while position < len(refs):
            with faults.gather():
                for episode in self.read(refs[position:], cameras):
                    results[position] = work(episode)
                    position += 1
            position += 1
        return results

    def _check_length(self, ref: EpisodeRef, steps: int) -> None:
        if steps > MAX_EPISODE_STEPS:
            what = f"{self.reader.where(ref)}: the number of steps"
            check_limit(steps, MAX_EPISODE_STEPS, what, "Cut it into episodes.")

    def _episode(self, ref: EpisodeRef, record: Record) -> Episode:
        preset = self.preset
        failed = preset and preset.success in record.numbers and not record.numbers[str(preset.success)].any()
        if failed or record.steps < (MIN_STEPS if preset else 1):
            return Episode(np.empty((0, 0)), np.empty((0, 0)), [], {}, np.arange(0), record.steps)
        state = self._joined(self.selection.state, "state", ref, record)
        if preset:
            inputs = [self._joined([key], "action", ref, record) for key in preset.inputs]
            action = preset.convert(*inputs)[:-1].astype(np.float32)
        else:
            action = self._joined(self.selection.action, "action", ref, record)
        kept = np.arange(len(action))
        if self.resampling:
            kept = self.resampling.kept_steps(len(action))
            action = self.resampling.actions(action, kept)
        tasks = record.texts.get(self.selection.task or "")
        tasks = [tasks[step] for step in kept.tolist()] if tasks else [""] * len(kept)
        group = self.grouping.label(ref, record) if self.grouping else ""
        return Episode(action, state[kept], tasks, record.frames, kept, record.steps, group)

    def _joined(self, keys: Sequence[str], what: str, ref: EpisodeRef, record: Record) -> np.ndarray:
        columns = [np.empty((record.steps, 0), np.float32)]
        for key in keys:
            values, width = record.numbers.get(key), self.reader.fields[key].width
            way_out = "Mend or remove the episode" + (", or name other keys with --state." if what == "state" else ".")
            if values is None or values.shape[1] != width:
                problem = "is missing" if values is None else f"has {values.shape[1]} numbers a step, not {width}"
                raise LilymixError(f"{self.reader.where(ref)}: the {what} {key!r} {problem}. {way_out}")
            with np.errstate(over="ignore"):
                columns.append(values.astype(np.float32))
            if not self.keep_non_finite and not np.isfinite(columns[-1]).all():
                step, dimension = np.argwhere(~np.isfinite(columns[-1]))[0]
                value = "NaN" if np.isnan(columns[-1][step, dimension]) else "infinite"
                raise LilymixError(
                    f"{self.reader.where(ref)}: the {what} {key!r} of episode {ref.number} is {value} at step {step}, "
                    f"dimension {dimension}. {way_out} With --keep_non_finite, the audit leaves it out."
                )
        return np.hstack(columns)


def _find_preset(reader: Reader, options: SourceSettings, where: str) -> Preset | None:
    preset = PRESETS.get((reader.dataset_name if options.preset == "auto" else options.preset) or "")
    if preset is None:
        return None
    if options.action is not None:
        raise LilymixError(
            f"{where}: the preset {preset.name} makes the action itself. Leave out --action or --preset."
        )
    for key, width in (dict(preset.inputs) | ({preset.success: 1} if preset.success else {})).items():
        if key not in reader.fields or reader.fields[key].width != width:
            raise LilymixError(
                f"{where} does not fit the preset {preset.name}, which needs {key!r} with {width} numbers. "
                "Leave out --preset to store its actions as they are."
            )
    return preset
