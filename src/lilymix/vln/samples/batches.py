"""Pre-training batches, drawn from tours as they are needed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lilymix.models.lily import LilyProcessor
from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.processing_lily import pad_rows
from lilymix.vln.domains import TourDomain
from lilymix.vln.samples.examples import JUDGMENT_NEGATIVES, RANKING_NEGATIVES, Kind, Sample, draw_sample
from lilymix.vln.samples.masking import mask_views, mask_words

HELD_OUT_SEED = 0


@dataclass(frozen=True, eq=False)
class PretrainingSamples:
    """Samples that are each a pure function of the seed and their index, read a whole batch at a time.

    Training reads ever new indices, for fresh paths. Evaluation reads the same ones, for frozen negatives.

    Attributes:
        domain_ids: (len,) the domain of each sample.
        held_out: Whether paths come from the held-out videos.
        tasks: Those of "language", "vision", "ranking" and "judgment" that are trained.
    """

    domains: Sequence[TourDomain]
    domain_ids: np.ndarray
    processor: LilyProcessor
    tasks: Collection[str]
    seed: int
    held_out: bool = False

    def __len__(self) -> int:
        return len(self.domain_ids)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return self.__getitems__([index])

    def __getitems__(self, indices: Sequence[int]) -> dict[str, torch.Tensor]:
        """`LilyForPreTraining`'s arguments, and `kinds` (B,), which says what was done to each pair."""
        generators = [np.random.default_rng([self.seed, self.held_out, index]) for index in indices]
        return collate(list(map(self.sample, indices, generators)), generators, self.processor, self.tasks)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        domain = self.domains[self.domain_ids[index]]
        videos = (self.held_out and domain.held_out) or domain.train
        place = int(rng.integers(len(videos)))
        if len(videos) > 1:
            other = videos[(place + rng.integers(1, len(videos))) % len(videos)]
        else:
            other = domain.train[rng.integers(len(domain.train))]
        tour = domain.dataset.tour(videos[place])
        other_tour = None if other == videos[place] else domain.dataset.tour(other)
        return draw_sample(tour, other_tour, domain.dataset.templates, self.tasks, rng)


def held_out_samples(
    domains: Sequence[TourDomain], shares: np.ndarray, count: int, processor: LilyProcessor, tasks: Collection[str]
) -> PretrainingSamples:
    """`count` frozen samples, from each domain by its share. They do not change with the run's seed."""
    domain_ids = np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)
    return PretrainingSamples(domains, domain_ids, processor, tasks, HELD_OUT_SEED, held_out=True)


def collate(
    samples: Sequence[Sample],
    generators: Sequence[np.random.Generator],
    processor: LilyProcessor,
    tasks: Collection[str],
) -> dict[str, torch.Tensor]:
    """Tokenise, mask and pad the samples' pairs. Each sample has its own generator, whatever batch it is in."""
    pairs = [pair for sample in samples for pair in sample.pairs]
    sample_ids = np.repeat(np.arange(len(samples)), [len(sample.pairs) for sample in samples])
    kinds = np.array([pair.kind for pair in pairs], dtype=np.int64)
    ids = processor.tokenize([pair.text for pair in pairs])
    features = [pair.features for pair in pairs]
    attention_mask = pad_rows([np.ones_like(row) for row in ids])
    visual_attention_mask = pad_rows([np.ones_like(pair.node_ids) for pair in pairs])

    labels = np.full_like(attention_mask, IGNORE)
    vision_mask = np.zeros_like(visual_attention_mask, dtype=bool)
    vision_labels = [samples[0].view_classes[:0]]
    for row in np.flatnonzero(kinds == Kind.MASKED):
        sample, rng = samples[sample_ids[row]], generators[sample_ids[row]]
        if "language" in tasks:
            ids[row], targets = mask_words(ids[row], processor.tokenizer, rng)
            labels[row, : len(targets)] = targets
        if "vision" in tasks:
            features[row], hidden = mask_views(features[row], pairs[row].node_ids, rng)
            vision_mask[row, : len(hidden)] = hidden
            vision_labels.append(sample.view_classes[hidden])

    ranking_labels, judgment_labels = np.full_like(kinds, IGNORE), np.full_like(kinds, IGNORE)
    if "ranking" in tasks:
        ranking_labels[kinds == Kind.TRUE] = 1
        ranking_labels[np.isin(kinds, RANKING_NEGATIVES)] = 0
    if "judgment" in tasks:
        # One pair of each kind: ranking's first shuffle of the nodes serves judgment too.
        _, first = np.unique(sample_ids * len(Kind) + kinds, return_index=True)
        judgment_labels[kinds == Kind.TRUE] = 1
        judgment_labels[first[np.isin(kinds[first], JUDGMENT_NEGATIVES)]] = 0

    arrays = {
        "input_ids": pad_rows(ids, processor.tokenizer.pad_token_id),
        "attention_mask": attention_mask,
        "visual_features": pad_rows(features),
        "visual_locations": pad_rows([pair.locations for pair in pairs]),
        "node_ids": pad_rows([pair.node_ids for pair in pairs]),
        "visual_attention_mask": visual_attention_mask,
        "labels": labels,
        "vision_mask": vision_mask,
        "vision_labels": np.concatenate(vision_labels),
        "ranking_labels": ranking_labels,
        "judgment_labels": judgment_labels,
        "sample_ids": sample_ids,
        "kinds": kinds,
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
