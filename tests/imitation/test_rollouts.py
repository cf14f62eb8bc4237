import gymnasium
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from lilymix.demo.arm import ENVIRONMENT
from lilymix.errors import LilymixError
from lilymix.imitation.environments import make_environment
from lilymix.imitation.rollouts import Evaluation, RolloutSettings, evaluate_policy, load_policy, roll_out
from lilymix.models.policy import DiffusionPolicy, DiffusionPolicyConfig, DiscretePolicy, DiscretePolicyConfig


class Counting(gymnasium.Env):
    """Shows its seed and step, in an array that it reuses. Even seeds succeed, but only on step seed + 1."""

    action_space = gymnasium.spaces.Box(-0.1, 0.1, (2,), np.float32)

    def __init__(self, key="success", wrap=lambda state: state):
        self.key, self.wrap, self.state, self.actions = key, wrap, np.zeros(2), {}

    def reset(self, *, seed=None, options=None):
        self.state[:] = seed, 0
        return self.wrap(self.state), {}

    def step(self, action):
        self.state[1] += 1
        seed, step = self.state
        self.actions.setdefault(int(seed), []).append(action)
        return self.wrap(self.state), 0.0, False, False, {self.key: seed % 2 == 0 and step == seed + 1}


def new_policy(**fields):
    torch.manual_seed(0)
    config = {"action_width": 2, "state_width": 2, "hidden_size": 8, "num_layers": 1, "inference_steps": 2}
    return DiffusionPolicy(DiffusionPolicyConfig(**config | fields))


def watch(policy, monkeypatch):
    seen, predict = [], policy.predict_actions
    monkeypatch.setattr(policy, "predict_actions", lambda **inputs: seen.append(inputs) or predict(**inputs))
    return seen


@pytest.mark.parametrize("key", ["success", "is_success"])
def test_a_rollout_stops_at_a_success_inside_a_chunk_or_at_the_limit(key):
    result = roll_out(new_policy(), [Counting(key), Counting(key)], RolloutSettings(episodes=7, seed=2, max_steps=7))
    assert result.successes == (True, False, True, False, True, False, False)
    assert result.steps == (3, 7, 5, 7, 7, 7, 7)
    assert result.success_rate == 3 / 7


def test_the_best_reward_of_each_rollout_is_kept():
    class Rewarding(Counting):
        def step(self, action):
            state, *_ = super().step(action)
            return state, state[0] - abs(state[1] - 3), False, False, {"success": False}

    result = roll_out(new_policy(), [Rewarding(), Rewarding()], RolloutSettings(episodes=3, seed=4, max_steps=6))
    assert (result.best_rewards, result.mean_best_reward) == ((4, 5, 6), 5)


def test_a_nested_or_odd_success_value_is_never_taken_for_true():
    class Reporting(Counting):
        def step(self, action):
            return self.state, 0.0, False, False, {"is_success": self.key}

    def successes(value, **settings):
        return roll_out(new_policy(), [Reporting(value)], RolloutSettings(1, max_steps=2, **settings)).successes

    assert successes(np.nan) == successes({"task": False}, success_key="is_success/task") == (False,)
    assert successes(np.ones(1)) == successes({"task": True}, success_key="is_success/task") == (True,)
    with pytest.raises(LilymixError, match="It held: is_success/task"):
        successes({"task": False})
    with pytest.raises(LilymixError, match="not one truth value"):
        successes("False")


def test_actions_are_within_the_action_space_and_do_not_depend_on_the_number_of_environments():
    def actions(count):
        envs = [Counting() for _ in range(count)]
        roll_out(new_policy(), envs, RolloutSettings(episodes=6, max_steps=9, eta=1.0))
        by_seed = {seed: taken for env in envs for seed, taken in env.actions.items()}
        return np.concatenate([by_seed[seed] for seed in range(6)])

    alone = actions(1)
    np.testing.assert_allclose(actions(4), alone, atol=1e-5)
    assert np.abs(alone).max() == np.float32(0.1)


def test_history_holds_consecutive_steps_of_one_episode_and_repeats_the_first(monkeypatch):
    policy = new_policy(history=3)
    seen = watch(policy, monkeypatch)
    roll_out(policy, [Counting()], RolloutSettings(episodes=2, seed=11, max_steps=6, action_steps=3))
    assert [inputs["state"][0, :, 1].tolist() for inputs in seen] == [[0, 0, 0], [1, 2, 3]] * 2
    assert [inputs["state"][0, :, 0].tolist() for inputs in seen] == [[11] * 3] * 2 + [[12] * 3] * 2


def test_dict_observations_are_read_by_their_keys(monkeypatch):
    def wrap(state):
        frames = {name: np.full((6, 8, 3), [shade, 0, 0], np.uint8) for name, shade in [("top", 10), ("goal", 20)]}
        return {"joints": state[:1], "gripper": state[1], "pixels": frames}

    policy = new_policy(backbone="small", image_size=16, goal=True)
    seen = watch(policy, monkeypatch)
    settings = {"episodes": 1, "seed": 5, "max_steps": 1, "goal_key": "pixels/goal"}
    roll_out(policy, [Counting(wrap=wrap)], RolloutSettings(**settings, state_keys=["gripper", "joints"]))
    assert seen[0]["state"].tolist() == [[[0, 5]]]
    assert seen[0]["pixel_values"][0, :, :, 0, 0].tolist() == [[10, 0, 0], [20, 0, 0]]
    with pytest.raises(LilymixError, match=r"joints \(1,\).*--state_keys"):
        roll_out(policy, [Counting(wrap=wrap)], RolloutSettings(**settings))


@pytest.mark.parametrize(("successes", "interval"), [(0, (0, 0.0370)), (50, (0.4038, 0.5962)), (100, (0.9630, 1))])
def test_the_interval_is_wilsons(successes, interval):
    result = Evaluation((True,) * successes + (False,) * (100 - successes), (1,) * 100, (0.0,) * 100)
    assert result.interval == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(
    ("fields", "settings", "message"),
    [
        ({}, {"success_key": "won"}, "never held won.*It held: success"),
        ({}, {"max_steps": None}, "Give --max_steps"),
        ({}, {"action_steps": 5}, "horizon, 4"),
        ({"action_width": 3}, {}, "policy gives 3 numbers"),
        ({"state_width": 3}, {}, "state has 2 numbers, and the policy was trained on 3"),
        ({"domains": ["a", "b"]}, {}, "each of a, b. Choose with --domain"),
        ({"domains": ["a", "b"]}, {"domain": "c"}, "Valid names: a, b"),
        ({"backbone": "small", "goal": True}, {}, "--goal_key"),
    ],
)
def test_a_mismatch_is_an_error_not_a_success_rate_of_zero(fields, settings, message):
    with pytest.raises(LilymixError, match=message):
        roll_out(new_policy(**fields), [Counting()], RolloutSettings(**{"episodes": 2, "max_steps": 3} | settings))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Nowhere-v0", None, "Cannot make the environment 'Nowhere-v0'"),
        ("no_such_package:Thing-v0", None, "no_such_package"),
        (ENVIRONMENT, '{"cammera": true}', "cammera"),
        (ENVIRONMENT, "camera=true", "JSON object"),
        ("CartPole-v1", None, r"Discrete\(2\)"),
    ],
)
def test_a_wrong_environment_is_named(name, arguments, message):
    with pytest.raises(LilymixError, match=message):
        evaluate_policy(new_policy(), name, RolloutSettings(episodes=1), arguments)


def test_another_model_or_a_partial_checkpoint_is_not_filled_with_random_weights(tmp_path):
    DiscretePolicy(DiscretePolicyConfig(hidden_size=8)).save_pretrained(tmp_path / "reference")
    with pytest.raises(LilymixError, match="holds a discrete-policy"):
        load_policy(tmp_path / "reference")
    new_policy().save_pretrained(tmp_path / "policy")
    file = tmp_path / "policy" / "model.safetensors"
    save_file({name: value for name, value in load_file(file).items() if name != "denoiser.stem.weight"}, file)
    with pytest.raises(LilymixError, match=r"lacks the weights denoiser\.stem\.weight"):
        load_policy(tmp_path / "policy")


def test_a_metaworld_episode_is_decided_by_its_seed():
    pytest.importorskip("metaworld")
    with make_environment("metaworld/pick-place-v3") as env:

        def episode(seed):
            return np.array([env.reset(seed=seed)[0], *(env.step(np.ones(4))[0] for _ in range(5))])

        first, other, again = episode(1), episode(2), episode(1)
        assert env.spec.max_episode_steps == 500
    np.testing.assert_array_equal(first, again)
    assert first[0, -3:].any() and (first[0, -3:] != other[0, -3:]).all()
    with pytest.raises(LilymixError, match="Did you mean 'pick-place-v3'"):
        make_environment("metaworld/pick-place")
