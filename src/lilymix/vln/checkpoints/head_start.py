"""Starting weights that let a new small Lily learn from few videos in few steps.

From random weights it finds it easier to memorise which frame comes when than to learn what a kitchen looks like.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lilymix.models.lily import LilyForPreTraining, LilyProcessor

GROUNDED_SIZE = 0.3
RIDGE = 0.1
# What stays of the random projection, which carries how a house looks beyond the names of its rooms.
APPEARANCE = 0.4
# Adam moves all weights at one speed. Smaller inputs with larger weights give the same output, and change it slower.
SLOWDOWN = 6.0
MATCHING_GAIN = 1.2


@torch.no_grad()
def expect_words(model: LilyForPreTraining, ids: np.ndarray) -> None:
    """Start the language head at the words' frequencies: tours use a few hundred of 30,000 words."""
    counts = torch.from_numpy(np.bincount(ids, minlength=model.config.vocab_size)) + 0.01
    model.language_head.decoder.bias.copy_((counts / counts.sum()).log())


@torch.no_grad()
def ground_features(
    model: LilyForPreTraining, processor: LilyProcessor, features: np.ndarray, classes: np.ndarray, names: Sequence[str]
) -> None:
    """Make the input projection put a frame near the words for what it shows.

    Args:
        features: (M, F) of training frames, on which the model's centring was fitted.
        classes: (M, C), how much of each of the C `names` a frame shows.
    """
    embeddings, words = model.lily.visual_embeddings, model.lily.text_embeddings.words.weight
    vectors = torch.stack([words[ids[1:-1]].mean(0) for ids in processor.tokenize(names)])
    targets = torch.tensor(classes, dtype=torch.float32) @ vectors
    inputs = (torch.tensor(features, dtype=torch.float32) - embeddings.feature_mean) * embeddings.feature_scale
    grounded = ridge_regression(inputs, targets - targets.mean(0))
    grounded *= GROUNDED_SIZE / (inputs @ grounded).std().clamp(min=1e-3)
    embeddings.features.weight.mul_(APPEARANCE).add_(grounded.T).mul_(SLOWDOWN)
    embeddings.feature_scale /= SLOWDOWN


@torch.no_grad()
def attend_to_likeness(model: LilyForPreTraining) -> None:
    """Make queries equal keys in the first visual layer and the first co-attention, so that like finds like."""
    for block in ("visual_layers.0.block", "cross_layers.0.text", "cross_layers.0.visual"):
        queries, keys, _ = model.get_parameter(f"lily.{block}.query_key_value.weight").chunk(3)
        for weight in (queries, keys):
            weight.copy_(MATCHING_GAIN * torch.eye(*weight.shape))


def ridge_regression(inputs: Tensor, targets: Tensor) -> Tensor:
    """(F, H) weights from centred (M, F) inputs to (M, H) targets."""
    covariance = inputs.T @ inputs / len(inputs)
    return torch.linalg.solve(covariance + RIDGE * torch.eye(len(covariance)), inputs.T @ targets / len(inputs))
