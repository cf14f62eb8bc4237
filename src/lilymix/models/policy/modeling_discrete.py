"""The discrete policy, whose losses Re-Mix compares across domains."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from transformers import initialization as init
from transformers.utils import ModelOutput

from .binning import bin_edges, from_bins, to_bins
from .configuration_discrete import DiscretePolicyConfig
from .modeling_policy import PolicyPreTrainedModel

NUM_BUMPS = 8
# The smooth head keeps this share of the blind guess, so that one outlier costs at most 3.9 nats more than the guess.
BLIND_SHARE = 0.02


@dataclass
class DiscretePolicyOutput(ModelOutput):
    """`losses` is (B,) in nats and `loss` their mean. `logits` is (B, action_width, num_bins): log-probabilities."""

    loss: torch.Tensor | None = None
    losses: torch.Tensor | None = None
    logits: torch.Tensor | None = None


class SmoothHead(nn.Module):
    """Multiplies a histogram by a Gaussian window and a few broad bumps, so that neighbouring bins learn together."""

    basis: torch.Tensor

    def __init__(self, config: DiscretePolicyConfig) -> None:
        super().__init__()
        self.output = nn.Linear(config.hidden_size, config.action_width * (2 + NUM_BUMPS))
        self.register_buffer("basis", torch.empty(2 + NUM_BUMPS, config.num_bins), persistent=False)

    def reset_buffers(self) -> None:
        # Standardised actions have a deviation of about 1 on this axis.
        places = torch.linspace(-2.6, 2.6, self.basis.shape[1], device="cpu")
        centres = torch.linspace(-2.2, 2.2, NUM_BUMPS, device="cpu")
        bumps = torch.exp(-((places - centres[:, None]) ** 2) / 0.4)
        init.copy_(self.basis, torch.cat([places[None], -(places[None] ** 2) / 2, bumps]))

    def forward(self, hidden: torch.Tensor, log_histograms: torch.Tensor) -> torch.Tensor:
        """(B, hidden) and (B, A, bins) -> logits (B, A, bins)."""
        values = self.output(hidden).float().view(len(hidden), -1, 2 + NUM_BUMPS)
        centre, sharpness, bumps = values[..., :1], values[..., 1:2], values[..., 2:]
        precision = (2 * sharpness - 1).clamp(max=6).exp()
        # Large terms cancel in a sharp window, which bfloat16 cannot follow.
        with torch.autocast(hidden.device.type, enabled=False):
            return log_histograms + torch.cat([precision * centre, precision, bumps], -1) @ self.basis.float()


class DiscretePolicy(PolicyPreTrainedModel):
    """An MLP that gives each action dimension a distribution over bins. It has no dropout and no batch statistics.

    ```python
    import torch
    import lilymix

    policy = lilymix.DiscretePolicy.from_pretrained("mix/reference")
    action = policy.predict(torch.zeros(1, 2, policy.config.state_width), domain="careful")
    ```
    """

    config_class = DiscretePolicyConfig

    edges: torch.Tensor
    log_histograms: torch.Tensor

    def __init__(self, config: DiscretePolicyConfig) -> None:
        super().__init__(config)
        hidden, shape = config.hidden_size, (config.action_width, config.num_bins)
        layers: list[nn.Module] = [nn.LayerNorm(hidden), nn.SiLU()]
        for _ in range(config.num_layers - 1):
            layers += [nn.Linear(hidden, hidden), nn.LayerNorm(hidden), nn.SiLU()]
        self.trunk = nn.Sequential(*layers)
        self.head = SmoothHead(config) if config.head == "smooth" else nn.Linear(hidden, math.prod(shape))
        self.register_buffer("edges", torch.empty(config.num_bins + 1), persistent=False)
        # Each domain's blind guess, which `mix learn` counts from its training episodes.
        self.register_buffer("log_histograms", torch.empty(len(config.domains), *shape))
        self.post_init()

    def reset_buffers(self) -> None:
        init.copy_(self.edges, bin_edges(self.config.num_bins, self.config.binning))
        init.constant_(self.log_histograms, -math.log(self.config.num_bins))

    def action_bins(
        self, actions: torch.Tensor, domain_ids: torch.Tensor, state: torch.Tensor | None = None
    ) -> torch.Tensor:
        """(B, A) the bins of raw actions (B, A), or of the first of each chunk (B, H, A)."""
        first = actions[:, 0] if actions.ndim == 3 else actions
        return to_bins(self.action_normalizer.normalize(first, domain_ids, state), self.edges.float())

    def bin_losses(self, logits: torch.Tensor, bins: torch.Tensor, domain_ids: torch.Tensor) -> torch.Tensor:
        """(B,) the loss of `bins` (B, A) under the log-probabilities `logits` (B, A, num_bins)."""
        chosen = logits.gather(-1, bins[..., None]).squeeze(-1)
        if self.config.head == "smooth":
            blind = self.log_histograms[domain_ids[:, None], torch.arange(bins.shape[1], device=bins.device), bins]
            chosen = torch.logaddexp(chosen + math.log1p(-BLIND_SHARE), blind + math.log(BLIND_SHARE))
        live = self.action_normalizer.mask[domain_ids]
        return -(chosen * live).sum(1) / live.sum(1).clamp(min=1) * self.config.loss_dimensions

    def forward(
        self,
        state: torch.Tensor | None = None,
        pixel_values: torch.Tensor | None = None,
        domain_ids: torch.Tensor | str | None = None,
        actions: torch.Tensor | None = None,
        augmentation: torch.Tensor | None = None,
        image_features: torch.Tensor | None = None,
    ) -> DiscretePolicyOutput:
        """Score raw `actions` (B, A), if given. `ObservationEncoder.forward` describes the observations."""
        domain_ids = self.resolve_domains(domain_ids, state, pixel_values, image_features)
        hidden = self.trunk(self.encoder(domain_ids, state, pixel_values, augmentation, image_features))
        if isinstance(self.head, SmoothHead):
            logits = self.head(hidden, self.log_histograms.index_select(0, domain_ids))
        else:
            logits = self.head(hidden).float().view(len(hidden), self.config.action_width, -1)
        logits = logits.log_softmax(-1)
        if actions is None:
            return DiscretePolicyOutput(logits=logits)
        losses = self.bin_losses(logits, self.action_bins(actions, domain_ids, state), domain_ids)
        return DiscretePolicyOutput(loss=losses.mean(), losses=losses, logits=logits)

    @torch.no_grad()
    def predict(
        self,
        state: torch.Tensor | None = None,
        pixel_values: torch.Tensor | None = None,
        domain: torch.Tensor | str | None = None,
    ) -> torch.Tensor:
        """(B, action_width) the middle of each dimension's likeliest bin, in the robot's own units."""
        domain_ids = self.resolve_domains(domain, state, pixel_values)
        bins = self(state, pixel_values, domain_ids).logits.argmax(-1)
        return self.action_normalizer.denormalize(from_bins(bins, self.edges), domain_ids, state)
