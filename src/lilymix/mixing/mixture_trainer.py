"""A Trainer that draws its batches from domains at fixed probabilities."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import datasets
import numpy as np
import torch
from numpy.typing import ArrayLike
from transformers import TrainingArguments, set_seed

from lilymix.base_trainer import BaseTrainer
from lilymix.devices import use_one_gpu
from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import public_name
from lilymix.mixing.inputs import load_model, per_example, plain_examples, robot_examples, takes_robot_steps
from lilymix.mixing.sampler import MixtureLoader, ProcessBatches, keep_batch, training_sampler
from lilymix.mixing.weights import MixtureWeights
from lilymix.processes import guard_launch
from lilymix.textfiles import StrPath
from lilymix.training import changed_settings


class MixtureTrainer(BaseTrainer):
    """Train on a mixture whose global batches do not depend on processes, accumulation or interruptions.

    ```python
    from datasets import load_dataset
    from lilymix import MixtureTrainer
    from transformers import TrainingArguments

    domains = {name: load_dataset("robots", name) for name in ("careful", "sloppy")}
    args = TrainingArguments("trained-on-a-mixture", max_steps=5)
    trainer = MixtureTrainer(None, args, domains, probabilities={"careful": 0.9, "sloppy": 0.1})
    trainer.train()
    trainer.save_model()
    ```

    Args:
        model: An object, a folder or a Hub id. With a robot dataset, None makes a small `DiscretePolicy`, and a
            new policy of lilymix's takes its domains, widths and statistics from the data.
        train_dataset: A `Dataset`, a `DatasetDict`, a dict of either by domain, or any sequence of examples.
            lilymix's policies also take a robot dataset's folder or Hub id.
        domains: Each training example's domain, as names or indices, or the name of a column that holds them. By
            default, the keys of the dict, or else the column `domain`.
        domain_names: The domains in order. By default, the keys of the dict or the sorted values of `domains`.
        probabilities: The chance of drawing an example from each domain, in that order or by name. By default, its
            share of the examples.
        example_weights: How likely each training example is within its domain, as numbers above 0 or the name of a
            column that holds them. By default, all alike.

    Other arguments are `Trainer`'s. Evaluation uses the data's validation split unless there is an `eval_dataset`.
    """

    def __init__(
        self,
        model: torch.nn.Module | StrPath | None,
        args: TrainingArguments,
        train_dataset: Any,
        *,
        domains: ArrayLike | str | None = None,
        domain_names: Sequence[str] | None = None,
        probabilities: ArrayLike | Mapping[str, float] | None = None,
        example_weights: ArrayLike | str | None = None,
        eval_dataset: Any = None,
        record: RunRecord | None = None,
        **kwargs: Any,
    ) -> None:
        if args.auto_find_batch_size:
            raise LilymixError("A mixture is drawn in batches of a fixed size. Drop auto_find_batch_size.")
        record = record or RunRecord(settings=changed_settings(args))
        data = dict(record.data)
        if isinstance(model, str | os.PathLike):
            data["started from"] = public_name(model)
            model = load_model(model)
        if args.gradient_checkpointing and not getattr(model, "supports_gradient_checkpointing", True):
            raise LilymixError(f"{type(model).__name__} cannot recompute its activations. Drop the checkpointing flag.")
        if "data_collator" not in kwargs and takes_robot_steps(model, train_dataset):
            set_seed(args.seed)
            self.examples = robot_examples(model, train_dataset, eval_dataset, domains, domain_names, args.seed)
        elif model is None:
            raise LilymixError("Give a model. A new one is made only for a robot dataset.")
        else:
            self.examples = plain_examples(train_dataset, eval_dataset, domains, domain_names)
        if inputs := self.examples.policy:
            model = inputs.policy
            kwargs["data_collator"] = keep_batch
            args.remove_unused_columns = False
            args.label_names = ["actions"]
            args.prediction_loss_only = kwargs.get("compute_metrics") is None
        self.domain_names = self.examples.names
        self.domains = self.examples.domains
        self.domain_sizes = np.bincount(self.domains, minlength=len(self.domain_names))
        use_one_gpu(args)
        super().__init__(
            model,
            args,
            train_dataset=self.examples.train,
            eval_dataset=self.examples.held_out,
            record=replace(record, data=data | self.examples.data, notes=[*record.notes, *self.examples.notes]),
            **kwargs,
        )
        if args.world_size > 1:
            guard_launch()
        shares = self.domain_sizes if probabilities is None else self.per_domain(probabilities, "probabilities")
        if example_weights is not None:
            example_weights = per_example(self.train_dataset, example_weights, "example_weights")
        self.sampler = training_sampler(self.domains, shares, args, example_weights)

    def per_domain(self, values: ArrayLike | Mapping[str, float], what: str) -> np.ndarray:
        """Check that `values` are one share for each domain, and scale them to sum to 1."""
        if isinstance(values, Mapping):
            values = MixtureWeights(dict(values)).probabilities(self.domain_names)
        shares = np.asarray(values, dtype=np.float64)
        if shares.shape != (len(self.domain_names),) or not (np.isfinite(shares) & (shares >= 0)).all():
            raise LilymixError(f"`{what}` needs one finite number of at least 0 for each of {self.domain_names}.")
        if not shares.any():
            raise LilymixError(f"`{what}` is 0 for every domain.")
        return shares / shares.sum()

    def examples_to_score(self, rows: datasets.Dataset) -> Any:
        if self.examples.policy is None:
            return rows
        self._scored = robot_examples(self.model, rows, None, None, None, self.args.seed)  # it holds their frames
        return self._scored.train

    def results(self) -> dict[str, Any]:
        return super().results() | {"weights": self.shares_by_domain()}

    def shares_by_domain(self) -> dict[str, float]:
        """The weights that the card gives."""
        return dict(zip(self.domain_names, self.sampler.probabilities.tolist(), strict=True))

    def process_batches(self) -> ProcessBatches:
        args = self.args
        steps = args.max_steps if args.max_steps > 0 else math.ceil(len(self.domains) / self.sampler.batch_size)
        return ProcessBatches(
            self.sampler, steps, args.gradient_accumulation_steps, args.world_size, args.process_index
        )

    def get_train_dataloader(self) -> MixtureLoader:
        dataset = self.train_dataset
        collate = self.data_collator
        if isinstance(dataset, datasets.Dataset):
            dataset = self._remove_unused_columns(dataset, description="Training")
        elif not hasattr(dataset, "__getitems__"):
            collate = self._get_collator_with_removed_columns(collate, description="Training")
        return MixtureLoader(dataset, self.process_batches(), collate, self.args)

    def get_resumed_dataloader(self, dataloader: MixtureLoader, num_batches: int) -> MixtureLoader:
        batches = copy.copy(dataloader.batches)
        batches.skipped_steps = num_batches // batches.accumulation
        return MixtureLoader(dataloader.dataset, batches, dataloader.collate_fn, self.args)
