import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.robots.planning import rows
from lilymix.robots.readers.lerobot.decoding import StepTimes, VideoCursor, match_frames
from tests.support.robot_formats import assert_same_steps, build, plan, stored_episodes
from tests.support.robots import edit_info, frame_number, make_episodes, numbered_frames, write_lerobot, write_video

LENGTHS = [9, 17, 1, 12, 23, 8, 15]
TOP = "videos/chunk-000/observation.images.top"


def jittered(episodes, fps):
    """Wall-clock timestamps: late, uneven, and drifting by whole frames."""
    rng = np.random.default_rng(0)
    for episode in episodes:
        episode["timestamp"] = np.cumsum(rng.uniform(0.7, 1.8, len(episode["action"]))) / fps
    return episodes


@pytest.mark.parametrize(
    "layout",
    [
        {"version": "v2.0"},
        {"version": "v2.1", "chunks_size": 3},
        {"version": "v2.1", "videos": False},
        {"version": "v3.0", "videos": False, "per_file": {"data": 3}},
        {"version": "v3.0"},
        {"version": "v3.0", "per_file": {"data": 4, "top": 3, "wrist": 2}, "chunks_size": 2},
    ],
    ids=str,
)
def test_every_step_gets_its_own_frame(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(rows, "_BATCH_STEPS", (30, 30))
    monkeypatch.setattr(rows, "_GROUP_STEPS", (10, 10))
    episodes = jittered(make_episodes(LENGTHS, cameras=["top", "wrist"]), 30)
    root = write_lerobot(tmp_path / "source", episodes, fps=30, **layout)
    assert_same_steps(build(root, tmp_path / "out", validation_fraction=0.3), episodes)


@pytest.mark.parametrize(
    ("codec", "suffix"), [("libx264", "mp4"), ("libx264", "mkv"), ("av1", "mp4"), ("mpeg4", "avi")]
)
def test_the_cursor_finds_frames_in_any_order(tmp_path, codec, suffix):
    if codec == "av1":
        # The same frames, stored: run as root, the SVT-AV1 encoder leaves its caller at real-time priority.
        path = Path(__file__).with_name("numbered_av1.mp4")
    else:
        write_video(path := tmp_path / f"clip.{suffix}", numbered_frames(range(40), (64, 96)), 30, codec)
    cursor = VideoCursor()
    cursor.open(path)
    wanted = [0, 1, 2, 20, 20, 21, 39, 6, 7, 8, 0, 38]
    assert [frame_number(cursor.frame(number).to_image()) for number in wanted] == wanted
    cursor.close()


def test_a_tag_that_is_not_utf8_does_not_keep_a_camera_from_opening(tmp_path):
    episodes = make_episodes(LENGTHS, cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes, "v3.0")
    (video,) = root.rglob("*.mp4")
    assert b"Lavf" in video.read_bytes()
    video.write_bytes(video.read_bytes().replace(b"Lavf", "Café".encode("cp1252")))
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_a_file_of_many_episodes_is_decoded_once(tmp_path, monkeypatch):
    episodes = make_episodes(LENGTHS, cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes, "v3.0")
    restarts, restart = [], VideoCursor._restart
    monkeypatch.setattr(VideoCursor, "_restart", lambda self, key: restarts.append(key) or restart(self, key))
    build(root, tmp_path / "out", validation_fraction=0)
    assert restarts == [0, 0]  # one look at the first frame for its size, then one pass


@given(st.lists(st.floats(0.3, 2.5), min_size=1, max_size=40), st.integers(0, 2))
def test_rows_count_frames_whatever_their_timestamps(gaps, spare):
    times = np.arange(len(gaps) + spare) / 10
    rows = StepTimes(len(gaps), 10, np.arange(len(gaps)), np.cumsum(gaps) / 10)
    assert match_frames(times, 0.1, rows).tolist() == list(range(len(gaps)))


def test_a_video_at_its_own_rate_goes_by_timestamps():
    for start in (0.0, 1.7e9):
        rows = StepTimes(5, 10, np.arange(5), start + np.arange(5) / 10)
        assert match_frames(np.arange(15) / 30, 1 / 30, rows).tolist() == [0, 3, 6, 9, 12]
    assert match_frames(np.arange(9) / 30, 1 / 30, rows) is None


def test_deleted_rows_do_not_shift_the_frames(tmp_path):
    root = write_lerobot(tmp_path / "source", make_episodes([12], cameras=["top"]))
    path = root / "data/chunk-000/episode_000000.parquet"
    pq.write_table(pq.read_table(path).take([2, 3, 7, 8, 10]), path)
    assert stored_episodes(build(root, tmp_path / "out"))[0]["image_top"] == [2, 3, 7, 8, 10]


@pytest.mark.parametrize(
    "folder", ["videos/chunk-000/top", "videos/camera_0", "video/observation_images_top/chunk-000"]
)
def test_a_misnamed_video_folder_is_found_and_reported(tmp_path, folder):
    episodes = make_episodes([5, 6], cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes)
    (root / folder).parent.mkdir(parents=True, exist_ok=True)
    (root / TOP).rename(root / folder)
    dataset = build(root, tmp_path / "out")
    assert_same_steps(dataset, episodes)
    assert "are in a folder named" in dataset.domains["source"].findings[0]


def test_a_template_without_the_camera_does_not_give_two_cameras_one_video(tmp_path):
    episodes = make_episodes([5, 6], cameras=["top", "wrist"])
    root = write_lerobot(tmp_path / "source", episodes)
    edit_info(root, video_path=TOP + "/episode_{episode_index:06d}.mp4")
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_a_template_without_the_episode_does_not_give_two_episodes_one_video(tmp_path):
    episodes = make_episodes([5, 5], cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes)
    edit_info(root, video_path="videos/chunk-000/{video_key}/episode_000000.mp4")
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_a_camera_without_files_is_left_out(tmp_path):
    root = write_lerobot(tmp_path / "source", make_episodes([5, 6], cameras=["top", "wrist"]))
    shutil.rmtree(root / TOP)
    domain = plan(root)
    assert (list(domain.cameras), domain.cameras_left_out) == (["image_wrist"], ("image_top",))
    assert "'observation.images.top' has no image or video files" in domain.findings[0]
    with pytest.raises(LilymixError, match="missing"):
        plan(root, cameras=["top"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), r"1 of 3 episodes .*episode 1\).*--no_images"),
        (lambda path: write_video(path, numbered_frames(range(5))), r"000001.mp4 has 5 frames for the 6 steps.*no_im"),
        (lambda path: path.write_bytes(path.read_bytes()[:600]), r"000001.mp4 is a truncated or damaged video"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "000001.mp4 is a Git LFS"),
        (lambda path: path.write_text("ffconcat version 1.0\nfile episode_000000.mp4\n"), "000001.mp4 is a trunc"),
    ],
    ids=["missing", "short", "truncated", "pointer", "playlist"],
)
def test_a_partly_missing_camera_is_an_error(tmp_path, damage, message):
    root = write_lerobot(tmp_path / "source", make_episodes([6, 6, 7], cameras=["top"]))
    damage(root / TOP / "episode_000001.mp4")
    with pytest.raises(LilymixError, match=message):
        build(root, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert build(root, tmp_path / "out", no_images=True).domains["source"].cameras_left_out == ("image_top",)


def test_images_are_shrunk_and_never_enlarged(tmp_path):
    episodes = make_episodes([4], cameras=["top"])
    episodes[0]["images"]["wide"] = numbered_frames(range(4), (96, 192))
    for videos in (True, False):
        root = write_lerobot(tmp_path / f"{videos}/source", episodes, videos=videos)
        dataset = build(root, tmp_path / f"{videos}/out", image_size=60)
        assert dataset.domains["source"].cameras == {"image_top": (32, 48), "image_wide": (60, 60)}
        assert dataset.rows("source")[3]["image_wide"].size == (60, 60)
        assert_same_steps(dataset, episodes)


def test_colours_keep_their_order(tmp_path):
    episodes = make_episodes([2])
    episodes[0]["images"] = {"top": np.full((2, 32, 32, 3), (200, 90, 20), np.uint8)}
    dataset = build(write_lerobot(tmp_path / "source", episodes), tmp_path / "out")
    np.testing.assert_allclose(np.asarray(dataset.rows("source")[1]["image_top"])[9, 9], (200, 90, 20), atol=5)


@pytest.mark.parametrize("end", [lambda t: t - 0.1, lambda t: t + 5, lambda t: 0.0], ids=["inclusive", "late", "zero"])
def test_a_stale_end_time_loses_no_frame(tmp_path, end):
    episodes = make_episodes([5, 9, 6], cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes, "v3.0")
    path, key = root / "meta/episodes/chunk-000/file-000.parquet", "videos/observation.images.top/to_timestamp"
    table = pq.read_table(path)
    pq.write_table(table.drop_columns(key).append_column(key, [list(map(end, table[key].to_pylist()))]), path)
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_a_short_clip_does_not_borrow_the_next_episodes_frame(tmp_path):
    episodes = make_episodes([5, 9], cameras=["top"])
    root = write_lerobot(tmp_path / "source", episodes, "v3.0")
    path = root / "data/chunk-000/file-000.parquet"
    table = pq.read_table(path)
    numbers = {"episode_index": [0] * 6 + [1] * 8, "frame_index": [*range(6), *range(8)]}
    pq.write_table(pa.table({"action": table["action"], **numbers}), path)
    with pytest.raises(LilymixError, match="5 frames for the 6 steps of episode 0"):
        build(root, tmp_path / "out")
