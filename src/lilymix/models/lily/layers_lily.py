"""Transformer layers over packed tokens: padding is dropped before the first layer and costs no arithmetic."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention_lily import Packing, Projections, attend
from .configuration_lily import LilyConfig


@dataclass(frozen=True)
class LayerRecord:
    """One layer's work on one stream, kept for `output_hidden_states` and `output_attentions`."""

    visual: bool
    inputs: Tensor
    outputs: Tensor
    source: Projections
    attended: Projections

    def attention_weights(self) -> Tensor:
        """(T, heads, keys), before dropout. Fused attention does not return them, so they are computed again."""
        queries, keys = self.source.padded[0], self.attended.padded[1]
        scores = queries @ keys.mT / queries.shape[-1] ** 0.5
        weights = scores.masked_fill(~self.attended.packing.mask[:, None, None], -torch.inf).softmax(-1)
        return self.source.packing.pack(weights.transpose(1, 2))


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

    compiled_method = "update"  # what lilymix's trainers compile on a GPU
    rows_vary = True  # so it is compiled for any number of tokens

    def __init__(self, config: LilyConfig, visual: bool, cross: bool) -> None:
        super().__init__()
        width = config.visual_hidden_size if visual else config.hidden_size
        intermediate = config.visual_intermediate_size if visual else config.intermediate_size
        stream_heads = config.visual_num_attention_heads if visual else config.num_attention_heads
        attention_width = config.cross_hidden_size if cross else width
        self.is_visual = visual
        self.heads = config.cross_num_attention_heads if cross else stream_heads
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

    def forward(self, states: Tensor, source: Projections, attended: Projections, records: Records = None) -> Tensor:
        """Update packed `states` (T, H) by attention from the queries of `source` to `attended`."""
        context = attend(source, attended, self.attention_dropout if self.training else 0.0)
        # In mixed precision, float32 states between the products would take longer to move than the products take.
        outputs = self.update(states.to(context.dtype) if self.training else states, context)
        if records is not None:
            records.append(LayerRecord(self.is_visual, states, outputs, source, attended))
        return outputs

    def update(self, states: Tensor, context: Tensor) -> Tensor:
        """All that follows the attention, and so works on each token alone."""
        states = self.attention_norm(states + self.dropout(self.attention_output(context))).to(states.dtype)
        change = self.dropout(self.contract(self.activation(self.expand(states))))
        return self.output_norm(states + change).to(states.dtype)


class LilySelfLayer(GradientCheckpointingLayer):
    """A stream attends to itself."""

    def __init__(self, config: LilyConfig, visual: bool) -> None:
        super().__init__()
        self.block = LilyBlock(config, visual, cross=False)

    def forward(self, states: Tensor, packing: Packing, records: Records = None) -> Tensor:
        projections = self.block.project(states, packing)
        return self.block(states, projections, projections, records)


class LilyCrossLayer(GradientCheckpointingLayer):
    """Co-attention: each stream attends to the other."""

    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        self.text = LilyBlock(config, visual=False, cross=True)
        self.visual = LilyBlock(config, visual=True, cross=True)

    def forward(
        self, text: Tensor, visual: Tensor, text_packing: Packing, visual_packing: Packing, records: Records = None
    ) -> tuple[Tensor, Tensor]:
        words = self.text.project(text, text_packing)
        views = self.visual.project(visual, visual_packing)
        return self.text(text, words, views, records), self.visual(visual, views, words, records)
