"""The discrete policy's configuration."""

from typing import Any

from .configuration_policy import PolicyConfig


class DiscretePolicyConfig(PolicyConfig):
    """A policy that gives each action dimension a distribution over bins. See `PolicyConfig` for what it observes.

    ```python
    from lilymix import DiscretePolicy, DiscretePolicyConfig

    policy = DiscretePolicy(DiscretePolicyConfig(state_width=5, action_width=2))
    ```

    Args:
        num_layers: Hidden layers, the observation encoder's included.
        binning: `gaussian` for standardised actions, or `uniform` for actions scaled to [-1, 1].
        head: `free` has one logit for each bin, as in Re-Mix. `smooth` starts from the domain's action histogram
            and bends it by smooth functions of the bin, so it needs much less data.
        loss_dimensions: An example's loss is its mean over live dimensions times this, which makes robots of
            different widths comparable. Re-Mix sums over 7.
    """

    model_type = "discrete-policy"

    num_layers: int = 3
    num_bins: int = 100
    binning: str = "gaussian"
    head: str = "smooth"
    loss_dimensions: int = 7

    def __post_init__(self, **kwargs: Any) -> None:
        if self.head not in ("free", "smooth"):
            raise ValueError(f"head is {self.head!r}; it must be 'free' or 'smooth'.")
        super().__post_init__(**kwargs)
