"""A trainer's model and examples, from the forms in which users give them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import datasets
import numpy as np
import transformers
from numpy.typing import ArrayLike
from torch import nn

from lilymix.errors import LilymixError, first_line
from lilymix.hub.loaded import (
    DOMAIN_COLUMN,
    TRAIN,
    by_domain,
    held_out_split,
    is_by_domain,
    is_loaded,
    origin,
    with_held_out,
)
from lilymix.hub.locations import load_pretrained
from lilymix.models.policy.modeling_policy import PolicyPreTrainedModel
from lilymix.policy_data.for_trainers import PolicyInputs, PolicySteps
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.loaded import STEP_COLUMNS, LoadedRobots
from lilymix.textfiles import StrPath, check_names


@dataclass(frozen=True)
class Examples:
    """What a `MixtureTrainer` draws from. `domains` (N,) index `names`, and `data` and `notes` are for the card."""

    train: Any
    held_out: Any
    names: list[str]
    domains: np.ndarray
    data: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    policy: PolicyInputs | None = None


def load_model(source: StrPath) -> nn.Module:
    """A folder's or a Hub id's model, with the head that it was saved with. It downloads no kernel to train."""
    config = load_pretrained(transformers.AutoConfig, source, trust_remote_code=False)
    saved_as = (config.architectures or [""])[0]
    return load_pretrained(getattr(transformers, saved_as, transformers.AutoModel), source, use_kernels=False)


def takes_robot_steps(model: nn.Module | None, data: Any) -> bool:
    """Whether this is one of our policies with a robot dataset, and not with batches that the user has made."""
    if model is not None and not isinstance(model, PolicyPreTrainedModel):
        return False
    if not is_loaded(data):
        return isinstance(data, str | os.PathLike | RobotDataset)
    columns = next(iter(by_domain(data).values()))[TRAIN].column_names
    return "actions" not in columns and (model is None or any(name in columns for name in STEP_COLUMNS))


def robot_examples(
    policy: Any, train: Any, held_out: Any, domains: ArrayLike | str | None, names: Sequence[str] | None, seed: int
) -> Examples:
    if domains is not None and not isinstance(domains, str):
        raise LilymixError("Give a robot dataset's domains as a column, or give its parts in a dict by domain.")
    if is_loaded(train):
        train = with_held_out(train, held_out, "validation")
        robots: RobotDataset = LoadedRobots(train, domains or DOMAIN_COLUMN)
    elif held_out is not None:
        raise LilymixError("A built robot dataset brings its own validation split. Leave out eval_dataset.")
    else:
        robots = train if isinstance(train, RobotDataset) else RobotDataset(train)
    check_names(robots.domains, list(names or robots.domains), "domain", "domain_names")
    inputs = PolicyInputs(policy, robots, seed, names)
    steps = inputs.training.steps
    episodes = {record.name: len(record.episodes[TRAIN]) for record in steps.records}
    data = {"dataset": robots.name, "training episodes": episodes}
    notes = [*getattr(robots, "notes", ()), *steps.notes]
    return Examples(inputs.training, inputs.held_out or None, steps.names, steps.domains, data, notes, inputs)


def plain_examples(train: Any, held_out: Any, domains: ArrayLike | str | None, names: Sequence[str] | None) -> Examples:
    """Examples that the model, or the user's collator, takes as they are."""
    data = {}
    if isinstance(train, str | os.PathLike):
        raise LilymixError(f"Only lilymix's policies read {train} by themselves. Give what `load_dataset` returns.")
    if is_loaded(train):
        parts = by_domain(train)
        if held_out is None:
            found = [held_out_split(splits, "validation") for splits in parts.values()]
            held_out = _concatenate([part for part in found if part is not None])
        tables = [splits[TRAIN] for splits in parts.values()]
        data["dataset"] = origin(tables)
        if domains is None and (is_by_domain(train) or DOMAIN_COLUMN not in tables[0].column_names):
            domains = np.repeat(list(parts), [len(table) for table in tables])
            names = names or [name for name, table in zip(parts, tables, strict=True) if len(table)]
        train = _concatenate(tables)
    values = per_example(train, DOMAIN_COLUMN if domains is None else domains, "domains")
    return Examples(train, held_out, *number_domains(values, names), data)


def per_example(dataset: Any, values: ArrayLike | str, what: str) -> np.ndarray:
    """(N,) one value for each example of `dataset`, given outright or as the name of a column."""
    if isinstance(values, str):
        values = _column(dataset, values, what)
    elif isinstance(dataset, PolicySteps):  # its steps are in another order than the rows that were given
        raise LilymixError(f"For a robot dataset, add `{what}` to the rows as a column, and give that column's name.")
    array = np.asarray(values)
    if array.shape != (len(dataset),):
        raise LilymixError(f"`{what}` has the shape {array.shape}, but the training set has {len(dataset)} examples.")
    return array


def has_column(data: Any, name: str) -> bool:
    return is_loaded(data) and all(name in splits[TRAIN].column_names for splits in by_domain(data).values())


def _column(dataset: Any, name: str, what: str) -> np.ndarray:
    if isinstance(dataset, PolicySteps):
        dataset = dataset.steps
        tables = (table for part in dataset.parts for table in dataset.dataset.tables(*part, [name]))
        trained = np.concatenate([dataset.dataset.trained_rows(*part) for part in dataset.parts])
        return np.concatenate([table[name].to_numpy() for table in tables])[trained][dataset.rows]
    if not isinstance(dataset, datasets.Dataset):
        raise LilymixError(f"`{what}` can name a column only in a datasets.Dataset. Give one value per example.")
    check_names([name], dataset.column_names, "column", "the training set")
    return dataset.with_format("arrow", columns=[name])[:][name].to_numpy()


def _concatenate(parts: list[datasets.Dataset]) -> datasets.Dataset | None:
    if any(part.format != parts[0].format for part in parts) and any(p.format["type"] == "custom" for p in parts):
        raise LilymixError("The domains have different transforms, which a concatenation drops. Apply them with `map`.")
    try:
        return datasets.concatenate_datasets(parts) if len(parts) > 1 else next(iter(parts), None)
    except ValueError as error:
        raise LilymixError(
            f"The domains share each batch, so their columns must have the same types: {first_line(error)}"
        ) from error


def number_domains(values: np.ndarray, names: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
    """The domains' names, and each example's index into them."""
    if names is not None and np.issubdtype(values.dtype, np.integer):
        if len(values) and not 0 <= values.min() <= values.max() < len(names):
            raise LilymixError(f"Domain indices must lie from 0 to {len(names) - 1}, one for each of {list(names)}.")
        return list(names), values.astype(np.int64)
    unique, indices = np.unique(values, return_inverse=True)
    found = [str(value) for value in unique]
    if names is None:
        return found, indices
    check_names(found, list(names), "domain", "the training set")
    return list(names), np.array([list(names).index(name) for name in found], dtype=np.int64)[indices]
