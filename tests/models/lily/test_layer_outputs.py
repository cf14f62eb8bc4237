"""`output_hidden_states`, `output_attentions` and `return_dict`."""

import numpy as np
import pytest
import torch
from transformers import BertForMaskedLM

from lilymix.models.lily import LilyForNavigation, LilyForPathRanking, LilyForPreTraining, LilyModel
from lilymix.models.lily.route_lily import MOVE
from lilymix.vln.checkpoints.initialization import new_lily
from tests.support.lily import random_path, save_tiny_bert, tiny_lily, tiny_processor

TEXTS = ["Leave the kitchen.", "Exit the office, turn left and stop in the bedroom.", "Leave the kitchen."]
BOTH = {"output_attentions": True, "output_hidden_states": True}
FIELDS = ["hidden_states", "visual_hidden_states", "attentions", "visual_attentions"]
each_class = pytest.mark.parametrize("cls", [LilyModel, LilyForPreTraining, LilyForPathRanking, LilyForNavigation])


def inputs_for(cls):
    rng = np.random.default_rng(0)
    inputs = dict(tiny_processor()(TEXTS, [random_path(rng, views) for views in [(2, 1, 3), (1, 1), (4, 4, 4, 2)]]))
    return inputs | ({"token_kinds": torch.full_like(inputs["node_ids"], MOVE)} if cls is LilyForNavigation else {})


@each_class
def test_each_layer_is_returned_on_request_and_nothing_else_changes(cls):
    model, inputs = tiny_lily(cls), inputs_for(cls)
    plain, full = model(**inputs), model(**inputs, **BOTH)
    assert list(full) == [*plain, *FIELDS]
    torch.testing.assert_close({name: full[name] for name in plain}, dict(plain))

    words, views = inputs["attention_mask"], inputs["visual_attention_mask"]
    # Text: self, co-attention, self; in navigation only the first. Views: co-attention, self.
    text_keys = [words] if cls is LilyForNavigation else [words, views, words]
    for prefix, queries, all_keys, width in ("", words, text_keys, 24), ("visual_", views, [words, views], 32):
        states = full[f"{prefix}hidden_states"]
        assert [state.shape for state in states] == [(*queries.shape, width)] * (len(all_keys) + 1)
        for weights, keys in zip(full[f"{prefix}attentions"], all_keys, strict=True):
            assert torch.equal(weights > 0, (queries[:, None, :, None] * keys[:, None, None]).expand(-1, 2, -1, -1) > 0)
            torch.testing.assert_close(weights.sum(-1)[:, 0], queries.float())
    if cls is LilyModel:
        assert full.hidden_states[-1].equal(full.last_hidden_state)
        assert full.visual_hidden_states[-1].equal(full.visual_hidden_state)


@each_class
def test_the_config_sets_the_defaults_and_arguments_override_it(cls, tmp_path):
    inputs = inputs_for(cls)
    tiny_lily(cls).save_pretrained(tmp_path)
    model = cls.from_pretrained(tmp_path, **BOTH, return_dict=False)
    named = model(**inputs, return_dict=True)
    assert list(named)[-4:] == FIELDS
    torch.testing.assert_close(model(**inputs), named.to_tuple())
    assert list(model(**inputs, output_attentions=False, return_dict=True))[-2:] == FIELDS[:2]
    with pytest.raises(TypeError, match="output_attention"):
        model(**inputs, output_attention=True)


def test_the_text_layers_are_berts(tmp_path):
    bert = BertForMaskedLM.from_pretrained(save_tiny_bert(tmp_path), attn_implementation="eager")
    narrow = dict.fromkeys(["visual_hidden_size", "visual_intermediate_size", "cross_hidden_size"], 8)
    model, _ = new_lily("base", tmp_path, cross_text_layers=[2], cross_visual_layers=[0], feature_size=16, **narrow)
    inputs = inputs_for(LilyModel)
    ours, theirs = model.eval()(**inputs, **BOTH), bert(inputs["input_ids"], inputs["attention_mask"], **BOTH)
    real = inputs["attention_mask"][..., None]
    torch.testing.assert_close(ours.hidden_states[:3], tuple(state * real for state in theirs.hidden_states))
    torch.testing.assert_close(ours.attentions[:2], tuple(weights * real[:, None] for weights in theirs.attentions))


def test_decisions_that_share_an_instruction_keep_their_own_rows():
    model, inputs = tiny_lily(LilyForNavigation), inputs_for(LilyForNavigation)
    rows = torch.tensor([0, 0, 1])
    shared = model(**inputs, instruction_ids=rows, **BOTH)
    copied = model(**inputs | {name: inputs[name][rows] for name in ("input_ids", "attention_mask")}, **BOTH)
    torch.testing.assert_close(shared.visual_attentions, copied.visual_attentions)
    torch.testing.assert_close(shared.visual_hidden_states, copied.visual_hidden_states)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")
def test_gradients_flow_through_the_layers_outputs_with_checkpointing_too():
    model, inputs = tiny_lily(LilyForPathRanking).train(), inputs_for(LilyForPathRanking)

    def gradient():
        outputs = model(**inputs, labels=torch.tensor([1, 0, 0]), **BOTH)
        assert outputs[0] is outputs.loss and len(outputs.attentions) == 3
        penalty = outputs.attentions[1].square().sum() + outputs.visual_hidden_states[1][..., 0].sum()
        return torch.autograd.grad(penalty, model.lily.text_embeddings.words.weight)[0]

    expected = gradient()
    model.gradient_checkpointing_enable()
    torch.testing.assert_close(gradient(), expected)
    assert expected.any()
