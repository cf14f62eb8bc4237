"""Learn mixture weights by group distributionally robust optimisation against a reference."""

import copy
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeGuard, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn
from transformers import PreTrainedModel, set_seed

from lilymix.base_trainer import check_arguments
from lilymix.devices import to_device
from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import hub_reference, public_name
from lilymix.hub.weights_file import WEIGHTS_FILE
from lilymix.mixing.episode_choice import describe_contents
from lilymix.mixing.group_dro_config import GroupDROConfig
from lilymix.mixing.inputs import has_column, load_model, per_example, takes_robot_steps
from lilymix.mixing.losses import (
    evaluating,
    example_losses,
    is_noisy_in_training,
    predicts_next_token,
    takes_whole_batch,
)
from lilymix.mixing.mixture_trainer import MixtureTrainer
from lilymix.mixing.sampler import ProcessBatches
from lilymix.mixing.state import DomainWeights
from lilymix.mixing.update import domain_sums, example_weights, excess_losses
from lilymix.mixing.weights import MixtureWeights
from lilymix.models.policy.modeling_policy import PolicyPreTrainedModel
from lilymix.policy_data.for_trainers import adopt_units, check_comparable, has_units, untrained_copy
from lilymix.textfiles import StrPath
from lilymix.training import changed_settings


@dataclass(frozen=True)
class _Part:
    """What is known about one accumulation step's examples before the model sees them."""

    domains: torch.Tensor
    reference_losses: torch.Tensor


class GroupDROTrainer(MixtureTrainer):
    """Train a proxy model while moving weight to the domains where it lags its reference most.

    ```python
    from datasets import load_dataset
    from lilymix import GroupDROConfig, GroupDROTrainer

    domains = {name: load_dataset("robots", name) for name in ("careful", "sloppy")}
    trainer = GroupDROTrainer(None, GroupDROConfig("proxy", max_steps=5), domains, reference="mix/reference")
    trainer.train()
    print(trainer.mixture_weights().weights)
    ```

    Each optimiser step first updates the weights from the whole global batch and then descends on the weighted loss.
    With gradient accumulation, or a model that has dropout or batch statistics, the update costs a forward pass of
    its own in evaluation mode. Otherwise it shares the training pass.

    Args:
        model: The proxy: an object, a folder or a Hub id. None, or the reference's own id, gives an untrained copy
            of the reference.
        reference: A trained model as an object, a folder or a Hub id. Or its loss on each training example, or the
            name of a column of those losses.
        prior: The starting weights, toward which every step is smoothed. By default, the sampling probabilities.
        score_scales: A factor on each domain's score, for domains whose excess loss is worth less. NaN holds a
            domain at its prior.
        loss_fn: Maps a model and a batch to losses (B,). See `example_losses` for the default.

    Other arguments are `MixtureTrainer`'s. `save_model` and `push_to_hub` put weights.json beside the proxy.
    """

    # compute_loss returns an accumulation step's part of a sum, not a mean.
    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: nn.Module | StrPath | None,
        args: GroupDROConfig,
        train_dataset: Any,
        *,
        reference: nn.Module | ArrayLike | StrPath,
        prior: ArrayLike | Mapping[str, float] | None = None,
        score_scales: ArrayLike = 1.0,
        loss_fn: Callable[[nn.Module, Mapping[str, Any]], torch.Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        if not hasattr(args, "dro_step_size"):  # `mix learn` has these fields in a config of its own
            check_arguments(args, GroupDROConfig)
        if reference is model and isinstance(model, nn.Module):
            raise LilymixError("The reference must be a separate, trained model: a model never lags itself.")
        data = {}
        if _names_a_model(reference, train_dataset):
            data["reference"] = public_name(reference)
            model = None if model == reference else model
            reference = load_model(reference)
        if isinstance(model, str | os.PathLike):
            data["started from"] = public_name(model)
            model = load_model(model)
        if isinstance(reference, nn.Module):
            model = _proxy_for(reference, model, train_dataset, args.seed)
        kwargs.setdefault("record", RunRecord(data, changed_settings(args)))
        if model is not None and takes_whole_batch(model):  # its signature names no column, and its examples hold text
            args.remove_unused_columns = False
            kwargs.setdefault("data_collator", torch.utils.data.default_collate)
        super().__init__(model, args, train_dataset, **kwargs)
        if len(self.domain_names) == 1 and kwargs.get("domains") is None:
            raise LilymixError(
                f"Group DRO weighs domains against each other, and these data are one: {self.domain_names[0]}. Give "
                "them in a dict by domain, or add a `domain` column to each before you concatenate them."
            )
        model = self.model
        self.loss_fn = loss_fn
        self._causal = predicts_next_token(model)
        self.can_return_loss |= takes_whole_batch(model)
        # TrainingArguments works these out anew at each access, which a small model's step would notice.
        self._device = args.device
        self._processes = args.world_size
        self._batch_size = args.train_batch_size
        self._dtype = torch.float32 if args.device.type == "mps" else torch.float64
        self.reference_model = None
        if isinstance(reference, nn.Module):
            self.reference_model = reference.to(args.device).eval()
        else:
            losses = per_example(self.train_dataset, cast(ArrayLike, reference), "reference")
            self.reference_losses = losses.astype(np.float32, copy=False)
            if not np.isfinite(self.reference_losses).all():
                raise LilymixError(
                    f"Example {np.argmin(np.isfinite(self.reference_losses))} has no finite reference loss."
                )
        shares = self.sampler.probabilities if prior is None else self.per_domain(prior, "prior")
        if len(unseen := np.flatnonzero((shares > 0) & (self.sampler.probabilities == 0))):
            raise LilymixError(f"The domain {self.domain_names[unseen[0]]!r} has a prior but is never drawn.")
        self._presence = torch.tensor(self.sampler.presence, dtype=self._dtype, device=args.device)
        self._step_sizes = args.dro_step_size * self._presence.new_tensor(score_scales)
        self.domain_weights = DomainWeights(self.domain_names, self._presence.new_tensor(shares))
        self.add_callback(self.domain_weights)
        self._scores_apart = args.gradient_accumulation_steps > 1 or is_noisy_in_training(model)
        self._parts: deque[_Part] = deque()
        self._issued: deque[np.ndarray] = deque()

    def process_batches(self) -> ProcessBatches:
        batches = super().process_batches()
        batches.issued = self._issued
        return batches

    def example_losses(self, model: nn.Module, inputs: Mapping[str, Any]) -> torch.Tensor:
        """(B,) the loss of each example, in the order in which the examples were drawn."""
        if self.loss_fn is not None:
            return self.loss_fn(model, inputs)
        return example_losses(model, inputs, shift_labels=self._causal)

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: torch.device) -> tuple[list, None]:
        batches = [self._prepare_inputs(next(epoch_iterator)) for _ in range(num_batches)]
        self._parts = deque(self._part(self._issued.popleft(), batch) for batch in batches)
        if self._scores_apart:
            with evaluating(self.model):
                losses = [self._checked_losses(self.model, batch) for batch in batches]
            self._update_weights(torch.cat(losses))
        return batches, None

    def compute_loss(
        self,
        model: nn.Module,
        inputs: Mapping[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        if not self._parts:  # evaluation
            if self.loss_fn is None and return_outputs and not takes_whole_batch(model):
                return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
            loss = self.example_losses(model, inputs).mean()
            return (loss, {"loss": loss}) if return_outputs else loss
        losses = self._checked_losses(model, inputs)
        if not self._scores_apart:
            self._update_weights(losses.detach())
        # Gradients are averaged over processes, and the factors already account for all of them.
        return (losses * self._factors[self._parts.popleft().domains]).sum() * self._processes

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs | self.domain_weights.metrics() if "loss" in logs else logs, start_time)

    def mixture_weights(self) -> MixtureWeights:
        """The result of training: the mean of the weights over all steps, with their history."""
        state = self.domain_weights
        names = self.domain_names
        if not state.steps:
            raise LilymixError("There are no weights yet. Call train() first.")
        if not state.totals.isfinite().all():
            raise LilymixError("The proxy's loss was not finite, so its weights mean nothing. Lower learning_rate.")
        robots = self.examples.policy
        counts, losses, excesses = state.totals.tolist()
        return MixtureWeights(
            dict(zip(names, state.mean.tolist(), strict=True)),
            domains={
                name: {
                    "size": int(self.domain_sizes[index]),
                    "proxy_loss": losses[index] / counts[index] if counts[index] else None,
                    "excess_loss": excesses[index] / counts[index] if counts[index] else None,
                }
                | (describe_contents(robots.training.steps.dataset, name) if robots else {})
                for index, name in enumerate(names)
            },
            history={
                "steps": list(state.history_steps),
                "weights": dict(zip(names, torch.stack(state.history).T.tolist(), strict=True)),
            },
            run=replace(self.record, results={"steps": state.steps}).public(),
        )

    def shares_by_domain(self) -> dict[str, float]:
        return self.mixture_weights().weights if self.domain_weights.steps else super().shares_by_domain()

    def run_record(self) -> RunRecord:
        record = super().run_record()
        note = f"This is a proxy of Group DRO. The weights that it learned are in {WEIGHTS_FILE}."
        return replace(record, notes=[*record.notes, note]) if self.domain_weights.steps else record

    def save_results(self, folder: Path) -> None:
        if self.domain_weights.steps:
            self.mixture_weights().write_weights(folder)

    def _loss_functions(self) -> list[Callable | None]:
        return [*super()._loss_functions(), self.loss_fn]

    def _part(self, rows: np.ndarray, batch: Mapping[str, Any]) -> _Part:
        domains = to_device(torch.from_numpy(self.domains[rows]), self._device)
        if self.reference_model is None:
            stored = torch.from_numpy(self.reference_losses[rows])
            return _Part(domains, to_device(stored, self._device))
        with torch.no_grad(), self.accelerator.autocast():
            return _Part(domains, self._checked_losses(self.reference_model, batch))

    def _checked_losses(self, model: nn.Module, inputs: Mapping[str, Any]) -> torch.Tensor:
        losses = self.example_losses(model, inputs)
        if losses.shape != (self._batch_size,):
            raise LilymixError(
                f"Group DRO needs one loss for each of {self._batch_size} examples, but got the shape "
                f"{tuple(losses.shape)}. Do not reduce the loss over the batch."
            )
        return losses.float()

    def _update_weights(self, losses: torch.Tensor) -> None:
        domains = torch.cat([part.domains for part in self._parts])
        excess = excess_losses(losses, torch.cat([part.reference_losses for part in self._parts]))
        values = torch.stack([torch.ones_like(losses), losses, excess]).to(self._dtype)
        sums = domain_sums(values, domains, len(self.domain_names))
        if self._processes > 1:
            sums = self.accelerator.reduce(sums, "sum")
        weights = self.domain_weights.update(sums, self._step_sizes, self.args.dro_smoothing, self.state.max_steps)
        self._factors = example_weights(weights, sums[0], self._presence).float()


def _names_a_model(reference: Any, data: Any) -> TypeGuard[StrPath]:
    """A column of that name wins."""
    if isinstance(reference, str):
        return not has_column(data, reference) and bool(
            Path(reference).expanduser().is_dir() or hub_reference(reference)
        )
    return isinstance(reference, os.PathLike)


def _proxy_for(reference: nn.Module, model: nn.Module | None, data: Any, seed: int) -> nn.Module:
    """The given model or an untrained copy of the reference. Our policies must score a step in the same units."""
    if model is None:
        set_seed(seed + 1)  # with the reference's seed, it would retrace the reference's training
        if isinstance(reference, PolicyPreTrainedModel):
            return untrained_copy(reference)
        if isinstance(reference, PreTrainedModel):
            return type(reference)(copy.deepcopy(reference.config))
        raise LilymixError(f"An untrained {type(reference).__name__} cannot be made from this one. Give a model.")
    if takes_robot_steps(model, data) and isinstance(reference, PolicyPreTrainedModel):
        assert isinstance(model, PolicyPreTrainedModel)
        if not has_units(model):
            adopt_units(model, reference)
        check_comparable(model, reference)
    return model
