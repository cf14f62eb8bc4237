import numpy as np
import pytest

from lilymix.models.lily import Node
from lilymix.vln.samples.masking import mask_views, mask_words
from tests.support.lily import tiny_processor


def test_words_are_hidden_at_berts_rates_and_special_tokens_never():
    processor, rng = tiny_processor(), np.random.default_rng(0)
    (ids,) = processor.tokenize(["Leave the kitchen, turn left and stop in the xyzzy bedroom. " * 3])
    special = np.isin(ids, processor.tokenizer.all_special_ids)
    masked, labels = map(np.array, zip(*(mask_words(ids, processor.tokenizer, rng) for _ in range(2000)), strict=True))
    hidden = labels != -100
    is_mask = masked == processor.tokenizer.mask_token_id

    assert special.sum() == 5 and not hidden[:, special].any()
    assert ((masked == ids) | hidden).all() and ((labels == ids) | ~hidden).all()
    assert hidden[:, ~special].mean() == pytest.approx(0.15, abs=0.005)
    assert is_mask[hidden].mean() == pytest.approx(0.8, abs=0.02)
    assert (masked == ids)[hidden].mean() == pytest.approx(0.1, abs=0.02)
    assert not np.isin(masked[hidden & ~is_mask], processor.tokenizer.all_special_ids).any()


def test_a_one_word_instruction_still_has_a_target():
    processor = tiny_processor()
    (ids,) = processor.tokenize(["Stop"])
    assert mask_words(ids, processor.tokenizer, np.random.default_rng(0))[1].tolist() == [-100, ids[1], -100]


def test_no_mean_token_shows_a_zeroed_view():
    views = np.eye(20)
    encoded = tiny_processor().encode_paths([[Node(views[:1]), Node(views[1:9]), Node(views[9:])]])
    features, node_ids, rng = encoded["visual_features"][0], encoded["node_ids"][0], np.random.default_rng(0)
    zeroed_shares = []
    for _ in range(500):
        masked, hidden = mask_views(features, node_ids, rng)
        zeroed = hidden & ~masked.any(1)
        assert hidden.sum() == 3 and not hidden[[0, 2, 11]].any()
        assert not masked[:, features[zeroed].argmax(1)].any()
        assert masked[2].sum() == pytest.approx(1)
        zeroed_shares.append(zeroed.sum() / 3)
    assert np.mean(zeroed_shares) == pytest.approx(0.9, abs=0.03)
