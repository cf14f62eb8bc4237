"""Pre-training batches: each sample's pairs, tokenised, padded, masked and labelled."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lilymix.models.lily import LilyProcessor
from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.processing_lily import pad_paths
from lilymix.vln.samples.masking import mask_batch
from lilymix.vln.samples.negatives import JUDGMENT_NEGATIVES, RANKING_NEGATIVES, PairKind
from lilymix.vln.samples.pairs import Sample, make_pairs


@dataclass(frozen=True)
class PretrainingCollator:
    """Makes `LilyForPreTraining`'s arguments for the `tasks` that are trained, and `kinds` (B,) of `PairKind`."""

    processor: LilyProcessor
    tasks: Collection[str]

    def __call__(self, samples: Sequence[Sample]) -> dict[str, torch.Tensor]:
        numbered = [(index, pair) for index, sample in enumerate(samples) for pair in make_pairs(sample, self.tasks)]
        sample_ids, kinds = np.array([(index, pair.kind) for index, pair in numbered], dtype=np.int64).T
        batch = self.processor.encode_text([pair.text for _, pair in numbered])
        batch |= pad_paths([pair.tokens for _, pair in numbered])
        masked = {row: samples[sample_ids[row]] for row in np.flatnonzero(kinds == PairKind.MASKED).tolist()}
        mask_batch(
            batch,
            {row: sample.rng for row, sample in masked.items()},
            self.processor.tokenizer if "language" in self.tasks else None,
            {row: sample.vision_labels() for row, sample in masked.items() if "vision" in self.tasks},
        )

        ranking, judgment = np.full_like(kinds, IGNORE), np.full_like(kinds, IGNORE)
        if "ranking" in self.tasks:
            ranking[kinds == PairKind.TRUE] = 1
            ranking[np.isin(kinds, RANKING_NEGATIVES)] = 0
            batch["turn_labels"] = np.full((len(kinds), 2, 2), IGNORE)
            for row, (index, pair) in enumerate(numbered):
                if pair.kind in (PairKind.TRUE, PairKind.FLIPPED_TURN):
                    batch["turn_labels"][row] = samples[index].turn_labels(pair.text)
        if "judgment" in self.tasks:
            # One pair of each kind: ranking's first shuffle of the nodes serves judgment too.
            _, first = np.unique(sample_ids * len(PairKind) + kinds, return_index=True)
            judgment[kinds == PairKind.TRUE] = 1
            judgment[first[np.isin(kinds[first], JUDGMENT_NEGATIVES)]] = 0
        batch |= {"ranking_labels": ranking, "judgment_labels": judgment, "sample_ids": sample_ids, "kinds": kinds}
        return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in batch.items()}
