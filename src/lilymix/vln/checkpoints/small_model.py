"""Initialisation that lets a new small Lily learn from few videos in few steps.

From random weights it finds it easier to memorise which frame comes when than to learn what a kitchen looks like.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lilymix.models.lily import LilyForPreTraining, LilyProcessor
from lilymix.models.lily.losses_lily import TURN_UNITS

FITTED_STD = 0.3
RIDGE = 0.1
# What stays of the random projection, which carries how a house looks beyond the names of its rooms.
RANDOM_SCALE = 0.4
# Adam moves all weights at one speed. Smaller inputs with larger weights give the same output, and change it slower.
WEIGHT_GAIN = 6.0
IDENTITY_GAIN = 1.2
# Lengths in the embeddings, where a word is about 0.6 and a view about 3.
WORD_TURN, VIEW_TURN, WORD_ORDER, VIEW_ORDER = 0.8, 2.0, 0.5, 2.0
TYPICAL_WORDS, TYPICAL_NODES = 50, 5
TURN_AGREEMENT = 0.3


@torch.no_grad()
def init_positions(model: LilyForPreTraining) -> None:
    """Initialise the words' positions and the nodes to sinusoids."""
    config, text, nodes = model.config, model.lily.text_embeddings, model.lily.visual_embeddings.nodes.weight
    text.positions.weight.copy_(config.initializer_range * _sinusoids(text.positions.weight.shape, base=200))
    text.token_types.weight.zero_()
    nodes.copy_(2 * config.initializer_range * _sinusoids(nodes.shape, base=20))


@torch.no_grad()
def init_language_head(model: LilyForPreTraining, ids: np.ndarray) -> None:
    """Initialise it to the words, and its bias to their log frequencies: tours use a few hundred of 30,000."""
    model.language_head.decoder.weight.copy_(model.lily.text_embeddings.words.weight)
    counts = torch.from_numpy(np.bincount(ids, minlength=model.config.vocab_size)) + 0.01
    model.language_head.decoder.bias.copy_((counts / counts.sum()).log())


@torch.no_grad()
def init_visual_projection(
    model: LilyForPreTraining, processor: LilyProcessor, features: np.ndarray, classes: np.ndarray, names: Sequence[str]
) -> None:
    """Fit the input projection by ridge regression from a frame's features to the word embeddings of its classes.

    Args:
        features: (M, F) of training frames, on which the model's centring was fitted.
        classes: (M, C), how much of each of the C `names` a frame shows.
    """
    embeddings, words = model.lily.visual_embeddings, model.lily.text_embeddings.words.weight
    vectors = torch.stack([words[ids[1:-1]].mean(0) for ids in processor.tokenize(names)])
    targets = torch.tensor(classes, dtype=torch.float32) @ vectors
    inputs = (torch.tensor(features, dtype=torch.float32) - embeddings.feature_mean) * embeddings.feature_scale
    fitted = ridge_regression(inputs, targets - targets.mean(0))
    fitted *= FITTED_STD / (inputs @ fitted).std().clamp(min=1e-3)
    embeddings.features.weight.mul_(RANDOM_SCALE).add_(fitted.T).mul_(WEIGHT_GAIN)
    embeddings.feature_scale /= WEIGHT_GAIN


@torch.no_grad()
def init_identity_attention(model: LilyForPreTraining) -> None:
    """Initialise Q and K to a scaled identity in the first visual layer and the first co-attention."""
    for block in ("visual_layers.0.block", "cross_layers.0.text", "cross_layers.0.visual"):
        queries, keys, _ = model.get_parameter(f"lily.{block}.query_key_value.weight").chunk(3)
        for weight in (queries, keys):
            weight.copy_(IDENTITY_GAIN * torch.eye(*weight.shape))


@torch.no_grad()
def init_turns_and_order(model: LilyForPreTraining, processor: LilyProcessor) -> None:
    """Give both streams one direction for a turn's side, one for there being a turn, and one for coming later."""
    text, visual = model.lily.text_embeddings, model.lily.visual_embeddings
    directions = torch.randn(model.config.hidden_size, 3)
    side, turning, later = torch.linalg.qr(directions - directions.mean(0))[0].T
    left, right = (ids[1] for ids in processor.tokenize(["left", "right"]))
    words = text.words.weight
    middle = (words[left] + words[right]) / 2 + WORD_TURN * turning
    words[left], words[right] = middle + WORD_TURN * side, middle - WORD_TURN * side
    # Where no turn follows, a view's angle against the next step is that against its own heading, and the two cancel.
    visual.next_orientation.weight.copy_(VIEW_TURN * torch.stack([side, -turning], dim=1))
    visual.orientation.weight[:, :2] = -visual.next_orientation.weight
    ramps = (text.positions.weight, WORD_ORDER, TYPICAL_WORDS), (visual.nodes.weight, VIEW_ORDER, TYPICAL_NODES)
    for table, length, typical in ramps:
        table += length * (2 * torch.arange(len(table)) / typical - 1).clamp(max=2)[:, None] * later
    model.ranking_head.weight[0, :TURN_UNITS] = TURN_AGREEMENT


def ridge_regression(inputs: Tensor, targets: Tensor) -> Tensor:
    """(F, H) weights from centred (M, F) inputs to (M, H) targets."""
    covariance = inputs.T @ inputs / len(inputs)
    return torch.linalg.solve(covariance + RIDGE * torch.eye(len(covariance)), inputs.T @ targets / len(inputs))


def _sinusoids(shape: torch.Size, base: float) -> Tensor:
    length, width = shape
    angles = torch.arange(length)[:, None] * base ** -torch.linspace(0, 1, width)
    return torch.where(torch.arange(width) % 2 == 0, angles.sin(), angles.cos())
