"""Datasets that were edited with pandas, as people do it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lilymix.adopt import adopt_dataset
from lilymix.errors import LilymixError
from lilymix.hub.stored import open_dataset, open_unchecked
from lilymix.robots.dataset import RobotDataset
from lilymix.tours.dataset import TourDataset
from lilymix.vln.matterport.annotations import load_split
from tests.support.folders import contents

FIXTURES = Path(__file__).parent / "fixtures" / "v1"


@pytest.fixture
def edit(tmp_path):
    """Copy a released dataset, and change the rows of one of its shards."""

    def run(name, config, change):
        folder = shutil.copytree(FIXTURES / name, tmp_path / name)
        (shard,) = open_unchecked(folder).files(config, "train")
        change(pd.read_parquet(shard)).to_parquet(shard)
        return folder

    return run


def test_edited_robot_data_is_refused_until_it_is_adopted_with_new_episodes_and_statistics(edit, tmp_path, cli):
    def change(rows):
        kept = rows[rows.episode_index != rows.episode_index.iloc[0]]
        return kept.assign(action=[10.0 * action.astype(float) for action in kept.action], task="push")

    folder, adopted = edit("robots", "careful", change), tmp_path / "adopted"
    before, learn = contents(folder), ["--no_images", "--max_steps", 2, "--hidden_size", 8, "--method", "paper"]
    for args in (["mix", "learn"], ["policy", "train"], ["mix", "subset", "--weights", "equal", "--fraction", 0.5]):
        result = cli(*args, folder, "--output_dir", tmp_path / "out")
        assert result.code == 1 and "data/careful/train-00000" in result.err and "lilymix adopt" in result.err

    assert cli("adopt", folder, "--output_dir", adopted).code == 0 and contents(folder) == before
    old, new = RobotDataset(FIXTURES / "robots"), RobotDataset(adopted)
    was, now = (dataset.domain("careful").episodes["train"] for dataset in (old, new))
    assert (now.index, now.steps) == (was.index[1:], was.steps[1:])
    np.testing.assert_allclose(new.arrays("careful")[0], 10 * old.arrays("careful")[0][was.steps[0] :], rtol=1e-6)
    actions = np.concatenate([new.arrays(name)[0] for name in new.domains])
    np.testing.assert_allclose(new.domain("sloppy").action_statistics.std, actions.std(0), rtol=1e-4)
    row = new.rows("careful")[0]
    assert row["task"] == "push" and row["image_top"].size == (16, 16)
    assert cli("mix", "learn", adopted, *learn, "--output_dir", tmp_path / "mix").code == 0


@pytest.mark.parametrize(
    ("name", "config", "column"), [("robots", "careful", "episode_index"), ("youtube-vln", "frames", "video_id")]
)
def test_rows_that_were_sorted_as_the_message_says_come_back_in_time_order(edit, tmp_path, name, config, column):
    folder = edit(name, config, lambda rows: rows.sample(frac=1, random_state=0).sort_values(column))
    adopted = adopt_dataset(folder, tmp_path / "adopted").load(config, "train").data.table
    original = open_dataset(FIXTURES / name).load(config, "train").data.table
    assert adopted.select(original.column_names).to_pylist() == original.to_pylist()


def test_an_episode_is_split_where_steps_were_deleted_and_no_other_step_is_lost(edit, tmp_path):
    folder = edit("robots", "careful", lambda rows: rows[~rows.frame_index.isin([0, 1, 10, 11])])
    adopt_dataset(folder, tmp_path / "adopted")
    old, new = RobotDataset(FIXTURES / "robots"), RobotDataset(tmp_path / "adopted")
    parts = [part for action, _ in old.episodes("careful") for part in (action[2:10], action[12:])]
    assert [action.tolist() for action, _ in new.episodes("careful")] == [part.tolist() for part in parts]
    listed = new.domain("careful").episodes
    indices = listed["train"].index + listed["validation"].index
    assert len(set(indices)) == len(indices)
    last = new.select({"careful": listed | {"train": listed["train"].at([1])}})
    np.testing.assert_array_equal(last.arrays("careful")[0], parts[1])


def test_no_path_crosses_frames_that_were_deleted(edit, tmp_path):
    folder = edit("youtube-vln", "frames", lambda rows: rows[~rows.timestamp.between(20, 24)])
    pairs = adopt_dataset(folder, tmp_path / "adopted").load("pairs", "train")
    before = open_dataset(FIXTURES / "youtube-vln").load("pairs", "train")
    assert any(times[0] < 20 < 24 < times[-1] for times in before["key_timestamps"])
    assert not any(times[0] < 20 < 24 < times[-1] for times in pairs["key_timestamps"])


def test_a_video_that_is_deleted_from_the_frames_leaves_the_pairs_too(edit, tmp_path):
    folder = edit("youtube-vln", "frames", lambda rows: rows[rows.video_id != "house_0"])
    with pytest.raises(LilymixError, match="data/frames/train-00000"):
        TourDataset(folder)
    adopted = adopt_dataset(folder, tmp_path / "adopted")
    assert set(adopted.load("pairs", "train")["video_id"]) == {"house_1"} and adopted.metadata["totals"]["videos"] == 1
    old, new = (TourDataset(source) for source in (FIXTURES / "youtube-vln", adopted.path))
    np.testing.assert_array_equal(new.tour("house_1").features, old.tour("house_1").features)
    assert new.tour("house_1").visits == old.tour("house_1").visits


def test_edited_instructions_are_kept(edit, tmp_path):
    name = "youtube-vln-with-hashes"
    tours = adopt_dataset(edit(name, "pairs", lambda rows: rows.assign(instruction="Go.")), tmp_path / "a")
    assert set(tours.load("pairs", "train")["instruction"]) == {"Go."}
    original = open_dataset(FIXTURES / name).load("frames", "train")
    assert tours.load("frames", "train").select_columns(original.column_names).to_list() == original.to_list()
    adopt_dataset(edit("r2r", "default", lambda rows: rows[:2].assign(instruction="Go.")), tmp_path / "b")
    assert [episode.instruction for episode in load_split(tmp_path / "b", "r2r", "train")] == ["Go.", "Go."]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.drop(columns="task"), "lost the column task"),
        (lambda rows: rows.assign(action=[action[:2] for action in rows.action]), "another type or width"),
        (lambda rows: rows.assign(action=[action * np.nan for action in rows.action]), "NaN"),
        (lambda rows: rows.sort_values("frame_index"), "are apart. Sort the rows by episode_index"),
        (lambda rows: pd.concat([rows[:1], rows]), "frame_index 0 more than once"),
    ],
)
def test_an_edit_that_breaks_the_format_is_named(edit, tmp_path, change, cause):
    with pytest.raises(LilymixError, match=cause):
        adopt_dataset(edit("robots", "careful", change), tmp_path / "adopted")
    assert not (tmp_path / "adopted").exists()


def test_a_damaged_shard_cannot_be_adopted(edit, tmp_path):
    (shard,) = open_unchecked(edit("r2r", "default", lambda rows: rows)).files("default", "train")
    shard.write_bytes(shard.read_bytes()[:-50])
    with pytest.raises(LilymixError, match=f"{shard.name} is damaged"):
        adopt_dataset(tmp_path / "r2r", tmp_path / "adopted")
