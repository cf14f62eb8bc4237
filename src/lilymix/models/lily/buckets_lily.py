"""Batches in a few fixed shapes, on which a step runs without reading any tensor's value on the host.

`torch.compile` and CUDA graphs need that. A batch's bucket depends on that batch alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .losses_lily import IGNORE

# Inputs whose second axis runs along a sequence of words, views, objects or options.
WORDS = {"input_ids", "attention_mask", "labels"}
SEQUENCES = WORDS | {
    "visual_features", "visual_locations", "node_ids", "visual_attention_mask", "vision_mask", "token_kinds",
    "odometry", "geometry", "object_features", "object_locations", "object_mask", "route_tokens", "option_tokens",
    "travel",
}  # fmt: skip
# Inputs with a row for each masked view or each choice on a map. Only a head works on these.
CHEAP_ROWS = {"vision_labels", "option_tokens", "travel", "option_labels"}
# What padding holds, where that is not zero.
FILLERS = {
    **dict.fromkeys(["labels", "ranking_labels", "judgment_labels", "turn_labels"], IGNORE),
    **dict.fromkeys(["object_labels", "option_labels"], IGNORE),
    **dict.fromkeys(["sample_ids", "route_tokens", "option_tokens"], -1),
}
LEAST_ROWS = 32
# The buckets are all combinations of a batch's sizes, and recording one takes as long as many steps.
LEAST_LENGTH = 128
LEAST_DECISION_LENGTH = 32  # a batch of decisions has many short rows
LEAST_TOKENS = 1024
LEAST_MASKED_WORDS = 256


@dataclass(frozen=True)
class Capacity:
    """The room that a batch is given. A count that is None is read from the batch itself, which waits for the device.

    Attributes:
        words: At least the number of real word pieces, in all rows together.
        views: Likewise for the visual tokens, with objects.
        masked_words: At least the number of words that have a label.
        samples: Exactly the number of samples that `sample_ids` names.
        instruction_views: At least the visual tokens of all the decisions about any one instruction.
    """

    words: int | None = None
    views: int | None = None
    masked_words: int | None = None
    samples: int | None = None
    instruction_views: int | None = None

    def members(self, sample_ids: Tensor) -> Tensor:
        """(S, B): which of the pairs belong to each sample."""
        count = int(sample_ids.max()) + 1 if self.samples is None else self.samples
        return sample_ids == torch.arange(count, device=sample_ids.device)[:, None]


UNBOUNDED = Capacity()


def round_up(count: int, least: int, digits: int) -> int:
    """The smallest multiple of `least`, a power of two, that holds `count` and has only so many binary `digits`."""
    unit = max(1 << max(count.bit_length() - digits, 0), least)
    return max(-(-count // unit), 1) * unit


def bucket_batch(batch: Mapping[str, Any], device: torch.device, max_words: int) -> dict[str, Any]:
    """The same batch on `device`, padded to its bucket, with its `capacity`. Added rows hold no token and no label.

    Args:
        batch: Arguments of any of Lily's heads. They are best still on the CPU, where counting them is free.
        max_words: The most word pieces that the model takes in a row.
    """
    if "capacity" in batch:
        return dict(batch)
    tensors = {name: value for name, value in batch.items() if isinstance(value, Tensor)}
    padded: dict[str, Any] = {}
    least_views = LEAST_DECISION_LENGTH if "token_kinds" in batch else LEAST_LENGTH
    for name, tensor in tensors.items():
        shape = [round_up(len(tensor), LEAST_ROWS, digits=2), *tensor.shape[1:]]
        if name in CHEAP_ROWS:
            shape[0] = round_up(len(tensor), LEAST_TOKENS, digits=1)
        if name == "vision_labels":  # no more rows than the padded batch has places
            rows, length = batch["vision_mask"].shape
            shape[0] = min(shape[0], round_up(rows, LEAST_ROWS, digits=2) * round_up(length, LEAST_LENGTH, digits=1))
        if name in SEQUENCES and tensor.ndim > 1:
            shape[1] = round_up(shape[1], LEAST_LENGTH if name in WORDS | CHEAP_ROWS else least_views, digits=1)
            if name in WORDS:
                shape[1] = max(min(shape[1], max_words), tensor.shape[1])
        margins = [side for old, new in zip(tensor.shape, shape, strict=True) for side in (new - old, 0)]
        on_device = tensor.to(device, non_blocking=device.type == "cuda")
        padded[name] = functional.pad(on_device, margins[::-1], value=FILLERS.get(name, 0))
    if "walks" in batch:
        padded["walks"] = bucket_batch(batch["walks"], device, max_words)
    return {**batch, **padded, "capacity": _capacity(tensors)}


def check_sorted(instruction_ids: Tensor) -> Tensor:
    if bool((instruction_ids.diff() < 0).any()):
        raise ValueError("Sort the decisions by instruction_ids.")
    return instruction_ids


def _capacity(batch: Mapping[str, Tensor]) -> Capacity:
    # Only packed tokens cost arithmetic, so only their buckets are fine: large ones lie an eighth apart at most.
    counts = {}
    if "attention_mask" in batch:
        counts["words"] = round_up(int(batch["attention_mask"].count_nonzero()), LEAST_TOKENS, digits=4)
    if "labels" in batch and batch["labels"].ndim == 2:
        counts["masked_words"] = round_up(int((batch["labels"] != IGNORE).sum()), LEAST_MASKED_WORDS, digits=1)
    if "visual_attention_mask" not in batch:
        return Capacity(**counts)
    views = batch["visual_attention_mask"].count_nonzero(1)
    if "object_mask" in batch:
        views = views + batch["object_mask"].count_nonzero(1)
    counts["views"] = round_up(int(views.sum()), LEAST_TOKENS, digits=4)
    if "token_kinds" in batch:
        by_instruction = check_sorted(batch["instruction_ids"]).bincount(views) if "instruction_ids" in batch else views
        # These rows must also have room for the spare tokens.
        longest = max(int(by_instruction.max()), counts["views"] // LEAST_ROWS)
        counts["instruction_views"] = round_up(longest, LEAST_LENGTH, digits=1)
    else:
        counts["samples"] = int(batch["sample_ids"].max()) + 1 if "sample_ids" in batch else 1
    return Capacity(**counts)
