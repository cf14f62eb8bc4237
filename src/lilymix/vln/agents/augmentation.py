"""Perturbations that keep an agent from memorising its few training buildings. Each episode has its own generator."""

from collections.abc import Sequence

import numpy as np
import torch

from lilymix.devices import to_device
from lilymix.models.lily import LilyProcessor

WORD_DROPOUT = 0.15
VIEW_DROPOUT = 0.2
GEOMETRY_NOISE = 0.1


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

    def __init__(self, mean: torch.Tensor, feature_dropout: float, generators: Sequence[np.random.Generator]) -> None:
        """`mean` (F,) is the model's `feature_mean`, on the device where the features are wanted."""
        self.generators = generators
        self.mean = mean
        kept = np.array([rng.random(len(self.mean)) >= feature_dropout for rng in generators])
        self.channels = torch.from_numpy(kept / (1 - feature_dropout))
        self.scales = torch.tensor([rng.lognormal(0, GEOMETRY_NOISE) for rng in generators], dtype=torch.float32)

    def __call__(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Perturb the result of `decision_inputs`, whose instruction ids index the generators.

        The features are perturbed on the model's device and stay there. The rest stays on the CPU.
        """
        rows = inputs["instruction_ids"]
        channels = self._on_device(self.channels[rows, None].float())
        uniform = self._uniform(inputs["visual_attention_mask"], rows, 16)
        noise = GEOMETRY_NOISE * 12**0.5 * (uniform[..., 1:] - 0.5)
        dropped_views = self._on_device(uniform[..., :1] <= VIEW_DROPOUT)
        changed = {
            "visual_features": self._drop(inputs["visual_features"], channels).lerp_(self.mean, dropped_views),
            "odometry": inputs["odometry"] * self.scales[rows, None, None] * (1 + noise[..., :4]),
            "visual_locations": inputs["visual_locations"].clone(),
        }
        changed["visual_locations"][..., 5:7] += noise[..., 4:6]
        if "geometry" in inputs:
            views = inputs["panorama_mask"]
            changed["geometry"] = inputs["geometry"] + noise[..., 6:]
            changed["panorama_features"] = self._drop(inputs["panorama_features"], channels)
            changed["panorama_mask"] = views & (self._uniform(views, rows, 1)[..., 0] > VIEW_DROPOUT)
        return inputs | changed

    def _drop(self, features: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
        """A channel with a gain of 0 takes its mean, which the model subtracts. Panoramas are copied only once."""
        return self._on_device(features, copy=True).lerp_(self.mean, 1 - gains)

    def _on_device(self, values: torch.Tensor, copy: bool = False) -> torch.Tensor:
        return to_device(values, self.mean.device).to(self.mean.dtype, copy=copy)

    def _uniform(self, mask: torch.Tensor, rows: torch.Tensor, width: int) -> torch.Tensor:
        """(*mask.shape, width) from 0 to 1. An episode's draws do not depend on its neighbours in the batch."""
        counts = np.bincount(rows.numpy(), mask.numpy().sum(1), len(self.generators)).astype(int)
        draws = [rng.random((count, width), np.float32) for rng, count in zip(self.generators, counts, strict=True)]
        values = np.zeros((*mask.shape, width), np.float32)
        values[mask.numpy()] = np.concatenate(draws)
        return torch.from_numpy(values)
