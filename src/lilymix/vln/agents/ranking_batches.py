"""Batches for fine-tuning on whole paths: a successful candidate against its rivals, and masked true paths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import softmax

from lilymix.models.lily import LilyProcessor, Node
from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.processing_lily import pad_rows
from lilymix.vln.agents.examples import Lesson
from lilymix.vln.agents.world import World
from lilymix.vln.samples.masking import mask_views, mask_words

FAILING_RIVALS = 3
SHUFFLED_RIVALS = 2


def choose_paths(lesson: Lesson, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """A successful candidate, or the true path if there is none, and then up to three failing candidates."""
    good = [path for path in lesson.candidates if path[-1] in lesson.goals] or [lesson.path]
    bad = [path for path in lesson.candidates if path[-1] not in lesson.goals]
    return [good[rng.integers(len(good))], *(bad[i] for i in rng.permutation(len(bad))[:FAILING_RIVALS])]


def shuffle_views(nodes: Sequence[Node], rng: np.random.Generator) -> list[Node] | None:
    """The path's views in another order; None if every order looks the same.

    Each place keeps its locations and its number of tokens, so that only the content shows the change.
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
class PathBatches:
    """Collators over `(lesson, seed)` draws."""

    world: World
    processor: LilyProcessor
    views_per_node: int

    def _nodes(self, lesson: Lesson, path: Sequence[int]) -> tuple[list[Node], list[np.ndarray]]:
        graph = self.world.graphs[lesson.query.scan]
        return self.world.path_nodes(graph, path, lesson.query.heading, self.views_per_node)

    def ranking(self, draws: Sequence[tuple[Lesson, int]]) -> dict[str, torch.Tensor]:
        texts, paths, labels, sample_ids = [], [], [], []
        for sample, (lesson, seed) in enumerate(draws):
            rng = np.random.default_rng(seed)
            own = [self._nodes(lesson, path)[0] for path in choose_paths(lesson, rng)]
            own += filter(None, [shuffle_views(own[0], rng) for _ in range(SHUFFLED_RIVALS)])
            paths += own
            texts += [lesson.query.instruction] * len(own)
            labels += [1] + [0] * (len(own) - 1)
            sample_ids += [sample] * len(own)
        return {**self.processor(texts, paths), "labels": torch.tensor(labels), "sample_ids": torch.tensor(sample_ids)}

    def masked(self, draws: Sequence[tuple[Lesson, int]]) -> dict[str, torch.Tensor]:
        """True paths with hidden words, and with hidden views if the features come with class logits."""
        paths, logits = zip(*(self._nodes(lesson, lesson.path) for lesson, _ in draws), strict=True)
        batch = self.processor.encode_text([lesson.query.instruction for lesson, _ in draws])
        batch |= self.processor.encode_paths(paths)
        labels, hidden_views, targets = np.full_like(batch["input_ids"], IGNORE), [], []
        for row, (_, seed) in enumerate(draws):
            rng = np.random.default_rng(seed)
            words, views = batch["attention_mask"][row].sum(), batch["visual_attention_mask"][row].sum()
            ids, features = batch["input_ids"][row, :words], batch["visual_features"][row, :views]
            ids[:], labels[row, :words] = mask_words(ids, self.processor.tokenizer, rng)
            if self.world.views.class_count:
                features[:], hidden = mask_views(features, batch["node_ids"][row, :views], rng)
                # A node's mean token is never hidden; its row only keeps the others in place.
                classes = np.concatenate([np.concatenate([node[:1], node]) for node in logits[row]])
                hidden_views.append(hidden)
                targets.append(softmax(classes[hidden].astype(np.float32), axis=1))
        batch |= {"labels": labels, "sample_ids": np.arange(len(draws))}
        if targets:
            batch |= {"vision_mask": pad_rows(hidden_views), "vision_labels": np.concatenate(targets)}
        return {name: torch.from_numpy(array) for name, array in batch.items()}
