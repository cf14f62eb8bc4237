"""What goes into the LeRobot writer comes out."""

import json
import tempfile
from pathlib import Path

import av
import datasets
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lilymix import LilymixError, open_sources
from lilymix.robots.writer import rows, v30
from tests.support.lerobot import COUNTERS, frames_of, info_of, rewrite, rows_of
from tests.support.robot_formats import write_robomimic
from tests.support.robots import edit_info, frame_code, frame_number, make_episodes, write_lerobot

FORMATS = ("lerobot", "lerobot-v2.1")
TOP = "observation.images.top"


def tasks_of(folder):
    (source,) = open_sources(folder)
    return [episode.tasks for episode in source.read()]


def assert_same_columns(source, written):
    before, after = rows_of(source), rows_of(written)
    assert set(after.column_names) - COUNTERS == set(before.column_names) - COUNTERS
    for key in set(before.column_names) - COUNTERS:
        ours, theirs = (np.array(table[key].to_pylist()).reshape(len(table), -1) for table in (after, before))
        np.testing.assert_array_equal(ours, theirs, strict=True, err_msg=key)
    assert tasks_of(written) == tasks_of(source)
    assert after["index"].to_pylist() == list(range(len(before)))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["v20_gr1", "v21_cr5", "v21_g1", "v30_so101", "v30_rebot", "v30_pusht"])
def test_a_real_dataset_comes_out_value_for_value(shared_data, tmp_path, name, format):
    source = shared_data / f"robots/lerobot_{name}"
    layout = rewrite(source, tmp_path, format)
    assert_same_columns(source, tmp_path)
    before, after = info_of(source), info_of(tmp_path)
    assert (after["robot_type"], after["fps"]) == (before["robot_type"], before["fps"])
    for key, feature in before["features"].items():
        if feature["dtype"] == "video" and key not in after["features"]:
            assert not list(source.glob(f"videos/**/{key}/**/*.mp4")) and key in " ".join(layout.notes)
        elif key not in COUNTERS:
            assert {"names": None} | after["features"][key] == {"names": None} | feature
    assert set(layout.copied) == set(layout.videos)
    if name == "v20_gr1":
        modality = [json.loads((folder / "meta/modality.json").read_text()) for folder in (source, tmp_path)]
        assert modality[0] == modality[1]


@st.composite
def datasets_and_cuts(draw):
    lengths = draw(st.lists(st.integers(1, 20), min_size=1, max_size=3))
    episodes = make_episodes(lengths, draw(st.integers(1, 3)), cameras=["top", "wrist"])
    dtype = draw(st.sampled_from([np.float32, np.float64, np.int32]))
    ranges = {}
    for number, episode in enumerate(episodes):
        steps = len(episode["action"])
        episode["task"] = draw(st.sampled_from(["lift", "pousse, « vite »"]))
        episode["columns"] = {"observation.effort": (100 * episode["state"]).astype(dtype), "operator": f"op{number}"}
        bounds = sorted(draw(st.sets(st.integers(0, steps), min_size=2, max_size=4)))
        ranges[number] = tuple(zip(bounds[::2], bounds[1::2], strict=False))
    return episodes, draw(st.sampled_from([ranges, {n: ((0, steps),) for n, steps in enumerate(lengths)}]))


@settings(max_examples=30)
@given(datasets_and_cuts(), st.sampled_from(["v2.1", "v3.0"]), st.sampled_from(FORMATS), st.integers(1, 2))
def test_each_written_step_has_its_own_values_and_frames(drawn, version, format, repeats):
    episodes, ranges = drawn
    with tempfile.TemporaryDirectory() as name:
        source, out = write_lerobot(Path(name, "lab"), episodes, version), Path(name, "out")
        rewrite(source, out, format, ranges, repeats)
        steps = [
            (n, np.r_[tuple(slice(*span) for span in spans)]) for n, spans in ranges.items() for _ in range(repeats)
        ]
        starts = np.cumsum([0, *(len(episode["action"]) for episode in episodes)])
        before, after = rows_of(source).take(np.concatenate([starts[n] + rows for n, rows in steps])), rows_of(out)
        assert set(after.column_names) == set(before.column_names)
        for key in set(before.column_names) - COUNTERS:
            np.testing.assert_array_equal(*(np.ravel(table[key].to_pylist()) for table in (after, before)))
        assert after["observation.effort"].type == before["observation.effort"].type
        assert tasks_of(out) == [[episodes[n]["task"]] * len(rows) for n, rows in steps]
        for camera, key in enumerate((TOP, "observation.images.wrist")):
            shown = [list(map(frame_number, frames)) for frames in frames_of(out, key)]
            assert shown == [frame_code(n, camera, rows).tolist() for n, rows in steps]
        origins = pd.read_csv(out / "meta/origins.csv")
        assert origins["source_steps"].tolist() == [" ".join(f"{a}:{b}" for a, b in ranges[n]) for n, _ in steps]


@pytest.mark.parametrize(
    ("format", "ranges", "is_copied"),
    [
        ("lerobot", ((0, 20),), True),
        ("lerobot", ((9, 17),), True),
        ("lerobot", ((0, 5), (9, 20)), False),
        ("lerobot-v2.1", ((0, 20),), True),
        ("lerobot-v2.1", ((9, 17),), False),
    ],
)
def test_video_is_copied_wherever_the_cut_allows(tmp_path, format, ranges, is_copied):
    episodes = make_episodes([20, 20], cameras=["top"])
    for episode in episodes:
        episode["images"]["top"] += np.arange(48, dtype=np.uint8)[:, None] // 2
    source = write_lerobot(tmp_path / "lab", episodes)
    assert bool(rewrite(source, tmp_path / "out", format, {0: ranges, 1: ranges}).copied) == is_copied
    rows = np.r_[tuple(slice(*span) for span in ranges)]
    for before, after in zip(frames_of(source, TOP), frames_of(tmp_path / "out", TOP), strict=True):
        error = np.abs(np.stack(before)[rows].astype(int) - np.stack(after))
        assert error.max() == 0 if is_copied else error.mean() < 1.5


def test_no_frame_of_an_episode_that_is_left_out_is_written(tmp_path):
    source = write_lerobot(tmp_path / "lab", make_episodes([10, 10], cameras=["top"]), "v3.0")
    rewrite(source, tmp_path / "out", ranges={1: ((0, 10),)})
    with av.open(next((tmp_path / "out").glob("videos/*/*/*"))) as video:
        assert [frame_number(frame.to_image()) for frame in video.decode()] == frame_code(1, 0, np.arange(10)).tolist()


def test_av1_is_copied(tmp_path):
    source = write_lerobot(tmp_path / "lab", make_episodes([5], cameras=["top"]), fps=30)
    data = (Path(__file__).parents[1] / "readers/lerobot/numbered_av1.mp4").read_bytes()
    next(source.glob("videos/*/*/*")).write_bytes(data)
    assert rewrite(source, tmp_path / "out", repeats=2).copied[TOP].name == "av1"
    shown = [frame.tobytes() for frame in frames_of(source, TOP)[0][:5]]
    assert [[frame.tobytes() for frame in frames] for frames in frames_of(tmp_path / "out", TOP)] == [shown] * 2


def test_a_depth_video_is_cut_without_loss(tmp_path):
    source = write_lerobot(tmp_path / "lab", make_episodes([9], cameras=["top"]))
    depth = np.random.default_rng(0).integers(4096, size=(9, 128, 192), dtype=np.uint16)
    with av.open(next(source.glob("videos/*/*/*")), "w") as file:
        stream = file.add_stream("libx265", 10, {"x265-params": "lossless=1:keyint=1:log-level=none"})
        stream.height, stream.width, stream.pix_fmt = 128, 192, "gray12le"
        for picture in [*(av.VideoFrame.from_ndarray(each, "gray12le") for each in depth), None]:
            file.mux(stream.encode(picture))
    features = info_of(source)["features"]
    features[TOP] = {"dtype": "video", "shape": [128, 192, 1], "info": {"is_depth_map": True}}
    edit_info(source, features=features)
    rewrite(source, tmp_path / "out", ranges={0: ((1, 3), (6, 9))})
    with av.open(next((tmp_path / "out").glob("videos/*/*/*"))) as video:
        np.testing.assert_array_equal([frame.to_ndarray() for frame in video.decode()], depth[[1, 2, 6, 7, 8]])
    assert info_of(tmp_path / "out")["features"][TOP]["shape"] == [128, 192, 1]


def test_images_in_the_parquet_stay_there_and_load_dataset_opens_the_result(tmp_path):
    source = write_lerobot(tmp_path / "lab", make_episodes([4, 5], cameras=["top"]), videos=False)
    for ranges, count in ((None, 9), ({1: ((2, 5),)}, 3)):
        rewrite(source, tmp_path / "out", ranges=ranges)
        rows = datasets.load_dataset(str(tmp_path / "out"), split="train")
        assert len(rows) == count and frame_number(rows[-1][TOP]) == frame_code(1, 0, 4)
    assert rows_of(tmp_path / "out")[TOP][-1]["bytes"] == rows_of(source)[TOP][-1]["bytes"]


def test_files_roll_over_at_lerobots_sizes(tmp_path, monkeypatch):
    source = write_lerobot(tmp_path / "lab", make_episodes([8] * 6, cameras=["top"]))
    rewrite(source, tmp_path / "one")
    assert [len(list((tmp_path / "one").glob(files))) for files in ("data/*/*", "videos/*/*/*")] == [1, 1]
    for name, value in {"VIDEO_MB": 0.001, "CHUNK_FILES": 2}.items():
        monkeypatch.setattr(v30, name, value)
    monkeypatch.setattr(rows, "PART_BYTES", 100)
    rewrite(source, out := tmp_path / "many")
    assert min(len(list(out.glob(folders))) for folders in ("data/*", "videos/*/*")) > 1
    assert [frame_number(frames[3]) for frames in frames_of(out, TOP)] == [frame_code(n, 0, 3) for n in range(6)]
    for entry in pd.read_parquet(out / "meta/episodes").to_dict("records"):
        file = out / f"data/chunk-{entry['data/chunk_index']:03d}/file-{entry['data/file_index']:03d}.parquet"
        assert pq.read_table(file)["episode_index"].to_pylist().count(entry["episode_index"]) == 8


@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset_written_in_parts_has_the_rows_and_statistics_of_one_written_whole(tmp_path, monkeypatch, format):
    source = write_lerobot(tmp_path / "lab", make_episodes([8, 5, 9, 4, 7], cameras=["top"]))
    rewrite(source, whole := tmp_path / "whole", format=format)
    monkeypatch.setattr(rows, "PART_STEPS", 10)
    rewrite(source, parts := tmp_path / "parts", format=format)
    assert rows_of(parts) == rows_of(whole)
    assert info_of(parts) == info_of(whole)
    expected, found = (json.loads((folder / "meta/stats.json").read_text()) for folder in (whole, parts))
    assert found.keys() == expected.keys()
    for key, stats in expected.items():
        for name, values in stats.items():
            np.testing.assert_allclose(found[key][name], values, atol=1e-9, err_msg=f"{key} {name}")


def test_a_lerobot_datasets_matrices_keep_their_shape(tmp_path):
    source = write_lerobot(tmp_path / "lab", make_episodes([3]))
    file = next(source.glob("data/*/*"))
    poses = np.arange(18.0).reshape(3, 2, 3).tolist()
    pq.write_table(pq.read_table(file).append_column("pose", [poses]), file)
    rewrite(source, tmp_path / "out")
    rewrite(tmp_path / "out", tmp_path / "again")
    assert info_of(tmp_path / "again")["features"]["pose"]["shape"] == [2, 3]
    assert datasets.load_dataset(str(tmp_path / "again"), split="train")["pose"][:] == poses


def test_marks_of_the_end_survive_its_trimming(tmp_path):
    (episode,) = make_episodes([6])
    last = np.arange(6) == 5
    episode["columns"] = {"next.done": last, "next.success": last, "next.reward": 2.0 * last, "contact": last}
    rewrite(write_lerobot(tmp_path / "lab", [episode]), tmp_path / "out", ranges={0: ((1, 4),)})
    rows = rows_of(tmp_path / "out").to_pydict()
    assert rows["next.done"] == rows["next.success"] == [False, False, True]
    assert (rows["next.reward"], rows["contact"]) == ([0, 0, 2], [False] * 3)


@pytest.mark.parametrize("format", FORMATS)
def test_another_format_keeps_its_other_columns_and_outcomes(tmp_path, format):
    episodes = make_episodes([4, 5], cameras=["top"])
    for episode in episodes:
        steps = len(episode["action"])
        episode["extra"] = {"rewards": np.arange(steps) / 3, "sim/pose": np.ones((steps, 4, 4), ">f4")}
        episode["extra"]["observation/phase"] = np.array([b"reach"] * steps)
    source = write_robomimic(tmp_path / "failure/a.hdf5", episodes)
    rewrite(source, out := tmp_path / "out", format, reading={"source_fps": ["10"]})
    features = {key: (feature["dtype"], feature["shape"]) for key, feature in info_of(out)["features"].items()}
    assert {key: features[key] for key in features.keys() - COUNTERS} == {
        "action": ("float32", [3]),
        "observation.state": ("float32", [4]),
        TOP: ("video", [32, 48, 3]),
        "rewards": ("float64", [1]),
        "source.observation.phase": ("string", [1]),
        "sim.pose": ("float32", [16]),
    }
    assert rows_of(out)["rewards"].to_pylist()[:4] == (np.arange(4) / 3).tolist()
    assert [episode.success for episode in open_sources(out)[0].read()] == [False, False]


def test_a_column_that_one_source_lacks_is_refused_or_named(tmp_path):
    episodes = make_episodes([4, 5])
    extra = [e | {"columns": {"observation.effort": e["state"], "battery": 0.5}} for e in episodes]
    sources = [write_lerobot(tmp_path / "a", extra), write_lerobot(tmp_path / "b", episodes)]
    with pytest.raises(LilymixError, match=r"a: 4; b: absent.*`--drop_columns observation\.effort`"):
        rewrite(sources, tmp_path / "out")
    assert "battery" in " ".join(rewrite(sources, tmp_path / "out", drop_columns=["observation.effort"]).notes)


def test_dimensions_with_other_names_are_joined_and_named(tmp_path):
    sources = [write_lerobot(tmp_path / n, make_episodes([9]), names=[f"{n}{i}" for i in range(3)]) for n in "ab"]
    assert "name their dimensions differently" in " ".join(rewrite(sources, tmp_path / "out").notes)


def test_a_camera_that_lacks_some_videos_is_refused(tmp_path):
    source = write_lerobot(tmp_path / "lab", make_episodes([4, 5], cameras=["top"]))
    next(source.glob("videos/*/*/*1.mp4")).unlink()
    with pytest.raises(LilymixError, match="missing frames or files in 1 of 2 episodes"):
        rewrite(source, tmp_path / "out")
    assert not rewrite(source, tmp_path / "out", no_images=True).videos


def test_groots_annotations_follow_their_texts_through_a_merge(tmp_path):
    for name in "ab":
        episodes = [e | {"columns": {"annotation.human.task": 0}} for e in make_episodes([4], task=f"task {name}")]
        write_lerobot(tmp_path / "labs" / name, episodes)
    rewrite(tmp_path / "labs", tmp_path / "out", "lerobot-v2.1")
    rows = rows_of(tmp_path / "out")
    assert rows["annotation.human.task"].to_pylist() == rows["task_index"].to_pylist() == [0] * 4 + [1] * 4


def test_the_quantiles_are_those_of_the_written_rows(tmp_path):
    episodes = make_episodes([13, 1, 8])
    rewrite(write_lerobot(tmp_path / "source", episodes), written := tmp_path / "written")
    stats = json.loads((written / "meta/stats.json").read_text())["action"]
    actions = np.concatenate([episode["action"] for episode in episodes])
    for per_cent in (1, 10, 50, 90, 99):
        np.testing.assert_allclose(stats[f"q{per_cent:02}"], np.percentile(actions, per_cent, axis=0), atol=1e-6)
