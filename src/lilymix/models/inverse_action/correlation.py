"""The correlation layer: compare all cells of one feature map with all of another, and keep the best matches."""

from dataclasses import dataclass

import torch
from torch.nn import functional

MATCHES = 112
_INVERSE_TEMPERATURE = 12.0


@dataclass(frozen=True)
class Matches:
    """The N best matches of each of B pairs. Positions are x and y from -1 to 1 across the frame."""

    before: torch.Tensor  # (B, N, 2)
    after: torch.Tensor  # (B, N, 2)
    weight: torch.Tensor  # (B, N) from 0 to 1: how far a match's neighbours moved with it
    similarity: torch.Tensor  # (B, N) cosine of the two features
    margin: torch.Tensor  # (B, N) lead in similarity over the best match elsewhere


def cell_descriptors(fine: torch.Tensor, coarse: torch.Tensor) -> torch.Tensor:
    """Maps at 1/8 (B, C, H, W) and 1/16 -> unit descriptors (B, H, W, 3C) after instance normalisation."""
    size = fine.shape[2:]
    # A strided convolution centres coarse cell i on fine cell 2i, which plain upsampling would miss by half a cell.
    coarse = functional.interpolate(coarse, (size[0] - 1, size[1] - 1), mode="bilinear", align_corners=True)
    coarse = functional.pad(coarse, (0, 1, 0, 1), mode="replicate")
    parts = []
    for maps in (fine.float(), coarse.float()):
        maps = maps - maps.mean((2, 3), keepdim=True)
        variance = maps.square().mean((2, 3), keepdim=True)
        maps = maps / (variance.sqrt() + 0.3 * variance.mean(1, keepdim=True).sqrt() + 1e-3)
        parts.append(functional.normalize(maps, dim=1, eps=1e-2))
    return (torch.cat(parts, dim=1) / 2**0.5).permute(0, 2, 3, 1).contiguous()


def correlate(first: torch.Tensor, second: torch.Tensor) -> Matches:
    """Match the descriptors (B, H, W, C) of two frames."""
    batch, height, width, _ = first.shape
    volume = first.flatten(1, 2) @ second.flatten(1, 2).transpose(1, 2)
    similarity, target = volume.max(dim=2)
    index = torch.arange(height * width, device=first.device)
    cells = torch.stack([index % width, index // width], dim=1)
    mutual = (cells[volume.max(dim=1).indices.gather(1, target)] - cells).abs().amax(dim=2)

    # Cells are eight pixels wide; a soft argmax around the peak gives a match's position inside its cell.
    near, inside = _neighbourhood(cells[target], 1, height, width)
    blend = (volume.gather(2, near) * _INVERSE_TEMPERATURE).masked_fill(~inside, -torch.inf).softmax(dim=2)
    position = (blend[..., None] * cells[near]).sum(dim=2)
    margin = similarity - volume.scatter_(2, _neighbourhood(cells[target], 2, height, width)[0], -1.0).amax(dim=2)

    flow = position - cells
    neighbours, inside = _neighbourhood(cells, 2, height, width)
    agreement = torch.exp(-(flow[:, neighbours] - flow[:, :, None]).square().sum(dim=3) / 3)
    weight = (agreement * (mutual <= 1)[:, neighbours] * inside).mean(dim=2) * (mutual == 0) * (margin * 10).clamp(0, 1)
    # A logo or a caption matches itself perfectly. Static cells get a tenth of the weight, unless 25% are static.
    static = target == index
    weight = torch.where(static & (static.float().mean(dim=1, keepdim=True) < 0.25), 0.1 * weight, weight)

    best = weight.topk(min(MATCHES, height * width), dim=1).indices
    rows = torch.arange(batch, device=first.device)[:, None]
    half = first.new_tensor([width, height]) / 2
    before, after = ((points + 1 / 16) / half - 1 for points in (cells[best], position[rows, best]))
    return Matches(before, after, weight[rows, best], similarity[rows, best], margin[rows, best])


def _neighbourhood(cells: torch.Tensor, radius: int, height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The flat indices (..., K) of the square around each of `cells` (..., 2), and which are inside the map."""
    steps = torch.arange(-radius, radius + 1, device=cells.device)
    x, y = cells[..., :1] + steps.repeat(len(steps)), cells[..., 1:] + steps.repeat_interleave(len(steps))
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return y.clamp(0, height - 1) * width + x.clamp(0, width - 1), inside
