"""The optimiser of a small Lily: Muon for its hidden matrices, and AdamW for the rest.

On a CPU's few thousand steps it gets further than AdamW alone. A pre-trained BERT keeps AdamW, which it was made with.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers import Trainer, TrainingArguments

from lilymix.vln.checkpoints.initialization import size_of

MIN_MATRIX_WIDTH = 32  # a narrower weight reads a few numbers or gives one score


class MuonWithAdamW(torch.optim.Optimizer):
    """Both of torch's optimisers as one, with one learning rate, for `Trainer` to schedule, save and resume."""

    def __init__(self, model: nn.Module, args: TrainingArguments) -> None:
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        tables = {model.get_input_embeddings(), model.get_output_embeddings()}  # type: ignore[operator]
        linear = {layer.weight for layer in model.modules() if isinstance(layer, nn.Linear) and layer not in tables}
        hidden = {weight for weight in linear if min(weight.shape) >= MIN_MATRIX_WIDTH}
        rest: list[dict[str, Any]] = [
            {"params": [weight for weight in trained if weight.ndim > 1 and weight not in hidden]},
            {"params": [weight for weight in trained if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        shared: dict[str, Any] = {"lr": args.learning_rate, "weight_decay": args.weight_decay}
        betas = (args.adam_beta1, args.adam_beta2)
        matrices = [{"params": [weight for weight in trained if weight in hidden]}]
        self._parts = (
            torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **shared),
            torch.optim.AdamW(rest, betas=betas, eps=args.adam_epsilon, fused=True, **shared),
        )
        super().__init__([group for part in self._parts for group in part.param_groups], {})

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        # Loading a checkpoint replaces the groups and the state, so the parts are given them anew.
        for part, groups in zip(self._parts, (self.param_groups[:1], self.param_groups[1:]), strict=True):
            part.param_groups = groups
            part.state = self.state
            part.step()


class SmallLilyOptimizer(Trainer):
    """A trainer whose small model gets `MuonWithAdamW`, unless the user has chosen an optimiser."""

    optimizer: Any

    def create_optimizer(self, model: Any = None) -> Any:
        default = TrainingArguments.__dataclass_fields__["optim"].default
        is_chosen = self.optimizer is not None or self.optimizer_cls_and_kwargs or self.args.optim != default
        if not is_chosen and size_of(self.model.config) == "small":
            self.optimizer = MuonWithAdamW(self.model, self.args)
        return super().create_optimizer(model)
