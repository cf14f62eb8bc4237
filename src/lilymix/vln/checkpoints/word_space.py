"""A small Lily's words, and captions in the same space: "kitchen" in a view starts as "kitchen" in an instruction."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lilymix.models.lily import LilyPreTrainedModel, LilyProcessor
from lilymix.pca import principal_directions
from lilymix.tours.labels.vocabulary import OBJECTS
from lilymix.tours.language.paraphrase import SYNONYMS
from lilymix.vln.features.caption_labels import CAPTION_LANDMARKS, ROOM_WORDS
from lilymix.vln.features.captions import CaptionEncoder

# Tours use fewer words than people do. These count as used in any case, as if each were said once in so many pieces.
HOUSE_WORDS = (*ROOM_WORDS, *CAPTION_LANDMARKS, *OBJECTS.labels, *(each for many in SYNONYMS.values() for each in many))
HOUSE_WORD_RATE = 1e-3
UNUSED_RATE = 1e-9
RIDGE = 1e-3


def word_weights(processor: LilyProcessor, texts: Sequence[str], size: int) -> Tensor:
    """(size,) how much each word piece matters: the root of its frequency, so that nouns count beside "the"."""
    counts, listed = (np.bincount(np.concatenate(processor.tokenize(t)), minlength=size) for t in (texts, HOUSE_WORDS))
    weights = torch.from_numpy(counts / counts.sum() + HOUSE_WORD_RATE * (listed > 0) + UNUSED_RATE).sqrt().float()
    return weights / weights.sum()


@torch.no_grad()
def init_words(model: LilyPreTrainedModel, vectors: Tensor, weights: Tensor) -> None:
    """Initialise the words to the principal components of (V, H) `vectors` among those that have (V,) `weights`."""
    centred = vectors - weights @ vectors
    words = centred @ principal_directions(centred * weights.sqrt()[:, None], model.config.hidden_size)
    scale = model.config.initializer_range / (weights @ words.square()).mean().sqrt()
    model.get_input_embeddings().weight.copy_(scale * words)


@torch.no_grad()
def align_captions(
    model: LilyPreTrainedModel, processor: LilyProcessor, encoder: CaptionEncoder, weights: Tensor
) -> None:
    """Fit the input projection by regression from the caption model's word vectors to this model's own."""
    theirs = encoder.tokenizer.get_vocab()
    shared = sorted((row, theirs[piece]) for piece, row in processor.tokenizer.get_vocab().items() if piece in theirs)
    rows, their_rows = torch.tensor(shared).T
    weights = weights[rows] / weights[rows].sum()
    vectors = (torch.from_numpy(encoder.word_vectors)[their_rows], model.get_input_embeddings().weight[rows].cpu())
    inputs, targets = ((values - weights @ values) * weights.sqrt()[:, None] for values in vectors)
    covariance = inputs.T @ inputs
    ridge = RIDGE * covariance.diagonal().mean() * torch.eye(len(covariance))
    fitted = torch.linalg.solve(covariance + ridge, inputs.T @ targets).T
    model.base_model.visual_embeddings.features.weight.copy_(fitted / fitted.norm(dim=1).mean())
