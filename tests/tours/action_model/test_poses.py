import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from lilymix.errors import LilymixError
from lilymix.tours.action_model.poses import assign_pose_files, read_headings
from lilymix.tours.video.sources import TourSource


def pose_lines(headings, values=16, separator=" "):
    poses = np.tile(np.eye(4), (len(headings), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("y", np.array(headings)[:, None], degrees=True).as_matrix()
    return [separator.join(map(str, pose.ravel()[:values])) for pose in poses]


@given(
    turns=st.lists(st.floats(-170, 170), max_size=8),
    values=st.sampled_from([12, 16]),
    separator=st.sampled_from([" ", ", ", "\t"]),
    end=st.sampled_from(["\n", "\r\n", " \n\n"]),
    start=st.sampled_from(["", "\ufeff", "# camera to world\n"]),
)
def test_a_pose_file_as_people_save_it(tmp_path_factory, turns, values, separator, end, start):
    headings = np.cumsum([0.0, *turns])
    path = tmp_path_factory.getbasetemp() / "poses.txt"
    path.write_bytes((start + end.join(pose_lines(headings, values, separator)) + end).encode())
    assert read_headings(path) == pytest.approx(headings, abs=1e-3)


def test_a_spreadsheets_quotes_semicolons_and_decimal_commas(tmp_path):
    lines = [f'"{line}"'.replace(".", ",") for line in pose_lines([10, 40], separator='";"')]
    (tmp_path / "poses.csv").write_text("\n".join(lines))
    assert read_headings(tmp_path / "poses.csv") == pytest.approx([0, 30])


def test_a_lost_pose_has_no_heading(tmp_path):
    first, last = pose_lines([10, 40])
    (tmp_path / "poses.txt").write_text("\n".join([first, "-inf " * 16, last]))
    assert read_headings(tmp_path / "poses.txt") == pytest.approx([0, np.nan, 30], nan_ok=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no poses"),
        ("0 1 2 3 0 0 0 1", "line 1 has 8 values"),
        ("\n" + "x " * 16, "line 2 holds something other"),
        ("#N/A," + "0," * 15, "line 1 holds something other"),
        ("#DIV/0!," + "0," * 15, "line 1 holds something other"),
        ("5 " * 16, "pose 1 is not a rotation"),
        ("-1 0 0 0 0 1 0 0 0 0 1 0", "pose 1 is not a rotation"),
    ],
)
def test_a_bad_pose_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "poses.txt").write_text(text)
    with pytest.raises(LilymixError, match=rf"poses\.txt.*{cause}"):
        read_headings(tmp_path / "poses.txt")


def test_a_pose_file_finds_its_video_by_name_or_by_place(tmp_path):
    sources = [
        TourSource("a", tmp_path / "a.mp4"),
        TourSource("b", tmp_path / "b.mp4"),
        TourSource("c", tmp_path / "c" / "c.mp4"),
    ]
    files = [tmp_path / "poses" / "b.txt", tmp_path / "c" / "poses.txt"]
    assert assign_pose_files(files, sources) == {"b": files[0], "c": files[1]}
    with pytest.raises(LilymixError, match="Cannot tell which video"):
        assign_pose_files([tmp_path / "poses.txt"], sources)
    with pytest.raises(LilymixError, match="both belong to"):
        assign_pose_files([files[0], tmp_path / "b.txt"], sources)
