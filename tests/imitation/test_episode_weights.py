"""Episodes within a domain: their weights, and the subset that covers its states."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lilymix import LeRobotSettings, LilymixError, MixtureSampler, MixtureWeights, export_lerobot, make_subset
from lilymix.imitation import policy_training
from lilymix.imitation.episode_weights import cover_order, pace, rarity, weigh_episodes
from lilymix.imitation.named_weights import resolve_mixture
from lilymix.imitation.policy_config import PolicyTrainingConfig
from lilymix.imitation.selection import select_episodes
from lilymix.robots.audit import audit_robots
from lilymix.robots.episode_table import EpisodeTable
from tests.support.operators import learn
from tests.support.robots import built_dataset

SLOW, RARE = [0, 1], [2, 3]


def walk(rng, steps, side=0.0, task="cross"):
    """Across a table, along a lane at `side`."""
    state = np.column_stack([np.linspace(0, 1, steps), np.full(steps, side)]) + rng.normal(0, 0.01, (steps, 2))
    return {"action": np.float32(np.gradient(state, axis=0)), "state": np.float32(state), "task": task}


def lanes():
    rng = np.random.default_rng(0)
    return [walk(rng, 240 if n in SLOW else 80, side=float(n in RARE)) for n in range(24)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return built_dataset(tmp_path_factory.mktemp("lanes"), {"lab": lanes()}, validation_fraction=0)


@pytest.fixture(scope="module")
def mix(dataset, tmp_path_factory):
    learn(dataset, folder := tmp_path_factory.mktemp("mix"), episodes="all", max_steps=2)
    return folder


@pytest.fixture(scope="module")
def weights(dataset, mix):
    return resolve_mixture(dataset, mix)[0].weights_of("lab")


def shares(episodes):
    return np.bincount(episodes, minlength=24) / len(episodes)


def expected_shares(dataset, weights):
    steps = weights * dataset.domains["lab"].episodes["train"].steps
    return steps / steps.sum()


def test_pace_does_not_depend_on_how_much_of_the_way_an_episode_covers():
    dwell = np.array([[2, 2, 2], [2, 2, 0], [8, 8, 5]])
    assert pace(dwell) == pytest.approx([11.5 / 6, 2, 11.5 / 21])


def test_rarity_is_highest_where_no_other_episode_goes():
    assert rarity(np.array([[1, 0], [9, 0], [0, 1]])) == pytest.approx([2**-0.7, 2**-0.7, 1])


def test_the_cover_takes_new_ground_before_a_repeat_and_a_cheap_episode_before_a_dear_one():
    dwell = np.array([[1, 0], [1, 0], [0, 1], [0, 1]])
    assert cover_order(dwell, np.array([1.2, 1.0, 1.3, 9.0])).tolist() == [1, 2, 0, 3]


def test_one_domain_gets_weights_for_its_episodes(weights, mix):
    assert weights[SLOW].max() < 0.2 and weights[RARE].min() > 1.5 * np.median(weights)
    assert "Episodes within a domain" in (mix / "report.html").read_text()


def test_a_task_is_not_lowered_for_being_slower_than_another(tmp_path):
    rng = np.random.default_rng(0)
    episodes = [walk(rng, steps, task=task) for task, steps in (("push", 80), ("pour", 240)) for _ in range(10)]
    dataset = built_dataset(tmp_path, {"lab": [*episodes, walk(rng, 500, task="rare")]}, validation_fraction=0)
    selection = select_episodes(dataset, EpisodeTable([]))
    weights = replace(selection, episode_weights={"lab": weigh_episodes(selection, "lab", 1)}).weights_of("lab")
    assert [weights[:10].mean(), weights[10:20].mean(), weights[20]] == pytest.approx([1, 1, 1], abs=0.02)
    kept = make_subset(dataset.stored.path, "size", 0.4, tmp_path / "subset").dataset.domains["lab"].episodes["train"]
    assert abs(kept.steps.count(80) - kept.steps.count(240)) <= 1


def test_an_episode_for_review_counts_less(dataset):
    rows = [replace(row, keep=True, verdict="keep") for row in audit_robots(dataset).episodes.rows]
    rows[5] = replace(rows[5], verdict="review")
    selection = select_episodes(dataset, EpisodeTable(rows))
    plain, wary = (weigh_episodes(selection, "lab", factor) for factor in (1, 0.25))
    assert wary.pop(rows[5].digest) == pytest.approx(plain.pop(rows[5].digest, 1) / 4, abs=0.02)
    assert wary == plain


@pytest.mark.parametrize("settings", [{"weigh_episodes": False}, {"method": "paper"}])
def test_episodes_can_be_left_alike(dataset, tmp_path, settings):
    assert learn(dataset, tmp_path, episodes="all", max_steps=2, **settings).episode_weights("lab") == {}


@pytest.mark.parametrize("through_subset", [False, True])
def test_a_policy_draws_episodes_by_their_weights(dataset, mix, weights, tmp_path, monkeypatch, through_subset):
    samplers, train = [], policy_training.DiffusionTrainer.train
    monkeypatch.setattr(
        policy_training.DiffusionTrainer,
        "train",
        lambda self, **how: samplers.append(self.sampler) or train(self, **how),
    )
    source = make_subset(dataset.stored.path, mix, 1, tmp_path / "subset").dataset if through_subset else dataset
    flags = {"weights": None if through_subset else str(mix), "max_steps": 1, "hidden_size": 8, "disable_tqdm": True}
    policy_training.train_policy(source.stored.path, PolicyTrainingConfig(str(tmp_path / "policy"), **flags))
    rows = np.concatenate([samplers[0].batch(step) for step in range(400)])
    drawn = np.array(dataset.rows("lab")["episode_index"])[rows]
    assert shares(drawn) == pytest.approx(expected_shares(dataset, weights), abs=0.005)


def test_a_sampler_draws_episodes_by_their_weights(dataset, mix, weights):
    rows = dataset.rows("lab")
    drawn = np.array(rows["episode_index"])[list(MixtureSampler(mix, {"lab": rows}, num_samples=50_000))]
    assert shares(drawn) == pytest.approx(expected_shares(dataset, weights), abs=0.005)


def test_an_export_repeats_episodes_by_their_weights(dataset, mix, weights, tmp_path):
    settings = LeRobotSettings(fraction=3, environment_state=True)
    written = pd.read_csv(export_lerobot(mix, dataset.stored.path, tmp_path, settings).path / "meta/origins.csv")
    assert np.bincount(written["domain_episode"], minlength=24) == pytest.approx(3 * weights, abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_subset_keeps_the_rare_lane_and_not_the_slow_episodes(dataset, tmp_path, seed):
    kept = set(
        make_subset(dataset.stored.path, "size", 0.4, tmp_path, seed).dataset.domains["lab"].episodes["train"].index
    )
    assert kept & set(RARE) and not kept & set(SLOW)


def test_damaged_episode_weights_are_refused(tmp_path):
    content = {"weights": {"lab": 1}, "domains": {"lab": {"episode_weights": {"x0": -1}}}}
    (tmp_path / "weights.json").write_text(json.dumps(content))
    with pytest.raises(LilymixError, match="episode_weights of 'lab' must be numbers above 0"):
        MixtureWeights.from_pretrained(tmp_path)
