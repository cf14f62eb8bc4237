import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import BertForMaskedLM

from lilymix.errors import LilymixError
from lilymix.models.lily.attention_lily import Packing
from lilymix.vln.checkpoints.initialization import (
    adapt_to_features,
    centre_features,
    load_lily,
    new_lily,
)
from tests.support.lily import save_tiny_bert, save_tiny_lily, tiny_lily


def test_bases_text_stream_is_bert(tmp_path):
    bert = BertForMaskedLM.from_pretrained(save_tiny_bert(tmp_path)).eval()
    narrow = dict.fromkeys(["visual_hidden_size", "visual_intermediate_size", "cross_hidden_size"], 8)
    model, processor = new_lily("base", tmp_path, cross_text_layers=[2], cross_visual_layers=[0], **narrow)
    ids = torch.tensor(processor.tokenize(["Leave the kitchen and stop."])[0])[None]
    states = model.eval().lily.encode_text(ids, Packing.from_mask(torch.ones_like(ids)))
    torch.testing.assert_close(model.language_head(states), bert(ids).logits[0])


def test_equal_width_is_not_the_same_encoder():
    model = tiny_lily()
    projection = model.lily.visual_embeddings.features
    assert adapt_to_features(model, 16, "synthetic") == []
    assert model.lily.visual_embeddings.features is projection
    assert "input projection is new" in adapt_to_features(model, 16, "another")[0]
    assert model.lily.visual_embeddings.features is not projection
    assert model.config.encoder_name == "another"


def test_centring():
    model = tiny_lily(feature_size=2)
    centre_features(model, np.array([[9.0, 1.0], [11.0, 1.0]]))
    assert model.lily.visual_embeddings.feature_mean.tolist() == [10, 1]
    assert model.lily.visual_embeddings.feature_scale == 3


def test_another_kind_of_model_and_a_partial_one_are_refused(tmp_path):
    with pytest.raises(LilymixError, match="a bert model, not Lily"):
        load_lily(save_tiny_bert(tmp_path / "bert"))
    file = save_tiny_lily(tmp_path / "lily") / "model.safetensors"
    save_file({name: value.clone() for name, value in load_file(file).items() if "text_pooler" not in name}, file)
    with pytest.raises(LilymixError, match="lacks 2 of Lily's weights"):
        load_lily(tmp_path / "lily")
