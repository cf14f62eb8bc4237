"""Hiding words and views for the two masked losses."""

from typing import Any

import numpy as np

from lilymix.models.lily.losses_lily import IGNORE

MASK_RATE = 0.15


def mask_words(ids: np.ndarray, tokenizer: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Hide 15% of one instruction's (L,) ids: 80% become [MASK], 10% another word, and 10% stay.

    Special tokens are neither hidden nor put in.

    Returns:
        The new ids, and labels that hold the true id of each hidden word and -100 elsewhere.
    """
    special = set(tokenizer.all_special_ids)
    hidden = _choose(np.array([token not in special for token in ids.tolist()]), rng)
    fate = rng.random(len(ids))
    masked = np.where(hidden & (fate < 0.8), tokenizer.mask_token_id, ids)
    for position in np.flatnonzero(hidden & (fate >= 0.9)):
        other = int(rng.integers(tokenizer.vocab_size))
        if other not in special:
            masked[position] = other
    return masked, np.where(hidden, ids, IGNORE)


def mask_views(features: np.ndarray, node_ids: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Hide 15% of one path's views, and zero 90% of those.

    A node's mean token is never a target. It is made again from the views that are left, or it would show the rest.

    Args:
        features: (N, F) tokens without padding, each node's mean first.
        node_ids: (N,).

    Returns:
        The new features, and (N,) which tokens are to be predicted.
    """
    is_view = np.diff(node_ids, prepend=-1) == 0
    hidden = _choose(is_view, rng)
    zeroed = hidden & (rng.random(len(hidden)) < 0.9)
    masked = features.copy()
    masked[zeroed] = 0
    for node in set(node_ids[zeroed].tolist()):
        own = node_ids == node
        shown = own & is_view & ~zeroed
        masked[own.argmax()] = features[shown].mean(0) if shown.any() else 0
    return masked, hidden


def _choose(eligible: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random 15% of the eligible places, and at least one, so that a short sample still has its loss."""
    places = np.flatnonzero(eligible)
    count = max(1, int(MASK_RATE * len(places) + rng.random()))
    chosen = np.zeros(len(eligible), dtype=bool)
    chosen[rng.permutation(places)[:count]] = True
    return chosen
