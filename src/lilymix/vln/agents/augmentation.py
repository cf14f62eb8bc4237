"""Perturbations that keep an agent from memorising its few training buildings. Each episode has its own generator."""

import re
from collections.abc import Sequence

import numpy as np
import torch

from lilymix.models.lily import LilyForNavigation, LilyProcessor

WORD_DROPOUT = 0.15
VIEW_DROPOUT = 0.2
GEOMETRY_NOISE = 0.1

_SIDE = re.compile(r"\b(left|right)", re.IGNORECASE)


def mirror_instruction(instruction: str) -> str:
    return _SIDE.sub(lambda side: "left" if side[0].lower() == "right" else "right", instruction)


def drop_words(
    instructions: Sequence[str], processor: LilyProcessor, generators: Sequence[np.random.Generator]
) -> dict[str, np.ndarray]:
    """`input_ids` and `attention_mask`, with some word pieces replaced by [MASK]."""
    text = processor.encode_text(instructions)
    for ids, length, rng in zip(text["input_ids"], text["attention_mask"].sum(1), generators, strict=True):
        ids[1 : length - 1][rng.random(length - 2) < WORD_DROPOUT] = processor.tokenizer.mask_token_id
    return text


class VisualNoise:
    """Drops the same feature channels for a whole episode, as EnvDrop does; drops whole views; and blurs geometry."""

    def __init__(
        self, model: LilyForNavigation, feature_dropout: float, generators: Sequence[np.random.Generator]
    ) -> None:
        self.generators, self.mean = generators, model.lily.visual_embeddings.feature_mean
        kept = np.array([rng.random(len(self.mean)) >= feature_dropout for rng in generators])
        self.channels = torch.from_numpy(kept / (1 - feature_dropout)).to(self.mean)
        self.scales = torch.tensor([rng.lognormal(0, GEOMETRY_NOISE) for rng in generators]).to(self.mean)

    def __call__(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Perturb the result of `decision_inputs`, whose instruction ids index the generators."""
        rows, tokens = inputs["instruction_ids"], inputs["visual_attention_mask"]
        channels = self.channels[rows, None]
        uniform = self._uniform(tokens, rows, 16)
        noise = GEOMETRY_NOISE * 12**0.5 * (uniform[..., 1:] - 0.5)
        changed = {
            # A dropped channel takes its mean, which the model subtracts.
            "visual_features": self.mean.lerp(
                inputs["visual_features"].to(self.mean), channels * (uniform[..., :1] > VIEW_DROPOUT)
            ),
            "odometry": inputs["odometry"] * self.scales[rows, None, None] * (1 + noise[..., :4]),
            "visual_locations": inputs["visual_locations"].clone(),
        }
        changed["visual_locations"][..., 5:7] += noise[..., 4:6]
        if "geometry" in inputs:
            views = inputs["panorama_mask"]
            changed["geometry"] = inputs["geometry"] + noise[..., 6:]
            changed["panorama_features"] = self.mean.lerp(inputs["panorama_features"].to(self.mean), channels)
            changed["panorama_mask"] = views & (self._uniform(views, rows, 1)[..., 0] > VIEW_DROPOUT)
        return inputs | changed

    def _uniform(self, mask: torch.Tensor, rows: torch.Tensor, width: int) -> torch.Tensor:
        """(*mask.shape, width) from 0 to 1. An episode's draws do not depend on its neighbours in the batch."""
        counts = np.bincount(rows.cpu(), mask.sum(1).cpu(), len(self.generators)).astype(int)
        draws = [rng.random((count, width), np.float32) for rng, count in zip(self.generators, counts, strict=True)]
        values = self.mean.new_zeros(*mask.shape, width)
        values[mask] = torch.from_numpy(np.concatenate(draws)).to(values)
        return values
