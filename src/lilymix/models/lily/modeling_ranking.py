"""Lily's head that ranks whole paths."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import can_return_tuple

from .buckets_lily import UNBOUNDED, Capacity
from .configuration_lily import LilyConfig
from .losses_lily import ranking_loss
from .modeling_lily import LilyModel, LilyOutput, LilyPreTrainedModel


@dataclass
class LilyForPathRankingOutput(LilyOutput):
    """`logits` (B,) are higher where the path fits the instruction better."""

    loss: Tensor | None = None
    logits: Tensor | None = None


class LilyForPathRanking(LilyPreTrainedModel):
    """Scores pairs of an instruction and a path, with the head that pre-training's ranking loss trained.

    ```python
    from datasets import load_dataset
    from lilymix import LilyForPathRanking, LilyProcessor

    inputs = LilyProcessor.from_pretrained("lily")(pairs=load_dataset("youtube-vln", split="train")[:4])
    print(LilyForPathRanking.from_pretrained("lily")(**inputs).logits)
    ```
    """

    _auto_class = "AutoModelForSequenceClassification"

    def __init__(self, config: LilyConfig) -> None:
        super().__init__(config)
        self.lily = LilyModel(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.ranking_head = nn.Linear(config.cross_hidden_size, 1)
        self.post_init()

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
        sample_ids: Tensor | None = None,
        capacity: Capacity = UNBOUNDED,
        **kwargs: Any,
    ) -> LilyForPathRankingOutput:
        """Score B pairs. Arguments not listed are `LilyModel`'s.

        Args:
            labels: (B,), 1 on an instruction's right path and 0 on its negatives.
            sample_ids: (B,), from 0: which pairs compete. By default all do.
        """
        inputs = (input_ids, attention_mask, visual_features, visual_locations, node_ids, visual_attention_mask)
        encoded = self.lily(*inputs, capacity, return_dict=True, **kwargs)
        # In bfloat16, close candidates would tie.
        with torch.autocast(input_ids.device.type, enabled=False):
            logits = self.ranking_head(self.dropout(encoded.pooler_output.to(self.ranking_head.weight.dtype)))[:, 0]
        loss = None
        if labels is not None:
            members = capacity.members(torch.zeros_like(labels) if sample_ids is None else sample_ids)
            loss = ranking_loss(logits, labels, members)[:, 0].sum() / members.any(1).sum()
        return LilyForPathRankingOutput(loss=loss, logits=logits).with_layers(encoded)
