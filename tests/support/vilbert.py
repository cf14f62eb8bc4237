"""Checkpoints in the original format, and a plain, padded reading of what the original model computes from them."""

import numpy as np
import torch
from torch.nn import functional

from tests.support.lily import random_path, tiny_processor, tiny_tokenizer

CONFIG = {
    "vocab_size": len(tiny_tokenizer()),
    "hidden_size": 12,
    "num_hidden_layers": 5,
    "num_attention_heads": 2,
    "intermediate_size": 20,
    "max_position_embeddings": 128,
    "v_feature_size": 10,
    "v_target_size": 7,
    "v_hidden_size": 18,
    "v_num_hidden_layers": 4,
    "v_num_attention_heads": 3,
    "v_intermediate_size": 14,
    "bi_hidden_size": 20,
    "bi_num_attention_heads": 5,
    "v_biattention_id": [1, 1, 2],
    "t_biattention_id": [0, 3, 4],
    "fusion_method": "sum",
}


class Vilbert:
    """Runs a state dict by its own names. A weight that it lacks is drawn, which makes new checkpoints."""

    def __init__(self, config, weights=None):
        self.config, self.weights = config, dict(weights or {})
        self.generator = torch.Generator().manual_seed(0)

    def weight(self, name, *shape):
        if name not in self.weights:
            self.weights[name] = 0.4 * torch.randn(shape, generator=self.generator) + ("Norm" in name)
        return self.weights[name]

    def linear(self, name, x, width):
        return x @ self.weight(f"{name}.weight", width, x.shape[-1]).T + self.weight(f"{name}.bias", width)

    def norm(self, name, x):
        scale, shift = (self.weight(f"{name}.{part}", x.shape[-1]) for part in ("weight", "bias"))
        return functional.layer_norm(x, x.shape[-1:], scale, shift, eps=1e-12)

    def attention(self, query, key, value, mask, heads):
        query, key, value = (x.unflatten(-1, (heads, -1)) for x in (query, key, value))
        scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5
        return torch.einsum("bhqk,bkhd->bqhd", (scores - 1e4 * (1 - mask[:, None, None])).softmax(-1), value).flatten(2)

    def add(self, name, x, update, number=""):
        return self.norm(f"{name}.LayerNorm{number}", x + self.linear(f"{name}.dense{number}", update, x.shape[-1]))

    def feed_forward(self, prefix, x, stream):
        wide = self.linear(f"{prefix}intermediate.dense", x, self.config[f"{stream}intermediate_size"])
        return self.add(f"{prefix}output", x, functional.gelu(wide))

    def layer(self, stream, index, x, mask):
        name = f"bert.encoder.{stream}layer.{index}"
        parts = [self.linear(f"{name}.attention.self.{part}", x, x.shape[-1]) for part in ("query", "key", "value")]
        context = self.attention(*parts, mask, self.config[f"{stream}num_attention_heads"])
        return self.feed_forward(f"{name}.", self.add(f"{name}.attention.output", x, context), stream)

    def connect(self, index, text, visual, text_mask, visual_mask):
        name, heads = f"bert.encoder.c_layer.{index}", self.config["bi_num_attention_heads"]
        seen, read = (
            [
                self.linear(f"{name}.biattention.{part}{n}", x, self.config["bi_hidden_size"])
                for part in ("query", "key", "value")
            ]
            for n, x in ((1, visual), (2, text))
        )
        visual = self.add(f"{name}.biOutput", visual, self.attention(seen[0], *read[1:], text_mask, heads), 1)
        text = self.add(f"{name}.biOutput", text, self.attention(read[0], *seen[1:], visual_mask, heads), 2)
        return self.feed_forward(f"{name}.t_", text, ""), self.feed_forward(f"{name}.v_", visual, "v_")

    def transform(self, name, x):
        return self.norm(f"{name}.LayerNorm", functional.gelu(self.linear(f"{name}.dense", x, x.shape[-1])))

    def __call__(self, input_ids, attention_mask, visual_features, visual_locations, node_ids, visual_attention_mask):
        config = self.config
        width, visual_width = config["hidden_size"], config["v_hidden_size"]
        words = self.weight("bert.embeddings.word_embeddings.weight", config["vocab_size"], width)
        positions = self.weight("bert.embeddings.position_embeddings.weight", config["max_position_embeddings"], width)
        types = self.weight("bert.embeddings.token_type_embeddings.weight", 2, width)
        text = self.norm("bert.embeddings.LayerNorm", words[input_ids] + positions[: input_ids.shape[1]] + types[0])
        visual = self.weight("bert.v_embeddings.image_sequence_embeddings.weight", 32, visual_width)[node_ids]
        parts = [visual_features, *visual_locations.split([5, 4, 2], -1)]
        for name, part in zip(["", "location_", "orientation_", "next_orientation_"], parts, strict=True):
            visual = visual + self.linear(f"bert.v_embeddings.image_{name}embeddings", part, visual_width)
        visual = self.norm("bert.v_embeddings.LayerNorm", visual)

        text_done = visual_done = 0
        stops = [*zip(config["t_biattention_id"], config["v_biattention_id"], strict=True)]
        for index, (t, v) in enumerate([*stops, (config["num_hidden_layers"], config["v_num_hidden_layers"])]):
            for layer in range(text_done, t):
                text = self.layer("", layer, text, attention_mask)
            for layer in range(visual_done, v):
                visual = self.layer("v_", layer, visual, visual_attention_mask)
            text_done, visual_done = t, v
            if index < len(stops):
                text, visual = self.connect(index, text, visual, attention_mask, visual_attention_mask)

        first, second = (
            self.linear(f"bert.{name}_pooler.dense", x[:, 0], config["bi_hidden_size"]).relu()
            for name, x in (("t", text), ("v", visual))
        )
        pooled = first * second if config["fusion_method"] == "mul" else first + second
        language = self.transform("cls.predictions.transform", text) @ words.T
        vision = self.transform("cls.imagePredictions.transform", visual)
        return {
            "ranking_logits": self.linear("vil_logit", pooled, 1)[:, 0],
            "judgment_logits": self.linear("judge", pooled, 1)[:, 0],
            "language_logits": language + self.weight("cls.predictions.bias", len(words)),
            "vision_logits": self.linear("cls.imagePredictions.decoder", vision, config["v_target_size"]),
        }


def save_checkpoint(path):
    """Random weights of the sizes in CONFIG."""
    model, walk = Vilbert(CONFIG), random_path(np.random.default_rng(0), (1, 1), feature_size=10)
    model(**tiny_processor()(text=["Stop."], paths=[walk]))
    torch.save(model.weights, path)
    return path
