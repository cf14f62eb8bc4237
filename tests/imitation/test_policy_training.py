import json
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from lilymix.demo.arm import ENVIRONMENT
from lilymix.errors import LilymixError
from lilymix.imitation.policy_config import PolicyTrainingConfig
from lilymix.imitation.policy_training import train_policy
from lilymix.imitation.rollouts import RolloutSettings, evaluate_policy, load_policy
from lilymix.imitation.subset import make_subset
from lilymix.mixing.weights import MixtureWeights
from lilymix.models.policy import DiffusionPolicy
from tests.support.arm import arm_dataset
from tests.support.folders import contents
from tests.support.robots import built_dataset

TINY = {"hidden_size": 16, "num_layers": 1, "max_steps": 4, "per_device_train_batch_size": 20, "disable_tqdm": True}


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return arm_dataset(tmp_path_factory.mktemp("arm"))


@pytest.fixture
def batches(monkeypatch):
    """The inputs of every training step."""
    seen, forward = [], DiffusionPolicy.forward

    def watched(self, **inputs):
        if self.training:
            seen.append(inputs)
        return forward(self, **inputs)

    monkeypatch.setattr(DiffusionPolicy, "forward", watched)
    return seen


def train(dataset, folder, **settings):
    return train_policy(dataset.stored.path, PolicyTrainingConfig(output_dir=str(folder), **TINY | settings))


def drawn(batches, folder):
    names = load_policy(folder).config.domains
    return Counter(names[index] for batch in batches for index in batch["domain_ids"].tolist())


def other_robot(folder, name="target"):
    """Five action dimensions in the hundreds that follow a state of two, and a camera."""
    rng = np.random.default_rng(0)
    episodes = [
        {
            "state": (state := rng.normal(size=(12, 2))),
            "action": 500 + 20 * state @ np.ones((2, 5)),
            "images": {"top": np.full((12, 16, 16, 3), 200, np.uint8)},
        }
        for _ in range(6)
    ]
    return built_dataset(folder, {name: episodes})


def test_a_policy_of_the_careful_operator_succeeds_and_one_of_the_random_operator_fails(arm, cli, tmp_path):
    def success_rate(operator, steps):
        weights = tmp_path / f"{operator}.json"
        weights.write_text(json.dumps({"weights": {name: int(name == operator) for name in arm.domains}}))
        flags = ["--weights", weights, "--max_steps", steps, "--hidden_size", 64, "--learning_rate", 5e-3]
        trained = cli("policy", "train", arm.stored.path, "--output_dir", tmp_path / operator, *flags)
        assert trained.code == 0, trained.err
        report = json.loads(cli("policy", "eval", tmp_path / operator, "--env", ENVIRONMENT, "--json").out)
        assert report["episodes"] == 100 and report["low"] <= report["success_rate"] <= report["high"]
        return report["success_rate"]

    assert success_rate("careful", 600) > 0.6
    assert success_rate("random", 50) < 0.1


def test_batches_follow_given_equal_size_and_carried_weights(arm, batches, tmp_path):
    def shares(dataset, **settings):
        batches.clear()
        train(dataset, tmp_path / "policy", per_device_train_batch_size=300, **settings)
        return {name: count / 1200 for name, count in drawn(batches, tmp_path / "policy").items()}

    sizes = {name: domain.size() for name, domain in arm.domains.items()}
    assert shares(arm) == pytest.approx({name: size / sum(sizes.values()) for name, size in sizes.items()}, abs=0.004)
    assert shares(arm, weights="equal") == pytest.approx(dict.fromkeys(sizes, 1 / 3))
    given = MixtureWeights({"careful": 0.9, "sloppy": 0.1, "random": 0})
    given.save_pretrained(tmp_path / "mix")
    assert shares(arm, weights=str(tmp_path / "mix")) == pytest.approx({"careful": 0.9, "sloppy": 0.1})
    subset = make_subset(arm.stored.path, given, 0.5, tmp_path / "subset").dataset
    assert shares(subset) == pytest.approx({"careful": 0.9, "sloppy": 0.1})


def test_held_out_steps_are_scored_and_never_trained_on(arm, batches, tmp_path):
    trained = train(arm, tmp_path, per_device_train_batch_size=500)
    held_out = {row.tobytes() for name in arm.domains for row in arm.arrays(name, "validation")[1]}
    assert held_out.isdisjoint(row[-1].numpy().tobytes() for batch in batches for row in batch["state"])
    assert set(trained.validation_losses) == set(arm.domains)
    assert "validation loss" in (tmp_path / "README.md").read_text()


def test_an_action_that_copies_the_state_is_taken_from_the_next_step(batches, tmp_path):
    places = [np.arange(20.0)[:, None] + 100 * number for number in range(3)]
    train(built_dataset(tmp_path, {"a": [{"action": place, "state": place} for place in places]}), tmp_path / "policy")
    state, action = (torch.cat([batch[key][:, 0, 0] for batch in batches]) for key in ("state", "actions"))
    assert torch.equal(action, state + (state % 100 < 19))
    assert "copy the state" in (tmp_path / "policy/README.md").read_text()


def test_trainers_own_evaluation_reports_the_held_out_loss(arm, cli, tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text(json.dumps(TINY | {"dataset": str(arm.stored.path), "eval_strategy": "steps", "eval_steps": 2}))
    result = cli("policy", "train", "--config", config, "--output_dir", tmp_path / "policy")
    assert result.code == 0, result.err
    assert (result.out + result.err).count("'eval_loss'") == 2


def test_cotraining_gives_the_target_its_share_and_its_own_units(arm, batches, tmp_path):
    target = other_robot(tmp_path / "target")
    train(arm, tmp_path / "policy", cotrain=str(target.stored.path), weights="equal")
    assert drawn(batches, tmp_path / "policy")["target"] == 4
    policy = load_policy(tmp_path / "policy")
    assert policy.config.robots == [0, 0, 0, 1]
    for batch in batches:
        is_target = batch["domain_ids"] == 3
        assert (batch["actions"][is_target] > 300).all() and (batch["actions"][~is_target] <= 1).all()
        assert (batch["pixel_values"][is_target] > 190).all() and not batch["pixel_values"][~is_target].any()

    frames = torch.zeros(1, 1, 3, 16, 16, dtype=torch.uint8)
    actions = policy.predict_actions(torch.zeros(1, 1, 2), frames)
    assert actions.shape == (1, 4, 5) and (actions > 300).all()
    assert len(evaluate_policy(policy, ENVIRONMENT, RolloutSettings(episodes=2, domain="careful")).steps) == 2


def test_a_unet_with_a_camera_and_history_trains_and_rolls_out(tmp_path):
    filmed = arm_dataset(tmp_path, episodes=3, camera=True, operators=["careful"])
    trained = train(filmed, tmp_path / "policy", denoiser="unet", num_layers=2, history=2, observe="images")
    config = load_policy(trained.path).config
    assert (config.horizon, config.action_steps, config.state_width, config.image_size) == (16, 8, 0, 64)
    result = evaluate_policy(trained.path, ENVIRONMENT, RolloutSettings(episodes=2, max_steps=9), {"camera": True})
    assert result.steps == (9, 9)
    with pytest.raises(LilymixError, match="--env_kwargs"):
        evaluate_policy(trained.path, ENVIRONMENT)


def test_an_interrupted_run_resumes_to_the_same_policy_and_a_finished_one_is_reused(arm, tmp_path, monkeypatch):
    settings = {"max_steps": 8, "save_steps": 3}
    whole = train(arm, tmp_path / "whole", **settings)
    forward, calls = DiffusionPolicy.forward, []

    def failing_once(self, **inputs):
        calls.extend([None] * self.training)
        if len(calls) == 5 and self.training:
            raise KeyboardInterrupt
        return forward(self, **inputs)

    monkeypatch.setattr(DiffusionPolicy, "forward", failing_once)
    with pytest.raises(KeyboardInterrupt):
        train(arm, tmp_path / "resumed", **settings)
    resumed = train(arm, tmp_path / "resumed", **settings)
    assert train(arm, tmp_path / "resumed", **settings) == resumed
    assert len(calls) == 5 + 5
    torch.testing.assert_close(*(load_file(run.path / "model.safetensors") for run in (whole, resumed)), rtol=0, atol=0)


def test_a_diverged_run_leaves_the_earlier_policy(arm, tmp_path):
    train(arm, tmp_path)
    before = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(LilymixError, match="diverged"):
        train(arm, tmp_path, learning_rate=1e30)
    assert (tmp_path / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--observe", "images"], "has no camera"),
        (["--goal"], "no camera"),
        (["--cotrain_share", "5"], "5% is 0.05"),
        (["--inference_steps", "101"], "inference_steps is 101"),
        (["--weights", "rtx-remix"], "Valid names: "),
        (["--weights", "equall"], "size, equal"),
    ],
)
def test_bad_settings_are_named_and_nothing_is_written(arm, cli, tmp_path, flags, message):
    result = cli("policy", "train", arm.stored.path, "--output_dir", tmp_path / "policy", *flags)
    assert result.code == 1 and message in result.err
    assert not (tmp_path / "policy").exists()


def test_the_dataset_is_neither_the_output_nor_its_own_target_task(arm, tmp_path):
    before = contents(arm.stored.path)
    with pytest.raises(LilymixError, match="also an input"):
        train(arm, arm.stored.path)
    with pytest.raises(LilymixError, match="both have a domain named 'careful'"):
        train(arm, tmp_path, cotrain=str(arm.stored.path))
    assert contents(arm.stored.path) == before


@pytest.mark.slow
def test_two_processes_write_one_policy(arm, torchrun, tmp_path):
    flags = ["--max_steps", 6, "--hidden_size", 16, "--per_device_train_batch_size", 8, "--save_steps", 3]
    output = torchrun("-m", "lilymix", "policy", "train", arm.stored.path, "--output_dir", tmp_path, *flags)
    assert output.count("Wrote a policy of 6 updates") == 1
    # They equal one process with the whole batch only if each has its own part of the noise.
    alone = train(arm, tmp_path / "alone", max_steps=6, num_layers=3, per_device_train_batch_size=16).path
    torch.testing.assert_close(*(load_file(f / "model.safetensors") for f in (tmp_path, alone)), rtol=0, atol=1e-4)
