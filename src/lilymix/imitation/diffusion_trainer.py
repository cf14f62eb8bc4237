"""The trainer of the diffusion policy."""

from collections.abc import Iterator
from typing import Any

import torch

from lilymix.fingerprints import stable_seed
from lilymix.mixing.mixture_trainer import MixtureTrainer


class DiffusionTrainer(MixtureTrainer):
    """Draws the noise for a whole global batch from the seed and the step, and gives each process its own part.

    Every process seeds torch alike, so noise that the model drew itself would be the same on all of them.
    """

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: torch.device) -> tuple[list, Any]:
        batches, count = super().get_batch_samples(epoch_iterator, num_batches, device)
        args, config = self.args, self.model.config
        generator = torch.Generator().manual_seed(stable_seed("noise", args.seed, self.state.global_step))
        shape = (args.gradient_accumulation_steps, args.world_size, args.train_batch_size)
        noise = torch.randn(*shape, config.horizon, config.action_width, generator=generator)[:, args.process_index]
        timesteps = torch.randint(config.diffusion_steps, shape, generator=generator)[:, args.process_index]
        return [batch | {"noise": noise[i], "timesteps": timesteps[i]} for i, batch in enumerate(batches)], count
