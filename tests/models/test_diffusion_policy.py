import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler
from transformers import AutoModel

from lilymix.models.policy import DiffusionPolicy, DiffusionPolicyConfig
from lilymix.models.policy.noise_schedule import add_noise, alphas_cumprod, denoise

SCHEDULE = {"num_train_timesteps": 100, "beta_schedule": "squaredcos_cap_v2", "prediction_type": "v_prediction"}
BOUNDS = (torch.tensor(-1.0), torch.tensor(1.0))


def two_robots(**changes):
    """`big` has three action dimensions, the last constant at 7; `little` has two, on a far smaller scale."""
    torch.manual_seed(0)
    fields = {
        "domains": ["big", "little"],
        "robots": [0, 1],
        "action_width": 3,
        "action_widths": [3, 2],
        "state_width": 4,
        "state_widths": [4, 2],
        "action_statistics": {
            "offset": [[1000, -50, 7], [0.01, 0, 0]],
            "scale": [[100, 5, 1], [0.001, 0.002, 1]],
            "mask": [[True, True, False], [True, True, False]],
        },
        "action_minimum": [[900, -55, 7], [0.009, -0.002, 0]],
        "action_maximum": [[1100, -45, 7], [0.011, 0.002, 0]],
        "hidden_size": 16,
        "num_layers": 2,
    }
    return DiffusionPolicy(DiffusionPolicyConfig(**fields | changes)).eval()


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def some_network(noisy, step):
    return torch.sin(3 * noisy + step / 10)


def test_training_targets_equal_diffusers():
    scheduler = DDPMScheduler(**SCHEDULE)
    clean, noise = torch.randn(2, 3, 4, 2, generator=seeded())
    steps = torch.tensor([0, 50, 99])
    noisy, velocity = add_noise(clean, noise, alphas_cumprod(100)[steps])
    torch.testing.assert_close(noisy, scheduler.add_noise(clean, noise, steps))
    torch.testing.assert_close(velocity, scheduler.get_velocity(clean, noise, steps))


@pytest.mark.parametrize(("steps", "eta"), [(1, 0.0), (4, 0.0), (10, 0.0), (100, 1.0)])
def test_sampling_equals_diffusers(steps, eta):
    scheduler = DDPMScheduler(**SCHEDULE) if eta else DDIMScheduler(**SCHEDULE, timestep_spacing="trailing")
    scheduler.set_timesteps(steps)
    options = {} if eta else {"use_clipped_model_output": True}
    theirs, ours = seeded(), seeded()
    expected = torch.randn(3, 4, 2, generator=theirs)
    for step in scheduler.timesteps:
        expected = scheduler.step(some_network(expected, step), step, expected, generator=theirs, **options).prev_sample
    sampled = denoise(some_network, lambda: torch.randn(3, 4, 2, generator=ours), BOUNDS, 100, steps, eta)
    torch.testing.assert_close(sampled, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("denoiser", "horizon"), [("mlp", 4), ("unet", 16), ("unet", 5), ("unet", 1)])
def test_every_parameter_gets_a_gradient(denoiser, horizon):
    policy = two_robots(denoiser=denoiser, horizon=horizon, num_layers=3, backbone="small", image_size=16)
    frames = torch.randint(256, (2, 1, 3, 16, 16), dtype=torch.uint8)
    output = policy(torch.tensor([0, 1]), torch.randn(2, 1, 4), frames, actions=torch.randn(2, horizon, 3))
    output.loss.backward()
    assert output.losses.shape == (2,)
    assert [name for name, value in policy.named_parameters() if value.grad is None or not value.grad.any()] == []


def test_actions_come_in_each_robots_own_units_width_and_range():
    policy = two_robots()
    big = policy.predict_actions(torch.randn(64, 1, 4), domain="big")
    little = policy.predict_actions(torch.randn(64, 1, 2), domain="little")
    assert (big.shape, little.shape) == ((64, 4, 3), (64, 4, 2))
    assert 900 <= big[..., 0].min() < big[..., 0].max() <= 1100
    assert (big[..., 2] == 7).all()
    assert 0.009 <= little[..., 0].min() < little[..., 0].max() <= 0.011


def test_padding_and_constant_dimensions_do_not_reach_the_loss():
    policy, state, ids = two_robots(), torch.randn(2, 1, 4), torch.tensor([0, 1])
    actions = policy.predict_actions(state, domain=ids)
    changed = actions + torch.tensor([0, 0, 99.0])
    losses = [policy(ids, state, actions=each, generator=seeded()).losses for each in (actions, changed)]
    torch.testing.assert_close(*losses)


def test_steps_past_the_end_of_an_episode_are_not_scored():
    policy = two_robots()
    real = torch.tensor([[True, True, False, False]])
    policy(torch.tensor([0]), torch.randn(1, 1, 4), actions=torch.ones(1, 4, 3), action_is_real=real).loss.backward()
    scored = policy.denoiser.head[-1].bias.grad.view(4, 3) != 0
    assert scored.tolist() == [[True, True, False]] * 2 + [[False] * 3] * 2


def test_with_its_own_generator_an_example_does_not_depend_on_its_batch():
    policy, state = two_robots(default_domain="big"), torch.randn(3, 1, 4)
    together = policy.predict_actions(state, generator=[seeded(seed) for seed in range(3)])
    torch.testing.assert_close(together[2:], policy.predict_actions(state[2:], generator=seeded(2)))


def test_it_learns_two_modes_rather_than_their_mean():
    torch.manual_seed(0)
    policy = DiffusionPolicy(DiffusionPolicyConfig(action_width=1, state_width=1, horizon=1, hidden_size=32))
    optimizer, state = torch.optim.Adam(policy.parameters(), 5e-3), torch.zeros(256, 1, 1)
    for _ in range(250):
        optimizer.zero_grad()
        policy(state=state, actions=torch.randint(2, (256, 1, 1)) * 2.0 - 1).loss.backward()
        optimizer.step()
    actions = policy.predict_actions(state)
    assert ((actions.abs() - 1).abs() < 0.3).float().mean() > 0.85
    assert 0.3 < (actions > 0).float().mean() < 0.7


@pytest.mark.parametrize("denoiser", ["mlp", "unet"])
def test_a_saved_policy_carries_its_statistics(tmp_path, denoiser):
    policy, state = two_robots(denoiser=denoiser), torch.randn(2, 1, 2)
    policy.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path, trust_remote_code=False)
    assert type(loaded) is DiffusionPolicy
    before, after = (each("little", state, generator=seeded()).actions for each in (policy, loaded))
    assert torch.equal(before, after)


def test_mistakes_are_named():
    policy = two_robots()
    with pytest.raises(ValueError, match="one of big, little"):
        policy.predict_actions(torch.zeros(1, 1, 4))
    with pytest.raises(ValueError, match="has 4 numbers a step, and this robot has 2"):
        policy.predict_actions(torch.zeros(1, 1, 4), domain="little")
    with pytest.raises(ValueError, match="inference_steps is 0"):
        policy.predict_actions(torch.zeros(1, 1, 4), domain="big", inference_steps=0)
    with pytest.raises(ValueError, match="action_steps is 9"):
        two_robots(action_steps=9)
