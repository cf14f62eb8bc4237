"""Masking for masked language modelling and masked vision modelling."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lilymix.models.lily.losses_lily import IGNORE

MASK_RATE = 0.15


def mask_words(ids: np.ndarray, tokenizer: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Mask 15% of one instruction's (L,) ids: 80% become [MASK], 10% another word, and 10% stay.

    Special tokens are neither masked nor inserted.

    Returns:
        The new ids, and labels that hold the true id of each masked word and -100 elsewhere.
    """
    special = set(tokenizer.all_special_ids)
    selected = _choose(np.array([token not in special for token in ids.tolist()]), rng)
    draws = rng.random(len(ids))
    masked = np.where(selected & (draws < 0.8), tokenizer.mask_token_id, ids)
    for position in np.flatnonzero(selected & (draws >= 0.9)):
        other = int(rng.integers(tokenizer.vocab_size))
        if other not in special:
            masked[position] = other
    return masked, np.where(selected, ids, IGNORE)


def mask_views(features: np.ndarray, node_ids: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Mask 15% of one path's views, and zero 90% of those.

    A node's mean token is never a target. It is made again from the views that are left, or it would show the rest.

    Args:
        features: (N, F) tokens without padding, each node's mean first.
        node_ids: (N,).

    Returns:
        The new features, and (N,) which tokens are to be predicted.
    """
    is_view = np.diff(node_ids, prepend=-1) == 0
    selected = _choose(is_view, rng)
    zeroed = selected & (rng.random(len(selected)) < 0.9)
    masked = features.copy()
    masked[zeroed] = 0
    for node in set(node_ids[zeroed].tolist()):
        own = node_ids == node
        visible = own & is_view & ~zeroed
        masked[own.argmax()] = features[visible].mean(0) if visible.any() else 0
    return masked, selected


def mask_batch(
    batch: dict[str, np.ndarray],
    generators: Mapping[int, np.random.Generator],
    tokenizer: Any,
    token_labels: Mapping[int, np.ndarray],
) -> None:
    """Mask the rows of a padded batch that have a generator, and add `labels`, `vision_mask` and `vision_labels`.

    Words are masked unless `tokenizer` is None, and views in the rows that have `token_labels` (N, C).
    """
    labels = batch["labels"] = np.full_like(batch["input_ids"], IGNORE)
    vision_mask, vision_labels = np.zeros_like(batch["node_ids"], dtype=bool), []
    for row, rng in generators.items():
        if tokenizer is not None:
            words = np.s_[row, : batch["attention_mask"][row].sum()]
            batch["input_ids"][words], labels[words] = mask_words(batch["input_ids"][words], tokenizer, rng)
        if row in token_labels:
            views, features = np.s_[row, : len(token_labels[row])], batch["visual_features"]
            features[views], vision_mask[views] = mask_views(features[views], batch["node_ids"][views], rng)
            vision_labels.append(token_labels[row][vision_mask[views]])
    if vision_labels:
        batch |= {"vision_mask": vision_mask, "vision_labels": np.concatenate(vision_labels)}


def _choose(eligible: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random 15% of the eligible positions, and at least one, so that a short sample still has its loss."""
    positions = np.flatnonzero(eligible)
    count = max(1, int(MASK_RATE * len(positions) + rng.random()))
    chosen = np.zeros(len(eligible), dtype=bool)
    chosen[rng.permutation(positions)[:count]] = True
    return chosen
