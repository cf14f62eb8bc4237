"""The weights that a map agent has beyond the navigation head's, and its loss over a whole map."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .attention_lily import Packing
from .configuration_lily import LilyConfig
from .map_lily import TRAVEL_SIZE
from .modeling_lily import LilyVisualEmbeddings
from .route_lily import GEOMETRY_SIZE

WORD_WAVES = 8
# How strongly the first attention head prefers the views that lie in a token's own direction. The last does not.
DIRECTION_BIAS = 4.0


def option_logits(logits: Tensor, route_tokens: Tensor, option_tokens: Tensor) -> Tensor:
    """(M, O): each option's logit plus those of its route. A token is named by its row and column in `logits` (S, N).

    Args:
        route_tokens: (S, R, 2), the actions that make up each decision's route, padded with -1.
        option_tokens: (M, O, 2), the options of M choices on a map, padded with -1.
    """

    def take(values: Tensor, tokens: Tensor, padding: float) -> Tensor:
        places = (tokens[..., 0] * values.shape[1] + tokens[..., 1]).clamp(min=0)
        taken = values.flatten().index_select(0, places.flatten()).view_as(places)
        return taken.masked_fill(tokens[..., 0] < 0, padding)

    return take(logits + take(logits, route_tokens, 0.0).sum(1, keepdim=True), option_tokens, -torch.inf)


class LilyPanoramaAttention(nn.Module):
    """Tokens attend to all views of the present viewpoint. The embedded views are their own keys and values."""

    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        width, self.heads = config.visual_hidden_size, config.visual_num_attention_heads
        self.view_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def embed(self, embeddings: LilyVisualEmbeddings, features: Tensor, orientations: Tensor) -> Tensor:
        """(S, K, F) and (S, K, 4) -> (S, K, width), by the encoder's projections."""
        weight = embeddings.features.weight * embeddings.feature_scale
        # The bias does the centring, which saves a copy of the batch's largest array.
        bias = embeddings.features.bias - weight @ embeddings.feature_mean
        projected = functional.linear(features.to(weight.dtype), weight, bias)
        return self.view_norm(projected + embeddings.orientation(orientations.to(weight.dtype)))

    def forward(self, states: Tensor, packing: Packing, views: Tensor, alignment: Tensor, mask: Tensor) -> Tensor:
        """Update packed `states` (T, width). `alignment` (S, N, K) is the cosine between a token and a view."""
        queries, keys = (
            x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in (packing.pad(self.query(states)), views)
        )
        strength = torch.linspace(DIRECTION_BIAS, 0, self.heads, device=states.device)[:, None, None]
        bias = (strength * alignment[:, None]).masked_fill(~mask[:, None, None], -1e4)
        # Not fused: the keys are few, and cuDNN would plan anew for every number of decisions.
        keys = keys.to(queries.dtype)
        context = (queries @ keys.mT / math.sqrt(keys.shape[-1]) + bias).softmax(-1).to(keys.dtype) @ keys
        return self.norm(states + self.output(packing.pack(context.transpose(1, 2)).flatten(1)))


class LilyMapHead(nn.Module):
    def __init__(self, config: LilyConfig) -> None:
        super().__init__()
        self.word_progress = nn.Linear(WORD_WAVES, config.hidden_size, bias=False)
        self.geometry = nn.Linear(GEOMETRY_SIZE, config.visual_hidden_size, bias=False)
        self.panorama = LilyPanoramaAttention(config)
        self.route_value = nn.Linear(config.visual_hidden_size, 1)
        self.travel = nn.Sequential(nn.Linear(TRAVEL_SIZE, 16), nn.GELU(), nn.Linear(16, 1, bias=False))

    def embed_words(self, words: Packing) -> Tensor:
        """(T, hidden_size): how far through its instruction each word is."""
        share = words.pack(words.mask.cumsum(1) / words.mask.sum(1, keepdim=True).clamp(min=1))
        waves = (share[:, None] * math.pi * torch.arange(1, WORD_WAVES + 1, device=share.device)).cos()
        return self.word_progress(waves.to(self.word_progress.weight.dtype))

    def travel_logits(self, travel: Tensor) -> Tensor:
        """(..., TRAVEL_SIZE) -> (...). The gain lets these few weights keep up with logits summed along a route."""
        return 3 * self.travel(travel.to(self.route_value.weight.dtype))[..., 0].float()
