import argparse
import json
import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from lilymix.errors import LilymixError
from lilymix.models.lily import LilyForPreTraining
from lilymix.vln.checkpoints.initialization import load_lily
from lilymix.vln.checkpoints.vilbert_config import read_vilbert_config
from lilymix.vln.convert import convert_checkpoint
from lilymix.vln.pretrain import pretrain
from lilymix.vln.pretraining_config import PretrainingConfig
from tests.support.folders import contents
from tests.support.lily import random_path, tiny_processor, tiny_tokenizer
from tests.support.vilbert import CONFIG, Vilbert


def assert_outputs(found, expected, inputs):
    real = {"language_logits": inputs["attention_mask"].bool(), "vision_logits": inputs["visual_attention_mask"].bool()}
    for name, value in expected.items():
        rows = real.get(name, slice(None))
        torch.testing.assert_close(found[name][rows], value[rows], atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def inputs():
    rng = np.random.default_rng(0)
    paths = [random_path(rng, views, feature_size=10) for views in [(3, 1), (2, 2, 4)]]
    return tiny_processor()(text=["Leave the kitchen and stop in the office.", "Stop."], paths=paths)


@pytest.fixture(scope="module")
def original(inputs):
    model = Vilbert(CONFIG | {"vocab_size": len(tiny_tokenizer())})
    model(**inputs)
    return model


@pytest.fixture
def convert(tmp_path, original):
    def run(content, name="checkpoint.bin", config=None, **options):
        (save_file if name.endswith(".safetensors") else torch.save)(content, tmp_path / name)
        (tmp_path / "config.json").write_text(json.dumps(original.config | (config or {})))
        return convert_checkpoint(tmp_path / name, tmp_path / "config.json", tmp_path / "lily", **options)

    return run


def test_the_original_codes_outputs_are_reproduced(shared_data, tmp_path, cli):
    folder = shared_data / "lily_checkpoint"
    done = cli(
        "vln",
        "convert",
        folder / "checkpoint.bin",
        "--vilbert_config",
        folder / "config.json",
        "--output_dir",
        tmp_path,
    )
    assert done.code == 0 and "0 weights missing from the checkpoint, 10 unexpected" in done.out
    assert "cls.bi_seq_relationship.weight" in (tmp_path / "README.md").read_text()
    inputs, expected = load_file(folder / "inputs.safetensors"), load_file(folder / "expected.safetensors")
    assert_outputs(LilyForPreTraining.from_pretrained(tmp_path)(**inputs), expected, inputs)

    # The plain reading that the other tests compare with gives them too.
    weights = torch.load(folder / "checkpoint.bin")["model_state_dict"]
    assert_outputs(Vilbert(json.loads((folder / "config.json").read_text()), weights)(**inputs), expected, inputs)


def as_old_parallel(weights):
    names = (
        f"module.{name}".replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta") for name in weights
    )
    return dict(zip(names, weights.values(), strict=True))


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (dict, "bare.bin"),
        (dict, "bare.safetensors"),
        (
            lambda weights: {"model_state_dict": weights, "best": np.float64(1), "args": argparse.Namespace(a=1)},
            "a.bin",
        ),
        (lambda weights: {"state_dict": as_old_parallel(weights)}, "old.pth"),
    ],
)
def test_other_sizes_and_co_attention_positions_in_every_wrapping(convert, original, inputs, wrap, name):
    done = convert(wrap(original.weights), name)
    assert (done.missing_keys, done.unexpected_keys) == ([], [])
    assert_outputs(LilyForPreTraining.from_pretrained(done.output_dir)(**inputs), original(**inputs), inputs)


def test_airbert_lacks_only_the_judgment_head(convert, original, caplog):
    done = convert({name: value for name, value in original.weights.items() if not name.startswith("judge")})
    assert done.missing_keys == ["judgment_head.weight", "judgment_head.bias"]
    assert "judgment_head.weight" in caplog.text


def test_vilbert_keeps_its_outputs_and_its_missing_and_spare_weights_are_named(convert, original, inputs):
    added = [name for name in original.weights if "orientation" in name or "sequence" in name]
    kept = {name: value for name, value in original.weights.items() if name not in added and "." in name[:5]}
    done = convert(kept | {"vil_prediction.weight": torch.ones(2)})
    assert done.unexpected_keys == ["vil_prediction.weight"]
    assert {name.split(".")[-2] for name in done.missing_keys} == {
        "orientation", "next_orientation", "nodes", "ranking_head", "judgment_head",
    }  # fmt: skip
    expected = Vilbert(original.config, kept | {name: 0 * original.weights[name] for name in added})(**inputs)
    found = LilyForPreTraining.from_pretrained(done.output_dir)(**inputs)
    assert_outputs(found, {name: expected[name] for name in ("language_logits", "vision_logits")}, inputs)
    assert not found.ranking_logits.any()


def test_the_model_that_lends_its_tokenizer_is_not_replaced(convert, original, tmp_path):
    tiny_tokenizer().save_pretrained(tmp_path / "tokenizer")
    before = contents(convert(original.weights, tokenizer=tmp_path / "tokenizer").output_dir)
    with pytest.raises(LilymixError, match="also an input"):
        convert(original.weights, tokenizer=tmp_path / "lily")
    assert contents(tmp_path / "lily") == before


def test_pretraining_starts_from_a_converted_checkpoint(convert, original, tours, tmp_path):
    with pytest.raises(LilymixError, match="--tokenizer"):
        load_lily(convert(original.weights).output_dir)
    tiny_tokenizer().save_pretrained(tmp_path / "words")
    start = convert(original.weights, tokenizer=tmp_path / "words").output_dir
    args = PretrainingConfig(output_dir=str(tmp_path / "out"), init_from=str(start), max_steps=2, eval_samples=2)
    result = pretrain(tours, args)
    pooler = load_lily(result.output_dir)[0].lily.text_pooler.weight
    assert 0 < (pooler - original.weights["bert.t_pooler.dense.weight"]).abs().max() < 0.01
    assert "10-wide features" in result.notes[0]


def test_a_pretrained_model_is_not_replaced(convert, original, tours, start, tmp_path):
    args = PretrainingConfig(output_dir=str(tmp_path / "lily"), init_from=str(start), max_steps=1, eval_samples=2)
    before = contents(pretrain(tours, args).output_dir)
    with pytest.raises(LilymixError, match="holds lily output"):
        convert(original.weights)
    assert contents(tmp_path / "lily") == before


def test_a_hostile_pickle_does_not_run(convert, tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(LilymixError, match="runs no code from a pickle"):
        convert({"model_state_dict": Hostile()})
    assert not (tmp_path / "ran").exists() and not (tmp_path / "lily").exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"v_intermediate_size": 15}, r"has shape \(14, 18\), but the configuration calls for \(15, 18\)"),
        ({"v_num_hidden_layers": 3}, "has 4 visual layers, but the configuration calls for 3"),
        ({"num_hidden_layers": 6}, "has 5 text layers, but the configuration calls for 6"),
        ({"bi_num_atention_heads": 2}, "Did you mean 'bi_num_attention_heads'"),
        ({"with_coattention": False}, "with_coattention"),
        ({"hidden_size": "12"}, "hidden_size cannot be '12'"),
        ({"t_biattention_id": [0, 9, 9]}, "describes no model"),
    ],
)
def test_a_wrong_configuration_is_named(convert, original, tmp_path, config, cause):
    with pytest.raises(LilymixError, match=cause):
        convert(original.weights, config=config)
    assert not (tmp_path / "lily").exists()


def test_files_that_are_not_checkpoints(convert, original, tmp_path):
    with pytest.raises(LilymixError, match="no visual embeddings"):
        convert({"conv1.weight": torch.ones(2)})
    file = tmp_path / "checkpoint.bin"
    for content in (b"", b"<html>Not found</html>", file.read_bytes()[:200]):
        file.write_bytes(content)
        with pytest.raises(LilymixError, match=r"checkpoint\.bin"):
            convert_checkpoint(file, tmp_path / "config.json", tmp_path / "lily")


@given(
    st.sampled_from(sorted(CONFIG)),
    st.none() | st.booleans() | st.integers(-2, 40) | st.floats() | st.text(max_size=3) | st.lists(st.integers(-1, 5)),
)
def test_any_value_in_a_configuration_is_read_as_given_or_refused(tmp_path_factory, key, value):
    file = tmp_path_factory.getbasetemp() / "vilbert.json"
    file.write_text("\ufeff" + json.dumps(CONFIG | {key: value}, indent=1), encoding="utf-8", newline="\r\n")
    try:
        assert value in read_vilbert_config(file).to_dict().values()
    except LilymixError as error:
        assert str(file) in str(error)
