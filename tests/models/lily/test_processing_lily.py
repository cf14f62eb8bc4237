import datasets
import numpy as np
import pytest
import torch

from lilymix.models.lily import Node, encode_locations
from lilymix.tours.pipeline.pairs import pairs_table
from tests.support.frames import make_frames
from tests.support.lily import random_path, tiny_processor

ROW = {
    "instruction": "Leave the kitchen, turn right and stop in the bedroom.",
    "node_features": np.eye(3, 16).tolist(),
    "key_headings": [400.0, 490.0, 400.0],
    "node_headings": [400.0, 490.0, 490.0],
    "node_turn_known": [True, True, False],
}


def test_location_numbers():
    code = encode_locations([np.pi / 2], [np.pi / 6], 0.0, np.pi, boxes=[[0.1, 0.2, 0.5, 0.7]])
    np.testing.assert_allclose(code, [[0.1, 0.2, 0.5, 0.7, 0.2, 1, 0, 0.5, np.sqrt(0.75), -1, 0]], atol=1e-6)


def test_each_node_starts_with_its_mean():
    path = [Node(np.array([[1.0, 0.0], [3.0, 2.0]])), Node(np.array([[5.0, 5.0]]))]
    inputs = tiny_processor()(text="Stop.", paths=[path, path[1:]])
    assert inputs.visual_features[0].tolist() == [[2, 1], [1, 0], [3, 2], [5, 5], [5, 5]]
    assert inputs.node_ids[0].tolist() == [0, 0, 0, 1, 1]
    assert inputs.visual_attention_mask.tolist() == [[1] * 5, [1, 1, 0, 0, 0]]


def test_a_row_carries_its_real_headings_and_an_unknown_turn_is_blank():
    views = tiny_processor()(pairs=ROW).visual_locations[0, 1::2, 5:]
    turning_right, unknown_ahead, looking_left = [0, 1, 0, 1, -1, 0], [0, 1, 0, 1, 0, 0], [-1, 0, 0, 1, -1, 0]
    np.testing.assert_allclose(views, [turning_right, unknown_ahead, looking_left], atol=1e-6)


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
def test_rows_and_slices_of_a_dataset_agree(form):
    plain = datasets.Dataset(pairs_table(make_frames(), (), 0))
    rows, processor = plain.with_format(form), tiny_processor()
    expected = processor(pairs=[plain[0], plain[1]])
    assert list(expected) == processor.model_input_names
    assert expected.visual_features[0, 1].tolist() == plain[0]["node_features"][0]
    torch.testing.assert_close(dict(processor(pairs=rows[:2])), dict(expected))
    torch.testing.assert_close(dict(processor(pairs=rows[0])), dict(processor(pairs=plain[:1])))


def test_a_long_instruction_keeps_its_start_and_its_goal():
    processor = tiny_processor(max_text_length=12)
    (ids,) = processor.tokenize(["Leave the kitchen " + "and go left " * 40 + "stop in the bedroom"])
    assert processor.tokenizer.decode(ids) == "[CLS] leave the kitchen and go left stop in the bedroom [SEP]"


def test_special_tokens_in_an_instruction_stay_text():
    processor = tiny_processor(words=["mask", "sep"])
    (ids,) = processor.tokenize(["[MASK] [SEP]"])
    assert processor.tokenizer.convert_ids_to_tokens(ids[1:-1]) == ["[", "mask", "]", "[", "sep", "]"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"text": "Go.", "paths": [random_path(np.random.default_rng(0), [1] * 33)]}, "33 nodes"),
        ({"text": "Go.", "paths": [[Node(np.zeros(16))]]}, r"\(views, width\)"),
        ({"text": ["Go.", "Stop."], "paths": [[Node(np.zeros((1, 16)))]]}, "2 instructions for 1 paths"),
        ({"text": "Go."}, "at least one path"),
        ({"pairs": {"timestamp": 0.0, "features": [0.0]}}, "`pairs` config"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        tiny_processor()(**arguments)
