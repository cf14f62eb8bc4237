"""Which weights of a BERT, ViLBERT, Airbert or original Lily checkpoint make up each of ours."""

from collections.abc import Mapping

import torch
from torch import Tensor

from lilymix.errors import LilymixError
from lilymix.models.lily import LilyConfig, LilyForPreTraining

_SINGLE_MODULES = {
    "lily.text_embeddings.words": "bert.embeddings.word_embeddings",
    "lily.text_embeddings.positions": "bert.embeddings.position_embeddings",
    "lily.text_embeddings.token_types": "bert.embeddings.token_type_embeddings",
    "lily.text_embeddings.norm": "bert.embeddings.LayerNorm",
    "lily.visual_embeddings.features": "bert.v_embeddings.image_embeddings",
    "lily.visual_embeddings.box": "bert.v_embeddings.image_location_embeddings",
    "lily.visual_embeddings.orientation": "bert.v_embeddings.image_orientation_embeddings",
    "lily.visual_embeddings.next_orientation": "bert.v_embeddings.image_next_orientation_embeddings",
    "lily.visual_embeddings.nodes": "bert.v_embeddings.image_sequence_embeddings",
    "lily.visual_embeddings.norm": "bert.v_embeddings.LayerNorm",
    "lily.text_pooler": "bert.t_pooler.dense",
    "lily.visual_pooler": "bert.v_pooler.dense",
    "ranking_head": "vil_logit",
    "judgment_head": "judge",
    "language_head.transform": "cls.predictions.transform.dense",
    "language_head.norm": "cls.predictions.transform.LayerNorm",
    "language_head.decoder": "cls.predictions",  # its bias; its weight is the word embeddings
    "vision_head.transform": "cls.imagePredictions.transform.dense",
    "vision_head.norm": "cls.imagePredictions.transform.LayerNorm",
    "vision_head.decoder": "cls.imagePredictions.decoder",
}
_PROJECTIONS = ("query", "key", "value")


def source_modules(config: LilyConfig) -> dict[str, tuple[str, ...]]:
    """Each of our modules with the checkpoint's modules whose weights, stacked, are its own."""
    sources: dict[str, tuple[str, ...]] = {ours: (theirs,) for ours, theirs in _SINGLE_MODULES.items()}
    for stream, name, depth in (
        ("text", "layer", config.num_hidden_layers),
        ("visual", "v_layer", config.visual_num_hidden_layers),
    ):
        for index in range(depth):
            ours, theirs = f"lily.{stream}_layers.{index}.block", f"bert.encoder.{name}.{index}"
            sources |= {
                f"{ours}.query_key_value": tuple(f"{theirs}.attention.self.{part}" for part in _PROJECTIONS),
                f"{ours}.attention_output": (f"{theirs}.attention.output.dense",),
                f"{ours}.attention_norm": (f"{theirs}.attention.output.LayerNorm",),
                **_feed_forward(ours, f"{theirs}."),
            }
    for index in range(len(config.cross_text_layers)):
        for stream, number, letter in (("visual", 1, "v"), ("text", 2, "t")):
            ours, theirs = f"lily.cross_layers.{index}.{stream}", f"bert.encoder.c_layer.{index}"
            sources |= {
                f"{ours}.query_key_value": tuple(f"{theirs}.biattention.{part}{number}" for part in _PROJECTIONS),
                f"{ours}.attention_output": (f"{theirs}.biOutput.dense{number}",),
                f"{ours}.attention_norm": (f"{theirs}.biOutput.LayerNorm{number}",),
                **_feed_forward(ours, f"{theirs}.{letter}_"),
            }
    return sources


def _feed_forward(ours: str, prefix: str) -> dict[str, tuple[str, ...]]:
    return {
        f"{ours}.expand": (f"{prefix}intermediate.dense",),
        f"{ours}.contract": (f"{prefix}output.dense",),
        f"{ours}.output_norm": (f"{prefix}output.LayerNorm",),
    }


@torch.no_grad()
def transfer_weights(
    model: LilyForPreTraining, weights: Mapping[str, Tensor], where: str
) -> tuple[list[str], list[str]]:
    """Copy a checkpoint into the model, and return the missing and the unexpected keys. A wrong shape is an error."""
    sources = source_modules(model.config)
    missing = []
    used = {"cls.predictions.decoder.weight"}  # a second name for the word embeddings
    for name, parameter in model.named_parameters():
        module, _, kind = name.rpartition(".")
        keys = [f"{source}.{kind}" for source in sources.get(module, ())]  # the head that walks has no source
        if not keys or not all(key in weights for key in keys):
            missing.append(name)
            continue
        expected = (len(parameter) // len(keys), *parameter.shape[1:])
        for key in keys:
            if tuple(weights[key].shape) != expected:
                raise LilymixError(
                    f"{where}: {key} has shape {tuple(weights[key].shape)}, but the configuration calls for "
                    f"{expected}. Give the configuration that the checkpoint was trained with."
                )
        parameter.copy_(torch.cat([weights[key] for key in keys]))
        used.update(keys)
    return missing, sorted(weights.keys() - used)
