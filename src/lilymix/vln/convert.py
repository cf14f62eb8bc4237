"""`vln convert`: a checkpoint of the original Lily, Airbert or ViLBERT as a `LilyForPreTraining`."""

import argparse
import logging
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoTokenizer

from lilymix.errors import LilymixError, first_line
from lilymix.fingerprints import file_digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import load_pretrained, public_name
from lilymix.hub.output import OutputFolder
from lilymix.models.lily import LilyConfig, LilyForPreTraining, LilyProcessor
from lilymix.textfiles import StrPath
from lilymix.training import MODEL_FILES, save_model
from lilymix.vln.checkpoints.initialization import TEXT_MODELS, make_processor, zero_ranking_head
from lilymix.vln.checkpoints.vilbert_config import read_vilbert_config
from lilymix.vln.checkpoints.vilbert_names import transfer_weights
from lilymix.vln.features.files import ORIGINAL_REGIONS

logger = logging.getLogger(__name__)

BERT_VOCABULARY = 30522
_WRAPPERS = ("model_state_dict", "state_dict", "model")
# Training scripts store their flags and scores beside the weights. Building these runs no code from the file.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.dtypes.Float64DType,
    np.dtypes.Float32DType,
    np.dtypes.Int64DType,
    *((np.float64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]
# ViLBERT has no such terms. At zero they leave its outputs as they were, and they learn from there.
_ADDED_FOR_NAVIGATION = re.compile(r"lily\.visual_embeddings\.(orientation|next_orientation|nodes)\.")


@dataclass(frozen=True)
class ConversionResult:
    """As in transformers, the checkpoint lacked the `missing_keys`, and the model has no `unexpected_keys`."""

    output_dir: Path
    missing_keys: list[str]
    unexpected_keys: list[str]


def convert_checkpoint(
    checkpoint: StrPath,
    vilbert_config: StrPath,
    output_dir: StrPath,
    tokenizer: StrPath | None = None,
    encoder_name: str | None = None,
) -> ConversionResult:
    """Write the checkpoint as a model folder with its processor and card.

    ```python
    from lilymix import convert_checkpoint

    print(convert_checkpoint("checkpoint.bin", "bert_config.json", "lily-original").missing_keys)
    ```

    Args:
        vilbert_config: The JSON file of sizes that it was trained with, such as bert_base_6_layer_6_connect.json.
        tokenizer: Its tokenizer. By default BERT's, if the vocabulary has BERT's size.
        encoder_name: The name of its image features, if they are not those of the original's LMDB.
    """
    config = read_vilbert_config(vilbert_config)
    config.encoder_name, config.original_inputs = encoder_name or ORIGINAL_REGIONS, True
    weights = read_weights(Path(checkpoint).expanduser())
    if (nodes := weights.get("bert.v_embeddings.image_sequence_embeddings.weight")) is not None:
        config.max_nodes = len(nodes)
    _check_fit(config, weights, str(checkpoint))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = LilyForPreTraining(config)
    missing, unexpected = transfer_weights(model, weights, str(checkpoint))
    for name in filter(_ADDED_FOR_NAVIGATION.match, missing):
        torch.nn.init.zeros_(model.get_parameter(name))
    if "ranking_head.weight" in missing:
        zero_ranking_head(model)
    processor = _processor(tokenizer, config)

    notes = []
    if missing:
        notes.append(f"Not in the checkpoint, and so untrained: {', '.join(missing)}.")
    if unexpected:
        notes.append(f"In the checkpoint, but not used: {', '.join(unexpected)}.")
    if processor is None:
        notes.append(f"There is no processor, as {config.vocab_size} words are not BERT's. --tokenizer adds one.")
    data = {
        "converted from": public_name(Path(checkpoint)),
        "checkpoint digest": file_digest(Path(checkpoint).expanduser()),
    }
    with OutputFolder(
        output_dir, "converted-lily", MODEL_FILES, inputs=[checkpoint, vilbert_config, *filter(None, [tokenizer])]
    ) as output:
        save_model(output.stage, output.name, model, RunRecord(data, notes=notes), processor)
        output.commit()
    for note in notes:
        logger.warning("%s", note)
    return ConversionResult(output.path, missing, unexpected)


def _check_fit(config: LilyConfig, weights: Mapping[str, Tensor], where: str) -> None:
    """Refuse another model's configuration, before any memory goes to the sizes that it asks for."""
    depths = {
        "text": ("layer", config.num_hidden_layers),
        "visual": ("v_layer", config.visual_num_hidden_layers),
        "co-attention": ("c_layer", len(config.cross_text_layers)),
    }
    for stream, (module, depth) in depths.items():
        found = len({name.split(".")[3] for name in weights if name.startswith(f"bert.encoder.{module}.")})
        if found != depth:
            raise LilymixError(
                f"{where} has {found} {stream} layers, but the configuration calls for {depth}. "
                "Give the configuration that the checkpoint was trained with."
            )
    with torch.device("meta"):
        transfer_weights(LilyForPreTraining(config), weights, where)


def read_weights(path: Path) -> dict[str, Tensor]:
    """A wrapped or bare state dict, under the names that the original Lily gives its weights."""
    if not path.is_file():
        raise LilymixError(f"{path} is not a file. Give the checkpoint itself, such as best_unseen.bin.")
    try:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            content = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise LilymixError(
            f"{path} is not a checkpoint of plain tensors, and lilymix runs no code from a pickle. If you trust the "
            "file, load it yourself and save its `state_dict()`."
        ) from error
    except Exception as error:  # a damaged file surfaces as whatever its format's parser raises
        raise LilymixError(f"Cannot read {path} as a checkpoint: {first_line(error)} Download it again.") from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping)), content)
    entries = content.items() if isinstance(content, Mapping) else ()
    weights = {_plain_name(str(name)): value for name, value in entries if isinstance(value, Tensor)}
    if "bert.v_embeddings.image_embeddings.weight" not in weights:
        raise LilymixError(f"{path} is not a Lily, Airbert or ViLBERT checkpoint: it has no visual embeddings.")
    return weights


def _plain_name(name: str) -> str:
    """Undo DataParallel's prefix and TensorFlow's names for a layer norm, and name a bare encoder's weights in full."""
    name = re.sub(r"^(module\.)+", "", name)
    name = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
    return f"bert.{name}" if re.match(r"(v_)?embeddings\.|encoder\.|[tv]_pooler\.", name) else name


def _processor(source: StrPath | None, config: LilyConfig) -> LilyProcessor | None:
    if source is None and config.vocab_size != BERT_VOCABULARY:
        return None
    tokenizer = load_pretrained(AutoTokenizer, source or TEXT_MODELS["base"], trust_remote_code=False)
    if len(tokenizer) != config.vocab_size:
        raise LilymixError(
            f"{source} has {len(tokenizer)} tokens and the checkpoint {config.vocab_size}. Give its own tokenizer."
        )
    return make_processor(tokenizer, config)
