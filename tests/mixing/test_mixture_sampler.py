import json
from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pytest

from lilymix import LearnConfig, LilymixError, MixtureSampler, MixtureWeights, RobotDataset, build_robots, learn_mixture
from lilymix.mixing import mixture_sampler
from lilymix.robots.episode_table import action_digest

RELEASED = Path(__file__).parents[1] / "fixtures" / "v2"
PARTS = {"b": range(900), "unused": range(50), "a": range(100)}
WEIGHTS = MixtureWeights({"a": 0.75, "b": 0.25, "unused": 0})


def test_draws_follow_the_weights_in_the_order_of_the_datasets():
    drawn = np.array(list(MixtureSampler(WEIGHTS, PARTS, num_samples=2560)))
    assert np.histogram(drawn, [0, 900, 950, 1050])[0].tolist() == [640, 0, 1920]
    assert len(MixtureSampler(WEIGHTS, PARTS)) == 1000


def test_each_epoch_is_new_and_can_be_repeated():
    sampler = MixtureSampler(WEIGHTS, PARTS)
    first, second = list(sampler), list(sampler)
    sampler.set_epoch(1)
    assert first != second == list(sampler) and len(first) == 1000


def test_processes_share_the_draws_of_one(monkeypatch):
    monkeypatch.setattr(mixture_sampler.AcceleratorState, "_shared_state", {})  # an earlier test's trainer made one
    alone, parts = sorted(MixtureSampler(WEIGHTS, PARTS, num_samples=1024)), []
    for rank in range(2):
        monkeypatch.setattr(mixture_sampler, "_rank_and_count", lambda rank=rank: (rank, 2))
        parts.append(list(MixtureSampler(WEIGHTS, PARTS, num_samples=1024)))
    assert list(map(len, parts)) == [512, 512] and sorted(parts[0] + parts[1]) == alone


def audited():
    rows = {"a": {"source_episode": [0, 1], "keep": [True, False]}, "b": {"source_episode": [2], "keep": [True]}}
    return MixtureWeights({"a": 1, "b": 1}, {name: {"source": "lab", "episodes": own} for name, own in rows.items()})


def test_only_a_domains_own_kept_episodes_are_drawn():
    source = datasets.Dataset.from_dict({"episode_index": [0, 0, 1, 1, 2, 2]})
    parts = {"a": source, "b": source}
    assert set(MixtureSampler(audited(), parts, num_samples=200)) == {0, 1, 10, 11}
    assert set(MixtureSampler(audited(), parts, num_samples=200, episodes="all")) == {0, 1, 2, 3, 10, 11}


def test_sessions_that_each_count_from_zero_keep_their_namesakes():
    rows = {
        "a": {"episode_index": [0, 1, 2], "source_episode": [0, 1, 0], "keep": [False, True, True]},
        "b": {"episode_index": [0], "source_episode": [1], "keep": [True]},
    }
    weights = MixtureWeights({"a": 1, "b": 1}, {name: {"source": "lab", "episodes": own} for name, own in rows.items()})
    parts = {name: datasets.Dataset.from_dict(own) for name, own in rows.items()}
    assert set(MixtureSampler(weights, parts, num_samples=100)) == {1, 2, 3}


def test_a_dataset_without_episode_numbers_must_be_given_them():
    parts = {"a": range(4), "b": range(2)}
    with pytest.raises(LilymixError, match="leave out episodes of a"):
        MixtureSampler(audited(), parts)
    sampler = MixtureSampler(audited(), parts, episodes={"a": [1, 1, 0, 0], "b": [2, 2]}, num_samples=100)
    assert set(sampler) == {2, 3, 4, 5}


def test_one_dataset_for_two_parts_of_a_source_is_refused_if_the_weights_cannot_tell_them_apart():
    weights = MixtureWeights({"a": 9, "b": 1}, {name: {"source": "lab"} for name in "ab"})
    source = datasets.Dataset.from_dict({"episode_index": [0, 0, 1, 1]})
    with pytest.raises(LilymixError, match=r"only a part of its source.*load_dataset"):
        MixtureSampler(weights, {"a": source, "b": source})
    built = source.add_column("source_episode", [0, 0, 1, 1])
    assert len(MixtureSampler(weights, {"a": built, "b": built})) == 8


@pytest.fixture(scope="module")
def learned(artefacts):
    """Weights by the paper's method, which audits nothing, with their dataset and the rows of its source."""
    files = sorted(map(str, (artefacts / "sources" / "arm").glob("data/*/*.parquet")))
    source = datasets.Dataset.from_parquet(files)
    return MixtureWeights.from_pretrained(artefacts / "mix"), RobotDataset(artefacts / "robots"), source


def renumbered(source, deleted):
    """As LeRobot's `delete_episodes` leaves it."""
    rest = source.filter(lambda index: index != deleted, input_columns="episode_index")
    return rest.map(lambda index: {"episode_index": index - (index > deleted)}, input_columns="episode_index")


def actions_at(dataset, rows):
    return np.array(dataset[rows.tolist()]["action"], np.float32)


def test_parts_of_one_source_get_their_weights_and_their_training_episodes_only(learned):
    weights, robots, source = learned
    weights = replace(weights, weights={"careful": 0.1, "sloppy": 0.9, "random": 0})
    sampler = MixtureSampler(weights, dict.fromkeys(weights.weights, source), num_samples=2560)
    for name in ("careful", "sloppy"):
        np.testing.assert_array_equal(actions_at(source, sampler.kept[name]), robots.arrays(name)[0])
    episodes = np.array(source["episode_index"])[np.array(list(sampler)) % len(source)]
    share = np.isin(episodes, robots.domain("careful").episodes["train"].source).mean()
    assert share == pytest.approx(0.1, abs=0.005)


def test_a_renumbered_source_keeps_the_same_episodes(learned):
    weights, robots, source = learned
    deleted = robots.domain("random").episodes["train"].source[0]
    rest = renumbered(source, deleted)
    sampler = MixtureSampler(weights, dict.fromkeys(weights.weights, rest))
    for name in ("careful", "sloppy"):
        np.testing.assert_array_equal(actions_at(rest, sampler.kept[name]), robots.arrays(name)[0])


def test_a_source_whose_actions_were_converted_goes_by_its_numbers_while_its_lengths_agree(learned):
    weights, robots, source = learned
    source = source.map(lambda action: {"action": [2 * value for value in action]}, input_columns="action")
    sampler = MixtureSampler(weights, dict.fromkeys(weights.weights, source))
    np.testing.assert_array_equal(actions_at(source, sampler.kept["sloppy"]), 2 * robots.arrays("sloppy")[0])
    with pytest.raises(LilymixError, match="cannot be recognised"):
        MixtureSampler(weights, dict.fromkeys(weights.weights, renumbered(source, 0)))


@pytest.mark.parametrize("episodes", [None, RELEASED / "audit" / "episodes.csv", str(RELEASED / "audit")])
def test_a_released_selection_is_followed_through_a_renumbering(episodes):
    robots = RobotDataset(RELEASED / "robots")
    kept = json.loads((RELEASED / "expected.json").read_text())["episodes.csv"]

    def shifted(row):
        return {"episode_index": row["episode_index"] - 1, "source_episode": row["source_episode"] - 2}

    parts = {name: robots.rows(name).remove_columns("image_top").map(shifted) for name in robots.domains}
    sampler = MixtureSampler(RELEASED / "mix", parts, episodes=episodes)
    for name, part in parts.items():
        assert (
            sorted({index + 1 for index in part[sampler.kept[name].tolist()]["episode_index"]}) == kept[name]["train"]
        )


def test_of_two_copies_the_kept_one_is_drawn_also_after_a_renumbering():
    action = np.arange(4, dtype=np.float32)[:, None]
    rows = {"source_episode": [0, 1], "keep": [True, False], "digest": [action_digest(action)] * 2}
    weights = MixtureWeights({"a": 1}, {"a": {"episodes": rows}})
    both = datasets.Dataset.from_dict({"episode_index": [0] * 4 + [1] * 4, "action": [*action, *action]})
    assert MixtureSampler(weights, {"a": both}).kept["a"].tolist() == [0, 1, 2, 3]
    for renumbering in (renumbered(both, -1), renumbered(both, 1)):
        assert MixtureSampler(weights, {"a": renumbering}).kept["a"].tolist() == [0, 1, 2, 3]


def test_actions_that_copy_the_state_are_named(tmp_path, caplog):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(6, 40, 2)).cumsum(1).astype(np.float32)
    rows = {
        "episode_index": np.repeat(np.arange(6), 40),
        "action": states.reshape(-1, 2),
        "state": states.reshape(-1, 2),
    }
    datasets.Dataset.from_dict(rows).to_parquet(tmp_path / "lab.parquet")
    robots = build_robots([f"a={tmp_path / 'lab.parquet'}"], tmp_path / "robots")
    args = LearnConfig(output_dir=str(tmp_path / "mix"), method="paper", max_steps=2, hidden_size=8)
    sampler = MixtureSampler(learn_mixture(robots, args), {"a": robots.rows("a")})
    assert sampler.actions_copy_state == ["a"] and "next step's action" in caplog.text


PREPARED = """
import json, sys
from pathlib import Path
from accelerate import Accelerator
from torch.utils.data import DataLoader
from lilymix import MixtureSampler, MixtureWeights

sampler = MixtureSampler(MixtureWeights({"a": 3, "b": 1}), {"a": range(5000), "b": range(5000)}, num_samples=2048)
accelerator = Accelerator(cpu=True)
assert accelerator.num_processes == 2
drawn = [int(index) for batch in accelerator.prepare(DataLoader(range(10000), 32, sampler=sampler)) for index in batch]
Path(sys.argv[1], f"{accelerator.process_index}.json").write_text(json.dumps(drawn))
from lilymix.processes import guard_launch
guard_launch()
"""


@pytest.mark.slow
def test_accelerate_splits_an_epoch_once(tmp_path, torchrun):
    (tmp_path / "loop.py").write_text(PREPARED)
    torchrun(tmp_path / "loop.py", tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert len(first) == len(second) == 1024 and first != second
    assert np.mean(np.array(first + second) < 5000) == pytest.approx(0.75, abs=0.03)


def test_equal_lengths_do_not_hide_a_renumbering_of_converted_episodes():
    contents = {"episode_index": [0, 1, 2], "source_episode": [0, 1, 2], "steps": [4] * 3, "digest": [*"xyz"]}
    weights = MixtureWeights({"a": 1}, {"a": {"contents": contents | {"held_out": [False, True, False]}}})
    source = datasets.Dataset.from_dict({"episode_index": np.repeat([0, 1, 2], 8), "action": np.ones((24, 1))})
    assert MixtureSampler(weights, {"a": source}).kept["a"].tolist() == [*range(8), *range(16, 24)]
    with pytest.raises(LilymixError, match="cannot be recognised"):
        MixtureSampler(weights, {"a": renumbered(source, 0)})
