"""Attention over packed tokens, from which a batch's padding has been dropped."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

# From this many attention scores per head, a CPU is faster on one unpadded sequence at a time than on a padded batch.
LONG_ATTENTION = 128 * 128


@dataclass(frozen=True)
class Packing:
    """Where T packed tokens lie in a padded (B, L) batch.

    Attributes:
        mask: (B, L), true on real tokens.
        index: (T,), the packed tokens' places in the flattened batch. The real tokens come first, in order.
        offsets: Int32 bounds of the packed sequences: the B rows, and then the spare tokens in runs of at most L.
        has_spare: Whether padding tokens may follow the real ones, to bring T to a size that was fixed in advance.
            They pass through the layers, but no real token attends to them.
    """

    mask: Tensor
    index: Tensor
    offsets: Tensor
    has_spare: bool

    @classmethod
    def from_mask(cls, mask: Tensor, capacity: int | None = None) -> "Packing":
        """With a `capacity` of at least the number of real tokens, the host need not wait to learn that number."""
        mask = mask.bool()
        lengths = mask.sum(1)
        if capacity is None:
            index = mask.flatten().nonzero().squeeze(1)
        else:
            index = mask.flatten().to(torch.uint8).argsort(descending=True, stable=True)[:capacity]
            lengths = functional.pad(lengths, (0, len(mask)), value=mask.shape[1])
        offsets = functional.pad(lengths.cumsum(0).clamp(max=len(index)), (1, 0)).int()
        return cls(mask, index, offsets, capacity is not None)

    @classmethod
    def of(cls, padded: Tensor, mask: Tensor | None, capacity: int | None = None) -> "Packing":
        """Without a mask, every token of `padded` (B, L, ...) is real."""
        return cls.from_mask(padded.new_ones(padded.shape[:2]) if mask is None else mask, capacity)

    @property
    def is_full(self) -> bool:
        return not self.has_spare and len(self.index) == self.mask.numel()

    def pack(self, padded: Tensor) -> Tensor:
        """(B, L, ...) -> (T, ...)."""
        flat = padded.flatten(0, 1)
        return flat if self.is_full else flat.index_select(0, self.index)

    def pad(self, packed: Tensor) -> Tensor:
        """(T, ...) -> (B, L, ...). Padding is zero, except where a spare token lies."""
        if not self.is_full:
            packed = packed.new_zeros(self.mask.numel(), *packed.shape[1:]).index_copy_(0, self.index, packed)
        return packed.unflatten(0, self.mask.shape)


@dataclass(frozen=True)
class Projections:
    """A stream's queries, keys and values, each (T, heads, width). `packed` holds them as (T, 3, heads, width)."""

    packed: Tensor
    packing: Packing
    # Each form is made once, as several attentions read it. `functools.cached_property` would break a compiled graph.
    _forms: dict[str, tuple[Tensor, ...]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def unpadded(self) -> tuple[Tensor, ...]:
        """Queries, keys and values, each (T, heads, width)."""
        if "unpadded" not in self._forms:
            self._forms["unpadded"] = self.packed.unbind(1)
        return self._forms["unpadded"]

    @property
    def padded(self) -> tuple[Tensor, ...]:
        """Queries, keys and values, each (B, heads, L, width)."""
        if "padded" not in self._forms:
            self._forms["padded"] = self.packing.pad(self.packed).permute(2, 0, 3, 1, 4).unbind()
        return self._forms["padded"]


def attend(source: Projections, attended: Projections, dropout: float) -> Tensor:
    """Fused attention from the queries of `source` to the keys and values of `attended`, as (T, heads * width)."""
    if _has_flash_attention(source, dropout):
        return _attend_packed(source, attended, dropout)
    scores = source.packing.mask.shape[1] * attended.packing.mask.shape[1]
    if source.packed.is_cpu and scores >= LONG_ATTENTION and not source.packing.has_spare:
        return _attend_by_sequence(source, attended, dropout)
    mask = None if attended.packing.is_full else attended.packing.mask[:, None, None, :]
    _, keys, values = attended.padded
    context = functional.scaled_dot_product_attention(source.padded[0], keys, values, mask, dropout_p=dropout)
    return source.packing.pack(context.transpose(1, 2)).flatten(1)


def _has_flash_attention(source: Projections, dropout: float) -> bool:
    if not source.packed.is_cuda or source.packed.shape[-1] % 8 or not len(source.packed):
        return False
    queries, keys, values = (part[None].transpose(1, 2) for part in source.unpadded)
    return torch.backends.cuda.can_use_flash_attention(
        torch.backends.cuda.SDPAParams(queries, keys, values, None, dropout, False, False)
    )


def _attend_packed(source: Projections, attended: Projections, dropout: float) -> Tensor:
    # This is the kernel behind `torch.nn.attention.varlen.varlen_attn`, which has no dropout.
    context, *_ = torch.ops.aten._flash_attention_forward(
        source.unpadded[0],
        *attended.unpadded[1:],
        source.packing.offsets,
        attended.packing.offsets,
        source.packing.mask.shape[1],
        attended.packing.mask.shape[1],
        dropout,
        is_causal=False,
        return_debug_mask=False,
    )
    return context.flatten(1)


def _attend_by_sequence(source: Projections, attended: Projections, dropout: float) -> Tensor:
    def sequences(part: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        return part.transpose(0, 1)[None].split(packing.offsets.diff().tolist(), dim=2)

    queries = sequences(source.unpadded[0], source.packing)
    keys, values = (sequences(part, attended.packing) for part in attended.unpadded[1:])
    parts = [
        functional.scaled_dot_product_attention(*sequence, dropout_p=dropout)[0].transpose(0, 1)
        for sequence in zip(queries, keys, values, strict=True)
    ]
    return torch.cat(parts).flatten(1)
