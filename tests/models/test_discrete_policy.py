import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel

from lilymix.mixing.losses import is_noisy_in_training
from lilymix.models.policy import DiscretePolicy, DiscretePolicyConfig
from lilymix.models.policy.binning import bin_edges, from_bins, to_bins
from lilymix.models.policy.cameras import GridPool, augment_frames

BINNINGS = st.sampled_from(["gaussian", "uniform"])


def make_policy(**changes):
    """Domain `a` has a relative first dimension and a constant third; `b` is one narrower and has no camera."""
    statistics = {
        "offset": [[0.0, 5.0, 9.0], [1.0, 1.0, 0.0]],
        "scale": [[0.1, 2.0, 1.0], [1.0, 1.0, 1.0]],
        "mask": [[True, True, False], [True, True, False]],
    }
    fields = {"domains": ["a", "b"], "action_width": 3, "state_width": 2, "hidden_size": 16, "history": 2}
    fields |= {"action_statistics": statistics, "action_origins": [[1, -1, -1], [-1, -1, -1]]}
    torch.manual_seed(0)
    return DiscretePolicy(DiscretePolicyConfig(**fields | {"has_camera": [True, False], "image_size": 32} | changes))


def make_batch():
    generator = torch.Generator().manual_seed(1)
    return {
        "state": torch.randn(4, 2, 2, generator=generator),
        "pixel_values": torch.randint(0, 256, (4, 3, 3, 40, 48), generator=generator, dtype=torch.uint8),
        "domain_ids": torch.tensor([0, 0, 1, 1]),
        "actions": torch.randn(4, 3, generator=generator),
    }


def test_unit_gaussian_noise_costs_4_30_nats():
    values = torch.special.ndtri(torch.linspace(1e-6, 1 - 1e-6, 200_000))
    shares = torch.bincount(to_bins(values, bin_edges())) / len(values)
    assert torch.special.entr(shares).sum().item() == pytest.approx(4.30, abs=0.005)


@pytest.mark.parametrize("binning", ["gaussian", "uniform"])
def test_the_top_edge_belongs_to_the_last_bin(binning):
    edges = bin_edges(100, binning)
    assert to_bins(torch.tensor([-math.inf, edges[0], edges[-1], math.inf]), edges).tolist() == [0, 0, 99, 99]


@given(st.floats(allow_nan=False, width=32), st.integers(2, 256), BINNINGS)
def test_a_value_lies_between_the_edges_of_its_bin(value, num_bins, binning):
    edges = bin_edges(num_bins, binning)
    (index,) = to_bins(torch.tensor([value]), edges).tolist()
    assert 0 <= index < num_bins
    assert index == 0 or edges[index] <= value
    assert index == num_bins - 1 or value < edges[index + 1]


@given(st.integers(2, 256), BINNINGS)
def test_the_middle_of_a_bin_falls_in_that_bin(num_bins, binning):
    edges, bins = bin_edges(num_bins, binning), torch.arange(num_bins)
    assert torch.equal(to_bins(from_bins(bins, edges), edges), bins)


def test_actions_are_measured_from_the_present_state_and_come_back_in_raw_units():
    normalizer, domain = make_policy().action_normalizer, torch.tensor([0])
    state, raw = torch.tensor([[[0.0, 0.0], [7.0, 3.0]]]), torch.tensor([[3.2, 1.0, 9.0]])
    normalized = normalizer.normalize(raw, domain, state)
    torch.testing.assert_close(normalized, torch.tensor([[2.0, -2.0, 0.0]]))
    torch.testing.assert_close(normalizer.denormalize(normalized, domain, state), raw)


def test_the_loss_is_seven_times_the_mean_over_live_dimensions():
    policy = make_policy(head="free")
    torch.nn.init.zeros_(policy.head.weight)
    torch.testing.assert_close(policy(**make_batch()).losses, torch.full((4,), 7 * math.log(100)))


def test_the_smooth_head_is_a_distribution():
    policy = make_policy(loss_dimensions=1, action_width=1, action_statistics=None, action_origins=None)
    actions = from_bins(torch.arange(100), policy.edges)[:, None]
    losses = policy(torch.ones(100, 2, 2), domain_ids="a", actions=actions).losses
    assert (-losses).exp().sum().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "camera",
    [{}, {"backbone": "small"}, {"backbone": "test_resnet"}, {"backbone": "test_resnet", "frozen_features": 4}],
)
def test_a_saved_policy_gives_the_same_outputs_in_either_mode(tmp_path, camera):
    policy, batch = make_policy(goal=True, **camera).train(), make_batch()
    for name, tensor in policy.state_dict().items():
        if name.endswith(("log_histograms", "camera.projection", "running_mean")):
            tensor.normal_()
    policy.save_pretrained(tmp_path)

    loaded = AutoModel.from_pretrained(tmp_path)

    assert not is_noisy_in_training(policy)
    torch.testing.assert_close(loaded(**batch).losses, policy(**batch).losses)
    assert loaded.predict(batch["state"], batch["pixel_values"], "a")[:, 2].tolist() == [9.0] * 4
    assert set(json.loads((tmp_path / "config.json").read_text())["auto_map"]) == {"AutoConfig", "AutoModel"}


def test_frames_matter_only_to_a_domain_with_a_camera():
    policy, batch = make_policy(goal=True, backbone="small"), make_batch()
    other = policy(**batch | {"pixel_values": 255 - batch["pixel_values"]}).losses
    assert (policy(**batch).losses != other).tolist() == [True, True, False, False]


def test_augmentation_treats_an_examples_frames_alike():
    frames = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0)).repeat(1, 2, 1, 1)
    changed = augment_frames(frames, torch.tensor([[0, 0.5, 0.5, 0.5, 0.5], [0.9, 0.1, 0.8, 0.9, 0.2]]))
    torch.testing.assert_close(changed[0], frames[0])
    assert not torch.allclose(changed[1], frames[1], atol=0.05)
    torch.testing.assert_close(changed[1, :3], changed[1, 3:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pixel_values": None}, "observes `pixel_values`"),
        ({"pixel_values": torch.zeros(4, 3, 3, 8, 8)}, "must be uint8"),
        ({"state": torch.zeros(4, 2)}, r"shape \(batch, 2"),
        ({"domain_ids": "c"}, "one of a, b"),
    ],
)
def test_a_missing_or_misshapen_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        make_policy(goal=True, backbone="small")(**make_batch() | change)


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade lilymix"):
        DiscretePolicyConfig(format_version=2)


@pytest.mark.parametrize("shape", [(2, 2), (6, 6), (7, 5), (14, 9)])
def test_grid_pooling_is_adaptive_average_pooling(shape):
    maps = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(GridPool(4)(maps), torch.nn.AdaptiveAvgPool2d(4)(maps))
