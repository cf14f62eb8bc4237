import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.robots.readers.files import fill_template
from lilymix.robots.readers.lerobot.metadata import dimension_names
from tests.support.robot_formats import assert_same_steps, build, plan, stored_episodes
from tests.support.robots import edit_info, make_episodes, vectors, write_lerobot

LENGTHS = [9, 17, 1, 12, 23, 8]


def episode_file(root, number):
    return root / f"data/chunk-000/episode_{number:06d}.parquet"


def rewrite(path, change):
    pq.write_table(change(pq.read_table(path)), path)


def test_actions_states_and_tasks_are_the_sources(tmp_path):
    episodes = make_episodes(LENGTHS)
    episodes[3]["task"] = "öffne die Tür"
    for version in ("v2.0", "v3.0"):
        dataset = build(write_lerobot(tmp_path / version, episodes, version), tmp_path / f"{version}-out")
        assert_same_steps(dataset, episodes)
        assert [rows["task"][-1] for rows in stored_episodes(dataset).values()] == [e["task"] for e in episodes]
        assert next(iter(dataset.domains.values())).findings == ()


def test_renamed_keys_dropped_columns_and_doubles(tmp_path):
    episodes = make_episodes(LENGTHS)
    root = write_lerobot(tmp_path / "source", episodes)
    for number, episode in enumerate(episodes):
        dtype = np.float64 if number % 2 else np.float32
        columns = {"actions": episode["action"].astype(dtype).tolist(), "state": vectors(episode["state"])}
        pq.write_table(pa.table(columns), episode_file(root, number))
    dataset = build(root, tmp_path / "out")
    assert_same_steps(dataset, episodes)
    assert stored_episodes(dataset)[4]["task"][0] == "pick up the cube"


def test_stale_metadata_is_reported_and_the_files_win(tmp_path):
    root = write_lerobot(tmp_path / "source", make_episodes(LENGTHS))
    episode_file(root, 1).unlink()
    rewrite(episode_file(root, 4), lambda table: table.slice(0, 20))
    features = json.loads((root / "meta/info.json").read_text())["features"]
    features["action"]["shape"] = [7]
    edit_info(root, features=features, codebase_version="v3.0")
    domain = plan(root)
    assert domain.size() + domain.size("validation") == 9 + 1 + 12 + 20 + 8
    assert sorted(domain.episodes["train"].source + domain.episodes["validation"].source) == [0, 2, 3, 4, 5]
    for text in ("total_episodes as 6; the files have 5", "no data: 1.", "for episodes 4.", "'action' 7 numbers"):
        assert text in " ".join(domain.findings)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_stray_files_are_skipped_and_named(tmp_path, version):
    episodes = make_episodes(LENGTHS)
    root = write_lerobot(tmp_path / "source", episodes, version)
    first = min((root / "data/chunk-000").iterdir())
    pq.write_table(pa.table({"note": ["x"] * 500}), first.with_name("annotations.parquet"))
    other_robot = pa.table({"action": vectors(np.ones((300, 9))), "episode_index": [77] * 300})
    pq.write_table(other_robot, first.with_name("episode_000077.parquet"))
    shutil.copy(first, first.with_stem(f"{first.stem} (copy)"))
    first.with_name(f"._{first.name}").write_bytes(b"\0\5\26\7")
    dataset = build(root, tmp_path / "out")
    assert_same_steps(dataset, episodes)
    findings = " ".join(dataset.domains["source"].findings)
    assert all(name in findings for name in ("annotations.parquet", "episode_000077.parquet", "(copy)"))


def test_an_episode_that_continues_in_the_next_file_is_joined(tmp_path, monkeypatch):
    monkeypatch.setattr("lilymix.robots.readers.tables.files._BLOCK_BYTES", 1)
    episodes = make_episodes(LENGTHS, cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes, "v3.0")
    path = root / "data/chunk-000/file-000.parquet"
    table = pq.read_table(path)
    pq.write_table(table.slice(0, 15), path, row_group_size=4)
    pq.write_table(table.slice(15), path.with_name("file-001.parquet"), row_group_size=4)
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_v3_without_an_episode_column_is_cut_by_the_listed_lengths(tmp_path):
    episodes = make_episodes(LENGTHS)
    root = write_lerobot(tmp_path / "source", episodes, "v3.0", per_file={"data": 4})
    for path in (root / "data/chunk-000").iterdir():
        rewrite(path, lambda table: table.drop_columns(["episode_index", "index", "task_index"]))
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_renamed_episode_files_keep_their_own_videos(tmp_path):
    episodes = make_episodes(LENGTHS[:3], cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes)
    for number in range(3):
        rewrite(episode_file(root, number), lambda t: t.set_column(4, "episode_index", [[0] * len(t)]))
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_its_own_validation_split_is_kept(tmp_path):
    root = write_lerobot(tmp_path / "source", make_episodes(LENGTHS))
    edit_info(root, splits={"train": "0:4", "val": "4:6"})
    assert plan(root).episodes["validation"].source == (4, 5)


def test_metadata_saved_on_windows_reads_the_same(tmp_path):
    episodes = make_episodes(LENGTHS)
    root = write_lerobot(tmp_path / "source", episodes)
    for path in (root / "meta").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    dataset = build(root, tmp_path / "out")
    assert dataset.domains["source"].findings == ()
    assert stored_episodes(dataset)[0]["task"][0] == "pick up the cube"


@pytest.mark.parametrize("key", ["video_path", "data_path"])
@pytest.mark.parametrize("template", ["../other/{video_key}.mp4", "/srv/{episode_index}.mp4", r"..\other\x.mp4"])
def test_a_template_cannot_leave_the_dataset(tmp_path, key, template):
    root = write_lerobot(tmp_path / "source", make_episodes([3, 4]))
    edit_info(root, **{key: template})
    with pytest.raises(LilymixError, match="outside"):
        plan(root)


def test_a_camera_key_cannot_leave_the_dataset(tmp_path):
    root = write_lerobot(tmp_path / "source", make_episodes([3, 4]))
    edit_info(root, features={"../../../other": {"dtype": "video"}})
    with pytest.raises(LilymixError, match="outside"):
        plan(root)


def test_an_image_path_is_read_inside_the_dataset_only(tmp_path):
    episodes = make_episodes([3], cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes, videos=False)
    table, key = pq.read_table(episode_file(root, 0)), "observation.images.top"
    for step, cell in enumerate(table[key].to_pylist()):
        for folder in (root, tmp_path):
            (folder / f"{step}.png").write_bytes(cell["bytes"])

    def point_at(prefix):
        cells = pa.array([{"bytes": None, "path": f"{prefix}{step}.png"} for step in range(3)], table[key].type)
        pq.write_table(table.drop_columns(key).append_column(key, cells), episode_file(root, 0))

    point_at("")
    assert_same_steps(build(root, tmp_path / "out"), episodes)
    for prefix in ("../", f"{tmp_path}/"):
        point_at(prefix)
        with pytest.raises(LilymixError, match="outside"):
            plan(root)


@given(st.integers(0, 10**7), st.integers(1, 12), st.text())
def test_templates_fill_as_format_would(number, width, key):
    template = f"videos/{{video_key}}/episode_{{episode_index:0{width}d}}.mp4"
    values = {"video_key": key, "episode_index": number}
    assert fill_template(template, values) == template.format(**values)


def test_a_template_reaches_no_attribute_and_no_great_width():
    for template in ("{episode_index.__class__}", "{episode_index:0999999999d}", "{unknown}"):
        assert fill_template(template, {"episode_index": 1}) == template


@pytest.mark.parametrize("names", [["a", "b"], [["a", "b"]], {"motors": ["a", "b"]}, {"b": 1, "a": 0}])
def test_every_spelling_of_names(names):
    assert dimension_names(names) == ["a", "b"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.just("0:1"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["action", "val", "dtype", "shape", "names", "x"]), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def small_source(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("fuzz") / "source", make_episodes([4, 5]))


@given(st.dictionaries(st.sampled_from(["fps", "features", "splits", "video_path", "total_frames"]), JSON))
def test_no_info_json_changes_the_steps(small_source, info):
    (small_source / "meta/info.json").write_text(json.dumps(info))
    try:
        domain = plan(small_source)
    except LilymixError as error:
        assert "outside" in str(error)
    else:
        assert (domain.size() + domain.size("validation"), domain.action_width) == (9, 3)


def test_a_very_wide_action_is_refused(tmp_path, monkeypatch):
    root = write_lerobot(tmp_path / "source", make_episodes([2], action_width=1025))
    with pytest.raises(LilymixError, match="width of the action is 1,025, over the limit of 1,024"):
        plan(root)
    monkeypatch.setattr("lilymix.robots.readers.tables.files.MAX_CELL_BYTES", 4000)
    with pytest.raises(LilymixError, match=r"one row of 'action.*over the limit"):
        plan(root)


def test_the_widest_action_builds(tmp_path):
    episodes = make_episodes([30, 30], action_width=1024, state_width=1024)
    assert_same_steps(build(write_lerobot(tmp_path / "source", episodes), tmp_path / "out"), episodes)
