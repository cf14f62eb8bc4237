"""A robot dataset made of what `load_dataset` returned, after whatever its user did to it."""

import io
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from lilymix.errors import LilymixError, first_line, format_list
from lilymix.fingerprints import digest
from lilymix.hub.loaded import (
    DOMAIN_COLUMN,
    TRAIN,
    Loaded,
    Rows,
    by_domain,
    descriptions,
    held_out_split,
    is_by_domain,
    origin,
    refuse_divided,
    sequences,
)
from lilymix.robots.action_kinds import infer_action_kind
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import SPLITS, Domain, EpisodeList, unbroken_runs
from lilymix.robots.statistics import Moments, Statistics

logger = logging.getLogger(__name__)

STEP_COLUMNS = ("episode_index", "frame_index", "action")
_ROWS_PER_TABLE = 4096


class LoadedRobots(RobotDataset):
    """Reads the rows where they lie. Episodes and statistics are those of the rows that are there now.

    Where a filter took steps out of an episode, each unbroken run of two steps or more is an episode of its own.

    Args:
        data: A `Dataset`, a `DatasetDict`, or a dict of either by domain.
        column: What names each row's domain, in rows that have this column and are not given by domain.

    Attributes:
        notes: What had to be split or left out.
    """

    def __init__(self, data: Loaded, column: str = DOMAIN_COLUMN) -> None:
        parts = {name: _as_stored(splits) for name, splits in by_domain(data).items()}
        parts = parts if is_by_domain(data) else _cut_by(parts, column)
        given = [part for splits in parts.values() for part in splits.values()]
        self.name = origin(given)
        self.digest = digest(list(parts), [part._fingerprint for part in given])
        self.normalization = next((facts["normalization"] for facts in descriptions(given)), "gaussian")
        self.metadata = {}
        self.weights = None
        self.notes: list[str] = []
        self.domains = {}
        self._rows: dict[tuple[str, str], Rows] = {}
        self._episode_rows: dict[tuple[str, int], np.ndarray] = {}
        for name, splits in parts.items():
            episodes = self._find_episodes(name, splits)
            if episodes[TRAIN]:
                self.domains[name] = self._describe(name, splits[TRAIN], episodes)
            else:
                self.notes.append(f"{name} has no training episode left, and is left out.")
        for note in self.notes:
            logger.warning("%s", note)
        if not self.domains:
            raise LilymixError(
                f"No two consecutive steps of a training episode are left in {self.name}. Filter whole episodes, as by "
                "their episode_index."
            )
        self._measure()

    def normalization_of(self, name: str) -> str:
        return self.normalization

    def source_locations(self) -> dict[str, list[str]]:
        return {}

    def tables(
        self, name: str, split: str = "train", columns: list[str] | None = None, listed: EpisodeList | None = None
    ) -> Iterator[pa.Table]:
        domain = self.domain(name)
        listed = domain.episodes[split] if listed is None else listed
        if not listed:
            return
        rows = self._rows[name, split]
        types = domain.features.arrow_schema
        chosen = zip(listed.index, listed.steps, strict=True)
        order = np.concatenate([self._episode_rows[name, index][:steps] for index, steps in chosen])
        numbered = {
            "episode_index": np.repeat(listed.index, listed.steps),
            "frame_index": np.arange(len(order)) - np.repeat(listed.starts, listed.steps),
            "source_episode": np.repeat(listed.source, listed.steps),
        }
        wanted = columns or types.names
        for start in range(0, len(order), _ROWS_PER_TABLE):
            part = slice(start, start + _ROWS_PER_TABLE)
            table = rows.take(order[part])
            found = {column: values[part] for column, values in numbered.items()}
            found |= {column: _column(table, column, types, name) for column in wanted if column not in found}
            yield pa.table({column: found[column] for column in wanted})

    def _find_episodes(self, name: str, splits: Mapping[str, datasets.Dataset]) -> dict[str, EpisodeList]:
        found: dict[str, list[tuple[int, int, int]]] = {split: [] for split in SPLITS}
        tables = {split: Rows(rows, STEP_COLUMNS, name) for split, rows in splits.items()}
        recorded: dict[str, dict[tuple[int, int], np.ndarray]] = {split: {} for split in SPLITS}
        spare_index = 1 + max(int(rows.numbers("episode_index").max(initial=-1)) for rows in tables.values())
        broken = 0
        lone_steps = 0
        for split, rows in tables.items():
            self._rows[name, split] = rows
            indices = rows.numbers("episode_index")
            steps = rows.numbers("frame_index")
            sources = rows.numbers("source_episode") if "source_episode" in rows.columns else indices
            keys = np.unique(np.column_stack([indices, sources]), axis=0, return_inverse=True)[1]
            for episode in sequences(keys, steps, name):
                recorded[split][indices[episode[0]], sources[episode[0]]] = steps[episode]
                runs = [episode[run] for run in unbroken_runs(steps[episode])]
                if len(runs) > 1:
                    broken += 1
                    lone_steps += sum(len(run) == 1 for run in runs)
                    runs = [run for run in runs if len(run) > 1]
                for run in runs:
                    index = int(indices[run[0]])
                    if (name, index) in self._episode_rows:
                        index = spare_index
                        spare_index += 1
                    self._episode_rows[name, index] = run
                    found[split].append((index, len(run), int(sources[run[0]])))
        refuse_divided(recorded[TRAIN], recorded["validation"], f"episodes of {name}", "episode_index")
        if broken:
            self.notes.append(
                f"{broken:,} episodes of {name} have steps missing in the middle, so each unbroken part is an episode "
                f"of its own. Steps that were left with no neighbour are not used: {lone_steps:,}."
            )
        return {split: EpisodeList(*zip(*listed, strict=True)) for split, listed in found.items()}

    def _describe(self, name: str, train: datasets.Dataset, episodes: dict[str, EpisodeList]) -> Domain:
        """All but the statistics and the kind of action, which need the rows."""
        first = self._rows[name, TRAIN].take(self._episode_rows[name, episodes[TRAIN].index[0]][:1]).to_pylist()[0]
        known = [facts for facts in descriptions([train]) if "action_names" in facts]
        facts: dict[str, Any] = next((each for each in known if each["config"] == name), known[0] if known else {})
        cameras = {
            column: Image.open(io.BytesIO(first[column]["bytes"])).size[::-1]
            for column, feature in train.features.items()
            if isinstance(feature, datasets.Image) and first[column] and first[column]["bytes"]
        }
        primary = facts.get("primary_camera")
        names = {}
        for column in ("action", "state"):
            width = len(first.get(column) or ())
            stored = facts.get(f"{column}_names", ())
            names[column] = tuple(stored if len(stored) == width else (f"{column}_{n}" for n in range(width)))
        unmeasured: Any = None
        return Domain(
            name=name,
            label=name,
            source=facts.get("source", name),
            source_id=facts.get("dataset", name),
            source_revision=None,
            source_format="datasets",
            source_dataset=None,
            source_steps=sum(sum(listed.steps) for listed in episodes.values()),
            preset=None,
            fps=facts.get("fps"),
            cameras=cameras,
            primary_camera=primary if primary in cameras else next(iter(cameras), None),
            cameras_left_out=(),
            action_names=names["action"],
            state_names=names["state"],
            action_kind=facts.get("action_kind", "unknown"),
            repeats_state=(),
            action_statistics=unmeasured,
            state_statistics=unmeasured,
            episodes=episodes,
            full_size=sum(episodes[TRAIN].steps),
            full_episodes=sum(map(len, episodes.values())),
            findings=(),
            robot=facts.get("robot"),
        )

    def _measure(self) -> None:
        groups: dict[object, list[Domain]] = {}
        for domain in self.domains.values():
            groups.setdefault((domain.statistics_key, domain.action_width, domain.state_width), []).append(domain)
        for domains in groups.values():
            first = domains[0]
            episodes = [episode for domain in domains for episode in self.episodes(domain.name)]
            action, state = Statistics.of_steps(
                (Moments.of(np.hstack(steps)) for steps in episodes), first.action_names
            )
            told = None if first.action_kind == "unknown" else first.action_kind
            kind = infer_action_kind(episodes, action, first.action_names, first.state_names, told)
            for domain in domains:
                self.domains[domain.name] = replace(
                    domain,
                    action_statistics=action,
                    state_statistics=state,
                    action_kind=kind.kind,
                    repeats_state=kind.repeats_state,
                )


def _as_stored(splits: Mapping[str, datasets.Dataset]) -> dict[str, datasets.Dataset]:
    held_out = held_out_split(splits, "validation")
    return {TRAIN: splits[TRAIN]} | ({} if held_out is None else {"validation": held_out})


def _cut_by(parts: dict[str, dict[str, datasets.Dataset]], column: str) -> dict[str, dict[str, datasets.Dataset]]:
    """A lone dataset's splits by the values of a column, in their sorted order. Without it, they are one domain."""
    (splits,) = parts.values()
    if column == DOMAIN_COLUMN and column not in splits[TRAIN].column_names:
        return parts
    cut: dict[str, dict[str, datasets.Dataset]] = {}
    for split, dataset in splits.items():
        codes, values = Rows(dataset, [column], f"The {split} split").codes(column)
        to_name = getattr(dataset.features[column], "int2str", str)
        for code in sorted(np.unique(codes), key=lambda code: str(values[code])):
            cut.setdefault(to_name(values[code]), {})[split] = dataset.select(np.flatnonzero(codes == code))
    return {name: of_domain for name, of_domain in cut.items() if TRAIN in of_domain}


def _column(table: pa.Table, column: str, types: pa.Schema, domain: str) -> pa.ChunkedArray | pa.Array:
    """In the type that a built dataset has, which `map` does not keep."""
    if column not in table.column_names:
        if column not in ("state", "task"):
            raise LilymixError(f"{domain} lacks the column {column}. It has {format_list(table.column_names)}.")
        return pa.repeat(pa.scalar([] if column == "state" else "", types.field(column).type), len(table))
    if column not in ("action", "state"):
        return table[column]
    try:
        if table[column].null_count:
            raise pa.ArrowInvalid("some rows have none")
        return pc.cast(table[column], types.field(column).type)
    except pa.ArrowException as error:
        raise LilymixError(
            f"The {column} of {domain} must be a list of numbers, as many in every row ({first_line(error)}). Give "
            "different robots in a dict by domain."
        ) from error
