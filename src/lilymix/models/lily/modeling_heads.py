"""Lily's two decision heads: ranking whole paths, and choosing one step at a time."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.utils import ModelOutput

from .configuration_lily import LilyConfig
from .layers_lily import LilyCrossLayer, Packing, Projections
from .losses_lily import IGNORE, ranking_loss
from .modeling_lily import LilyModel, LilyPreTrainedModel

# What a visual token of the navigation head stands for. All but HISTORY are options.
HISTORY, STOP, MOVE, RETURN = range(4)
ODOMETRY_SIZE = 4


@dataclass
class LilyForPathRankingOutput(ModelOutput):
    """`logits` (B,) are higher where the path fits the instruction better."""

    loss: Tensor | None = None
    logits: Tensor | None = None


class LilyForPathRanking(LilyPreTrainedModel):
    """Scores pairs of an instruction and a path, with the head that pre-training's ranking loss trained."""

    _auto_class = "AutoModelForSequenceClassification"
    _keys_to_ignore_on_load_unexpected = [r"^\w+_head\."]

    def __init__(self, config: LilyConfig) -> None:
        super().__init__(config)
        self.lily = LilyModel(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.ranking_head = nn.Linear(config.cross_hidden_size, 1)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        visual_features: Tensor | None = None,
        visual_locations: Tensor | None = None,
        node_ids: Tensor | None = None,
        visual_attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        sample_ids: Tensor | None = None,
    ) -> LilyForPathRankingOutput:
        """Score B pairs. The text-only layers run once for each distinct instruction.

        Args:
            labels: (B,), 1 on an instruction's right path and 0 on its rivals.
            sample_ids: (B,), from 0: which pairs compete. By default all do.
        """
        encoded = self.lily(
            input_ids, attention_mask, visual_features, visual_locations, node_ids, visual_attention_mask
        )
        # In bfloat16, close candidates would tie.
        with torch.autocast(input_ids.device.type, enabled=False):
            logits = self.ranking_head(self.dropout(encoded.pooler_output.to(self.ranking_head.weight.dtype)))[:, 0]
        if labels is None:
            return LilyForPathRankingOutput(logits=logits)
        sample_ids = torch.zeros_like(labels) if sample_ids is None else sample_ids
        members = sample_ids == sample_ids.unique()[:, None]
        return LilyForPathRankingOutput(loss=ranking_loss(logits, labels, members)[:, 0].mean(), logits=logits)


@dataclass
class LilyForNavigationOutput(ModelOutput):
    """Logits for S decisions. They are minus infinity where a token is no option.

    Attributes:
        loss: Cross-entropy of the actions plus that of the objects, each a mean over the labelled decisions.
        logits: (S, N), for each visual token.
        object_logits: (S, K), if objects were given.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    object_logits: Tensor | None = None


def _scorer(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, 1))


class LilyActionHead(nn.Module):
    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        self.kinds = nn.Embedding(RETURN + 1, config.visual_hidden_size)
        self.odometry = nn.Linear(ODOMETRY_SIZE, config.visual_hidden_size)
        self.norm = nn.LayerNorm(config.visual_hidden_size)
        self.score = _scorer(config.visual_hidden_size)

    def embed(self, kinds: Tensor, odometry: Tensor) -> Tensor:
        # Half the length of a view's embedding: plain from the first step, without drowning what was pre-trained.
        return 0.5 * self.norm(self.kinds(kinds) + self.odometry(odometry.to(self.odometry.weight.dtype)))


class LilyObjectHead(nn.Module):
    """Objects have a projection of their own, as they often come from another encoder than the views."""

    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        width = config.visual_hidden_size
        self.features = nn.Sequential(nn.Linear(config.object_feature_size, width), nn.LayerNorm(width))
        self.locations = nn.Linear(11, width)
        self.norm = nn.LayerNorm(width)
        self.score = _scorer(width)

    def embed(self, features: Tensor, locations: Tensor) -> Tensor:
        dtype = self.locations.weight.dtype
        return self.norm(self.features(features.to(dtype)) + self.locations(locations.to(dtype)))


class LilyForNavigation(LilyPreTrainedModel):
    """Picks the next viewpoint or stops, and picks an object if `config.object_feature_size` is set.

    A decision is a short visual sequence: one token for stopping, one for each neighbour, and one for each step so
    far. Views attend to words but words not to views, so an instruction is encoded once for a whole walk or search.
    """

    _auto_class = "AutoModelForMultipleChoice"
    _keys_to_ignore_on_load_unexpected = [r"^\w+_head\."]

    def __init__(self, config: LilyConfig) -> None:
        super().__init__(config)
        self.lily = LilyModel(config)
        self.action_head = LilyActionHead(config)
        self.object_head = LilyObjectHead(config) if config.object_feature_size else None
        self.post_init()

    @property
    def _cross_layers(self) -> list[LilyCrossLayer]:
        return cast(list[LilyCrossLayer], list(self.lily.cross_layers))

    def read_instructions(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> list[Projections]:
        """The keys and values that each co-attention layer finds in B instructions."""
        words = Packing.from_mask(torch.ones_like(input_ids) if attention_mask is None else attention_mask)
        text = words.pack(self.lily.encode_text(input_ids, attention_mask))
        stops = self.config.cross_text_layers
        memory = []
        for cross_layer, start, stop in zip(self._cross_layers, [stops[0], *stops], stops, strict=False):
            for layer in self.lily.text_layers[start:stop]:
                text = layer(text, words)
            memory.append(cross_layer.text.project(text, words))
        return memory

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        visual_features: Tensor | None = None,
        visual_locations: Tensor | None = None,
        node_ids: Tensor | None = None,
        visual_attention_mask: Tensor | None = None,
        token_kinds: Tensor | None = None,
        odometry: Tensor | None = None,
        instruction_ids: Tensor | None = None,
        object_features: Tensor | None = None,
        object_locations: Tensor | None = None,
        object_mask: Tensor | None = None,
        labels: Tensor | None = None,
        object_labels: Tensor | None = None,
        memory: list[Projections] | None = None,
    ) -> LilyForNavigationOutput:
        """Make S decisions about B instructions. The first six arguments are `LilyModel`'s, with S visual rows.

        Args:
            token_kinds: (S, N) of HISTORY, STOP, MOVE and RETURN (a move to a visited viewpoint).
            odometry: (S, N, 4): the step's length and rise, then the distance walked and the straight line from the
                start after it, in units of 3 m.
            instruction_ids: (S,) in rising order: each decision's instruction. By default row i has instruction i.
            object_features: (S, K, object_feature_size), with `object_locations` (S, K, 11) and `object_mask` (S, K).
            labels: (S,), the token to choose, or -100.
            object_labels: (S,), the object to choose, or -100.
            memory: From `read_instructions`, in place of `input_ids`.
        """
        if memory is None:
            if input_ids is None:
                raise ValueError("Lily needs input_ids or memory.")
            memory = self.read_instructions(input_ids, attention_mask)
        if visual_features is None or visual_locations is None or node_ids is None:
            raise ValueError("Lily needs visual_features, visual_locations and node_ids.")
        mask = (torch.ones_like(node_ids) if visual_attention_mask is None else visual_attention_mask).bool()
        if token_kinds is None:
            raise ValueError(
                "LilyForNavigation chooses among steps, and needs token_kinds to say which tokens are the options. "
                "The processor's output is a whole path: score that with LilyForPathRanking or LilyForPreTraining. "
                "To walk, use `lilymix vln predict` or lilymix.vln.agents.search.Agent."
            )
        if odometry is None:
            odometry = visual_locations.new_zeros(*mask.shape, ODOMETRY_SIZE)
        views = Packing.from_mask(mask)
        tokens = self.lily.visual_embeddings(*map(views.pack, (visual_features, visual_locations, node_ids)))
        tokens = tokens + self.action_head.embed(views.pack(token_kinds), views.pack(odometry))
        options = Packing.from_mask(mask & (token_kinds != HISTORY))

        if object_features is None:
            states = views.pad(self._attend(tokens, views, memory, instruction_ids))
            object_logits = None
        elif self.object_head is None or object_locations is None or object_mask is None:
            raise ValueError("Objects need their locations, their mask and a model with object_feature_size.")
        else:
            objects = Packing.from_mask(object_mask)
            things = self.object_head.embed(objects.pack(object_features), objects.pack(object_locations))
            both = Packing.from_mask(torch.cat([mask, objects.mask], dim=1))
            tokens = both.pack(torch.cat([views.pad(tokens), objects.pad(things)], dim=1))
            states = both.pad(self._attend(tokens, both, memory, instruction_ids))
            states, object_states = states.split([mask.shape[1], object_mask.shape[1]], dim=1)
            object_logits = _option_logits(self.object_head.score, object_states, objects)

        logits = _option_logits(self.action_head.score, states, options)
        loss = None if labels is None else _mean_cross_entropy(logits, labels)
        if object_logits is not None and object_labels is not None:
            loss = _mean_cross_entropy(object_logits, object_labels) + (0 if loss is None else loss)
        return LilyForNavigationOutput(loss=loss, logits=logits, object_logits=object_logits)

    def _attend(
        self, visual: Tensor, decisions: Packing, memory: list[Projections], instruction_ids: Tensor | None
    ) -> Tensor:
        count = len(memory[0].packing.mask)
        sizes = decisions.mask.sum(1)
        if instruction_ids is not None:
            if bool((instruction_ids.diff() < 0).any()):
                raise ValueError("Sort the decisions by instruction_ids.")
            sizes = sizes.new_zeros(count).index_add_(0, instruction_ids, sizes)
        elif len(sizes) != count:
            raise ValueError(f"There are {count} instructions and {len(sizes)} decisions; give instruction_ids.")
        # The same tokens, in one row for each instruction, so that all its decisions share its keys and values.
        readers = Packing.from_mask(torch.arange(int(sizes.max()), device=sizes.device) < sizes[:, None])
        stops = [*self.config.cross_visual_layers, len(self.lily.visual_layers)]
        for layer in self.lily.visual_layers[: stops[0]]:
            visual = layer(visual, decisions)
        for index, (cross_layer, words) in enumerate(zip(self._cross_layers, memory, strict=True)):
            visual = cross_layer.visual(visual, cross_layer.visual.project(visual, readers), words)
            for layer in self.lily.visual_layers[stops[index] : stops[index + 1]]:
                visual = layer(visual, decisions)
        return visual


def _option_logits(scorer: nn.Module, states: Tensor, options: Packing) -> Tensor:
    return options.pad(scorer(options.pack(states))[:, 0].float()).masked_fill(~options.mask, -torch.inf)


def _mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    labelled = labels != IGNORE
    return functional.cross_entropy(logits[labelled], labels[labelled], reduction="sum") / labelled.sum().clamp(min=1)
