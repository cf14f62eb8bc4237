"""The observation encoder and the base class that both policies share."""

import os
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers import initialization as init

from .cameras import FrozenCamera, TrainedCamera
from .configuration_policy import PolicyConfig
from .normalization import Normalizer

# A state dimension that hardly moved in training can be thousands of deviations out later.
INPUT_LIMIT = 10.0
# From one step to the next, a state changes by about a tenth of its deviation.
CHANGE_GAIN = 10.0


class ObservationEncoder(nn.Module):
    """Raw observations to one vector of `hidden_size`."""

    has_camera: torch.Tensor

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        self.config = config
        domains, hidden = len(config.domains), config.hidden_size
        self.state_normalizer = Normalizer(domains, config.state_width, config.state_statistics)
        self.feature_normalizer = Normalizer(domains, config.frozen_features, config.feature_statistics)
        self.camera = self.make_camera()
        width = config.state_width * config.history + config.frozen_features * config.num_frames
        if isinstance(self.camera, TrainedCamera):
            self.camera_projection = nn.Sequential(nn.Linear(self.camera.width, hidden), nn.LayerNorm(hidden))
            width += hidden
        self.register_buffer("has_camera", torch.ones(domains, dtype=torch.bool), persistent=False)
        self.projection = nn.Linear(width, hidden)
        self.domain_embedding = nn.Embedding(domains, hidden) if config.domain_embedding else None

    def make_camera(self, pretrained: bool = False) -> TrainedCamera | FrozenCamera | None:
        config = self.config
        if config.backbone is None:
            return None
        if config.frozen_features:
            return FrozenCamera(config.backbone, config.frozen_features, config.image_size, pretrained)
        return TrainedCamera(config.backbone, config.num_frames, config.image_size, pretrained)

    def reset_buffers(self) -> None:
        init.copy_(self.has_camera, torch.tensor(self.config.has_camera or True, device="cpu"))

    def forward(
        self,
        domain_ids: torch.Tensor,
        state: torch.Tensor | None = None,
        pixel_values: torch.Tensor | None = None,
        augmentation: torch.Tensor | None = None,
        image_features: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return (B, hidden_size), before any activation.

        Args:
            domain_ids: (B,).
            state: (B, history, state_width) in the robot's units, the present step last.
            pixel_values: (B, frames, 3, H, W) uint8 RGB: the history, and then the goal.
            augmentation: (B, 5) uniform draws that decide a crop and a change of colour. None leaves frames alone.
            image_features: (B, frames, frozen_features), a frozen camera's output, in place of `pixel_values`.
        """
        config, parts = self.config, []
        if config.state_width:
            states = self.state_normalizer.normalize(_checked(state, "state", config.history), domain_ids)
            parts.append(states[:, -1])
            if config.history > 1:
                parts.append(states.diff(dim=1).flatten(1) * CHANGE_GAIN)
        if config.frozen_features:
            if image_features is None and self.camera is not None:
                image_features = self.camera(_checked(pixel_values, "pixel_values", config.num_frames))
            features = _checked(image_features, "image_features", config.num_frames)
            parts.append(self.feature_normalizer.normalize(features, domain_ids).flatten(1))
        elif self.camera is not None:
            seen = self.camera(_checked(pixel_values, "pixel_values", config.num_frames), augmentation)
            parts.append(self.camera_projection(seen) * self.has_camera[domain_ids, None])
        inputs = torch.cat(parts, 1).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        hidden = self.projection(inputs.to(self.projection.weight.dtype))
        return hidden if self.domain_embedding is None else hidden + self.domain_embedding(domain_ids)


class PolicyPreTrainedModel(PreTrainedModel):
    """A subclass adds its layers and then calls `post_init`."""

    config_class = PolicyConfig
    _auto_class = "AutoModel"

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.encoder = ObservationEncoder(config)
        self.action_normalizer = Normalizer(
            len(config.domains), config.action_width, config.action_statistics, config.action_origins
        )

    @classmethod
    def with_pretrained_backbone(cls, config: PolicyConfig) -> Self:
        """A new policy whose timm backbone, if it has one, starts from its published weights."""
        model = cls(config)
        if config.backbone not in (None, "small"):
            model.encoder.camera = model.encoder.make_camera(pretrained=True)
        return model.train()

    def resolve_domains(self, domain_ids: torch.Tensor | str | None, *observations: Any) -> torch.Tensor:
        """(B,) indices from indices, from one domain's name, or from nothing if the policy has only one domain."""
        if isinstance(domain_ids, torch.Tensor):
            return domain_ids
        names = self.config.domains
        name = names[0] if domain_ids is None and len(names) == 1 else domain_ids
        if name not in names:
            raise ValueError(f"The domain is {name!r}; it must be one of {', '.join(names)}.")
        size = next((len(observation) for observation in observations if observation is not None), 0)
        return torch.full((size,), names.index(name), device=self.device)

    def bucket(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch on this model's device, for CUDA graphs. A policy's batches already have one shape."""
        device = self.device
        return {
            name: value.to(device, non_blocking=device.type == "cuda") if isinstance(value, torch.Tensor) else value
            for name, value in batch.items()
        }

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        self.config.auto_map = {}  # entries of the checkpoint that this model began as may name another repository
        super().save_pretrained(save_directory, *args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        if hasattr(module, "reset_buffers"):
            module.reset_buffers()  # type: ignore[operator]
        elif isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
            # transformers' deviation of 0.02 suits wide residual streams, and starves a small network of signal.
            init.kaiming_uniform_(module.weight, a=5**0.5)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.3)
        else:
            super()._init_weights(module)


def _checked(observation: torch.Tensor | None, name: str, steps: int) -> torch.Tensor:
    if observation is None:
        raise ValueError(f"This policy observes `{name}`, which was not given.")
    if observation.ndim < 3 or observation.shape[1] != steps:
        raise ValueError(f"`{name}` must have the shape (batch, {steps}, ...), not {tuple(observation.shape)}.")
    return observation
