"""Lily's head that walks: it chooses one step at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import can_return_tuple

from .attention_lily import Packing, Projections
from .buckets_lily import UNBOUNDED, Capacity, check_sorted
from .configuration_lily import LilyConfig
from .layers_lily import LayerRecorder, Records
from .losses_lily import choice_loss
from .modeling_lily import LilyModel, LilyOutput, LilyPreTrainedModel
from .modeling_map import LilyMapHead, option_logits
from .navigator_lily import Navigator
from .processing_lily import LilyProcessor
from .route_lily import HISTORY, MOVE, ODOMETRY_SIZE, RETURN


@dataclass
class LilyForNavigationOutput(LilyOutput):
    """Logits for S decisions. They are minus infinity where a token is no option.

    Attributes:
        loss: The sum of the mean cross-entropies of the actions, the objects and the choices on a map.
        logits: (S, N), for each visual token. A map agent's can be summed along a route, to compare routes.
        object_logits: (S, K), if objects were given.
        map_logits: (M, O), for the options of each choice on a map, if those were given.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    object_logits: Tensor | None = None
    map_logits: Tensor | None = None


def _scorer(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, 1))


class LilyActionHead(nn.Module):
    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        self.kinds = nn.Embedding(RETURN + 1, config.visual_hidden_size)
        self.odometry = nn.Linear(ODOMETRY_SIZE, config.visual_hidden_size)
        self.norm = nn.LayerNorm(config.visual_hidden_size)
        self.score = _scorer(config.visual_hidden_size)

    def embed(self, kinds: Tensor, odometry: Tensor, geometry: Tensor | float) -> Tensor:
        # Half the norm of a view's embedding: usable from the first step, without outweighing what was pre-trained.
        return 0.5 * self.norm(self.kinds(kinds) + self.odometry(odometry.to(self.odometry.weight.dtype)) + geometry)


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


class LilyWalker(LilyPreTrainedModel):
    """What the models that can walk have in common. Their heads have the same names, so each loads the other's."""

    lily: LilyModel
    action_head: LilyActionHead
    object_head: LilyObjectHead | None
    map_head: LilyMapHead | None

    def navigator(self, processor: LilyProcessor) -> Navigator:
        """This model as a `Navigator`, also where it was loaded as remote code."""
        if not hasattr(self, "action_head"):
            raise ValueError("This model was pre-trained without walking. Train it with `lilymix vln finetune`.")
        return Navigator(self, processor)

    def encode_instructions(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        records: Records = None,
        capacity: Capacity = UNBOUNDED,
    ) -> list[Projections]:
        """The keys and values of B instructions, for each co-attention layer."""
        words = Packing.of(input_ids, attention_mask, capacity.words)
        text = self.lily.encode_text(input_ids, words, records)
        if self.map_head is not None:
            text = text + self.map_head.embed_words(words)
        memory = []
        for stage, cross_layer in enumerate(self.lily.cross_layers):
            if stage:
                text = self.lily.run_stage("text", stage, text, words, records)
            memory.append(cross_layer.text.project(text, words))
        return memory

    @can_return_tuple
    def decide(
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
        geometry: Tensor | None = None,
        panorama_features: Tensor | None = None,
        panorama_orientations: Tensor | None = None,
        panorama_mask: Tensor | None = None,
        route_tokens: Tensor | None = None,
        option_tokens: Tensor | None = None,
        travel: Tensor | None = None,
        option_labels: Tensor | None = None,
        capacity: Capacity = UNBOUNDED,
        **kwargs: Any,
    ) -> LilyForNavigationOutput:
        """Make S decisions about B instructions. Arguments not listed are `LilyModel`'s, with S visual rows.

        Args:
            token_kinds: (S, N) of HISTORY, STOP, MOVE and RETURN (a move to a visited viewpoint).
            odometry: (S, N, 4): the step's length and rise, then the distance walked and the straight line from the
                start after it, in units of 3 m.
            instruction_ids: (S,) in rising order: each decision's instruction. By default row i has instruction i.
            object_features: (S, K, object_feature_size), with `object_locations` (S, K, 11) and `object_mask` (S, K).
            labels: (S,), the token to choose, or -100.
            object_labels: (S,), the object to choose, or -100.
            memory: From `encode_instructions`, in place of `input_ids`. No text layer then runs, or is returned.
            geometry: With a map, (S, N, 9): where each step lies against the start. `decision_inputs` makes it.
            panorama_features: With a map, (S, V, feature_size), with `panorama_orientations` (S, V, 4), the sine and
                cosine of each view's heading against the agent's and of its elevation, and `panorama_mask` (S, V).
            option_labels: (M,), the option to take in each of M choices on a map. `option_logits` describes their
                `route_tokens` and `option_tokens`, and `travel` (M, O, 5) is from `Map.travel`.
        """
        recorder = LayerRecorder(self.config, **kwargs)
        if memory is None:
            if input_ids is None:
                raise ValueError("Lily needs input_ids or memory.")
            memory = self.encode_instructions(input_ids, attention_mask, recorder.records, capacity)
        if token_kinds is None:
            raise ValueError(
                "LilyForNavigation chooses among steps, and needs token_kinds to say which tokens are the options. "
                "The processor's output is a whole path: score that with LilyForPathRanking or LilyForPreTraining. "
                "To navigate, use `lilymix vln predict` or `Navigator`."
            )
        visual_inputs = (visual_features, visual_locations, node_ids, visual_attention_mask)
        tokens, views = self.lily.embed_visual(*visual_inputs, capacity)
        odometry = tokens.new_zeros(*views.mask.shape, ODOMETRY_SIZE) if odometry is None else odometry
        placed: Tensor | float = 0.0
        if self.map_head is not None:
            if geometry is None:
                raise ValueError("A map agent needs geometry and a panorama. `model.navigator(processor)` makes them.")
            placed = self.map_head.geometry(views.pack(geometry).to(self.map_head.geometry.weight.dtype))
        tokens = tokens + self.action_head.embed(views.pack(token_kinds), views.pack(odometry), placed)
        decisions, objects = views, None
        if object_features is not None:
            if self.object_head is None or object_locations is None or object_mask is None:
                raise ValueError("Objects need their locations, their mask and a model with object_feature_size.")
            objects = Packing.from_mask(object_mask, capacity.views)
            embedded = self.object_head.embed(objects.pack(object_features), objects.pack(object_locations))
            decisions = Packing.from_mask(torch.cat([views.mask, objects.mask], dim=1), capacity.views)
            tokens = decisions.pack(torch.cat([views.pad(tokens), objects.pad(embedded)], dim=1))

        look_around = None
        if self.map_head is not None:
            panorama = (panorama_features, panorama_orientations, panorama_mask)
            look_around = self._look_around(decisions, token_kinds, visual_locations, object_locations, *panorama)
        grouped = _by_instruction(decisions, instruction_ids, len(memory[0].packing.mask), capacity)
        states = decisions.pad(
            self._encode_decisions(tokens, decisions, grouped, memory, look_around, recorder.records)
        )
        object_logits, view_count = None, views.mask.shape[1]
        if self.object_head is not None and objects is not None:
            object_logits = _score_tokens(self.object_head.score, states[:, view_count:], objects)
        options = Packing.from_mask(views.mask & (token_kinds != HISTORY), capacity.views)
        logits = _score_tokens(self.action_head.score, states[:, :view_count], options)
        if self.map_head is not None:
            logits = logits + self.map_head.route_value(states[:, 0]).float()
        losses = [] if labels is None else [_mean_cross_entropy(logits, labels)]
        if object_logits is not None and object_labels is not None:
            losses.append(_mean_cross_entropy(object_logits, object_labels))
        map_logits = None
        if option_labels is not None:
            if route_tokens is None or option_tokens is None or travel is None:
                raise ValueError("Give option_labels with route_tokens, option_tokens and travel.")
            costs = 0.0 if self.map_head is None else self.map_head.travel_logits(travel)
            map_logits = option_logits(logits, route_tokens, option_tokens) + costs
            losses.append(_mean_cross_entropy(map_logits, option_labels))
        loss = torch.stack(losses).sum() if losses else None
        output = LilyForNavigationOutput(loss=loss, logits=logits, object_logits=object_logits, map_logits=map_logits)
        return output.with_layers(recorder.outputs(memory[0].packing, decisions))

    def _look_around(
        self,
        decisions: Packing,
        kinds: Tensor,
        locations: Any,
        object_locations: Any,
        features: Any,
        orientations: Any,
        mask: Any,
    ) -> Callable[[Tensor], Tensor]:
        """The attention to these panoramas. Moves and objects prefer the views in their own direction."""
        attention: Any = self.get_submodule("map_head.panorama")
        directions = locations[..., 5:7] * (kinds >= MOVE)[..., None]
        if object_locations is not None:
            directions = torch.cat([directions, object_locations[..., 5:7]], dim=1)
        views = attention.embed(self.lily.visual_embeddings, features, orientations)
        return partial(
            attention, packing=decisions, views=views, alignment=directions @ orientations[..., :2].mT, mask=mask
        )

    def _encode_decisions(
        self,
        visual: Tensor,
        decisions: Packing,
        grouped: Packing,
        memory: list[Projections],
        look_around: Callable[[Tensor], Tensor] | None,
        records: Records,
    ) -> Tensor:
        visual = self.lily.run_stage("visual", 0, visual, decisions, records)
        for stage, (cross_layer, words) in enumerate(zip(self.lily.cross_layers, memory, strict=True), start=1):
            visual = cross_layer.visual(visual, cross_layer.visual.project(visual, grouped), words, records)
            if stage == 1 and look_around is not None:  # by now a token knows what to look for
                visual = look_around(visual)
            visual = self.lily.run_stage("visual", stage, visual, decisions, records)
        return visual


class LilyForNavigation(LilyWalker):
    """Picks the next viewpoint or stops, and picks an object if `config.object_feature_size` is set.

    ```python
    from lilymix import LilyForNavigation

    model = LilyForNavigation.from_pretrained("agent")  # `Navigator` walks with it
    ```

    A decision is a short visual sequence: one token for stopping, one for each neighbour, and one for each step so
    far. Views attend to words but words not to views, so an instruction is encoded once for a whole walk or search.
    With `config.use_map` the tokens also attend to the whole panorama, and their logits rank the options of a `Map`.
    """

    _auto_class = "AutoModelForMultipleChoice"

    def __init__(self, config: LilyConfig) -> None:
        super().__init__(config)
        self.lily = LilyModel(config)
        self.action_head = LilyActionHead(config)
        self.object_head = LilyObjectHead(config) if config.object_feature_size else None
        self.map_head = LilyMapHead(config) if config.use_map else None
        self.post_init()

    forward = LilyWalker.decide


def _by_instruction(decisions: Packing, instruction_ids: Tensor | None, count: int, capacity: Capacity) -> Packing:
    """The same tokens, in one row for each instruction, so that all its decisions share its keys and values."""
    sizes = decisions.mask.sum(1)
    if instruction_ids is not None:
        if capacity.views is None:  # `bucket` has checked the others
            check_sorted(instruction_ids)
        sizes = sizes.new_zeros(count).index_add_(0, instruction_ids, sizes)
    elif len(sizes) != count:
        raise ValueError(f"There are {count} instructions and {len(sizes)} decisions; give instruction_ids.")
    width = capacity.instruction_views or int(sizes.max())
    mask = torch.arange(width, device=sizes.device) < sizes[:, None]
    return Packing.from_mask(mask, len(decisions.index) if decisions.has_spare else None)


def _score_tokens(scorer: nn.Module, states: Tensor, options: Packing) -> Tensor:
    return options.pad(scorer(options.pack(states))[:, 0].float()).masked_fill(~options.mask, -torch.inf)


def _mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return choice_loss(logits, labels, torch.ones_like(labels, dtype=torch.bool)[None])[0, 0]
