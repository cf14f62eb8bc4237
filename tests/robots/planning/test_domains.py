"""Domains, splits, samples and statistics."""

import numpy as np
import pytest

from lilymix.errors import LilymixError
from lilymix.robots.inspection import inspect_robots
from lilymix.robots.planning import domains as planning
from lilymix.robots.settings import RobotsSettings
from tests.support.robot_formats import as_rlds, build, plan, write_rlds, write_robomimic
from tests.support.robots import built_dataset, make_episodes, numbered_frames, write_lerobot


def members(source, **settings):
    domains = inspect_robots(source, RobotsSettings(**settings))
    return {d.name: sorted(d.episodes["train"].source + d.episodes["validation"].source) for d in domains}


@pytest.fixture(scope="module")
def twenty(tmp_path_factory):
    episodes = make_episodes(range(5, 25))
    for number, episode in enumerate(episodes):
        episode["task"] = ["Pick it up.", "put <it> down/away"][number % 2]
        episode["columns"] = {"operator": ["ann", "Ann", "bo"][number % 3], "meta.scene": number // 10}
    return write_lerobot(tmp_path_factory.mktemp("twenty") / "lab", episodes), episodes


def test_validation_is_whole_episodes_and_follows_the_seed(twenty):
    first, again, other = (plan(twenty[0], seed=seed, validation_fraction=0.25).episodes for seed in (0, 0, 1))
    assert first == again and first["validation"].source != other["validation"].source
    assert len(first["validation"]) == 5
    assert sorted(first["train"].index + first["validation"].index) == list(range(20))


@pytest.mark.parametrize(("lengths", "held_out"), [([5], 0), ([5, 6], 1)])
def test_the_smallest_domains_build(tmp_path, lengths, held_out):
    dataset = built_dataset(tmp_path, {"a": make_episodes(lengths)})
    assert [len(dataset.domains["a"].episodes[split]) for split in ("train", "validation")] == [1, held_out]
    assert len(dataset.stored.configs["a"]) == 1 + held_out


def test_statistics_are_of_training_episodes_and_shared_by_a_sources_domains(twenty):
    domains = inspect_robots(twenty[0], RobotsSettings(split_by=["task"], validation_fraction=0.3))
    training = [twenty[1][number] for domain in domains for number in domain.episodes["train"].source]
    assert len(training) == 14
    for domain in domains:
        for key, statistics in (("action", domain.action_statistics), ("state", domain.state_statistics)):
            values = np.concatenate([episode[key] for episode in training]).astype(float)
            np.testing.assert_allclose([statistics.mean, statistics.std], [values.mean(0), values.std(0)])


def test_split_by_task_column_and_path(twenty):
    root, numbers = twenty[0], list(range(20))
    assert members(root, split_by=["task"]) == {"Pick_it_up": numbers[::2], "put_it_down_away": numbers[1::2]}
    assert members(root, split_by=["scene"]) == {"scene_0": numbers[:10], "scene_1": numbers[10:]}
    assert members(root, split_by=[r"path:episode_0000(1)(?=\d)"]) == {"1": numbers[10:], "other": numbers[:10]}
    by_operator = members(root, split_by=["operator"])
    assert sorted(by_operator.values()) == [numbers[0::3], numbers[1::3], numbers[2::3]]
    assert len({name.casefold() for name in by_operator}) == 3
    with pytest.raises(LilymixError, match=r"Did you mean 'operator'.*path:REGEX"):
        members(root, split_by=["operater"])
    with pytest.raises(LilymixError, match="not a regular expression"):
        members(root, split_by=["path:("])


def test_split_by_the_path_that_rlds_recorded(tmp_path):
    scenes = ["kitchen", "sink", "kitchen"]
    episodes = [
        as_rlds(episode) | {"episode_metadata/file_path": f"/nfs/bridge/{scene}/out.npy"}
        for episode, scene in zip(make_episodes([3, 4, 5]), scenes, strict=True)
    ]
    root = write_rlds(tmp_path / "lab", {"train": episodes})
    assert members(root, split_by=[r"path:bridge/(\w+)"]) == {"kitchen": [0, 2], "sink": [1]}


def test_split_by_filter_keys(tmp_path):
    masks = {"train": range(1, 6), "valid": [0], "20_percent": [1], "better": range(4), "better_valid": [0]}
    masks |= {"worse": [4, 5], "better_operator_1": [0, 1], "better_operator_2": [2, 3], "worse_operator_1": [4, 5]}
    path = write_robomimic(tmp_path / "mh.hdf5", make_episodes([4] * 6), masks)
    operators = {key: list(demos) for key, demos in masks.items() if "operator" in key}
    assert members(path, split_by=["filter_keys"]) == operators
    better, worse = inspect_robots(path, RobotsSettings(split_by=["filter_keys:better,worse"]))
    assert (better.episodes["validation"].source, len(worse.episodes["validation"])) == ((0,), 1)
    with pytest.raises(LilymixError, match="demo_0 is in both 'better' and 'better_operator_1'"):
        members(path, split_by=["filter_keys:better,better_operator_1"])
    with pytest.raises(LilymixError, match=r"no filter key 'bette'.*better_operator_1"):
        members(path, split_by=["filter_keys:bette"])


def test_a_split_that_repeats_training_is_redrawn(tmp_path):
    flat = [as_rlds(episode) for episode in make_episodes(range(3, 13), cameras=["top"])]
    domain = plan(write_rlds(tmp_path / "lab", {"train": flat[:7], "val": flat[5:]}))
    assert (len(domain.episodes["train"]), len(domain.episodes["validation"])) == (9, 1)
    assert domain.size() + domain.size("validation") == sum(range(3, 13))
    assert "repeats 2 training episodes" in domain.findings[0]


def test_the_same_numbers_in_another_scene_are_no_duplicate(tmp_path):
    (episode,) = make_episodes([5], cameras=["top"])
    elsewhere = episode | {"images": {"top": numbered_frames(range(50, 55))}}
    assert members(write_lerobot(tmp_path / "lab", [episode, elsewhere, episode])) == {"lab": [0, 1]}


def test_episodes_shared_between_sources_are_reported(tmp_path):
    episodes = make_episodes([4, 5, 6])
    sources = [write_lerobot(tmp_path / "a", episodes[:2]), write_lerobot(tmp_path / "b", episodes)]
    first, second = inspect_robots(sources)
    assert first.findings == () and "other domains too: 2 in a." in second.findings[0]


def test_a_sample_records_the_full_size_of_each_domain(twenty, tmp_path):
    whole = inspect_robots(twenty[0], RobotsSettings(split_by=["task"]))
    sample = build(twenty[0], tmp_path / "out", split_by=["task"], max_episodes=4)
    for full, domain in zip(whole, sample.domains.values(), strict=True):
        assert (domain.full_size, domain.full_episodes) == (full.size(), 10)
        assert [len(domain.episodes[split]) for split in ("train", "validation")] == [3, 1]
        assert set(domain.episodes["train"].source) < set(full.episodes["train"].source)
        assert domain.episodes["train"].source != full.episodes["train"].source[:3]
        assert sample.stored.configs[domain.name]["train"] == domain.size()


def test_the_size_of_a_huge_source_is_estimated_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "SURVEYED_EPISODES", 10)
    root = write_rlds(tmp_path / "lab", {"train": [as_rlds(e) for e in make_episodes([5] * 40)]}, per_shard=20)
    domain = plan(root, max_episodes=3)
    assert (domain.full_size, domain.full_episodes, domain.source_steps, domain.size()) == (180, 40, 200, 10)
    assert "estimated from 10 of 40 episodes" in domain.findings[0]


def test_a_black_camera_is_never_the_primary_one(tmp_path):
    episodes = make_episodes([4, 5], cameras=["front", "wrist"])
    for episode in episodes:
        episode["images"]["front"][:] = 0
        episode["images"]["wrist"][0] = 0  # a camera that is still warming up
    domain = plan(write_lerobot(tmp_path / "lab", episodes))
    assert domain.primary_camera == "image_wrist"
    assert [finding.split("'")[1] for finding in domain.findings if "black" in finding] == ["observation.images.front"]


@pytest.mark.parametrize(
    ("key", "value", "word"), [("action", np.nan, "NaN"), ("action", 1e300, "infinite"), ("state", -np.inf, "infinite")]
)
def test_a_value_that_is_not_finite_names_its_episode(tmp_path, key, value, word):
    episodes = make_episodes([4, 5, 6])
    episodes[2][key] = episodes[2][key].astype(float)
    episodes[2][key][3, 1] = value
    with pytest.raises(LilymixError, match=f"episode_000002.parquet.*of episode 2 is {word} at step 3, dimension 1"):
        plan(write_lerobot(tmp_path / "lab", episodes))
