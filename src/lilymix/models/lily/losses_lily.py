"""Lily's pre-training losses, each per sample.

A sample is one true pair of an instruction and a path, with the pairs made from it. `members` (S, B) says which of a
batch's B pairs belong to each of its S samples. Every function returns (S, 3): the loss, the accuracy, and 1 where the
sample has this loss at all; all three are 0 where it has not.
"""

import torch
from torch import Tensor
from torch.nn import functional

IGNORE = -100
TURN_UNITS = 4


def _mean_per_sample(losses: Tensor, correct: Tensor, weights: Tensor) -> Tensor:
    """Average (M,) values into samples by (S, M) weights."""
    total = weights.sum(1)
    means = [(weights * values).sum(1) / total.clamp(min=1) for values in (losses, correct)]
    return torch.stack([*means, (total > 0).float()], dim=1)


def masked_language_loss(logits: Tensor, targets: Tensor, members: Tensor) -> Tensor:
    """Cross-entropy of (M, V) logits on the M masked words, which `members` (S, M) assigns to samples."""
    losses = functional.cross_entropy(logits.float(), targets, reduction="none")
    return _mean_per_sample(losses, logits.argmax(-1) == targets, members)


def masked_vision_loss(logits: Tensor, targets: Tensor, members: Tensor) -> Tensor:
    """KL divergence from the (M, C) class distributions of the M masked views to the predicted ones."""
    losses = functional.kl_div(logits.float().log_softmax(-1), targets.float(), reduction="none").sum(-1)
    return _mean_per_sample(losses, logits.argmax(-1) == targets.argmax(-1), members)


def ranking_loss(logits: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """Cross-entropy of the true pair (label 1) among its sample's candidates (label 0), from (B,) logits."""
    logits = logits.float()
    positives, negatives = members & (labels == 1), members & (labels == 0)
    true_score = (positives * logits).sum(1)
    negative_scores = torch.where(negatives, logits, torch.finfo(logits.dtype).min)
    losses = torch.cat([true_score[:, None], negative_scores], dim=1).logsumexp(1) - true_score
    present = (positives.any(1) & negatives.any(1)).float()
    return torch.stack([losses * present, (true_score > negative_scores.amax(1)) * present, present], dim=1)


def judgment_loss(logits: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """Binary cross-entropy of (B,) logits with positives weighted by negatives / positives, and balanced accuracy."""
    positives, negatives = members & (labels == 1), members & (labels == 0)
    positive_count, negative_count = positives.sum(1, keepdim=True), negatives.sum(1, keepdim=True)
    weights = positives * (negative_count / positive_count.clamp(min=1)) + negatives
    losses = functional.binary_cross_entropy_with_logits(logits.float(), (labels == 1).float(), reduction="none")
    _, accuracy, present = _mean_per_sample(losses, (logits > 0) == (labels == 1), weights).unbind(1)
    # As in torch's `pos_weight`, the weighted sum is divided by the number of pairs.
    loss = (weights * losses).sum(1) / (positive_count + negative_count).squeeze(1).clamp(min=1)
    return torch.stack([loss, accuracy, present], dim=1)


def choice_loss(logits: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """Cross-entropy of M choices among (M, O) logits, which `members` (S, M) assigns to samples."""
    labelled = labels != IGNORE
    # A row without a label may hold no option at all, and its softmax would spoil the gradients.
    logits = logits.float().masked_fill(~labelled[:, None], 0.0)
    losses = functional.cross_entropy(logits, labels, reduction="none")
    return _mean_per_sample(losses, logits.argmax(-1) == labels, members & labelled)


def turn_loss(units: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """Cross-entropy of each stream's first and last turn, which are 0 none, 1 left or 2 right in (B, 2, 2) `labels`.

    Whether words and angles agree is an exclusive or, so ranking has no gradient towards it until both streams encode
    the turns. Here the first four pooled `units` (B, 2, 4) of each are the logits of left and right, against none at
    zero. The streams are multiplied unit by unit, so the ranking head then needs only a positive weight on those.
    """
    logits = functional.pad(units.float().unflatten(-1, (2, 2)), (1, 0))
    losses = functional.cross_entropy(logits.movedim(-1, 1), labels, reduction="none").mean((1, 2))
    correct = (logits.argmax(-1) == labels).float().mean((1, 2))
    return _mean_per_sample(losses, correct, members & (labels[:, 0, 0] != IGNORE))
