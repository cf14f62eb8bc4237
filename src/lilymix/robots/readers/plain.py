"""Any `datasets` dataset with a step, or a whole episode, in each row."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError
from lilymix.hub.locations import inside
from lilymix.hub.stored import read_card_header
from lilymix.robots.names import some
from lilymix.robots.readers.arrow_columns import CLOCKS
from lilymix.robots.readers.base import EpisodeRef, is_held_out
from lilymix.robots.readers.boundaries import (
    FIRST_FLAGS,
    LAST_FLAGS,
    files_are_episodes,
    ids_from_flags,
    marking_flags,
    recordings,
)
from lilymix.robots.readers.files import refuse_placeholder, walk
from lilymix.robots.readers.partitions import with_partitions
from lilymix.robots.readers.table_files import ArrowFile, EpisodeRows, TableFile
from lilymix.robots.readers.table_splits import follow_split_column, split_of_path
from lilymix.robots.readers.tables import Part, TableReader, group_rows
from lilymix.robots.readers.text_tables import TEXT_SUFFIXES, TextFile
from lilymix.robots.settings import SourceOptions
from lilymix.textfiles import check_names

TABLE_SUFFIXES = (".parquet", ".arrow", ".csv", ".tsv", ".jsonl")
_UNREAD_TABLE = re.compile(r".*\.((csv|tsv|jsonl?)\.(gz|bz2|xz|zst|zip)|xlsx?|feather|ndjson)", re.IGNORECASE)
BY_FILE = "file"
_EPISODE_COLUMNS = (
    *("episode_index", "episode_id", "episode_idx", "episode", "ep_idx", "ep_id"),
    *("trajectory_id", "traj_id", "traj_idx", "trajectory", "demo_id", "demo"),
)
_ORDER_COLUMNS = ("frame_index", "frame_id", "step_index", "step_idx", "step_id", "step", "timestep", "t", "timestamp")


class PlainReader(TableReader):
    format = "datasets"

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(path if path.is_dir() else path.parent)
        inputs = walk(path) if path.is_dir() else [path]
        files = self.adopt(_as_steps(self._table_files(path, inputs, options.dataset_config), options), {})
        self.files = inputs  # with the images that rows may name
        scalars = [key for key, f in self.fields.items() if f.is_scalar and f.shared]
        self.order_key = next((k for k in _ORDER_COLUMNS if k in scalars and self.fields[k].kind == "number"), None)
        if self.order_key is None and "timestamp" in scalars:
            self.findings.append("`timestamp` holds neither numbers nor ISO 8601 dates, so rows keep the file's order.")
        if options.episode:
            check_names([options.episode], [*scalars, BY_FILE], "episode column", str(path))
        key = options.episode or next((k for k in _EPISODE_COLUMNS if k in scalars), None)
        if (ids := self._episode_ids(files, key)) is None:
            raise LilymixError(
                f"{path} has no column that is known to tell episodes apart. If each file is one, add `--episode "
                f"{BY_FILE}`. Or name one with --episode: "
                f"{some(scalars, 40) or 'it has none with a single value in each row'}."
            )
        self._find_episodes(files, ids)
        follow_split_column(self)

    def _episode_ids(self, files: list[TableFile], key: str | None) -> Iterable[np.ndarray] | None:
        """For each file, the episode of each row."""
        by_file = (np.full(len(file), number) for number, file in enumerate(files))
        if key == BY_FILE and key not in self.fields:
            return by_file
        flags = [] if key and not _is_flag(files[0], key) else [key] if key else marking_flags(files)
        counter = None if self.order_key in CLOCKS else self.order_key

        def marked() -> Iterable[np.ndarray]:
            return ids_from_flags(files, flags) if flags else (file.episode_ids(key) for file in files if key)

        if (key or flags or counter) and files_are_episodes(files, marked(), counter, named=not flags):
            self.findings.append("No column parts the episodes within a file, so each file is one.")
            return by_file
        return marked() if key or flags else None

    def _find_episodes(self, files: list[TableFile], ids_by_file: Iterable[np.ndarray]) -> None:
        parts: dict[tuple[str, object], list[Part]] = {}
        for file, ids in zip(files, ids_by_file, strict=True):
            for first, rows in group_rows(ids):
                name = ids[first : first + 1].tolist()[0]
                name = int(name) if isinstance(name, float) and name.is_integer() else name
                parts.setdefault((file.split, name), []).append(Part(file, rows))
        ordered = list(parts)
        if all(isinstance(name, int) for _, name in ordered):
            ordered.sort(key=lambda item: (is_held_out(item[0]), item))
        known: dict[TableFile, np.ndarray] = {}
        starts = dict(zip(files, accumulate(map(len, files), initial=0), strict=False))
        for split, name in ordered:
            ours = parts[split, name]
            places = np.concatenate([self.places(part, known) for part in ours]) if self.order_key else None
            for recording in recordings(ours, places, starts):
                label = f"{self.relative(recording[0].file)}, {split} episode {name}"
                number = name if isinstance(name, int) and abs(name) < 2**63 else len(self.episodes)
                steps = sum(len(part.rows) for part in recording)
                self.episodes.append(EpisodeRef(number, label, recording, steps, is_held_out(split)))

    def _table_files(self, path: Path, inputs: list[Path], config: str | None) -> list[TableFile]:
        tables = [file for file in inputs if file.suffix.lower() in TABLE_SUFFIXES]
        for file in tables:
            refuse_placeholder(file)
        if path.is_file():
            return [_open(path, "train")]
        if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
            # `save_to_disk` puts each split in a folder of its name, beside caches of earlier `map` calls.
            saved = [file for file in tables if file.suffix.lower() == ".arrow" and not file.name.startswith("cache-")]
            return [ArrowFile(file, "train" if file.parent == path else file.parent.name) for file in saved]
        if config is not None or "configs" in read_card_header(path):
            usable = {file for file in inputs if file.suffix.lower() in TABLE_SUFFIXES + TEXT_SUFFIXES}
            splits = _resolve_splits(path, config)
            return [_open(file, split) for split, listed in splits.items() for file in listed if file in usable]
        # Not by the rules of `datasets`, which drop every file that names no split as soon as one does.
        sizes: Counter[str] = Counter()
        for file in tables:
            sizes[file.suffix.lower()] += file.stat().st_size
        usual = max(sizes, key=sizes.__getitem__)
        others = [file for file in tables if file.suffix.lower() != usual]
        others += [file for file in inputs if _UNREAD_TABLE.fullmatch(file.name)]
        others += [file for file in inputs if (file.suffix.lower(), usual) == (".json", ".jsonl")]
        if others:
            names = some((file.relative_to(path).as_posix() for file in others), 20)
            self.findings.append(f"Skipped tables of another format than {usual}: {names}.")
        opened = [_open(file, split_of_path(file.relative_to(path))) for file in tables if file.suffix.lower() == usual]
        return with_partitions(opened, path)


def _open(path: Path, split: str) -> TableFile:
    return {".parquet": TableFile, ".arrow": ArrowFile}.get(path.suffix.lower(), TextFile)(path, split)


def _is_flag(file: TableFile, key: str) -> bool:
    return file.has_number(key) and (key in FIRST_FLAGS + LAST_FLAGS or pa.types.is_boolean(file.types[key]))


def _resolve_splits(root: Path, config: str | None) -> dict[str, list[Path]]:
    """Let `datasets` apply the card's configs."""
    for pattern in _strings(read_card_header(root).get("configs")):
        # `datasets` would follow a pattern to any folder or address.
        inside(root, f"/{pattern}" if "://" in pattern or "::" in pattern else pattern)
    try:
        builder = datasets.load_dataset_builder(str(root.absolute()), config)
    except (datasets.exceptions.DatasetsError, ValueError, OSError, RuntimeError) as error:
        hint = " Choose a config with --dataset_config." if "onfig" in str(error) else ""
        raise LilymixError(f"`datasets` cannot open {root}: {str(error).splitlines()[0]}{hint}") from error
    if config is None and len(builder.builder_configs) > 1:
        raise LilymixError(
            f"{root} has several configs. Choose one with --dataset_config: {some(builder.builder_configs, 40)}."
        )
    splits = {}
    for split, names in builder.config.data_files.items():
        bases = [root.absolute(), root.resolve()]
        relative = [next((Path(n).relative_to(b) for b in bases if Path(n).is_relative_to(b)), n) for n in names]
        splits[str(split)] = [inside(root, str(name)) for name in relative]
    return splits


def _strings(value: object) -> list[str]:
    """The paths and patterns in a card's `configs`."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key in ("data_files", "data_dir", "path")]
    return [text for item in value for text in _strings(item)] if isinstance(value, list) else [str(value or "")]


def _as_steps(files: list[TableFile], options: SourceOptions) -> list[TableFile]:
    """Open up files that hold an episode in each row: their action is a matrix, and nothing numbers their steps."""
    opened: list[TableFile] = []
    episodes = 0
    for file in files:
        action = next((key for key in options.action or ("action", "actions") if key in file.fields), None)
        if action and len(file) and len(file.fields[action].shape) == 2 and _row_per_episode(file, options.episode):
            opened.append(EpisodeRows(file, action, episodes))
            episodes += len(file)
        else:
            opened.append(file)
    return opened


def _row_per_episode(file: TableFile, episode: str | None) -> bool:
    key = next((key for key in ([episode] if episode else _EPISODE_COLUMNS) if key in file.fields), None)
    if key is None:
        return not any(map(file.has_number, FIRST_FLAGS))  # otherwise each step has a chunk of actions
    return file.fields[key].width > 1 or len(file.column(key).unique()) == len(file)
