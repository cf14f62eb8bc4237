"""The first three stages of ResNet-18, under timm's parameter names, so that a pushed model needs only torch."""

import torch
from torch import nn
from torch.nn import functional

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class FrozenBatchNorm(nn.BatchNorm2d):
    """Always uses the stored statistics, since the backbone is frozen."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return functional.batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = _convolution(inputs, outputs, 3, stride)
        self.bn1 = FrozenBatchNorm(outputs)
        self.conv2 = _convolution(outputs, outputs, 3, 1)
        self.bn2 = FrozenBatchNorm(outputs)
        shortcut = [_convolution(inputs, outputs, 1, stride), FrozenBatchNorm(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu())) + self.downsample(maps)).relu()


class ResNetBackbone(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = _convolution(3, width, 7, 2)
        self.bn1 = FrozenBatchNorm(width)
        self.layer1 = nn.Sequential(ResidualBlock(width, width), ResidualBlock(width, width))
        self.layer2 = nn.Sequential(ResidualBlock(width, 2 * width, 2), ResidualBlock(2 * width, 2 * width))
        self.layer3 = nn.Sequential(ResidualBlock(2 * width, 4 * width, 2), ResidualBlock(4 * width, 4 * width))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """RGB (B, 3, H, W) from 0 to 1 -> feature maps at 1/8 and 1/16 of that size."""
        mean, deviation = (images.new_tensor(values)[:, None, None] for values in (_MEAN, _DEVIATION))
        maps = ((images - mean) / deviation).contiguous(memory_format=torch.channels_last)
        maps = functional.max_pool2d(self.bn1(self.conv1(maps)).relu(), 3, 2, 1)
        fine = self.layer2(self.layer1(maps))
        return fine, self.layer3(fine)


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Conv2d:
    """Zero padding would mark the borders, and any two frames would then match there without moving."""
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False, padding_mode="replicate")
