"""Move between a robot's own units and the policy's, by domain."""

import torch
from torch import nn
from transformers import initialization as init


class Normalizer(nn.Module):
    """Per-domain statistics from a configuration. Values are (B, ..., W), and `domain_ids` (B,)."""

    offset: torch.Tensor
    scale: torch.Tensor
    mask: torch.Tensor
    origins: torch.Tensor

    def __init__(
        self,
        num_domains: int,
        width: int,
        statistics: dict[str, list] | None = None,
        origins: list[list[int]] | None = None,
    ) -> None:
        super().__init__()
        self.relative = origins is not None and any(origin >= 0 for row in origins for origin in row)
        self.given = {**(statistics or {}), **({"origins": origins} if origins else {})}
        for name, dtype in ("offset", torch.float32), ("scale", torch.float32), ("mask", torch.bool):
            self.register_buffer(name, torch.empty(num_domains, width, dtype=dtype), persistent=False)
        self.register_buffer("origins", torch.empty(num_domains, width, dtype=torch.long), persistent=False)
        self.reset_buffers()

    def reset_buffers(self) -> None:
        """A row may end at its domain's own width. The rest is padding, and is masked."""
        for name, default in ("offset", 0.0), ("scale", 1.0), ("mask", "mask" not in self.given), ("origins", -1):
            buffer, rows = getattr(self, name), self.given.get(name, ())
            if rows and (len(rows) != len(buffer) or max(map(len, rows)) > buffer.shape[1]):
                raise ValueError(f"The policy's {name} does not fit the shape {tuple(buffer.shape)}.")
            values = torch.full(buffer.shape, default, dtype=buffer.dtype, device="cpu")
            for values_row, row in zip(values, rows, strict=False):
                values_row[: len(row)] = torch.tensor(row, dtype=buffer.dtype, device="cpu")
            init.copy_(buffer, values)

    def normalize(self, raw: torch.Tensor, domain_ids: torch.Tensor, state: torch.Tensor | None = None) -> torch.Tensor:
        """Padding and constant dimensions become 0. `state` (B, T, S) is raw, and needed if there are origins."""
        offset, scale, mask = self._rows(raw, domain_ids, state)
        return torch.where(mask, (raw - offset) / scale, 0.0)

    def denormalize(
        self, values: torch.Tensor, domain_ids: torch.Tensor, state: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Constant dimensions come back as their constant, and padding as 0."""
        offset, scale, mask = self._rows(values, domain_ids, state)
        return torch.where(mask, values.float() * scale, 0.0) + offset

    def _rows(
        self, values: torch.Tensor, domain_ids: torch.Tensor, state: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        if values.shape[-1] != self.offset.shape[1]:
            raise ValueError(f"Expected {self.offset.shape[1]} numbers a step, padded with 0, not {values.shape[-1]}.")
        offset = self.offset[domain_ids]
        if self.relative:
            if state is None:
                raise ValueError("These actions are measured from the state, so the state must be given.")
            origins = self.origins[domain_ids]
            offset = offset + torch.where(origins >= 0, state[:, -1].gather(1, origins.clamp(min=0)), 0.0)
        shape = (len(values), *[1] * (values.ndim - 2), -1)
        return offset.view(shape), self.scale[domain_ids].view(shape), self.mask[domain_ids].view(shape)
