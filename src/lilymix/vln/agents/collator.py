"""Batches for fine-tuning on whole paths: a successful candidate against its negatives, and masked true paths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import softmax

from lilymix.models.lily import LilyProcessor, Node
from lilymix.vln.agents.dataset import NavigationExample
from lilymix.vln.environment import Environment
from lilymix.vln.samples.masking import mask_batch

FAILING_NEGATIVES = 3
SHUFFLED_NEGATIVES = 2


def choose_paths(example: NavigationExample, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """A successful candidate, or the true path if there is none, and then up to three failing candidates."""
    good = [path for path in example.candidates if path[-1] in example.goals] or [example.path]
    bad = [path for path in example.candidates if path[-1] not in example.goals]
    return [good[rng.integers(len(good))], *(bad[i] for i in rng.permutation(len(bad))[:FAILING_NEGATIVES])]


def shuffle_views(nodes: Sequence[Node], rng: np.random.Generator) -> list[Node] | None:
    """The path's views in another order; None if every order looks the same.

    Each position keeps its locations and its number of tokens, so that only the content shows the change.
    """
    # Rotating by one changes any path whose nodes are not all alike, should chance keep giving equal orders.
    for order in [*(rng.permutation(len(nodes)) for _ in range(10)), np.roll(np.arange(len(nodes)), 1)]:
        shuffled = [
            replace(node, features=np.resize(nodes[source].features, node.features.shape))
            for node, source in zip(nodes, order, strict=True)
        ]
        if any(not np.array_equal(new.features, old.features) for new, old in zip(shuffled, nodes, strict=True)):
            return shuffled
    return None


@dataclass(frozen=True)
class PathCollator:
    """Collators of the `(example, seed)` items of `ShuffledEpochs`."""

    env: Environment
    processor: LilyProcessor
    views_per_node: int

    def _nodes(self, example: NavigationExample, path: Sequence[int]) -> tuple[list[Node], list[np.ndarray]]:
        graph = self.env.graphs[example.query.scan]
        return self.env.path_nodes(graph, path, example.query.heading, self.views_per_node)

    def ranking(self, items: Sequence[tuple[NavigationExample, int]]) -> dict[str, torch.Tensor]:
        texts, paths, labels, sample_ids = [], [], [], []
        for sample, (example, seed) in enumerate(items):
            rng = np.random.default_rng(seed)
            candidates = [self._nodes(example, path)[0] for path in choose_paths(example, rng)]
            candidates += filter(None, [shuffle_views(candidates[0], rng) for _ in range(SHUFFLED_NEGATIVES)])
            paths += candidates
            texts += [example.query.instruction] * len(candidates)
            labels += [1] + [0] * (len(candidates) - 1)
            sample_ids += [sample] * len(candidates)
        return {**self.processor(texts, paths), "labels": torch.tensor(labels), "sample_ids": torch.tensor(sample_ids)}

    def masked(self, items: Sequence[tuple[NavigationExample, int]]) -> dict[str, torch.Tensor]:
        """True paths with masked words, and with masked views if the features come with class logits."""
        paths, logits = zip(*(self._nodes(example, example.path) for example, _ in items), strict=True)
        batch = dict(self.processor([example.query.instruction for example, _ in items], paths, return_tensors="np"))
        # A node's mean token is never masked; its row only keeps the others aligned.
        token_logits = [np.concatenate([part for node in path for part in (node[:1], node)]) for path in logits]
        generators = {row: np.random.default_rng(seed) for row, (_, seed) in enumerate(items)}
        classes = dict(enumerate(token_logits)) if self.env.views.class_count else {}
        mask_batch(batch, generators, self.processor.tokenizer, classes)
        if classes:
            batch["vision_labels"] = softmax(batch["vision_labels"].astype(np.float32), axis=1)
        return {name: torch.from_numpy(array) for name, array in batch.items()} | {
            "sample_ids": torch.arange(len(items))
        }
