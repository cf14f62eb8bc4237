"""Transformer layers over packed tokens: padding is dropped before the first layer and costs no arithmetic."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_lily import LilyConfig

# From this many attention scores per head, a CPU is faster on one unpadded sequence at a time than on a padded batch.
LONG_ATTENTION = 128 * 128
# cuDNN plans attention anew for each shape that it meets, so on CUDA batches and lengths are multiples of these.
BATCH_MULTIPLE, LENGTH_MULTIPLE = 16, 32


@dataclass(frozen=True)
class Packing:
    """Where the T real tokens of a padded (B, L) batch lie."""

    mask: Tensor
    """(B, L), true on real tokens."""
    index: Tensor
    """(T,) their indices in the flattened batch."""

    @classmethod
    def from_mask(cls, mask: Tensor) -> "Packing":
        mask = mask.bool()
        return cls(mask, mask.flatten().nonzero().squeeze(1))

    @classmethod
    def of(cls, padded: Tensor, mask: Tensor | None) -> "Packing":
        """Without a mask, every token of `padded` (B, L, ...) is real."""
        return cls.from_mask(padded.new_ones(padded.shape[:2]) if mask is None else mask)

    @property
    def is_full(self) -> bool:
        return len(self.index) == self.mask.numel()

    @cached_property
    def lengths(self) -> list[int]:
        return self.mask.sum(1).tolist()

    def pack(self, padded: Tensor) -> Tensor:
        """(B, L, ...) -> (T, ...)."""
        flat = padded.flatten(0, 1)
        return flat if self.is_full else flat.index_select(0, self.index)

    def pad(self, packed: Tensor) -> Tensor:
        """(T, ...) -> (B, L, ...), with zeros as padding."""
        if not self.is_full:
            packed = packed.new_zeros(self.mask.numel(), *packed.shape[1:]).index_copy_(0, self.index, packed)
        return packed.unflatten(0, self.mask.shape)


@dataclass(frozen=True)
class Projections:
    """A stream's queries, keys and values."""

    packed: Tensor
    """(T, 3, heads, width)."""
    packing: Packing

    @cached_property
    def padded(self) -> tuple[Tensor, ...]:
        """Queries, keys and values, each (B, heads, L, width)."""
        return self.packing.pad(self.packed).permute(2, 0, 3, 1, 4).unbind()

    @cached_property
    def sequences(self) -> list[tuple[Tensor, ...]]:
        """Per sequence, its queries, keys and values, each (1, heads, length, width)."""
        return [part.permute(1, 2, 0, 3).unsqueeze(1).unbind() for part in self.packed.split(self.packing.lengths)]


def attend(own: Projections, attended: Projections, dropout: float) -> Tensor:
    """Fused attention from one stream's queries to a stream's keys and values, as (T, heads * width)."""
    scores = own.packing.mask.shape[1] * attended.packing.mask.shape[1]
    if own.packed.device.type == "cpu" and scores >= LONG_ATTENTION:
        parts = [
            functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout)[0].transpose(0, 1)
            for (query, _, _), (_, key, value) in zip(own.sequences, attended.sequences, strict=True)
        ]
        return torch.cat(parts).flatten(1)
    mask = None if attended.packing.is_full else attended.packing.mask[:, None, None, :]
    _, keys, values = attended.padded
    if own.packed.is_cuda:
        context = attend_in_few_shapes(own.padded[0], keys, values, attended.packing.mask, dropout)
    else:
        context = functional.scaled_dot_product_attention(own.padded[0], keys, values, mask, dropout_p=dropout)
    return own.packing.pack(context.transpose(1, 2)).flatten(1)


def attend_in_few_shapes(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, dropout: float) -> Tensor:
    """Fused attention on (B, heads, L, width) tensors that are padded further for it. `mask` (B, L) is the keys'."""
    rows = -len(mask) % BATCH_MULTIPLE
    query, key, value = (
        functional.pad(t, (0, 0, 0, -t.shape[2] % LENGTH_MULTIPLE, 0, 0, 0, rows)) for t in (queries, keys, values)
    )
    mask = functional.pad(functional.pad(mask, (0, -mask.shape[1] % LENGTH_MULTIPLE)), (0, 0, 0, rows), value=True)
    context = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None], dropout_p=dropout)
    return context[: len(queries), :, : queries.shape[2]]


@dataclass(frozen=True)
class LayerRecord:
    """One layer's work on one stream, kept for `output_hidden_states` and `output_attentions`."""

    visual: bool
    inputs: Tensor
    outputs: Tensor
    own: Projections
    attended: Projections

    def attention_weights(self) -> Tensor:
        """(T, heads, keys), before dropout. Fused attention does not return them, so they are computed again."""
        queries, keys = self.own.padded[0], self.attended.padded[1]
        scores = queries @ keys.mT / queries.shape[-1] ** 0.5
        weights = scores.masked_fill(~self.attended.packing.mask[:, None, None], -torch.inf).softmax(-1)
        return self.own.packing.pack(weights.transpose(1, 2))


Records = list[LayerRecord] | None


class LayerRecorder:
    """Collects `LilyOutput`'s hidden states and attentions in one forward pass, if they are asked for."""

    def __init__(
        self, config: LilyConfig, output_attentions: bool | None = None, output_hidden_states: bool | None = None
    ) -> None:
        self.attentions = config.output_attentions if output_attentions is None else output_attentions
        self.hidden_states = config.output_hidden_states if output_hidden_states is None else output_hidden_states
        self.records: Records = [] if self.attentions or self.hidden_states else None

    def outputs(self, text: Packing, visual: Packing) -> dict[str, tuple[Tensor, ...]]:
        found = {}
        for prefix, packing in (("", text), ("visual_", visual)):
            layers = [record for record in self.records or () if record.visual == (packing is visual)]
            if layers and self.hidden_states:
                states = [layers[0].inputs, *(layer.outputs for layer in layers)]
                found[f"{prefix}hidden_states"] = tuple(map(packing.pad, states))
            if layers and self.attentions:
                weights = (packing.pad(layer.attention_weights()) for layer in layers)
                found[f"{prefix}attentions"] = tuple(padded.transpose(1, 2) for padded in weights)
        return found


class LilyBlock(nn.Module):
    """The weights of one post-norm transformer layer, split around the attention itself."""

    def __init__(self, config: LilyConfig, visual: bool, cross: bool) -> None:
        super().__init__()
        width = config.visual_hidden_size if visual else config.hidden_size
        intermediate = config.visual_intermediate_size if visual else config.intermediate_size
        own_heads = config.visual_num_attention_heads if visual else config.num_attention_heads
        attention_width = config.cross_hidden_size if cross else width
        self.is_visual = visual
        self.heads = config.cross_num_attention_heads if cross else own_heads
        self.query_key_value = nn.Linear(width, 3 * attention_width)
        self.attention_output = nn.Linear(attention_width, width)
        self.attention_norm = nn.LayerNorm(width, eps=config.layer_norm_eps)
        self.expand = nn.Linear(width, intermediate)
        self.activation = ACT2FN[config.visual_hidden_act if visual else config.hidden_act]
        self.contract = nn.Linear(intermediate, width)
        self.output_norm = nn.LayerNorm(width, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.attention_dropout = config.attention_probs_dropout_prob

    def project(self, states: Tensor, packing: Packing) -> Projections:
        return Projections(self.query_key_value(states).unflatten(1, (3, self.heads, -1)), packing)

    def forward(self, states: Tensor, own: Projections, attended: Projections, records: Records = None) -> Tensor:
        """Update packed `states` (T, H) by attention from `own` queries to the keys and values of `attended`."""
        context = attend(own, attended, self.attention_dropout if self.training else 0.0)
        outputs = self.attention_norm(states + self.dropout(self.attention_output(context)))
        outputs = self.output_norm(outputs + self.dropout(self.contract(self.activation(self.expand(outputs)))))
        if records is not None:
            records.append(LayerRecord(self.is_visual, states, outputs, own, attended))
        return outputs


class LilySelfLayer(GradientCheckpointingLayer):
    """A stream attends to itself."""

    def __init__(self, config: LilyConfig, visual: bool) -> None:
        super().__init__()
        self.block = LilyBlock(config, visual, cross=False)

    def forward(self, states: Tensor, packing: Packing, records: Records = None) -> Tensor:
        own = self.block.project(states, packing)
        return self.block(states, own, own, records)


class LilyCrossLayer(GradientCheckpointingLayer):
    """Co-attention: each stream attends to the other."""

    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        self.text = LilyBlock(config, visual=False, cross=True)
        self.visual = LilyBlock(config, visual=True, cross=True)

    def forward(
        self, text: Tensor, visual: Tensor, text_packing: Packing, visual_packing: Packing, records: Records = None
    ) -> tuple[Tensor, Tensor]:
        words, views = self.text.project(text, text_packing), self.visual.project(visual, visual_packing)
        return self.text(text, words, views, records), self.visual(visual, views, words, records)
