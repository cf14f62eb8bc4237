"""Lily's two-stream encoder (Lin et al., ICCV 2023), which has ViLBERT's architecture."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput, can_return_tuple

from .attention_lily import Packing
from .buckets_lily import UNBOUNDED, Capacity, bucket_batch
from .configuration_lily import LilyConfig
from .layers_lily import LayerRecorder, LilyCrossLayer, LilySelfLayer, Records


@dataclass
class LilyOutput(ModelOutput):
    """What every Lily returns on request. A stream's layers, co-attention among them, are in the order that they ran.

    Attributes:
        hidden_states: (B, L, hidden_size) the text embeddings, then the output of each text layer.
        visual_hidden_states: (B, N, visual_hidden_size), likewise.
        attentions: For each text layer (B, heads, L, L), or in co-attention (B, heads, L, N).
        visual_attentions: For each visual layer (B, heads, N, N), or in co-attention (B, heads, N, L).
    """

    hidden_states: tuple[Tensor, ...] | None = None
    visual_hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    visual_attentions: tuple[Tensor, ...] | None = None

    def with_layers(self, source: Mapping[str, Any]) -> Self:
        """Copy those four. Set last, they also come last in `to_tuple()`."""
        for name in LilyOutput.__dataclass_fields__:
            if name in source:
                self[name] = source[name]
        return self


@dataclass
class LilyModelOutput(LilyOutput):
    """Both streams' last states, which are zero on padding, and their fusion.

    Attributes:
        last_hidden_state: (B, L, hidden_size) text states.
        visual_hidden_state: (B, N, visual_hidden_size).
        pooler_output: (B, cross_hidden_size), from the first token of each stream.
    """

    last_hidden_state: Tensor | None = None
    visual_hidden_state: Tensor | None = None
    pooler_output: Tensor | None = None


class LilyTextEmbeddings(nn.Module):
    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_types = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, input_ids: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(self.norm(self.words(input_ids) + self.positions(positions) + self.token_types.weight[0]))


class LilyVisualEmbeddings(nn.Module):
    """A token is its projected feature, three projections of its location, and its node's embedding."""

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        width = config.visual_hidden_size
        self.features = nn.Linear(config.feature_size, width)
        self.box = nn.Linear(5, width)
        self.orientation = nn.Linear(4, width)
        self.next_orientation = nn.Linear(2, width)
        self.nodes = nn.Embedding(config.max_nodes, width)
        self.norm = nn.LayerNorm(width, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        # CLIP embeddings of interiors share most of their length; centred, what tells rooms apart dominates.
        self.register_buffer("feature_mean", torch.zeros(config.feature_size))
        self.register_buffer("feature_scale", torch.ones(()))

    def forward(self, features: Tensor, locations: Tensor, node_ids: Tensor) -> Tensor:
        """(..., F), (..., 11) and (...) -> (..., visual_hidden_size). An all-zero feature means "masked"."""
        if features.shape[-1] != self.features.in_features:
            raise ValueError(
                f"The visual features are {features.shape[-1]} wide, but this model takes "
                f"{self.features.in_features}. Use the image encoder that it was trained with."
            )
        dtype = self.features.weight.dtype
        features, locations = features.to(dtype), locations.to(dtype)
        unmasked = features.ne(0).any(-1, keepdim=True)
        box, orientation, next_orientation = locations.split([5, 4, 2], dim=-1)
        embeddings = (
            self.nodes(node_ids)
            + self.features((features - unmasked * self.feature_mean) * self.feature_scale)
            + self.box(box)
            + self.orientation(orientation)
            + self.next_orientation(next_orientation)
        )
        return self.dropout(self.norm(embeddings))


class LilyPreTrainedModel(PreTrainedModel):
    """The base of every Lily class: initialisation, and saving with the code that loads it."""

    config_class = LilyConfig
    base_model_prefix = "lily"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _supports_sdpa = True
    _no_split_modules = ["LilySelfLayer", "LilyCrossLayer"]
    # A checkpoint loads into any Lily class; the heads that the class lacks are left out on purpose.
    _keys_to_ignore_on_load_unexpected = [r"^\w+_head\."]

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, LilyVisualEmbeddings):
            init.zeros_(module.feature_mean)
            init.ones_(module.feature_scale)

    def bucket(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch on this model's device, padded to one of a few shapes, as `torch.compile` and CUDA graphs need it.

        The loss and its gradients stay the same. The outputs gain rows and columns of padding.
        """
        return bucket_batch(batch, self.device, self.config.max_position_embeddings)

    @classmethod
    def from_pretrained(cls, *args: Any, use_kernels: bool = False, **kwargs: Any) -> Any:
        """By default without the Hub's kernels, which training on a GPU would download. A node may have no internet."""
        return super().from_pretrained(*args, use_kernels=use_kernels, **kwargs)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        # Start afresh: entries kept from the checkpoint that this model began as name files that are not copied.
        self.config.auto_map = {"AutoModel": "modeling_lily.LilyModel"}
        self.config.format_version = 2 if self.config.use_map else 1
        super().save_pretrained(save_directory, *args, **kwargs)


class LilyModel(LilyPreTrainedModel):
    """Encodes instructions and paths together. Pad on the right: the first token of each stream is pooled.

    ```python
    from datasets import load_dataset
    from lilymix import LilyModel, LilyProcessor

    inputs = LilyProcessor.from_pretrained("lily")(pairs=load_dataset("youtube-vln", split="train")[0])
    outputs = LilyModel.from_pretrained("lily")(**inputs, output_attentions=True)
    ```
    """

    _auto_class = "AutoModel"

    def __init__(self, config: LilyConfig) -> None:
        super().__init__(config)
        self.text_embeddings = LilyTextEmbeddings(config)
        self.visual_embeddings = LilyVisualEmbeddings(config)
        self.text_layers = nn.ModuleList(LilySelfLayer(config, visual=False) for _ in range(config.num_hidden_layers))
        self.visual_layers = nn.ModuleList(
            LilySelfLayer(config, visual=True) for _ in range(config.visual_num_hidden_layers)
        )
        self.cross_layers: Any = nn.ModuleList(LilyCrossLayer(config) for _ in config.cross_text_layers)
        self.text_pooler = nn.Linear(config.hidden_size, config.cross_hidden_size)
        self.visual_pooler = nn.Linear(config.visual_hidden_size, config.cross_hidden_size)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.text_embeddings.words

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.text_embeddings.words = value

    def run_stage(self, stream: str, stage: int, states: Tensor, packing: Packing, records: Records) -> Tensor:
        """Run the self-attention layers of the "text" or "visual" stream that follow `stage` co-attention layers."""
        bounds = [0, *getattr(self.config, f"cross_{stream}_layers"), None]
        for layer in getattr(self, f"{stream}_layers")[bounds[stage] : bounds[stage + 1]]:
            states = layer(states, packing, records)
        return states

    def encode_text(self, input_ids: Tensor, words: Packing, records: Records = None) -> Tensor:
        """Run the layers that see no image: (B, L) -> packed (T, hidden_size)."""
        length = input_ids.shape[1]
        if length > self.config.max_position_embeddings:
            raise ValueError(f"The text has {length} tokens; this model takes {self.config.max_position_embeddings}.")
        # A record needs every row, and a bucket cannot wait to learn how many rows are distinct.
        if records is not None or words.has_spare:
            return self._encode_rows(input_ids, words, records)
        # On the host, which must learn the count in any case; and not every device can compare rows.
        distinct, copies = input_ids.masked_fill(~words.mask, -1).cpu().unique(dim=0, return_inverse=True)
        distinct = distinct.to(input_ids.device)
        packing = Packing.from_mask(distinct >= 0)
        states = packing.pad(self._encode_rows(distinct, packing, None))
        return words.pack(states.index_select(0, copies.to(states.device)))

    def _encode_rows(self, input_ids: Tensor, words: Packing, records: Records) -> Tensor:
        states = self.text_embeddings(words.pack(input_ids), words.index % input_ids.shape[1])
        return self.run_stage("text", 0, states, words, records)

    def embed_visual(
        self,
        features: Tensor | None,
        locations: Tensor | None,
        node_ids: Tensor | None,
        mask: Tensor | None,
        capacity: Capacity,
    ) -> tuple[Tensor, Packing]:
        """The packed (T, visual_hidden_size) embeddings of the visual inputs."""
        if features is None or locations is None or node_ids is None:
            raise ValueError("Lily needs visual_features, visual_locations and node_ids; LilyProcessor makes them.")
        packing = Packing.of(features, mask, capacity.views)
        return self.visual_embeddings(*map(packing.pack, (features, locations, node_ids))), packing

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        visual_features: Tensor | None = None,
        visual_locations: Tensor | None = None,
        node_ids: Tensor | None = None,
        visual_attention_mask: Tensor | None = None,
        capacity: Capacity = UNBOUNDED,
        **kwargs: Any,
    ) -> LilyModelOutput:
        """Encode B pairs of an instruction and a path.

        Args:
            input_ids: (B, L) word pieces.
            attention_mask: (B, L), 0 on padding.
            visual_features: (B, N, feature_size).
            visual_locations: (B, N, 11), from `encode_locations`.
            node_ids: (B, N), the index of each token's node in its path.
            visual_attention_mask: (B, N), 0 on padding.
            capacity: `bucket` adds it. The last states are then not zero on all padding.
            kwargs: `output_attentions`, `output_hidden_states` and `return_dict`; by default the config's.
        """
        recorder = LayerRecorder(self.config, **kwargs)
        words = Packing.of(input_ids, attention_mask, capacity.words)
        text = self.encode_text(input_ids, words, recorder.records)
        visual, views = self.embed_visual(visual_features, visual_locations, node_ids, visual_attention_mask, capacity)
        if len(words.mask) != len(views.mask):
            raise ValueError(f"Lily got {len(words.mask)} instructions and {len(views.mask)} paths; pair them up.")

        visual = self.run_stage("visual", 0, visual, views, recorder.records)
        for stage, cross_layer in enumerate(self.cross_layers, start=1):
            text, visual = cross_layer(text, visual, words, views, recorder.records)
            text = self.run_stage("text", stage, text, words, recorder.records)
            visual = self.run_stage("visual", stage, visual, views, recorder.records)
        text, visual = words.pad(text), views.pad(visual)
        text_summary, visual_summary = self.text_pooler(text[:, 0]).relu(), self.visual_pooler(visual[:, 0]).relu()
        pooled = text_summary * visual_summary if self.config.fusion == "mul" else text_summary + visual_summary
        output = LilyModelOutput(last_hidden_state=text, visual_hidden_state=visual, pooler_output=pooled)
        return output.with_layers(recorder.outputs(words, views))
