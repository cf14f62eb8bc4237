"""The diffusion policy's configuration."""

from typing import Any

from .configuration_policy import PolicyConfig


class DiffusionPolicyConfig(PolicyConfig):
    """A policy that denoises a chunk of future actions. See `PolicyConfig` for what it observes.

    ```python
    from lilymix import DiffusionPolicy, DiffusionPolicyConfig

    policy = DiffusionPolicy(DiffusionPolicyConfig(state_width=5, action_width=2, horizon=8))
    ```

    Args:
        denoiser: `mlp` for residual blocks over the whole chunk, or `unet` for a 1-D U-Net over time.
        num_layers: The MLP's blocks, or the U-Net's levels.
        horizon: The actions in a chunk.
        action_steps: How many of them to carry out before observing again. By default up to 4, or half a long chunk.
        diffusion_steps: The noise levels in training.
        inference_steps: The DDIM steps in sampling.
        action_minimum: Each domain's smallest demonstrated action, in its own units. Samples stay within this
            and `action_maximum`.
        robots: For each domain, the number of its robot. Domains of one robot share their statistics. The network
            is told the robot, since the same normalised number means something else on each.
        default_domain: The domain to act in when none is named.
    """

    model_type = "diffusion-policy"

    domain_embedding: bool = False
    denoiser: str = "mlp"
    num_layers: int = 3
    horizon: int = 4
    action_steps: int | None = None
    diffusion_steps: int = 100
    inference_steps: int = 10
    state_widths: list[int] | None = None
    action_minimum: list[list[float]] | None = None
    action_maximum: list[list[float]] | None = None
    robots: list[int] | None = None
    default_domain: str | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if self.denoiser not in ("mlp", "unet"):
            raise ValueError(f"denoiser is {self.denoiser!r}; it must be 'mlp' or 'unet'.")
        for name in ("horizon", "num_layers", "hidden_size", "diffusion_steps"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be at least 1.")
        if self.action_steps is None:
            self.action_steps = max(min(self.horizon, 4), self.horizon // 2)
        check_range("action_steps", self.action_steps, "horizon", self.horizon)
        check_range("inference_steps", self.inference_steps, "diffusion_steps", self.diffusion_steps)
        super().__post_init__(**kwargs)


def check_range(name: str, value: int, limit_name: str, limit: int) -> None:
    if not 1 <= value <= limit:
        raise ValueError(f"{name} is {value}; it must be from 1 to the policy's {limit_name}, {limit}.")
