"""Diffusion on a cosine schedule: adding noise for training, and taking it away again.

The network predicts the velocity of Salimans and Ho (2022). Unlike a prediction of the noise, it still says
something about the actions at the noisiest step, which is what lets a handful of sampling steps suffice.
"""

import math
from collections.abc import Callable

import torch


def alphas_cumprod(steps: int) -> torch.Tensor:
    """The share of variance (steps,) that is still signal after each diffusion step."""
    times = torch.linspace(0, 1, steps + 1, dtype=torch.float64, device="cpu")
    curve = torch.cos((times + 0.008) / 1.008 * math.pi / 2) ** 2
    return (curve[1:] / curve[:-1]).clamp(min=0.001).cumprod(0).float()


def add_noise(clean: torch.Tensor, noise: torch.Tensor, share: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The noisy chunks (B, T, A) at the signal shares (B,), and the velocities that the network should predict."""
    signal, spread = share.sqrt()[:, None, None], (1 - share).sqrt()[:, None, None]
    return signal * clean + spread * noise, signal * noise - spread * clean


def denoise(
    predict: Callable[[torch.Tensor, int], torch.Tensor],
    draw_noise: Callable[[], torch.Tensor],
    bounds: tuple[torch.Tensor, torch.Tensor],
    train_steps: int,
    steps: int,
    eta: float = 0.0,
) -> torch.Tensor:
    """Clean chunks (B, T, A) within `bounds`, by DDIM. With `eta` 1 and all of the `train_steps` this is DDPM.

    `predict(noisy, step)` gives the velocity and `draw_noise()` unit Gaussian noise, both (B, T, A).
    """
    shares = alphas_cumprod(train_steps).tolist()
    visited = [round(train_steps * (steps - index) / steps) - 1 for index in range(steps)]
    noisy = draw_noise()
    for step, next_share in zip(visited, [*(shares[step] for step in visited[1:]), 1.0], strict=True):
        share = shares[step]
        clean = (share**0.5 * noisy - (1 - share) ** 0.5 * predict(noisy, step)).clamp(*bounds)
        noise = (noisy - share**0.5 * clean) / (1 - share) ** 0.5
        fresh = eta**2 * (1 - next_share) / (1 - share) * (1 - share / next_share)
        noisy = next_share**0.5 * clean + max(1 - next_share - fresh, 0) ** 0.5 * noise
        if fresh:
            noisy = noisy + fresh**0.5 * draw_noise()
    return noisy
