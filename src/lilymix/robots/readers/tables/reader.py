"""Any `datasets` dataset with a step, or a whole episode, in each row."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError, format_list
from lilymix.hub.locations import inside
from lilymix.hub.stored import read_card_header
from lilymix.robots import keys
from lilymix.robots.keys import is_held_out
from lilymix.robots.readers.base import EpisodeRef
from lilymix.robots.readers.files import walk
from lilymix.robots.readers.tables.base import ArrowReader, Part, group_rows
from lilymix.robots.readers.tables.boundaries import files_are_episodes, ids_from_flags, marking_flags, split_reused_ids
from lilymix.robots.readers.tables.columns import IMAGE_SUFFIXES
from lilymix.robots.readers.tables.files import ONE_STEP_A_ROW, ArrowFile, EpisodeRows, TableFile
from lilymix.robots.readers.tables.partitions import with_partitions
from lilymix.robots.readers.tables.splits import follow_split_column, splits_of_paths
from lilymix.robots.readers.tables.text import TEXT_SUFFIXES, TextFile
from lilymix.robots.settings import SourceSettings
from lilymix.textfiles import check_names

TABLE_SUFFIXES = (".parquet", ".arrow", ".csv", ".tsv", ".jsonl")
BY_FILE = "file"
_METADATA_FILES = ("README.md", "state.json", "dataset_info.json", "dataset_dict.json")


class TablesReader(ArrowReader):
    format = "datasets"

    def __init__(self, path: Path, options: SourceSettings) -> None:
        super().__init__(path if path.is_dir() else path.parent)
        inputs = walk(path) if path.is_dir() else [path]
        files = self.use_common_schema(_as_steps(self._table_files(path, inputs, options.dataset_config), options), {})
        images = (
            IMAGE_SUFFIXES if any(field.kind == "image" for field in self.fields.values()) else ()
        )  # rows name them
        self.files += [file for file in inputs if file.name in _METADATA_FILES or file.suffix.lower() in images]
        scalars = [key for key, f in self.fields.items() if f.is_scalar and f.shared]
        self.order_key = keys.ORDER.first(key for key in scalars if self.fields[key].kind == "number")
        if self.order_key:
            self.chosen["order by"] = self.order_key
        elif clock := keys.CLOCK.first(scalars):
            self.findings.append(f"`{clock}` holds neither numbers nor ISO 8601 dates, so rows keep the file's order.")
        if options.episode:
            check_names([options.episode], [*scalars, BY_FILE], "episode column", str(path))
        if (ids := self._episode_ids(files, options.episode or keys.EPISODE.first(scalars))) is None:
            raise LilymixError(
                f"{path} has no column that is known to tell episodes apart. If each file is one, add `--episode "
                f"{BY_FILE}`. Or name one with --episode: "
                f"{format_list(scalars, 40) or 'it has none with a single value in each row'}. {ONE_STEP_A_ROW}"
            )
        self._find_episodes(files, ids)
        follow_split_column(self)

    def _episode_ids(self, files: list[TableFile], key: str | None) -> Iterable[np.ndarray] | None:
        """For each file, the episode of each row."""
        by_file = (np.full(len(file), number) for number, file in enumerate(files))
        if key == BY_FILE and key not in self.fields:
            return by_file
        flags = [] if key and not _is_flag(files[0], key) else [key] if key else marking_flags(files)
        counter = self.order_key if self.order_key and self.order_key not in keys.CLOCK else None
        self.chosen["episodes by"] = ", ".join(flags) or key or BY_FILE

        def marked() -> Iterable[np.ndarray]:
            return ids_from_flags(files, flags) if flags else (file.episode_ids(key) for file in files if key)

        if (key or flags or counter) and files_are_episodes(files, marked(), counter, named=not flags):
            self.findings.append("No column marks episodes within a file, so each file is one episode.")
            self.chosen["episodes by"] = BY_FILE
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
            for recording in split_reused_ids(ours, places, starts):
                place = self.relative(recording[0].file), f"{split} episode {name}", recording
                number = name if isinstance(name, int) and abs(name) < 2**63 else len(self.episodes)
                steps = sum(len(part.rows) for part in recording)
                self.episodes.append(EpisodeRef(number, *place, steps, is_held_out(split)))

    def _table_files(self, path: Path, inputs: list[Path], config: str | None) -> list[TableFile]:
        tables = [file for file in inputs if file.suffix.lower() in TABLE_SUFFIXES]
        partitioned = False
        if path.is_file():
            splits = {path: "train"}
        elif (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
            # `save_to_disk` puts each split in a folder of its name, beside caches of earlier `map` calls.
            saved = [file for file in tables if file.suffix.lower() == ".arrow" and not file.name.startswith("cache-")]
            splits = {file: "train" if file.parent == path else file.parent.name for file in saved}
        elif config is not None or "configs" in read_card_header(path):
            usable = {file for file in inputs if file.suffix.lower() in TABLE_SUFFIXES + TEXT_SUFFIXES}
            listed = sorted(_resolve_splits(path, config).items(), key=lambda split: is_held_out(split[0]))
            splits = {file: split for split, files in listed for file in files if file in usable}
        else:
            # Not by the rules of `datasets`, which drop every file that names no split as soon as one does.
            sizes: Counter[str] = Counter()
            for file in tables:
                sizes[file.suffix.lower()] += file.stat().st_size if file.exists() else 0
            usual = max(sizes, key=sizes.__getitem__)
            named = splits_of_paths([file.relative_to(path) for file in tables if file.suffix.lower() == usual])
            if held_out := [name.as_posix() for name, split in named.items() if is_held_out(split)]:
                self.findings.append(f"Held out by their names: {format_list(held_out)}.")
            splits, partitioned = {path / name: split for name, split in named.items()}, True
        opened = self.open_each(splits, lambda file: _open(file, splits[file]))
        return with_partitions(opened, path) if partitioned else opened


def _open(path: Path, split: str) -> TableFile:
    return {".parquet": TableFile, ".arrow": ArrowFile}.get(path.suffix.lower(), TextFile)(path, split)


def _is_flag(file: TableFile, key: str) -> bool:
    return file.has_number(key) and (
        key in keys.FIRST_FLAG or key in keys.LAST_FLAG or pa.types.is_boolean(file.types[key])
    )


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
            f"{root} has several configs. Choose one with --dataset_config: {format_list(builder.builder_configs, 40)}."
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


def _as_steps(files: list[TableFile], options: SourceSettings) -> list[TableFile]:
    """Open up files that hold an episode in each row: their action is a matrix, and nothing numbers their steps."""
    opened: list[TableFile] = []
    episodes = 0
    for file in files:
        action = _action_column(file, options.action)
        if action and len(file) and len(file.fields[action].shape) == 2 and _row_per_episode(file, options.episode):
            opened.append(EpisodeRows(file, action, episodes))
            episodes += len(file)
        else:
            opened.append(file)
    return opened


def _action_column(file: TableFile, names: tuple[str, ...] | None) -> str | None:
    if names is None:
        return keys.ACTION.first(file.fields)
    return keys.Names(*names).first(file.fields) or next(iter(keys.matching(names[0], file.fields)), None)


def _row_per_episode(file: TableFile, episode: str | None) -> bool:
    key = episode or keys.EPISODE.first(file.fields)
    if key not in file.fields:
        return not keys.FIRST_FLAG.among(filter(file.has_number, file.fields))  # else each step has a chunk of actions
    return file.fields[key].width > 1 or len(file.column(key).unique()) == len(file)
