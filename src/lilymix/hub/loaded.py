"""What `load_dataset` returns, as its user has since filtered, mapped, shuffled or concatenated it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import datasets
import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError, format_list
from lilymix.textfiles import check_names

# A `Dataset`, a `DatasetDict` of splits, or a mapping of either by domain.
Loaded: TypeAlias = "datasets.Dataset | Mapping[str, Any]"

TRAIN = "train"
DOMAIN_COLUMN = "domain"
_STREAMED = (datasets.IterableDataset, datasets.IterableDatasetDict)
_OF_A_DOMAIN = ("source", "robot", "fps", "action_names", "state_names", "action_kind", "primary_camera")


def describe_config(metadata: Mapping[str, Any], config: str, name: str, digest: str) -> str:
    """One line with what a trainer needs to know about a config and cannot see in its rows.

    The card gives it to `datasets` as the config's `info.description`, which stays with the rows through `filter`,
    `map` and `select`, and which `concatenate_datasets` joins.
    """
    facts = {"lilymix": metadata["kind"], "dataset": name, "digest": digest, "config": config}
    facts |= {key: metadata[key] for key in ("encoder", "rooms", "objects", "normalization") if key in metadata}
    if "templates" in metadata:
        facts |= {"fps": metadata["settings"]["fps"], "templates": len(metadata["templates"])}
    if "describer" in metadata.get("totals", {}).get("instruction_sources", ()):
        facts["described"] = True
    for domain in metadata.get("domains", ()):
        if domain["name"] == config:
            facts |= {key: domain[key] for key in _OF_A_DOMAIN}
    return json.dumps(facts)


def descriptions(parts: Iterable[datasets.Dataset]) -> list[dict[str, Any]]:
    """The facts of each stored config that some of these rows come from. Rows of other origin have none."""
    lines = (line for part in parts for line in part.info.description.splitlines())
    return [json.loads(line) for line in dict.fromkeys(lines) if line.startswith('{"lilymix": ')]


def origin(parts: Sequence[datasets.Dataset]) -> str:
    """Where the rows come from, for a card."""
    names = [f"{facts['dataset']} ({facts['digest']})" for facts in descriptions(parts)]
    names = names or [part.info.dataset_name for part in parts if part.info.dataset_name]
    return ", ".join(dict.fromkeys(names)) or "rows given in Python"


def is_loaded(data: object) -> bool:
    if isinstance(data, _STREAMED):
        raise LilymixError("A streamed dataset cannot be drawn from at random. Load it without streaming=True.")
    if isinstance(data, Mapping):
        return bool(data) and all(map(is_loaded, data.values()))
    return isinstance(data, datasets.Dataset)


def is_by_domain(data: Loaded) -> bool:
    """A mapping holds splits if one of its keys is `train`, and otherwise domains."""
    return isinstance(data, Mapping) and TRAIN not in data


def splits_of(data: Loaded) -> dict[str, datasets.Dataset]:
    """A lone `Dataset` is for training, whichever split it was loaded from."""
    if isinstance(data, datasets.Dataset):
        return {TRAIN: data}
    if TRAIN not in data:
        raise LilymixError(f"These splits have none called {TRAIN}: {format_list(list(data))}. Give one of them.")
    return dict(data)


def by_domain(data: Loaded) -> dict[str, dict[str, datasets.Dataset]]:
    """Each domain's splits. A lone dataset is one domain, named after where it comes from."""
    if is_by_domain(data):
        return {str(name): splits_of(part) for name, part in data.items()}
    splits = splits_of(data)
    return {_domain_name(splits[TRAIN]): splits}


def held_out_split(splits: Mapping[str, datasets.Dataset], preferred: str) -> datasets.Dataset | None:
    """The split of that name, or else of another name that held-out data usually has."""
    return next((splits[name] for name in (preferred, "validation", "val", "test") if name in splits), None)


def with_held_out(train: Loaded, held_out: "Loaded | None", split: str) -> Loaded:
    """`train` with `held_out` as its only other split."""
    if held_out is None:
        return train
    if is_by_domain(train):
        if not isinstance(held_out, Mapping):
            raise LilymixError("Give eval_dataset by domain, as train_dataset is.")
        check_names(held_out, list(train), "domain", "eval_dataset")
        return {name: with_held_out(part, held_out.get(name), split) for name, part in train.items()}
    if not isinstance(held_out, datasets.Dataset):
        raise LilymixError(f"Give eval_dataset as one Dataset, as in `splits[{split!r}]`.")
    return {TRAIN: splits_of(train)[TRAIN], split: held_out}


def _domain_name(rows: datasets.Dataset) -> str:
    names = [facts["config" if "action_names" in facts else "dataset"] for facts in descriptions([rows])]
    own_config = rows.info.config_name not in (None, "default", "frames", "pairs")
    stored_name = rows.info.config_name if own_config else rows.info.dataset_name
    return "+".join(dict.fromkeys(names)) or stored_name or "default"


class Rows:
    """Reads a `Dataset` from its memory-mapped table, a run of neighbouring rows at a time.

    Indexing the `Dataset` itself reads the rows of a filtered one singly.
    """

    def __init__(self, dataset: datasets.Dataset, needed: Iterable[str], what: str) -> None:
        if missing := [name for name in needed if name not in dataset.column_names]:
            raise LilymixError(
                f"{what} lacks the column {format_list(missing)}. It has {format_list(dataset.column_names)}."
            )
        if dataset.format["type"] == "custom":
            raise LilymixError(f"{what} has a transform, which whole episodes and videos bypass. Apply it with `map`.")
        self.columns: list[str] = dataset.column_names
        self._table = dataset.data
        chosen = dataset._indices
        self._places = np.arange(len(dataset)) if chosen is None else chosen.column(0).to_numpy().astype(np.int64)

    def __len__(self) -> int:
        return len(self._places)

    def numbers(self, column: str) -> np.ndarray:
        """(N,) a column of single numbers."""
        return self._table.column(column).to_numpy()[self._places]

    def codes(self, column: str) -> tuple[np.ndarray, list[Any]]:
        """(N,) each row's index into the column's distinct values, and those values."""
        encoded = self._table.column(column).combine_chunks().dictionary_encode(null_encoding="encode")
        return encoded.indices.to_numpy()[self._places], encoded.dictionary.to_pylist()

    def take(self, rows: np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
        places = self._places[rows]
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        tables = (self._table.fast_slice(int(run[0]), len(run)) for run in runs)
        return pa.concat_tables(table.select(columns or self.columns) for table in tables)


def sequences(keys: np.ndarray, times: np.ndarray, what: str) -> list[np.ndarray]:
    """The rows of each episode or video in time order, from each row's `keys` (N,) and `times` (N,).

    Concatenated datasets can use one key twice. Only the order of the rows tells those sequences apart.
    """
    if not len(keys):
        return []
    order = np.lexsort((times, keys))
    same_key = keys[order][1:] == keys[order][:-1]
    if not (same_key & (times[order][1:] == times[order][:-1])).any():
        return np.split(order, np.flatnonzero(~same_key) + 1)
    starts = np.flatnonzero((keys[1:] != keys[:-1]) | (times[1:] <= times[:-1])) + 1
    if 2 * len(starts) > len(keys):
        raise LilymixError(
            f"{what} has rows that repeat a step and are not in order, so it cannot be told which belong together. "
            "Leave out `shuffle` and `sort`, or give the datasets in a dict instead of concatenating them."
        )
    return np.split(np.arange(len(keys)), starts)


def refuse_divided(train: Mapping[Any, np.ndarray], held_out: Mapping[Any, np.ndarray], what: str, column: str) -> None:
    """Refuse a split by rows, given the times of each side's episodes or videos. Namesakes would share some times."""
    divided = [key for key in held_out if key in train and not np.isin(held_out[key], train[key]).any()]
    if divided:
        raise LilymixError(
            f"{len(divided):,} {what} have some rows in training and the others held out, as after `train_test_split`, "
            f"so the held-out loss would be that of what was learned. Split with a `filter` on {column}."
        )
