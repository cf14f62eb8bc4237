"""An opened source: a reader of any format, with the keys that were chosen, which gives `Episode`s."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from lilymix.errors import Faults, LilymixError, format_list
from lilymix.robots.action_kinds import ActionKind, Steps, infer_action_kind
from lilymix.robots.episode import Episode, take_rows
from lilymix.robots.limits import MAX_EPISODE_STEPS, check_limit
from lilymix.robots.readers.base import EpisodeRef, Reader, Record, draw
from lilymix.robots.readers.columns import from_numbers, innermost, to_numbers, to_texts
from lilymix.robots.readers.frames import EncodedFrames
from lilymix.robots.settings import SourceSettings
from lilymix.robots.sources.arguments import RobotSource
from lilymix.robots.sources.conversions import convert
from lilymix.robots.sources.grouping import Grouping, parse_grouping
from lilymix.robots.sources.outcomes import folder_outcome, outcome_keys, read_outcome
from lilymix.robots.sources.presets import ACTION_NAMES, MIN_STEPS, PRESETS, Preset
from lilymix.robots.sources.resampling import Resampling, merging_rules
from lilymix.robots.sources.selection import Selection, dimension_names, select
from lilymix.robots.statistics import Moments, Statistics

T = TypeVar("T")

_LARGEST = np.finfo(np.float32).max
_PROBED_EPISODES = 48
_PROBED_NUMBERS = 400_000  # of each episode


@dataclass(frozen=True, eq=False)
class Source:
    """Its files are listed and its keys chosen. It holds no open file, so it can be sent to other processes."""

    given: RobotSource
    reader: Reader
    selection: Selection
    preset: Preset | None = None
    grouping: Grouping | None = None
    keep_non_finite: bool = False
    resampling: Resampling | None = None
    findings: tuple[str, ...] = ()
    unstored: tuple[str, ...] = ()
    """Those of the `findings` that name what a build does not store."""
    fingerprint: str = ""
    """Changes with any of its files, options or settings."""

    @classmethod
    def open(cls, given: RobotSource, reader: Reader, keep_non_finite: bool = False) -> Self:
        where = str(given.found.path)
        options = given.options
        preset = _find_preset(reader, options, where)
        if preset:
            # A preset may read the state to make its action; that must not take it out of the state.
            options = replace(options, action=tuple(key for key in preset.inputs if key.startswith("action")))
        reader = convert(reader, options, where)
        if preset and options.cameras is None and preset.camera in reader.fields:
            options = replace(options, cameras=(preset.camera,))
        selection = select(reader.fields, options, where)
        grouping = parse_grouping(options.split_by, reader, selection.task, where) if options.split_by else None
        return cls(given, reader, selection, preset, grouping, keep_non_finite)

    @property
    def name(self) -> str:
        return self.given.name

    @property
    def path(self) -> Path:
        return self.given.found.path

    @property
    def format(self) -> str:
        return self.reader.format

    @property
    def options(self) -> SourceSettings:
        return self.given.options

    @property
    def refs(self) -> list[EpisodeRef]:
        return self.reader.episodes

    @property
    def cameras(self) -> tuple[str, ...]:
        """The best candidate for the primary camera comes first."""
        return self.selection.cameras

    @property
    def robot_type(self) -> str | None:
        return self.reader.robot_type or self.options.robot

    @property
    def known_preset(self) -> Preset | None:
        """The preset for a dataset of this name, whether or not it is applied."""
        return self.preset or PRESETS.get(self.reader.dataset_name or "")

    @property
    def recorded_fps(self) -> float | None:
        known = self.known_preset
        return self.options.source_fps or self.reader.fps or (float(known.fps) if known else None)

    @property
    def fps(self) -> float | None:
        """The rate of the episodes that `read` gives."""
        recorded = self.recorded_fps
        return round(recorded / self.resampling.ratio, 9) if recorded and self.resampling else recorded

    @property
    def action_names(self) -> tuple[str, ...]:
        return ACTION_NAMES if self.preset else dimension_names(self.selection.action, self.reader.fields)

    @property
    def state_names(self) -> tuple[str, ...]:
        return dimension_names(self.selection.state, self.reader.fields)

    @cached_property
    def keys(self) -> list[str]:
        """The columns that are always read."""
        keys = [*self.selection.action, *self.selection.state, self.selection.task, *self._outcome_keys]
        keys += [*self.preset.inputs, self.preset.success] if self.preset else []
        keys += [self.grouping.key] if self.grouping else []
        return [key for key in dict.fromkeys(keys) if key is not None]

    @cached_property
    def action_kind(self) -> ActionKind:
        """Judged from a few episodes."""
        return self._kind_of(self._sample())

    def at_rate(self, fps: float) -> Self:
        """The source with at most `fps` steps a second, and a finding that says what was done."""
        recorded = self.recorded_fps
        if recorded is None:
            raise LilymixError(
                f"{self.path} does not record its frame rate, which --fps needs. "
                f"Give it as in --source_fps {self.name}=10."
            )
        if recorded <= fps:
            slower = [f"Recorded at {recorded:g} Hz, under --fps, so every step is kept."] * (recorded < fps)
            return replace(self, findings=(*self.findings, *slower))
        sample = self._sample()
        kind = self._kind_of(sample).kind
        if self.preset:
            rules = ("sum",) * (len(self.action_names) - 1) + ("hold",)
        else:
            rules = merging_rules(kind, self._actions_of(sample), self.action_names)
        how = "each keeps its own action" if set(rules) == {"hold"} else "the actions of skipped steps are merged in"
        doubt = " If they are displacements, pass --action_kind relative." if kind == "unknown" else ""
        finding = f"Steps were resampled from {recorded:g} to {fps:g} Hz; {how}.{doubt}"
        return replace(self, resampling=Resampling(recorded / fps, rules), findings=(*self.findings, finding))

    def describe_choices(self) -> str:
        keys = {"action": self.selection.action, "state": self.selection.state, "task": [self.selection.task or "none"]}
        chosen = {what: format_list(names, 12) or "none" for what, names in keys.items()} | self.reader.chosen
        return f"Reading {self.name} by these keys: " + "; ".join(f"{what} = {names}" for what, names in chosen.items())

    def read(
        self, refs: Sequence[EpisodeRef] | None = None, cameras: Sequence[str] = (), all_columns: bool = False
    ) -> Iterator[Episode]:
        """One episode for each of `refs`, or of all. Its frames must be used before the next is taken.

        Args:
            all_columns: Read every column, and not only the action, the state, the task and the outcome.
        """
        refs = self.refs if refs is None else refs
        keys = dict.fromkeys([*self.keys, *(self.reader.column_keys if all_columns else ()), *cameras])
        records = self.reader.read(refs, list(keys))
        for ref in refs:
            self._check_length(ref, ref.steps or 0)
            record = next(records)
            self._check_length(ref, record.steps)
            for frames in record.frames.values() if self.options.jpeg_channels else ():
                if isinstance(frames, EncodedFrames):
                    frames.bgr = self.options.jpeg_channels == "bgr"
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

    @cached_property
    def _outcome_keys(self) -> list[str]:
        return outcome_keys(self.reader.fields)

    def _sample(self) -> list[Steps]:
        """A few sound episodes as they were recorded, or none where a preset says what the actions are.

        Whoever reads them all reports the faulty ones. They are not kept, or they would travel with the source.
        """
        if self.preset:
            return []
        refs = [self.refs[position] for position in sorted(draw(self.refs, _PROBED_EPISODES, "probe"))]
        steps = _PROBED_NUMBERS // (len(self.action_names) + len(self.state_names))
        recorded = replace(self, resampling=None)
        read = recorded.try_each(refs, (), lambda e: (e.action[:steps].copy(), e.state[:steps].copy()), Faults())
        return [pair for pair in read.values() if len(pair[0]) and np.isfinite(pair[0].sum() + pair[1].sum())]

    def _kind_of(self, sample: list[Steps]) -> ActionKind:
        names, told = self.action_names, self.options.action_kind
        if not sample:
            return ActionKind(told or ("relative" if self.preset else "unknown"), (None,) * len(names))
        statistics = Statistics.from_moments(Moments.of(self._actions_of(sample)), names, find_grippers=True)
        return infer_action_kind(sample, statistics, names, self.state_names, told)

    def _actions_of(self, sample: list[Steps]) -> np.ndarray:
        return np.concatenate([action for action, _ in sample] or [np.zeros((1, len(self.action_names)))])

    def _check_length(self, ref: EpisodeRef, steps: int) -> None:
        if steps > MAX_EPISODE_STEPS:
            what = f"{self.reader.where(ref)}: the number of steps"
            check_limit(steps, MAX_EPISODE_STEPS, what, "Cut it into episodes.")

    def _episode(self, ref: EpisodeRef, record: Record) -> Episode:
        origin = self.name, ref.number, ref.file, ref.held_out, record.steps
        if record.steps < (MIN_STEPS if self.preset else 1) or self._failed_for_preset(record):
            return Episode(*origin)
        if (group := self.grouping.label(ref, record) if self.grouping else "") is None:
            return Episode(*origin)
        where = self.reader.where(ref)
        state = self._joined(self.selection.state, "state", where, ref.number, record)
        if self.preset:
            inputs = [
                self._joined([key], "action", where, ref.number, record).astype(np.float32)
                for key in self.preset.inputs
            ]
            action = self.preset.convert(*inputs)[:-1]
            state = state[:-1]
        else:
            action = self._joined(self.selection.action, "action", where, ref.number, record)
        kept, columns = np.arange(len(action)), record.columns
        if self.resampling:
            kept = self.resampling.kept_steps(len(action))
            action = self.resampling.actions(action)
            state = self.resampling.levels(state)
        if len(kept) < record.steps:
            columns = take_rows(columns, kept)
            columns |= self._divided(self.selection.state, state, columns)
            columns |= {} if self.preset else self._divided(self.selection.action, action, columns)
        task = columns.get(self.selection.task or "")
        notes = self._notes(ref, record)
        success, success_from = read_outcome(self._outcome_keys, record, notes, where)
        if success is None:
            success, success_from = folder_outcome(self.given.given, self.reader.root, ref.file)
        with np.errstate(over="ignore"):
            action, state = (values.astype(np.float32, copy=False) for values in (action, state))
        return Episode(
            *origin,
            kept=kept,
            columns=columns,
            cameras=record.frames,
            action=action,
            state=state,
            tasks=[""] * len(kept) if task is None else to_texts(task),
            notes=notes,
            success=success,
            success_from=success_from,
            group=group,
        )

    def _failed_for_preset(self, record: Record) -> bool:
        flags = record.columns.get(self.preset.success or "") if self.preset else None
        return flags is not None and not to_numbers(flags, "").any()

    def _notes(self, ref: EpisodeRef, record: Record) -> dict[str, Any]:
        once = (key for key in record.columns if not self.reader.fields[key].per_step and key != self.selection.task)
        return dict(ref.notes) | {key: record.columns[key][0].as_py() for key in once}

    def _joined(self, keys: Sequence[str], what: str, where: str, number: int, record: Record) -> np.ndarray:
        """(T, W) the columns side by side, in a float type that holds them all."""
        parts = []
        way_out = "Mend or remove the episode" + (", or name other keys with --state." if what == "state" else ".")
        for key in keys:
            width = self.reader.fields[key].width
            values = to_numbers(record.columns[key], f"{where}: {key!r}") if key in record.columns else None
            if values is None or values.shape[1] != width:
                problem = "is missing" if values is None else f"has {values.shape[1]} numbers a step, not {width}"
                raise LilymixError(f"{where}: the {what} {key!r} {problem}. {way_out}")
            if not (self.keep_non_finite or -_LARGEST <= values.min() <= values.max() <= _LARGEST):
                step, dimension = np.argwhere(~(np.abs(values) <= _LARGEST))[0]
                value = "NaN" if np.isnan(values[step, dimension]) else "infinite"
                raise LilymixError(
                    f"{where}: the {what} {key!r} of episode {number} is {value} at step {step}, "
                    f"dimension {dimension}. {way_out} With --keep_non_finite, the audit leaves it out."
                )
            parts.append(values)
        if len(parts) == 1 and parts[0].dtype.kind == "f":
            return parts[0].copy()  # Arrow's own memory is read-only, and may hold a whole block of the file
        return np.hstack([np.empty((record.steps, 0), np.float32), *parts])

    def _divided(self, keys: Sequence[str], joined: np.ndarray, like: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """The reverse of `_joined`, in the types of the columns `like`."""
        fields = self.reader.fields
        columns = {}
        for key, values in zip(keys, np.hsplit(joined, np.cumsum([fields[key].width for key in keys])), strict=False):
            dtype = np.dtype(innermost(like[key].type).to_pandas_dtype())
            columns[key] = from_numbers(
                (values if dtype.kind == "f" else np.rint(values)).astype(dtype), fields[key].shape
            )
        return columns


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
