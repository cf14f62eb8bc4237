import datasets
import numpy as np
import pytest
from PIL import Image

from lilymix.errors import LilymixError
from tests.support.robot_formats import assert_same_steps, build, plan, stored_episodes
from tests.support.robots import built_dataset, make_episodes

LENGTHS = [4, 7, 1, 5]


def steps(episodes, row):
    return datasets.Dataset.from_list(
        [row(number, step, e) for number, e in enumerate(episodes) for step in range(len(e["action"]))]
    )


def usual(number, step, episode):
    return {"episode_id": number, "step": step, "action": episode["action"][step], "state": episode["state"][step]}


def test_a_saved_dataset_with_its_own_column_names(tmp_path):
    episodes = make_episodes(LENGTHS, cameras=["top"])

    def row(number, step, episode):
        sensors = {"angles": episode["state"][step], "top": Image.fromarray(episode["images"]["top"][step])}
        return {"run": f"run-{number}", "command": episode["action"][step], "sensors": sensors, "goal": "wave"}

    steps(episodes, row).save_to_disk(tmp_path / "lab", num_shards=3)
    with pytest.raises(LilymixError, match="--episode: run, goal"):
        plan(tmp_path / "lab")
    with pytest.raises(LilymixError, match=r"--action among .*command \(3\), sensors.angles \(4\)"):
        plan(tmp_path / "lab", episode=["run"])
    names = {"episode": ["run"], "action": ["command"], "state": ["angles"], "task": ["goal"]}
    dataset = build(tmp_path / "lab", tmp_path / "out", **names)
    assert_same_steps(dataset, [e | {"images": {"sensors_top": e["images"]["top"]}} for e in episodes])
    assert stored_episodes(dataset)[1]["task"] == ["wave"] * 7


def test_shuffled_rows_are_put_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr("lilymix.robots.readers.tables.files._BLOCK_BYTES", 1)
    episodes = make_episodes(LENGTHS)
    rows = steps(episodes, usual).shuffle(seed=0)
    for shard in range(2):
        rows.shard(2, shard).to_parquet(tmp_path / f"lab/part-{shard}.parquet", batch_size=3)
    assert_same_steps(build(tmp_path / "lab", tmp_path / "out"), episodes)


def test_splits_that_both_count_from_zero_stay_apart(tmp_path):
    steps(make_episodes([4, 5]), usual).to_parquet(tmp_path / "lab/data/train-00000-of-00001.parquet")
    steps(make_episodes([6], seed=1), usual).to_parquet(tmp_path / "lab/data/test-00000-of-00001.parquet")
    domain = plan(tmp_path / "lab")
    assert (domain.episodes["train"].steps, domain.episodes["validation"].steps) == ((4, 5), (6,))


def test_sessions_that_both_count_from_zero_stay_apart(tmp_path):
    for seed, lengths in enumerate([[4, 5], [6, 7]]):
        steps(make_episodes(lengths, seed=seed), usual).to_parquet(tmp_path / f"lab/day{seed}.parquet")
    assert sorted(plan(tmp_path / "lab", validation_fraction=0).episodes["train"].steps) == [4, 5, 6, 7]


def test_an_episode_in_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr("lilymix.robots.readers.tables.files._BLOCK_BYTES", 1)
    episodes = make_episodes([4, 7, 2, 5])
    rows = [{"actions": e["action"], "observations": np.vstack([e["state"], np.zeros(4)])} for e in episodes]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "lab.parquet", batch_size=3)
    assert_same_steps(build(tmp_path / "lab.parquet", tmp_path / "out"), episodes)


@pytest.mark.parametrize("flag", ["is_first", "done"])
def test_episodes_marked_by_a_flag_in_json_lines(tmp_path, flag):
    episodes = make_episodes(LENGTHS)
    for episode in episodes:
        episode["action"], episode["state"] = np.rint(episode["action"] * 64) / 8, np.rint(episode["state"] * 64) / 8

    def row(number, step, episode):
        marked = step == (0 if flag == "is_first" else len(episode["action"]) - 1)
        return {"action": episode["action"][step], "obs": episode["state"][step], flag: marked}

    steps(episodes, row).to_json(tmp_path / "lab/steps.jsonl")
    assert_same_steps(build(tmp_path / "lab", tmp_path / "out"), episodes)


def test_a_spreadsheet_with_a_column_for_each_number(tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes(b"\xef\xbb\xbfepisode,action_x,action_y,state_x\r\n0,1,2,3\r\n0,4,5,6\r\n\r\n1,7,8,9\r\n")
    expected = [{"action": [[1, 2], [4, 5]], "state": [[3], [6]]}, {"action": [[7, 8]], "state": [[9]]}]
    assert_same_steps(build(path, tmp_path / "out"), expected)


def test_a_built_dataset_is_a_source_given_its_config(tmp_path):
    episodes = make_episodes(LENGTHS, cameras=["top"])
    built = built_dataset(tmp_path, {"a": make_episodes([3], seed=1), "b": episodes}).stored.path
    with pytest.raises(LilymixError, match="--dataset_config: a, b"):
        build(built, tmp_path / "out")
    assert_same_steps(build(built, tmp_path / "out", dataset_config=["b"]), episodes)


@pytest.mark.parametrize("pattern", ["../other/*.parquet", "/srv/data/*.parquet", "file:///srv/data/a.parquet"])
def test_a_card_cannot_point_outside_its_folder(tmp_path, pattern):
    steps(make_episodes([3]), usual).to_parquet(tmp_path / "lab/a.parquet")
    card = f"---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    path: {pattern}\n---\n"
    (tmp_path / "lab/README.md").write_text(card)
    with pytest.raises(LilymixError, match="outside"):
        plan(tmp_path / "lab")
