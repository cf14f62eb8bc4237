"""What other labs' files do, beyond what their formats prescribe."""

import json

import datasets
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lilymix.errors import LilymixError
from lilymix.robots.inspection import inspect_robots
from lilymix.robots.settings import RobotsSettings
from tests.support.robot_formats import assert_same_steps, build, plan, stored_episodes, write_robomimic
from tests.support.robots import edit_info, image_file, make_episodes, vectors, write_lerobot

SHEET = [{"action": [[1, 2], [4, 5.5]], "state": [[3], [6]]}, {"action": [[7, 8]], "state": [[9]]}]


def write_steps(path, lengths, seed=0, **columns):
    """Each of `columns` is a function of the episode's number and the step."""
    rows = [
        {"action": action.tolist()} | {name: value(number, step) for name, value in columns.items()}
        for number, episode in enumerate(make_episodes(lengths, seed=seed))
        for step, action in enumerate(episode["action"])
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def lengths(source):
    return sorted(steps for episodes in plan(source).episodes.values() for steps in episodes.steps)


@pytest.mark.parametrize(
    "text",
    [
        "episode, action_x, action_y, state_x\n0, 1, 2, 3\n0, 4, 5.5, 6\n  \n1, 7, 8, 9\n",
        "episode ,action_x ,action_y ,state_x \na ,1 ,2 ,3 \na,4 ,5.5 ,6 \nb ,7 ,8 ,9 \n",
        "episode,action_x,action_y,state_x\r\n0,1,2,3,\r\n0,4,5.5,6,\r\n1,7,8,9,\r\n,,,\r\n",
        "action_x, action_y, state_x, done\n1, 2, 3, False\n4, 5.5, 6, True\n7, 8, 9, True\n",
        "episode,action0,action1,action_timestamp,state0\n0,1,2,17,3\n0,4,5.5,18,6\n1,7,8,19,9\n",
        'episode,action,state\n0,"[1, 2]",[3]\n0,"[4.0, 5.5]",[6]\n1,"(7, 8)",[9]\n',
        'episode,action,state\n0,[1. 2.],3\n0,"[ 4.0e+00\n  5.5e+00]",6\n1,[7. 8.],9\n',
        'episode,action,state\n0,"[np.float32(1), np.float32(2)]",3\n0,"tensor([4, 5.5])",6\n1,"array([7, 8])",9\n',
        "episode;action_x;action_y;state_x\n0;1;2;3\n0;4;5.5;6\n1;7;8;9\n",
        "episode\taction_x\taction_y\tstate_x\n0\t1\t2\t3\n0\t4\t5.5\t6\n1\t7\t8\t9\n",
        "episode,action_x,action_y,state_x\n1.1,1,2,3\n1.1,4,5.5,6\n1.10,7,8,9\n",
        "episode,action_x,action_y,state_x\n0,1,2,3\n0.0,4,5.5,6\n1.0,7,8,9\n",
    ],
)
def test_spreadsheets_as_people_save_them(tmp_path, text):
    (tmp_path / "log [1].csv").write_bytes(text.encode())
    dataset = build(tmp_path / "log [1].csv", tmp_path / "out")
    assert_same_steps(dataset, SHEET)
    assert list(stored_episodes(dataset)) == [0, 1]


@pytest.mark.parametrize("cell", ["[1. 2. ... 8. 9.]", "[[1 2] [3 4]]", "[1 2"])
def test_a_list_that_was_cut_short_or_is_nested_is_named(tmp_path, cell):
    (tmp_path / "log.csv").write_text(f"episode,action,state\n0,1,{cell}\n")
    with pytest.raises(LilymixError, match=r"log\.csv.*'state' holds .* not a whole, flat list"):
        plan(tmp_path / "log.csv")


@pytest.mark.parametrize("cell", ["1,200.5", "0,5", "1 200", "1.200,5", "−1.5", "1.5-"])
def test_a_number_in_a_local_style_does_not_drop_a_dimension(tmp_path, cell):
    (tmp_path / "log.csv").write_text(f"episode;action;state_x;state_y\n0;1;2;{cell}\n")
    with pytest.raises(LilymixError, match=f"'state_y' holds '{cell}'. Write numbers as in"):
        plan(tmp_path / "log.csv")


def test_labels_that_are_equal_as_numbers_stay_apart(tmp_path):
    rows = "".join(f"{number},{label},{number}\n" for number, label in enumerate(["1.1", "1.10", "01", "1"]))
    (tmp_path / "log.csv").write_text(f"episode,operator,action\n{rows}")
    dataset = build(tmp_path / "log.csv", tmp_path / "out", split_by=["operator"])
    assert set(dataset.domains) == {"1.1", "1.10", "01", "1"}


def test_a_column_of_whole_numbers_may_turn_fractional_late(tmp_path):
    rows = "".join(f"{row // 6000},{row},0\n" for row in range(11_999))
    (tmp_path / "log.csv").write_text(f"episode,action_x,action_y\n{rows}1,0,0.5\n")
    assert plan(tmp_path / "log.csv", validation_fraction=0).action_statistics.maximum.tolist() == [11_998, 0.5]


def test_a_word_among_numbers_does_not_drop_an_action_dimension(tmp_path):
    (tmp_path / "log.csv").write_text("episode,action_x,action_y\n0,1,2\n0,4,5\n7,7,#VALUE!\n")
    with pytest.raises(LilymixError, match=r"log\.csv.*'action_y' of episode 7 is NaN at step 0"):
        plan(tmp_path / "log.csv")


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_json_saved_on_windows(tmp_path, suffix):
    rows = [
        json.dumps({"episode": number, "action": action, "state": state})
        for number, episode in enumerate(SHEET)
        for action, state in zip(episode["action"], episode["state"], strict=True)
    ]
    text = " \r\n\r\n".join(rows) if suffix == "jsonl" else "[" + ",\r\n".join(rows) + "]"
    (tmp_path / f"log.{suffix}").write_bytes(text.encode("utf-8-sig"))
    assert_same_steps(build(tmp_path / f"log.{suffix}", tmp_path / "out"), SHEET)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "episode,action\n0,1\n".encode("utf-16")),
        ("a.csv", b"episode,action\n"),
        ("a.csv", b"\n\n"),
        ("a.csv", b"episode,action\n0,1,2\n0,3,4\n"),
        ("a.jsonl", b'{"episode": 0, "action": [1]}\n{"episode": 0, "act'),
        ("a.json", b"[1, 2]"),
        ("a.json", b'[{"action": 1}, {"action": "x"}]'),
    ],
)
def test_unreadable_text_tables_are_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LilymixError, match=name):
        plan(tmp_path / name)


def test_files_that_name_no_split_are_training_beside_one_that_does(tmp_path):
    for seed, name in enumerate(["monday", "tuesday", "test"]):
        write_steps(tmp_path / f"lab/{name}.parquet", [4 + seed], seed, episode=lambda n, _, seed=seed: seed)
    (tmp_path / "lab/notes.csv").write_text("who,when\n")
    for number in range(5):
        Image.new("RGB", (8, 8)).save(tmp_path / f"lab/setup{number}.png")
    for _ in range(2):  # the second run finds the first one's output in the source
        domain = build(tmp_path / "lab", tmp_path / "lab/out").domains["lab"]
        assert (domain.episodes["train"].steps, domain.episodes["validation"].steps) == ((4, 5), (6,))
        assert "test.parquet" in domain.findings[0] and "notes.csv" in domain.findings[1]


def test_sessions_joined_in_one_file_stay_apart(tmp_path):
    path = write_steps(
        tmp_path / "a.parquet", [4, 5, 6, 7, 8], episode=lambda n, _: [0, 1, 0, 1, 1][n], step=lambda _, s: s
    )
    assert lengths(path) == [4, 5, 6, 7, 8]


def test_shuffled_rows_of_episodes_that_share_an_id_are_refused(tmp_path):
    path = write_steps(tmp_path / "a.parquet", [9, 9], episode=lambda n, _: 0, step=lambda _, s: s)
    pq.write_table(pq.read_table(path).take(np.random.default_rng(0).permutation(18)), path)
    with pytest.raises(LilymixError, match=r"a\.parquet.*episode 0.*'step'"):
        plan(path)


def test_sessions_under_a_wall_clock_stay_apart(tmp_path):
    for day in range(2):
        columns = {"episode": lambda n, _: n, "timestamp": lambda n, s, day=day: 86_400.0 * day + 60 * n + s / 10}
        write_steps(tmp_path / f"lab/day{day}.parquet", [4 + day, 6 + day], day, **columns)
    assert lengths(tmp_path / "lab") == [4, 5, 6, 7]


def test_flags_that_are_never_set_or_that_miss_timeouts(tmp_path):
    never = {"is_last": lambda n, s: False}
    ends = {"done": lambda n, s: (n, s) == (0, 3), "truncated": lambda n, s: (n, s) == (1, 4)}
    assert lengths(write_steps(tmp_path / "a.parquet", [4, 5, 6], **never, **ends)) == [4, 5, 6]
    with pytest.raises(LilymixError, match="--episode"):
        plan(write_steps(tmp_path / "b.parquet", [4, 5], **never))


def test_an_episode_in_each_row_keeps_its_frames_and_texts(tmp_path):
    episodes = make_episodes([4, 3], cameras=["top"])
    rows = [
        {
            "actions": e["action"].tolist(),
            "state": e["state"].tolist(),
            "top": [Image.fromarray(frame) for frame in e["images"]["top"]],
            "instruction": [f"step {step}" for step in range(len(e["action"]))],
        }
        for e in episodes
    ]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "lab.parquet")
    dataset = build(tmp_path / "lab.parquet", tmp_path / "out")
    assert_same_steps(dataset, episodes)
    assert stored_episodes(dataset)[1]["task"] == ["step 0", "step 1", "step 2"]


def test_long_numbers_stay_distinct_domains_and_missing_ones_go_to_other(tmp_path):
    columns = {"episode": lambda n, _: n, "robot": lambda n, _: [20240001.0, 20240002.0, None][n]}
    domains = inspect_robots(
        write_steps(tmp_path / "a.parquet", [3, 4, 5], **columns), RobotsSettings(split_by=["robot"])
    )
    assert {d.name: d.size() for d in domains} == {"robot_20240001": 3, "robot_20240002": 4, "other": 5}


def test_a_clock_that_jitters_backwards_does_not_cut_an_episode(tmp_path):
    columns = {"episode": lambda n, _: n, "timestamp": lambda _, s: 0.45 if s == 6 else s / 10}
    assert lengths(write_steps(tmp_path / "a.parquet", [12, 13], **columns)) == [12, 13]


def test_each_step_may_hold_a_chunk_of_actions(tmp_path):
    chunks = np.arange(7 * 2 * 3.0).reshape(7, 2, 3).tolist()
    pq.write_table(pa.table({"action": chunks, "is_first": [s in (0, 3) for s in range(7)]}), tmp_path / "a.parquet")
    assert lengths(tmp_path / "a.parquet") == [3, 4]


def test_an_episode_goes_on_in_a_file_whose_numbers_have_another_type(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/0.csv").write_text("episode,action_x,action_y,state_x\n0,1,2,3\n")
    (tmp_path / "lab/1.csv").write_text("episode,action_x,action_y,state_x\n0,4,5.5,6\n1,7,8,9\n")
    assert_same_steps(build(tmp_path / "lab", tmp_path / "out"), SHEET)


@pytest.mark.parametrize("emptied", [0, 1])
def test_a_file_of_emptied_image_bytes_is_a_partly_missing_camera(tmp_path, emptied):
    for number in range(2):
        data = b"" if number == emptied else image_file(np.full((8, 8, 3), 99, np.uint8))
        columns = {"episode": lambda *_, number=number: number, "top": lambda *_, data=data: data}
        write_steps(tmp_path / f"lab/{number}.parquet", [4], number, **columns)
    with pytest.raises(LilymixError, match=r"'top' is missing frames or files in 1 of 2 .*--no_images"):
        plan(tmp_path / "lab")


def test_a_sources_readme_need_not_be_utf8(tmp_path):
    root = write_lerobot(tmp_path / "source", make_episodes([4, 5]))
    (root / "README.md").write_bytes("Aufnahmen für den Greifer".encode("cp1252"))
    assert lengths(root) == [4, 5]


def test_lerobot_strays_do_not_outvote_the_one_file_of_data(tmp_path):
    episodes = make_episodes([9, 8, 7])
    root = write_lerobot(tmp_path / "source", episodes, "v3.0")
    for number in (1, 2):
        stray = pa.table({"action": vectors(np.ones((2, 9))), "episode_index": [70 + number] * 2})
        pq.write_table(stray, root / f"data/chunk-000/file-00{number}.parquet")
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_lerobot_episodes_without_an_extra_observation_are_kept(tmp_path):
    episodes = make_episodes([4, 5, 6])
    root = write_lerobot(tmp_path / "source", episodes)
    for path in sorted(root.glob("data/*/*"))[1:]:
        table = pq.read_table(path)
        pq.write_table(table.append_column("observation.state.force", vectors(np.ones((len(table), 6)))), path)
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_a_null_first_action_names_its_episode_and_skips_no_file(tmp_path):
    root = write_lerobot(tmp_path / "source", make_episodes([4, 5, 6, 7]), "v3.0", per_file={"data": 2})
    path = root / "data/chunk-000/file-001.parquet"
    table = pq.read_table(path)
    pq.write_table(table.set_column(0, "action", pa.array([None, *table["action"].to_pylist()[1:]])), path)
    with pytest.raises(LilymixError, match="episode 2: 'action' is missing at some steps"):
        plan(root)


def test_a_lerobot_split_that_repeats_training_is_reported_and_not_used(tmp_path):
    root = write_lerobot(tmp_path / "source", make_episodes([4] * 10))
    edit_info(root, splits={"train": "0:10", "val": "0:9"})
    domain = plan(root)
    assert (len(domain.episodes["train"]), len(domain.episodes["validation"])) == (9, 1)
    assert "repeats training episodes" in domain.findings[0]


def test_an_instruction_column_serves_where_lerobot_lists_no_task(tmp_path):
    episodes = [e | {"columns": {"language_instruction": "wave"}} for e in make_episodes([3, 4], task="")]
    dataset = build(write_lerobot(tmp_path / "source", episodes), tmp_path / "out")
    assert stored_episodes(dataset)[0]["task"] == ["wave"] * 3


def test_an_hdf5_instruction_is_preferred_to_the_environments_name(tmp_path):
    episodes = make_episodes([3, 4])
    for episode, text in zip(episodes, ["lift it", "drop it"], strict=True):
        episode["extra"] = {"language_instruction": text}
    path = write_robomimic(tmp_path / "a.hdf5", episodes, attributes={"env_args": '{"env_name": "Lift"}'})
    assert [rows["task"][-1] for rows in stored_episodes(build(path, tmp_path / "out")).values()] == [
        "lift it",
        "drop it",
    ]


def test_hdf5_observations_of_another_length_are_reported(tmp_path):
    episodes = make_episodes([6, 8], cameras=["top"])
    for episode in episodes:
        episode["images"]["top"] = episode["images"]["top"][:-1]
        episode["extra"] = {"obs/force": np.ones((50, 6))}
    (finding,) = plan(write_robomimic(tmp_path / "a.hdf5", episodes)).findings
    assert "obs/force, obs/top" in finding


@pytest.mark.parametrize(("key", "option"), [("joint_action", None), ("arm/cmd", ["cmd"]), ("arm/cmd", ["arm.cmd"])])
def test_one_hdf5_episode_with_a_renamed_action_and_numbered_cameras(tmp_path, key, option):
    (episode,) = make_episodes([5], cameras=["camera0_rgb"])
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file[key], file["qpos"] = episode["action"], episode["state"]
        file["camera0/rgb"] = episode["images"]["camera0_rgb"]
    assert_same_steps(build(tmp_path / "a.hdf5", tmp_path / "out", action=option), [episode])


def test_an_hdf5_compression_plugin_is_not_called_damage(tmp_path):
    path = write_robomimic(tmp_path / "a.hdf5", make_episodes([4]))
    with h5py.File(path, "a") as file:
        options = {"chunks": (4, 3), "compression": 32001, "allow_unknown_filter": True}
        file.create_dataset("data/demo_0/obs/force", (4, 3), "f4", **options).id.write_direct_chunk((0, 0), b"packed")
    with pytest.raises(LilymixError, match=r"a\.hdf5.*compression plugin"):
        plan(path)
