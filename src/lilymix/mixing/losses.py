"""Per-example losses of any model, measured without the noise of training."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import extract_model_from_parallel
from torch import nn
from torch.nn.functional import cross_entropy

from lilymix.errors import LilymixError

IGNORED_LABEL = -100


def example_losses(model: nn.Module, inputs: Mapping[str, Any], shift_labels: bool = False) -> torch.Tensor:
    """(B,) the model's `losses`, or else the mean cross-entropy of its `logits` over each example's labels.

    With `shift_labels`, each position predicts the next label, as in a causal language model.
    """
    if takes_whole_batch(model):
        return model(dict(inputs), reduction="none")[0]
    outputs = model(**inputs)
    if isinstance(outputs, Mapping) and "losses" in outputs:
        return outputs["losses"]
    logits = outputs.get("logits") if isinstance(outputs, Mapping) else None
    labels = inputs.get("labels")
    if logits is None or labels is None or labels.is_floating_point() or logits.shape[:-1] != labels.shape:
        raise LilymixError(
            "Group DRO needs one loss per example, but the model gave neither `losses` nor `logits` for class "
            "`labels`. Pass `loss_fn`, a function of the model and a batch."
        )
    if shift_labels:
        logits, labels = logits[:, :-1], labels[:, 1:]
    losses = cross_entropy(logits.flatten(0, -2).float(), labels.flatten(), reduction="none").view(len(labels), -1)
    return losses.sum(1) / (labels != IGNORED_LABEL).reshape(len(labels), -1).sum(1).clamp(min=1)


def takes_whole_batch(model: nn.Module) -> bool:
    """Whether it follows LeRobot's convention, in which `forward(batch, reduction="none")` gives losses and a dict."""
    return _has_batch_and_reduction(extract_model_from_parallel(model, keep_torch_compile=False).__class__)


@functools.cache
def _has_batch_and_reduction(kind: type[nn.Module]) -> bool:
    return {"batch", "reduction"} <= inspect.signature(kind.forward).parameters.keys()


def predicts_next_token(model: Any) -> bool:
    """Whether the model is a decoder alone, whatever its class is called. An encoder-decoder shifts its own inputs."""
    if type(model).__name__.endswith("ForCausalLM"):
        return True
    return hasattr(model, "can_generate") and model.can_generate() and not model.config.is_encoder_decoder


def is_noisy_in_training(model: nn.Module) -> bool:
    """Whether training mode changes the model's losses, through any kind of dropout or through batch statistics."""
    training = model.training
    active = [module for module in model.train().modules() if module.training]
    model.train(training)
    for module in active:
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            return True
        if isinstance(module, nn.modules.dropout._DropoutNd) and module.p > 0:
            return True
        # Attention dropout and stochastic depth are usually plain rates that a functional call reads.
        rates = vars(module) | getattr(getattr(module, "config", None), "__dict__", {})
        if any("drop" in name and isinstance(rate, float) and rate > 0 for name, rate in rates.items()):
            return True
    return False


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients."""
    training = model.training
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        model.train(training)
