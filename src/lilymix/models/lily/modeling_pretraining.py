"""Lily with its pre-training heads: the paper's four, and the head that walks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.utils import can_return_tuple

from .attention_lily import Packing
from .buckets_lily import UNBOUNDED, Capacity
from .configuration_lily import LilyConfig
from .losses_lily import (
    IGNORE,
    TURN_UNITS,
    choice_loss,
    judgment_loss,
    masked_language_loss,
    masked_vision_loss,
    ranking_loss,
    turn_loss,
)
from .modeling_lily import LilyModel, LilyOutput
from .modeling_map import LilyMapHead
from .modeling_navigation import LilyActionHead, LilyWalker

PRETRAINING_TASKS = ("language", "vision", "ranking", "judgment", "walking")
TURN_WEIGHT = 2.0
WALKING_WEIGHT = 2.0


@dataclass
class LilyForPreTrainingOutput(LilyOutput):
    """Logits, and with labels the losses.

    Attributes:
        loss: The sum of the losses, averaged over samples.
        ranking_logits: (B,), higher where the path fits the instruction better.
        judgment_logits: (B,), positive where the path looks like a real walk.
        language_logits: (B, L, vocab_size); with labels, one row per masked word.
        vision_logits: (B, N, num_visual_classes); with labels, one row per masked view.
        task_scores: (S, 5, 3): per sample and each of `PRETRAINING_TASKS`, the loss, accuracy and whether it applied.
    """

    loss: Tensor | None = None
    ranking_logits: Tensor | None = None
    judgment_logits: Tensor | None = None
    language_logits: Tensor | None = None
    vision_logits: Tensor | None = None
    task_scores: Tensor | None = None


class LilyPredictionHead(nn.Module):
    """Predicts the word or the class of a masked token."""

    def __init__(self, config: LilyConfig, width: int, classes: int) -> None:
        super().__init__()
        self.transform = nn.Linear(width, width)
        self.activation = ACT2FN[config.hidden_act]
        self.norm = nn.LayerNorm(width, eps=config.layer_norm_eps)
        self.decoder = nn.Linear(width, classes)

    def forward(self, states: Tensor) -> Tensor:
        return self.decoder(self.norm(self.activation(self.transform(states))))


class LilyForPreTraining(LilyWalker):
    """Lily with heads for masked language, masked vision, path ranking and trajectory judgment.

    With `config.use_map` it also has the heads of `LilyForNavigation`, which loads them from its checkpoint.

    ```python
    from datasets import load_dataset
    from lilymix import LilyForPreTraining, LilyProcessor

    inputs = LilyProcessor.from_pretrained("lily")(pairs=load_dataset("youtube-vln", split="train")[0])
    print(LilyForPreTraining.from_pretrained("lily")(**inputs).judgment_logits)
    ```
    """

    _auto_class = "AutoModelForPreTraining"
    _tied_weights_keys = {"language_head.decoder.weight": "lily.text_embeddings.words.weight"}

    def __init__(self, config: LilyConfig) -> None:
        super().__init__(config)
        self.lily = LilyModel(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.ranking_head = nn.Linear(config.cross_hidden_size, 1)
        self.judgment_head = nn.Linear(config.cross_hidden_size, 1)
        self.language_head = LilyPredictionHead(config, config.hidden_size, config.vocab_size)
        self.vision_head = LilyPredictionHead(config, config.visual_hidden_size, config.num_visual_classes)
        self.object_head = self.map_head = None
        if config.use_map:
            self.action_head = LilyActionHead(config)
            self.map_head = LilyMapHead(config)
        self.post_init()
        if config.tie_word_embeddings:  # or Trainer warns that its own checkpoints lack this weight
            self._keys_to_ignore_on_save = set(self._tied_weights_keys)

    def get_output_embeddings(self) -> nn.Linear:
        return self.language_head.decoder

    def set_output_embeddings(self, value: nn.Linear) -> None:
        self.language_head.decoder = value

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        visual_features: Tensor | None = None,
        visual_locations: Tensor | None = None,
        node_ids: Tensor | None = None,
        visual_attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        vision_mask: Tensor | None = None,
        vision_labels: Tensor | None = None,
        ranking_labels: Tensor | None = None,
        judgment_labels: Tensor | None = None,
        sample_ids: Tensor | None = None,
        turn_labels: Tensor | None = None,
        walks: Mapping[str, Any] | None = None,
        capacity: Capacity = UNBOUNDED,
        **kwargs: Any,
    ) -> LilyForPreTrainingOutput:
        """Score B pairs. Arguments not listed are `LilyModel`'s; a loss whose labels are left out is zero.

        Args:
            labels: (B, L), the true id of each masked word and -100 elsewhere.
            vision_mask: (B, N), true on the M masked views.
            vision_labels: (M, num_visual_classes), their class distributions in row order.
            ranking_labels: (B,), 1 on a sample's true pair, 0 on its negatives and -100 elsewhere.
            judgment_labels: (B,), 1 on true paths, 0 on judgment negatives and -100 elsewhere.
            sample_ids: (B,), from 0: the sample that each pair was made from. By default all are one sample.
            turn_labels: (B, 2, 2), the first and last turn of the words and of the path. `turn_loss` joins ranking's.
            walks: `LilyForNavigation`'s arguments with its labels and `sample_ids`, the sample of each decision.
        """
        if (vision_mask is None) != (vision_labels is None):
            raise ValueError("Give vision_mask and vision_labels together.")
        inputs = (input_ids, attention_mask, visual_features, visual_locations, node_ids, visual_attention_mask)
        encoded = self.lily(*inputs, capacity, return_dict=True, **kwargs)
        text, visual = encoded.last_hidden_state, encoded.visual_hidden_state
        pooled = self.dropout(encoded.pooler_output)
        ranking, judgment = self.ranking_head(pooled).squeeze(1), self.judgment_head(pooled).squeeze(1)
        output = partial(LilyForPreTrainingOutput, ranking_logits=ranking, judgment_logits=judgment)
        if all(given is None for given in (labels, vision_labels, ranking_labels, judgment_labels, walks)):
            language, vision = self.language_head(text), self.vision_head(visual)
            return output(language_logits=language, vision_logits=vision).with_layers(encoded)

        # A head without labels still runs, on no rows, so that every weight has a gradient on every process.
        ignored = torch.full_like(input_ids, IGNORE)
        labels = ignored if labels is None else labels
        if vision_mask is None or vision_labels is None:
            vision_mask = visual.new_zeros(visual.shape[:2])
            vision_labels = visual.new_zeros(0, self.config.num_visual_classes)
        members = capacity.members(torch.zeros_like(input_ids[:, 0]) if sample_ids is None else sample_ids)
        words = Packing.from_mask(labels != IGNORE, capacity.masked_words)
        views = Packing.from_mask(vision_mask, None if capacity.views is None else len(vision_labels))
        language = self.language_head(words.pack(text))
        vision = self.vision_head(views.pack(visual))
        scores = [
            masked_language_loss(language, words.pack(labels), _token_members(members, words)),
            masked_vision_loss(vision, vision_labels, _token_members(members, views)),
            ranking_loss(ranking, ignored[:, 0] if ranking_labels is None else ranking_labels, members),
            judgment_loss(judgment, ignored[:, 0] if judgment_labels is None else judgment_labels, members),
        ]
        scores.append(torch.zeros_like(scores[0]) if walks is None else self._walking_loss(len(members), **walks))
        if turn_labels is not None:
            units = torch.stack([self.lily.text_pooler(text[:, 0]), self.lily.visual_pooler(visual[:, 0])], dim=1)
            turns = turn_loss(units[..., :TURN_UNITS], turn_labels, members)[:, 0]
            scores[2] = scores[2] + nn.functional.pad(TURN_WEIGHT * turns[:, None] * scores[2][:, 2:], (0, 2))
        task_scores = torch.stack(scores, dim=1)
        loss = task_scores[:, :, 0].sum(1).mean()
        outputs = output(loss=loss, language_logits=language, vision_logits=vision, task_scores=task_scores)
        return outputs.with_layers(encoded)

    def _walking_loss(self, samples: int, sample_ids: Tensor, labels: Tensor, **inputs: Any) -> Tensor:
        """(S, 3) the loss of the steps along the true paths and of the choices on the maps, and the steps' accuracy."""
        if self.map_head is None:
            raise ValueError("This model has no head that walks. Make it with use_map=True, or leave out walks.")
        decided = self.decide(**inputs, return_dict=True, output_attentions=False, output_hidden_states=False)
        members = Capacity(samples=samples).members(sample_ids)
        steps = choice_loss(decided.logits, labels, members)
        decisions = inputs["option_tokens"][:, 0, 0].clamp(min=0)
        on_maps = choice_loss(decided.map_logits, inputs["option_labels"], members.index_select(1, decisions))
        return torch.cat([WALKING_WEIGHT * (steps + on_maps)[:, :1], steps[:, 1:]], dim=1)


def _token_members(members: Tensor, masked: Packing) -> Tensor:
    """(S, B) pairs of each sample -> (S, M) its masked tokens. A spare token belongs to no sample."""
    return members.index_select(1, masked.index // masked.mask.shape[1]) & masked.pack(masked.mask)
