"""A new Lily of a named size, a stored one, and fitting either to an image encoder's features."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoConfig, AutoTokenizer, BertForMaskedLM, BertModel

from lilymix.errors import LilymixError
from lilymix.hub.locations import load_pretrained, public_name
from lilymix.models.lily import LilyConfig, LilyForPreTraining, LilyPreTrainedModel, LilyProcessor
from lilymix.textfiles import StrPath, check_names
from lilymix.vln.checkpoints.small_model import init_identity_attention, init_positions
from lilymix.vln.checkpoints.vilbert_names import transfer_weights
from lilymix.vln.checkpoints.word_space import align_captions, init_words, word_weights
from lilymix.vln.features.captions import PREFIX, CaptionEncoder

logger = logging.getLogger(__name__)

TEXT_MODELS = {"base": "google-bert/bert-base-uncased", "small": "sentence-transformers/all-MiniLM-L6-v2"}
SMALL: dict[str, Any] = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 128,
    "max_position_embeddings": 256,
    "visual_hidden_size": 64,
    "visual_num_hidden_layers": 2,
    "visual_num_attention_heads": 2,
    "visual_intermediate_size": 128,
    "cross_hidden_size": 64,
    "cross_num_attention_heads": 2,
    "cross_text_layers": (1, 2),
    "cross_visual_layers": (1, 2),
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "initializer_range": 0.08,
    # Tied to the language head, the words that tours never use would all be pushed one way and lose their meaning.
    "tie_word_embeddings": False,
}
MAX_TEXT_LENGTH = 256
UNNAMED_ENCODER = "an unnamed encoder"
# The typical norm of a centred feature: about that of the location numbers, so that neither outweighs the other.
FEATURE_NORM = 3.0

_BERT_SIZES = (
    "vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act",
    "max_position_embeddings", "type_vocab_size", "layer_norm_eps",
)  # fmt: skip


def new_lily(
    size: str, text_model: StrPath | None = None, texts: Sequence[str] = ("",), **settings: Any
) -> tuple[LilyForPreTraining, LilyProcessor]:
    """An untrained Lily with pre-trained text weights. Torch's global seed decides its random weights.

    `base` is the paper's, with BERT as its text stream. `small` is narrow enough for a CPU, and takes only a
    compressed copy of MiniLM's word vectors.

    Args:
        text_model: Another BERT-architecture model to take the text weights and the tokenizer from.
        texts: Instructions like those that it will learn from. `small` keeps most of what tells their words apart.
        settings: `LilyConfig` fields, such as `feature_size`, `encoder_name` and `num_visual_classes`.
    """
    check_names([size], TEXT_MODELS, "size", "model_size")
    source = TEXT_MODELS[size] if text_model is None else text_model
    text_config = load_pretrained(AutoConfig, source)
    if text_config.model_type != "bert":
        raise LilymixError(f"{source} is a {text_config.model_type} model. Lily's text stream needs a BERT.")
    if size == "small":
        model = LilyForPreTraining(LilyConfig(**{**SMALL, "vocab_size": text_config.vocab_size, **settings}))
        init_positions(model)
        init_identity_attention(model)
    else:
        depth = text_config.num_hidden_layers
        sizes = {name: getattr(text_config, name) for name in _BERT_SIZES}
        sizes["cross_text_layers"] = [max(depth - 6 + index, 0) for index in range(6)]
        model = LilyForPreTraining(LilyConfig(**(sizes | settings)))
        transfer_weights(model, load_pretrained(BertForMaskedLM, source).state_dict(), str(source))
    processor = make_processor(load_pretrained(AutoTokenizer, source), model.config)
    if size == "small":
        vectors = load_pretrained(BertModel, source).get_input_embeddings().weight
        init_words(model, vectors, word_weights(processor, texts, len(vectors)))
    return model, processor


def fit_to_captions(
    model: LilyPreTrainedModel, processor: LilyProcessor, texts: Sequence[str], text_model: StrPath | None = None
) -> bool:
    """Start a new input projection at the model's own words, if its features are captions in `text_model`'s words."""
    config, source = model.config, text_model or TEXT_MODELS["small"]
    if config.encoder_name != PREFIX + public_name(source) or config.hidden_size != config.visual_hidden_size:
        return False
    align_captions(model, processor, CaptionEncoder(source), word_weights(processor, texts, config.vocab_size))
    return True


def size_of(config: LilyConfig) -> str:
    """Which size's learning rate, budget and precision suit a model."""
    return "small" if config.hidden_size < 256 else "base"


def make_processor(tokenizer: Any, config: LilyConfig) -> LilyProcessor:
    return LilyProcessor(tokenizer, min(MAX_TEXT_LENGTH, config.max_position_embeddings), config.max_nodes)


def load_lily(source: StrPath, cls: Any = LilyForPreTraining, **settings: Any) -> tuple[Any, LilyProcessor]:
    """A stored Lily as `cls`, in float32, with its processor. Heads may be new; the encoder must be whole.

    `settings` replace those of its config.
    """
    model_type = load_pretrained(AutoConfig, source, trust_remote_code=False).model_type
    if model_type != LilyConfig.model_type:
        raise LilymixError(
            f"{source} is a {model_type} model, not Lily. Give the output of `lilymix vln pretrain` or `vln convert`."
        )
    with _without_load_report():
        model, loaded = load_pretrained(cls, source, dtype=torch.float32, output_loading_info=True, **settings)
    if missing := sorted(key for key in loaded["missing_keys"] if key.startswith(f"{model.base_model_prefix}.")):
        raise LilymixError(f"{source} lacks {len(missing)} of Lily's weights, such as {missing[0]}. Save it again.")
    if heads := sorted({key.partition(".")[0].replace("_", " ") for key in loaded["missing_keys"]}):
        logger.info("Starting from %s. New, and still to be trained: its %s.", source, " and ".join(heads))
    return model, load_processor(source)


@contextmanager
def _without_load_report() -> Iterator[None]:
    """Leave out transformers' table of missing and unused weights, unless it explains sizes that do not fit."""

    def keep(record: logging.LogRecord) -> bool:
        return "LOAD REPORT" not in record.getMessage() or "MISMATCH" in record.getMessage()

    reporter = logging.getLogger("transformers.modeling_utils")
    reporter.addFilter(keep)
    try:
        yield
    finally:
        reporter.removeFilter(keep)


def load_processor(source: StrPath) -> LilyProcessor:
    if not source:
        raise LilymixError(
            "This model was not loaded from a folder or the Hub. Give its processor as processing_class."
        )
    try:
        return load_pretrained(LilyProcessor, source)
    except LilymixError as error:
        raise LilymixError(
            f"{source} has no readable processor. Save one beside the model, or give `vln convert` a --tokenizer."
        ) from error


def adapt_to_features(model: LilyPreTrainedModel, feature_size: int, encoder_name: str | None) -> list[str]:
    """Replace the input projection unless it was trained on this encoder. If this returns a note, centre it next."""
    config, embeddings = model.config, model.base_model.visual_embeddings
    if (config.feature_size, config.encoder_name) == (feature_size, encoder_name):
        return []
    earlier = config.encoder_name or UNNAMED_ENCODER
    note = (
        f"The starting model took {config.feature_size}-wide features from {earlier} "
        f"and these are {feature_size}-wide features from {encoder_name or UNNAMED_ENCODER}, "
        "so its input projection is new."
    )
    logger.warning("%s", note)
    config.feature_size, config.encoder_name = feature_size, encoder_name
    embeddings.features = _new_linear(feature_size, config.visual_hidden_size, model)
    return [note]


def resize_vision_head(model: LilyForPreTraining, classes: int) -> None:
    model.config.num_visual_classes = classes
    model.vision_head.decoder = _new_linear(model.config.visual_hidden_size, classes, model)


def _new_linear(inputs: int, outputs: int, model: LilyPreTrainedModel) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, device=model.device, dtype=model.dtype)
    nn.init.normal_(layer.weight, std=model.config.initializer_range)
    nn.init.zeros_(layer.bias)
    return layer


def zero_ranking_head(model: LilyForPreTraining) -> None:
    """For a head that is saved untrained: random scores would pass for a ranking, while zeros can be detected."""
    for parameter in model.ranking_head.parameters():
        nn.init.zeros_(parameter)


def centre_features(model: LilyPreTrainedModel, features: np.ndarray) -> None:
    """Fit the centring of a new input projection to (M, F) training features. A trained one must keep its own."""
    sample = torch.tensor(np.asarray(features), dtype=torch.float32)
    embeddings = model.base_model.visual_embeddings
    embeddings.feature_mean = sample.mean(0).to(embeddings.feature_mean)
    spread = float((sample - sample.mean(0)).square().sum(1).mean().sqrt())
    embeddings.feature_scale.fill_(FEATURE_NORM / spread if spread > 0 else 1.0)
