import json

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForPreTraining, AutoProcessor

from lilymix.models.lily import LilyConfig, LilyForPreTraining, LilyModel, LilyProcessor, attention_lily
from tests.support.lily import random_path, save_tiny_lily, tiny_config, tiny_lily, tiny_processor

TEXTS = ["Leave the kitchen.", "Exit the office, turn left and stop in the bedroom.", "Leave the kitchen."]


@pytest.fixture(scope="module")
def paths():
    rng = np.random.default_rng(0)
    return [random_path(rng, views) for views in [(2, 1, 3), (1, 1), (4, 4, 4, 2)]]


@pytest.fixture(scope="module")
def inputs(paths):
    return tiny_processor()(text=TEXTS, paths=paths)


def test_outputs_have_the_documented_shapes(inputs):
    out = tiny_lily()(**inputs)
    assert out.loss is None
    assert out.ranking_logits.shape == out.judgment_logits.shape == (3,)
    assert out.language_logits.shape == (*inputs.input_ids.shape, tiny_config().vocab_size)
    assert out.vision_logits.shape == (3, 18, 17)


def test_padding_and_neighbours_do_not_change_an_output(inputs, paths):
    model, processor = tiny_lily(), tiny_processor()
    dirty = dict(inputs)
    dirty["input_ids"] = inputs.input_ids.masked_fill(inputs.attention_mask == 0, 50)
    dirty["visual_features"] = inputs.visual_features.masked_fill(inputs.visual_attention_mask[..., None] == 0, np.nan)
    together = model(**dirty)
    for row, (text, path) in enumerate(zip(TEXTS, paths, strict=True)):
        alone = model(**processor(text=text, paths=[path]))
        for name, value in alone.items():
            mine = together[name][row : row + 1]
            torch.testing.assert_close(mine if value.ndim == 1 else mine[:, : value.shape[1]], value)


def test_text_only_layers_run_once_per_distinct_instruction(inputs):
    model, rows = tiny_lily(), []
    model.lily.text_layers[0].register_forward_hook(lambda _, args, out: rows.append(len(out)))
    model(**inputs)
    assert rows == [inputs.attention_mask[:2].sum()]


def gradients(model, inputs):
    model.train().zero_grad()
    model(**inputs, ranking_labels=torch.tensor([1, 0, 0])).loss.backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")
def test_attention_by_sequence_and_checkpointing_give_the_plain_gradients(inputs, monkeypatch):
    model = tiny_lily()
    expected = gradients(model, inputs)
    monkeypatch.setattr(attention_lily, "LONG_ATTENTION", 1)
    torch.testing.assert_close(gradients(model, inputs), expected)
    model.gradient_checkpointing_enable()
    torch.testing.assert_close(gradients(model, inputs), expected)


def test_a_masked_view_is_not_moved_by_centring(inputs):
    embeddings = tiny_lily().lily.visual_embeddings
    features = torch.stack([torch.zeros(16), torch.ones(16)])
    before = embeddings(features, torch.zeros(2, 11), torch.tensor([0, 0]))
    embeddings.feature_mean += 1
    after = embeddings(features, torch.zeros(2, 11), torch.tensor([0, 0]))
    torch.testing.assert_close(after, before[[0, 0]])


def test_auto_classes_load_equal_outputs(tmp_path, inputs):
    model = tiny_lily()
    model.lily.visual_embeddings.feature_mean.normal_()
    model.save_pretrained(tmp_path)
    tiny_processor(max_text_length=40).save_pretrained(tmp_path)

    encoder, info = AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    whole = AutoModelForPreTraining.from_pretrained(tmp_path)
    processor = AutoProcessor.from_pretrained(tmp_path)
    assert (type(encoder), type(whole), type(processor)) == (LilyModel, LilyForPreTraining, LilyProcessor)
    assert not any(info.values())
    assert processor.max_text_length == 40
    torch.testing.assert_close(dict(encoder(**inputs)), dict(model.lily(**inputs)), rtol=0, atol=1e-6)
    torch.testing.assert_close(dict(whole(**inputs)), dict(model(**inputs)), rtol=0, atol=1e-6)
    assert whole.language_head.decoder.weight is whole.lily.text_embeddings.words.weight


def test_a_saved_encoder_lists_only_the_code_beside_it(tmp_path):
    AutoModel.from_pretrained(save_tiny_lily(tmp_path / "whole")).save_pretrained(tmp_path / "encoder")
    auto_map = json.loads((tmp_path / "encoder" / "config.json").read_text())["auto_map"]
    assert auto_map == {"AutoConfig": "configuration_lily.LilyConfig", "AutoModel": "modeling_lily.LilyModel"}


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "lily", "format_version": 3}')
    with pytest.raises(ValueError, match="Upgrade lilymix"):
        AutoConfig.from_pretrained(tmp_path)


def test_the_default_config_is_the_papers():
    with torch.device("meta"):
        model = LilyModel(LilyConfig())
    assert [len(layers) for layers in (model.text_layers, model.visual_layers, model.cross_layers)] == [12, 6, 6]
    assert model.cross_layers[0].text.query_key_value.weight.shape == (3 * 1024, 768)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"num_attention_heads": 5}, "multiple"),
        ({"cross_text_layers": [0, 1]}, "one layer per"),
        ({"cross_text_layers": [3]}, "rising order"),
        ({"fusion": "cat"}, "'mul' or 'sum'"),
    ],
)
def test_impossible_shapes_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        tiny_config(**settings)


def test_another_encoders_width_is_named(inputs):
    with pytest.raises(ValueError, match="16 wide, but this model takes 20"):
        tiny_lily(feature_size=20)(**inputs)


@pytest.mark.parametrize("cls", [AutoModel, AutoModelForPreTraining, LilyForPreTraining])
def test_a_loaded_model_takes_no_kernel_from_the_hub_unless_asked(cls, tmp_path):
    """On a GPU, `train()` would download one, and fail on a node without internet."""
    folder = save_tiny_lily(tmp_path / "lily")
    assert not cls.from_pretrained(folder).use_kernels
    assert cls.from_pretrained(folder, use_kernels=True).use_kernels
