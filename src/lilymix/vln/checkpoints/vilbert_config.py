"""The JSON configuration of the ViLBERT family, read as a `LilyConfig`."""

from typing import Any

from transformers import BertConfig

from lilymix.errors import LilymixError, first_line
from lilymix.models.lily import LilyConfig
from lilymix.textfiles import StrPath, check_names, read_json

_AS_IN_BERT = (
    "vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act",
    "hidden_dropout_prob", "attention_probs_dropout_prob", "max_position_embeddings", "type_vocab_size",
    "initializer_range",
)  # fmt: skip
# Their key: our field, and the value that their code takes when the file leaves the key out.
_FIELDS: dict[str, tuple[str, Any]] = {
    **{name: (name, getattr(BertConfig(), name)) for name in _AS_IN_BERT},
    "v_feature_size": ("feature_size", 2048),
    "v_target_size": ("num_visual_classes", 1601),
    "v_hidden_size": ("visual_hidden_size", 768),
    "v_num_hidden_layers": ("visual_num_hidden_layers", 3),
    "v_num_attention_heads": ("visual_num_attention_heads", 12),
    "v_intermediate_size": ("visual_intermediate_size", 3072),
    "v_hidden_act": ("visual_hidden_act", "gelu"),
    "bi_hidden_size": ("cross_hidden_size", 1024),
    "bi_num_attention_heads": ("cross_num_attention_heads", 16),
    "v_biattention_id": ("cross_visual_layers", [0, 1]),
    "t_biattention_id": ("cross_text_layers", [10, 11]),
    "fusion_method": ("fusion", "mul"),
}
# Switches for other architectures, each with the one value that is Lily's.
_FIXED = {
    "with_coattention": True,
    "in_batch_pairs": False,
    "dynamic_attention": False,
    "task_specific_tokens": False,
    "model_name": "vilbert",
}
# These steer their training, or their code never reads them.
_IGNORED = (
    "v_attention_probs_dropout_prob", "v_hidden_dropout_prob", "v_initializer_range", "bi_intermediate_size",
    "bi_attention_type", "pooling_method", "order_hidden_size", "predict_feature", "fast_mode", "fixed_v_layer",
    "fixed_t_layer", "intra_gate", "ranking", "no_ranking", "masked_language", "masked_vision", "traj_judge",
    "cat_highlight", "convert_mask", "visual_target", "objective", "num_negative", "model", "visualization", "args",
)  # fmt: skip


def read_vilbert_config(path: StrPath) -> LilyConfig:
    content = read_json(path)
    if not isinstance(content, dict):
        raise LilymixError(f"{path} is not a ViLBERT configuration. Give a file like bert_base_6_layer_6_connect.json.")
    # A misspelt count of heads would change no weight's shape, only every output.
    check_names(content, [*_FIELDS, *_FIXED, *_IGNORED], "key", path)
    for key, value in _FIXED.items():
        if content.get(key, value) != value:
            raise LilymixError(f"{path} sets {key} to {content[key]!r}. Only models with {value!r} can be converted.")
    for key, (_, default) in _FIELDS.items():
        if not _is_like(content.get(key, default), default):
            raise LilymixError(f"{path}: {key} cannot be {content[key]!r}. It takes a value such as {default!r}.")
    try:
        return LilyConfig(**{name: content.get(key, default) for key, (name, default) in _FIELDS.items()})
    except ValueError as error:
        raise LilymixError(f"{path} describes no model: {first_line(error)}") from error


def _is_like(value: Any, example: Any) -> bool:
    if isinstance(example, list):
        return isinstance(value, list) and all(type(item) is int for item in value)
    if isinstance(example, str):
        return value in (("mul", "sum") if example == "mul" else ("gelu", "relu", "swish"))
    if isinstance(example, float):
        return type(value) in (int, float) and 0 <= value < 1
    return type(value) is int and value > 0
