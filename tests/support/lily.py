"""A tiny Lily and its processor, made without a download."""

import inspect
import re
import string

import numpy as np
import torch
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

from lilymix.models.lily import LilyConfig, LilyForPreTraining, LilyProcessor, Node
from lilymix.tours.language import paraphrase, phrases, wording
from tests.support.frames import DETECTED, ENCODER, OBJECTS, ROOMS

_PHRASES = re.findall(r'"([\w ,{}-]+)"', "".join(map(inspect.getsource, (paraphrase, phrases, wording))))
_OUR_WORDS = (*_PHRASES, *ROOMS, *OBJECTS, *DETECTED.values(), "left", "right")
TINY = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "max_position_embeddings": 256,
    "feature_size": 16,
    "encoder_name": ENCODER,
    "num_visual_classes": len(ROOMS) + len(OBJECTS),
    "visual_hidden_size": 32,
    "visual_num_hidden_layers": 1,
    "visual_num_attention_heads": 2,
    "visual_intermediate_size": 40,
    "cross_hidden_size": 16,
    "cross_num_attention_heads": 2,
    "cross_text_layers": (1,),
    "cross_visual_layers": (0,),
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "initializer_range": 0.15,
}


def tiny_tokenizer(words=(), texts=_OUR_WORDS):
    """Knows `words` and those of `texts`, which are by default our own wording's; any other word is [UNK]."""
    known = {*re.findall("[a-z]+", " ".join(texts).lower()), *string.punctuation, *words}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(known)]
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


def tiny_processor(words=(), **settings):
    return LilyProcessor(tiny_tokenizer(words), **settings)


def tiny_config(words=(), **settings):
    return LilyConfig(**{**TINY, "vocab_size": len(tiny_tokenizer(words)), **settings})


def tiny_lily(cls=LilyForPreTraining, seed=0, **settings):
    """In evaluation mode. Its features and classes are those of tests/support/frames.py."""
    torch.manual_seed(seed)
    return cls(tiny_config(**settings)).eval()


def save_tiny_lily(folder, words=(), **settings):
    tiny_lily(words=words, **settings).save_pretrained(folder)
    tiny_processor(words).save_pretrained(folder)
    return folder


def save_tiny_bert(folder, hidden_size=96):
    """A random BERT to give as `text_model`."""
    torch.manual_seed(0)
    tokenizer = tiny_tokenizer()
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    BertForMaskedLM(BertConfig(vocab_size=len(tokenizer), hidden_size=hidden_size, **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def random_path(rng, views=(2, 1, 3), feature_size=16):
    """One node for each count of views."""
    return [
        Node(
            rng.normal(size=(count, feature_size)).astype(np.float32),
            headings=rng.uniform(-3, 3, count),
            heading=rng.uniform(-3, 3),
            next_heading=rng.uniform(-3, 3),
        )
        for count in views
    ]


def unmoved_parameters(before, after):
    return [name for name, old in before.named_parameters() if old.equal(after.get_parameter(name))]
