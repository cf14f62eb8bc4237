import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.tours.video.lists import parse_entry, read_video_list

IDS = ["-abc_DEF123", "00000000001"]


@given(st.from_regex(r"[A-Za-z0-9_-]{11}", fullmatch=True))
def test_every_address_of_a_youtube_video_is_that_video(video_id):
    for form in (
        "{}", "https://youtu.be/{}?si=x", "youtu.be/{}", "http://m.youtube.com/watch?t=3&v={}&list=PL1",
        "www.youtube.com/watch?v={}#t=1", "https://www.youtube.com/shorts/{}", "https://youtube.com/embed/{}",
    ):  # fmt: skip
        video = parse_entry(form.format(video_id))
        assert (video.name, video.url) == (video_id, f"https://www.youtube.com/watch?v={video_id}")


@given(st.sampled_from(["", "http://", "http://tours.test/", "http://tours.test/..%2F", "file:///"]), st.text())
def test_an_entry_is_refused_or_is_a_web_address_with_a_safe_file_name(start, rest):
    if video := parse_entry(start + rest):
        assert video.url.startswith(("http://", "https://"))
        assert re.fullmatch(r"[\w-]{1,51}", video.name)


def test_addresses_that_end_alike_get_different_names():
    names = [parse_entry(f"http://tours.test/{house}/My%20tour.mp4").name for house in "ab"]
    assert names[0] != names[1]
    assert all(name.startswith("My_tour-") for name in names)


def test_saved_text_and_arrays_give_the_same_list(tmp_path):
    text = f"\ufeff# tours\r\n {IDS[0]}  # the villa\r\n\r\nhttps://youtu.be/{IDS[1]}\t\r\n{IDS[0]}"
    (tmp_path / "ids.txt").write_bytes(text.encode())
    np.save(tmp_path / "text.npy", np.array(IDS))
    np.save(tmp_path / "bytes.npy", np.array(IDS, dtype="S20")[:, None])
    for name in ("ids.txt", "text.npy", "bytes.npy"):
        assert [video.name for video in read_video_list(tmp_path / name)] == IDS


@pytest.mark.parametrize(
    "line", ["too_short", "file:///tour.mp4", "--exec=touch x", "ytsearch:house", "00000000001,villa"]
)
def test_a_line_that_is_no_video_is_named(tmp_path, line):
    (tmp_path / "ids.txt").write_text(f"{IDS[0]}\n{line}\n")
    with pytest.raises(LilymixError, match=f"ids.txt: {re.escape(repr(line))} is neither"):
        read_video_list(tmp_path / "ids.txt")


def test_a_pickle_in_an_array_does_not_run(tmp_path):
    class Hostile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save(tmp_path / "ids.npy", np.array([Hostile()]))
    with pytest.raises(LilymixError, match="Pickled arrays are not opened"):
        read_video_list(tmp_path / "ids.npy")
    assert not (tmp_path / "ran").exists()


def test_other_bad_arrays_are_refused(tmp_path):
    np.save(tmp_path / "numbers.npy", np.arange(3))
    (tmp_path / "text.npy").write_text(IDS[0])
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<U11", "fortran_order": False, "shape": (10**12,)})
    for name, cause in {
        "numbers": "int64",
        "text": "not a plain",
        "huge": "not a plain",
        "absent": "Cannot read",
    }.items():
        with pytest.raises(LilymixError, match=cause):
            read_video_list(tmp_path / f"{name}.npy")
