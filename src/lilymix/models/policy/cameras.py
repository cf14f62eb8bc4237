"""Turn a camera's frames into features."""

import importlib
from typing import Any, Self

import torch
from torch import nn
from torch.nn import functional

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
AUGMENTATION_NUMBERS = 5
GRID = 3


def augment_frames(frames: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """Crop to 85-100% of each side, and vary brightness and contrast by 10%, alike for all of an example's frames.

    `frames` is (B, C, H, W) in [0, 1], and `draws` is (B, 5), uniform in [0, 1).
    """
    zoom = 1 - 0.15 * draws[:, 0]
    signed = 2 * draws[:, 1:] - 1
    shift = signed[:, :2] * (1 - zoom)[:, None]
    ys, xs = (torch.linspace(1 / n - 1, 1 - 1 / n, n, device=frames.device) for n in frames.shape[-2:])
    grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1) * zoom[:, None, None, None] + shift[:, None, None]
    edge = torch.stack([xs[-1], ys[-1]])  # Apple's MPS has no border padding
    frames = functional.grid_sample(frames, grid.clamp(-edge, edge), align_corners=False)
    brightness, contrast = 0.1 * signed[:, 2, None, None, None], 1 + 0.1 * signed[:, 3, None, None, None]
    return (frames * contrast + ((1 - contrast) / 2 + brightness)).clamp_(0, 1)


def prepare_frames(pixel_values: torch.Tensor, size: int, augmentation: torch.Tensor | None = None) -> torch.Tensor:
    """uint8 RGB frames (B, F, 3, H, W) as one standardised image (B, 3 F, size, size)."""
    if pixel_values.dtype != torch.uint8 or pixel_values.ndim != 5 or pixel_values.shape[2] != 3:
        raise ValueError(
            f"pixel_values must be uint8 RGB of the shape (batch, frames, 3, height, width), "
            f"not {pixel_values.dtype} of {tuple(pixel_values.shape)}."
        )
    frames = pixel_values.flatten(1, 2).float().div_(255)
    if frames.shape[-2:] != (size, size):
        frames = functional.interpolate(frames, (size, size), mode="bilinear", antialias=True)
    if augmentation is not None:
        frames = augment_frames(frames, augmentation)
    for channel, (mean, std) in enumerate(zip(IMAGENET_MEAN, IMAGENET_STD, strict=True)):
        frames[:, channel::3].sub_(mean).div_(std)
    return frames.contiguous(memory_format=torch.channels_last)


class GridPool(nn.Module):
    """`nn.AdaptiveAvgPool2d`, which Apple's MPS refuses unless the sizes divide."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        for axis in (-2, -1):
            length = maps.shape[axis]
            spans = [(cell * length // self.size, -(-(cell + 1) * length // self.size)) for cell in range(self.size)]
            maps = torch.stack([maps.narrow(axis, start, stop - start).mean(axis) for start, stop in spans], axis)
        return maps


def _timm_model(name: str, **options: Any) -> nn.Module:
    # Not an import statement: transformers would then demand timm of everyone who loads a state-only policy.
    return importlib.import_module("timm").create_model(name, **options)


class _Camera(nn.Module):
    network: nn.Module

    def train(self, mode: bool = True) -> Self:
        # With batch statistics or dropout, an example's loss would depend on more than the example.
        self.training = mode
        self.network.eval()
        return self


class TrainedCamera(_Camera):
    """A network that reads all of an example's frames at once, stacked as channels."""

    compiled_method = "forward"  # what lilymix's trainers compile on a GPU

    def __init__(self, backbone: str, num_frames: int, image_size: int, pretrained: bool = False) -> None:
        super().__init__()
        self.image_size = image_size
        if backbone == "small":
            layers: list[nn.Module] = []
            for before, after in (3 * num_frames, 16), (16, 32), (32, 64), (64, 64):
                layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.GroupNorm(8, after), nn.ReLU()]
            self.network = nn.Sequential(*layers, GridPool(4), nn.Flatten())
            self.width = 64 * 4 * 4
        else:
            network: Any = _timm_model(backbone, pretrained=pretrained, num_classes=0, in_chans=3 * num_frames)
            self.network, self.width = network, network.head_hidden_size

    def forward(self, pixel_values: torch.Tensor, augmentation: torch.Tensor | None = None) -> torch.Tensor:
        """(B, F, 3, H, W) -> (B, width)."""
        frames = prepare_frames(pixel_values, self.image_size, augmentation)
        return self.network(frames.to(next(self.parameters()).dtype))


class FrozenCamera(_Camera):
    """A pretrained network's coarse feature map of each frame, projected to a few numbers."""

    projection: torch.Tensor

    def __init__(self, backbone: str, width: int, image_size: int, pretrained: bool = False) -> None:
        super().__init__()
        self.image_size = image_size
        # The last stage knows what things are; the one before still knows where they are.
        network: Any = _timm_model(backbone, pretrained=pretrained, features_only=True, out_indices=(-2,))
        self.network = network.requires_grad_(False)
        self.register_buffer("projection", torch.zeros(network.feature_info.channels()[0] * GRID**2, width))

    def feature_maps(self, frames: torch.Tensor) -> torch.Tensor:
        """(N, 3, H, W) -> (N, channels x 3 x 3)."""
        maps = self.network(prepare_frames(frames[:, None], self.image_size).to(self.projection.dtype))[0]
        return GridPool(GRID)(maps.float()).flatten(1)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """(B, F, 3, H, W) -> (B, F, width)."""
        maps = self.feature_maps(pixel_values.flatten(0, 1))
        with torch.autocast(maps.device.type, enabled=False):
            return (maps @ self.projection.float()).unflatten(0, pixel_values.shape[:2])
