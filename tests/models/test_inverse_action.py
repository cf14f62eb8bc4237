import json

import numpy as np
import pytest
import timm
import torch
from transformers import AutoModel

from lilymix.models.inverse_action import InverseActionConfig, InverseActionModel
from lilymix.models.inverse_action.backbone import ResNetBackbone
from lilymix.models.inverse_action.correlation import correlate
from lilymix.tours.motion.matching import MIN_CONFIDENCE
from tests.support.motion import trained_model, views


def batch(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def tiny():
    torch.manual_seed(0)
    return InverseActionModel(InverseActionConfig(image_height=64, image_width=96, backbone_width=8)).eval()


def test_the_backbone_is_resnet_18():
    reference, trunk = timm.create_model("resnet18", features_only=True).eval(), ResNetBackbone(64)
    trunk.load_state_dict({name: reference.state_dict()[name] for name in trunk.state_dict()})
    for module in reference.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.padding_mode = "replicate"
    images = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    mean, deviation = (torch.tensor(reference.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    torch.testing.assert_close(trunk.train()(images), reference((images - mean) / deviation)[2:4], atol=1e-4, rtol=1e-4)


def test_the_correlation_layer_finds_a_shift():
    cells = torch.nn.functional.normalize(torch.randn(1, 16, 24, 64, generator=torch.Generator().manual_seed(0)), dim=3)
    matches = correlate(cells[:, :, :20], cells[:, :, 3:23])
    assert matches.weight.min() > 0.9
    torch.testing.assert_close(
        matches.after - matches.before, torch.tensor([-0.3, 0]).expand(1, 112, 2), atol=1e-3, rtol=0
    )


def test_it_names_turns_in_a_house_it_never_saw():
    first, *others = views(2, [0, 3, -25, 35])
    output = trained_model()(batch([first] * 3), batch(others))
    assert output.logits.argmax(dim=1).tolist() == [0, 1, 2]
    assert output.angle.tolist() == pytest.approx([3, -25, 35], abs=4)
    assert output.confidence.min() > 0.8


def test_it_is_unsure_of_frames_with_nothing_in_common():
    output = trained_model()(batch(views(2, [0, 0])), batch([*views(2, [180]), *views(3, [90])]))
    assert output.confidence.max() < MIN_CONFIDENCE


def test_a_mirror_swaps_left_and_right_whatever_the_weights(tiny):
    first, second = batch(views(0, [0, 10])), batch(views(0, [25, -20]))
    plain, mirrored = tiny(first, second), tiny(first.flip(3), second.flip(3))
    torch.testing.assert_close(mirrored.logits, plain.logits[:, [0, 2, 1]], atol=1e-4, rtol=0)
    torch.testing.assert_close(mirrored.angle, -plain.angle, atol=1e-3, rtol=0)
    torch.testing.assert_close(mirrored.confidence, plain.confidence)


def test_bytes_floats_and_blank_frames_are_all_taken(tiny):
    first, second = batch(views(0, [0])), batch(views(0, [20]))
    torch.testing.assert_close(tiny(first / 255, second / 255).logits, tiny(first, second).logits)
    assert all(value.isfinite().all() for value in tiny(first * 0, second * 0).values())
    with pytest.raises(ValueError, match=r"\(batch, 3, height, width\)"):
        tiny(first.permute(0, 2, 3, 1), second.permute(0, 2, 3, 1))


def test_it_returns_the_heads_hidden_states_when_asked(tiny):
    first, second = batch(views(0, [0, 10])), batch(views(0, [25, -20]))
    plain, full = tiny(first, second), tiny(first, second, output_hidden_states=True, output_attentions=True)
    assert (plain.hidden_states, plain.attentions, full.attentions) == (None, None, ())
    assert torch.equal(full.logits, plain.logits)
    assert [state.shape for state in full.hidden_states] == [(2, 24, 81)] * 3
    tiny.config.output_hidden_states = True
    votes = tiny.compute_votes(tiny.extract_features(first), tiny.extract_features(second), first.shape[2:])
    torch.testing.assert_close(tiny(votes=votes).hidden_states, full.hidden_states, atol=1e-3, rtol=0)


def test_it_saves_with_its_code_and_loads_unchanged(tiny, tmp_path):
    tiny.save_pretrained(tmp_path)
    frames = batch(views(0, [0])), batch(views(0, [20]))
    assert torch.equal(AutoModel.from_pretrained(tmp_path)(*frames).logits, tiny(*frames).logits)
    assert set(json.loads((tmp_path / "config.json").read_text())["auto_map"]) == {"AutoConfig", "AutoModel"}
    assert {"backbone.py", "correlation.py", "voting.py"} < {file.name for file in tmp_path.iterdir()}


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="newer lilymix"):
        InverseActionConfig(format_version=2)
