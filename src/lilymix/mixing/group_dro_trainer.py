"""Learn mixture weights by group distributionally robust optimisation against a reference."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from lilymix.errors import LilymixError
from lilymix.mixing.group_dro_config import GroupDROConfig
from lilymix.mixing.losses import (
    evaluating,
    example_losses,
    is_noisy_in_training,
    predicts_next_token,
    takes_whole_batch,
)
from lilymix.mixing.mixture_trainer import MixtureTrainer, per_example
from lilymix.mixing.sampler import ProcessBatches
from lilymix.mixing.state import DomainWeights
from lilymix.mixing.update import domain_sums, example_weights, excess_losses
from lilymix.mixing.weights import MixtureWeights


@dataclass(frozen=True)
class _Part:
    """What is known about one accumulation step's examples before the model sees them."""

    domains: torch.Tensor
    reference_losses: torch.Tensor


class GroupDROTrainer(MixtureTrainer):
    """Train a proxy model while moving weight to the domains where it lags its reference most.

    ```python
    from lilymix import DiscretePolicy, DiscretePolicyConfig, GroupDROConfig, GroupDROTrainer

    steps = [{"state": [[0.1 * n] * 7], "actions": [0.2 * n] * 7} for n in range(4)]
    proxy, args = DiscretePolicy(DiscretePolicyConfig()), GroupDROConfig("proxy", max_steps=5)
    trainer = GroupDROTrainer(proxy, args, steps, domains=["a", "a", "b", "b"], reference=[20, 20, 30, 30])
    trainer.train()
    print(trainer.mixture_weights().weights)
    ```

    Each optimiser step first updates the weights from the whole global batch and then descends on the weighted loss.
    With gradient accumulation, or a model that has dropout or batch statistics, the update costs a forward pass of
    its own in evaluation mode. Otherwise it shares the training pass.

    Args:
        reference: A trained model, or its loss on each training example, or the name of a column of those losses.
        prior: The starting weights, toward which every step is smoothed. By default, the sampling probabilities.
        score_scales: A factor on each domain's score, for domains whose excess loss is worth less. NaN holds a
            domain at its prior.
        loss_fn: Maps a model and a batch to losses (B,). See `example_losses` for the default.

    Other arguments are `MixtureTrainer`'s.
    """

    # compute_loss returns an accumulation step's part of a sum, not a mean.
    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: nn.Module,
        args: GroupDROConfig,
        train_dataset: Any,
        *,
        reference: nn.Module | ArrayLike | str,
        prior: ArrayLike | None = None,
        score_scales: ArrayLike = 1.0,
        loss_fn: Callable[[nn.Module, Mapping[str, Any]], torch.Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        if takes_whole_batch(model):  # its signature names no column, and its examples hold text
            args.remove_unused_columns = False
            kwargs.setdefault("data_collator", torch.utils.data.default_collate)
        super().__init__(model, args, train_dataset, **kwargs)
        self.loss_fn, self._causal = loss_fn, predicts_next_token(model)
        self.can_return_loss |= takes_whole_batch(model)
        # TrainingArguments works these out anew at each access, which a small model's step would notice.
        self._device, self._processes, self._batch_size = args.device, args.world_size, args.train_batch_size
        self._dtype = torch.float32 if args.device.type == "mps" else torch.float64
        self.reference_model = None
        if reference is model:
            raise LilymixError("The reference must be a separate, trained model: a model never lags itself.")
        if isinstance(reference, nn.Module):
            self.reference_model = reference.to(args.device).eval()
        else:
            self.reference_losses = per_example(train_dataset, reference, "reference").astype(np.float32, copy=False)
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
        state, names = self.domain_weights, self.domain_names
        if not state.steps:
            raise LilymixError("There are no weights yet. Call train() first.")
        if not state.totals.isfinite().all():
            raise LilymixError("The proxy's loss was not finite, so its weights mean nothing. Lower learning_rate.")
        counts, losses, excesses = state.totals.tolist()
        return MixtureWeights(
            dict(zip(names, state.mean.tolist(), strict=True)),
            domains={
                name: {
                    "size": int(self.domain_sizes[index]),
                    "proxy_loss": losses[index] / counts[index] if counts[index] else None,
                    "excess_loss": excesses[index] / counts[index] if counts[index] else None,
                }
                for index, name in enumerate(names)
            },
            history={
                "steps": list(state.history_steps),
                "weights": dict(zip(names, torch.stack(state.history).T.tolist(), strict=True)),
            },
        )

    def _part(self, rows: np.ndarray, batch: Mapping[str, Any]) -> _Part:
        domains = torch.from_numpy(self.domains[rows]).to(self._device)
        if self.reference_model is None:
            stored = torch.from_numpy(self.reference_losses[rows])
            return _Part(domains, stored.to(self._device))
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
