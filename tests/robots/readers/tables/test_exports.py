"""Tables as pandas, NumPy and databases export them."""

import gzip
from decimal import Decimal

import datasets
import numpy as np
import pandas as pd
import pytest

from lilymix.errors import LilymixError
from tests.support.robot_formats import build, plan, stored_episodes

STEPS = np.tile(np.arange(4), 3)
TABLE = pd.DataFrame(
    {
        "episode": np.repeat(np.arange(3), 4),
        "action_x": np.arange(12) / 4,
        "action_y": -np.arange(12) / 8,
        "joint_0": [0.0, -0.0, 0.5] * 4,
        "gripper": np.arange(12) / 16,
    }
)
CLOCK = pd.Timestamp("2026-01-01") + pd.to_timedelta(STEPS * 500, "ms")


def each_in_a_file(table, folder, suffixes=(".csv",) * 3):
    folder.mkdir()
    for number, suffix in enumerate(suffixes):
        table[4 * number : 4 * number + 4].to_csv(folder / f"{number}{suffix}", index=False)


def changed(how, *columns):
    return TABLE.assign(**{name: [how(value) for value in TABLE[name].to_numpy()] for name in columns})


EXPORTS = {
    "savetxt.csv": lambda path: np.savetxt(path, TABLE, delimiter=",", header=",".join(TABLE), comments=""),
    "with-index.csv": TABLE.to_csv,
    "tabs.TSV": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "scalars.csv": lambda path: changed(repr, "action_y", "gripper").to_csv(path, index=False),
    "tensors.csv": lambda path: changed("tensor({}, device='cuda:0')".format, "action_y").to_csv(path, index=False),
    "decimals.parquet": lambda path: changed(Decimal, "action_y", "gripper").to_parquet(path),
    "quoted.jsonl": lambda path: changed(str, "action_y", "gripper").to_json(path, orient="records", lines=True),
    "dates.parquet": lambda path: TABLE.assign(timestamp=CLOCK)[::-1].to_parquet(path, index=False),
    "dates.csv": lambda path: TABLE.assign(timestamp=CLOCK)[::-1].to_csv(path, index=False),
    "dates.json": lambda path: TABLE.assign(timestamp=CLOCK)[::-1].to_json(path, orient="records", date_format="iso"),
    "partitioned": lambda path: TABLE.to_parquet(path, partition_cols=["episode"], index=False),
    "capitals": lambda path: each_in_a_file(TABLE, path, (".csv", ".CSV", ".Csv")),
    "no-episode": lambda path: each_in_a_file(TABLE.drop(columns="episode").assign(step=STEPS), path),
    "always-episode-0": lambda path: each_in_a_file(TABLE.assign(episode=0), path),
    "seldom-done": lambda path: each_in_a_file(TABLE.drop(columns="episode").assign(done=np.arange(12) == 7), path),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_every_number_in_its_place(tmp_path, name):
    EXPORTS[name](tmp_path / name)
    episodes = stored_episodes(build(tmp_path / name, tmp_path / "out"))
    assert sorted(episodes) == [0, 1, 2]
    for number, rows in TABLE.groupby("episode"):
        assert episodes[number]["action"] == rows[["action_x", "action_y"]].to_numpy().tolist()
        assert episodes[number]["state"] == rows[["joint_0", "gripper"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (TABLE.assign(action_gripper=["open", "close"] * 6), {}, "'action_gripper' seems to be part of the action"),
        (TABLE.assign(joint_0=["#VALUE!", *range(11)]), {}, "'joint_0' of episode 0 is NaN"),
        (TABLE.assign(action_x=1, action_y=2), {"sep": ";", "decimal": ","}, "'joint_0' holds '0,0'"),
    ],
    ids=range(3),
)
def test_a_column_that_cannot_be_read_as_numbers_is_named(tmp_path, table, options, cause):
    table.to_csv(tmp_path / "log.csv", index=False, **options)
    with pytest.raises(LilymixError, match=cause):
        plan(tmp_path / "log.csv")


def test_what_is_left_out_is_reported(tmp_path):
    each_in_a_file(TABLE.assign(gripper="open", timestamp="noon"), tmp_path / "log")
    (tmp_path / "log/3.csv.gz").write_bytes(gzip.compress(TABLE.to_csv().encode()))
    findings = " ".join(plan(tmp_path / "log").findings)
    assert "3.csv.gz" in findings and "hold text: gripper" in findings and "rows keep the file's order" in findings


def test_partitions_give_the_split_and_the_task(tmp_path):
    table = TABLE.assign(split=np.repeat(["test", "train", "train"], 4), task=np.repeat(["a/b c", "None", "None"], 4))
    table.to_parquet(tmp_path / "log", partition_cols=["split", "task"], index=False)
    table.drop(columns="split").to_csv(tmp_path / "log.csv", index=False)
    parts, sheet = (build(tmp_path / name, tmp_path / f"{name}-out") for name in ("log", "log.csv"))
    assert parts.domains["log"].episodes["validation"].source == (0,)
    for dataset in (parts, sheet):
        assert [stored_episodes(dataset)[number]["task"][0] for number in range(3)] == ["a/b c", "None", "None"]


def with_classes(table, column):
    return datasets.Dataset.from_pandas(table).class_encode_column(column)


def split_again(table):
    return datasets.Dataset.from_pandas(table).train_test_split(4, shuffle=False)


LAST_HELD_OUT = TABLE.assign(split=np.repeat(["train", "train", "test"], 4))
SPLIT_COLUMNS = {
    "plain.csv": LAST_HELD_OUT.to_csv,
    "typed.csv": TABLE.assign(Split=np.repeat(["Train", "training ", "Validation "], 4)).to_csv,
    "first-row-only.csv": LAST_HELD_OUT.assign(split=LAST_HELD_OUT.split.where(STEPS == 0)).to_csv,
    "held-out-only.csv": TABLE.assign(subset=np.repeat(["", "", "val_unseen"], 4)).to_csv,
    "counts-afresh.csv": LAST_HELD_OUT.assign(episode=np.repeat([0, 1, 0], 4)).to_csv,
    "category.parquet": LAST_HELD_OUT.astype({"split": "category"}).to_parquet,
    "shuffled.parquet": lambda path: LAST_HELD_OUT.assign(step=STEPS).sample(12, random_state=0).to_parquet(path),
    "row-groups.parquet": lambda path: LAST_HELD_OUT.to_parquet(path, row_group_size=5),
    "rows.jsonl": lambda path: LAST_HELD_OUT.to_json(path, orient="records", lines=True),
    "holdout.csv": LAST_HELD_OUT.replace("test", "hold-out").to_csv,
    "beside-a-subset.csv": LAST_HELD_OUT.rename(columns={"split": "partition"}).assign(subset="kitchen").to_csv,
    "nested.parquet": TABLE.assign(meta=[{"split": split} for split in LAST_HELD_OUT.split]).to_parquet,
    "pick_test": lambda path: (path.mkdir(), LAST_HELD_OUT.to_csv(path / "pick_test.csv")),
    "classes.parquet": lambda path: with_classes(LAST_HELD_OUT, "split").to_parquet(str(path)),
    "classes": lambda path: with_classes(LAST_HELD_OUT, "split").save_to_disk(path),
    "stale": lambda path: split_again(TABLE.assign(split="train")).save_to_disk(path),
    "files": lambda path: each_in_a_file(LAST_HELD_OUT, path),
}


@pytest.mark.parametrize("name", SPLIT_COLUMNS)
def test_a_split_column_decides_what_is_held_out(tmp_path, name):
    SPLIT_COLUMNS[name](tmp_path / name)
    # With nothing to draw, only the source's own split can hold an episode out.
    build(tmp_path / name, tmp_path / "out", validation_fraction=0)
    actions = {split: rows["action"][:] for split, rows in datasets.load_dataset(str(tmp_path / "out")).items()}
    true = TABLE[["action_x", "action_y"]].to_numpy().tolist()
    assert actions == {"train": true[:8], "validation": true[8:]}


def test_a_task_stored_as_a_class_keeps_its_text(tmp_path):
    with_classes(TABLE.assign(task=np.repeat(["push", "lift", "push"], 4)), "task").save_to_disk(tmp_path / "log")
    episodes = stored_episodes(build(tmp_path / "log", tmp_path / "out"))
    assert [episodes[number]["task"][0] for number in range(3)] == ["push", "lift", "push"]


@pytest.mark.parametrize(
    ("column", "values", "finding"),
    [("set", ["cups", "test tubes", "dev"], ""), ("subset", [1, 2, 3], ""), ("split", [0, 0, 1], "nothing out: 0, 1.")],
)
def test_a_column_that_names_no_splits_holds_nothing_out(tmp_path, column, values, finding):
    TABLE.assign(**{column: np.repeat(values, 4)}).to_csv(tmp_path / "log.csv")
    domain = plan(tmp_path / "log.csv", validation_fraction=0)
    assert domain.episodes["train"].steps == (4, 4, 4)
    said = [text for text in domain.findings if "split" in text]
    assert len(said) == bool(finding) and finding in "".join(said)


def test_a_domain_that_its_source_holds_out_whole_is_reported(tmp_path):
    LAST_HELD_OUT.to_csv(tmp_path / "log.csv")
    dataset = build(tmp_path / "log.csv", tmp_path / "out", split_by=["split"])
    assert "holds out every episode of test" in " ".join(dataset.domains["test"].findings)


def test_a_split_column_that_cuts_through_an_episode_is_refused(tmp_path):
    TABLE.assign(split=["train"] * 10 + ["test"] * 2).to_csv(tmp_path / "log.csv")
    with pytest.raises(LilymixError, match="episode 2 has both training and held-out rows"):
        plan(tmp_path / "log.csv")


def test_files_with_no_sign_of_episodes_are_episodes_only_on_request(tmp_path):
    each_in_a_file(TABLE.drop(columns="episode"), tmp_path / "log")
    with pytest.raises(LilymixError, match="--episode file"):
        plan(tmp_path / "log")
    assert plan(tmp_path / "log", episode=["file"], validation_fraction=0).episodes["train"].steps == (4, 4, 4)


def test_json_by_columns_names_the_way_out(tmp_path):
    TABLE.to_json(tmp_path / "log.json")
    with pytest.raises(LilymixError, match="orient='records'"):
        plan(tmp_path / "log.json")
