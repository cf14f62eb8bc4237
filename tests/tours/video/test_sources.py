import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.tours.pipeline.store import content_key_or_error
from lilymix.tours.video.sources import find_sources, frame_files


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(name))


def ids(paths):
    return [source.video_id for source in find_sources(paths)]


def test_a_download_folder_gives_its_videos_and_nothing_else(tmp_path):
    touch(tmp_path, "A.MP4", "b [1080p].webm", "2023/新房 看房.MOV")
    touch(tmp_path, "A.en.srt", "A.jpg", "b [1080p].webp", "A.info.json", "c.mp4.part", "._A.MP4", ".DS_Store")
    touch(tmp_path, "thumbnails/1.jpg", "thumbnails/2.jpg", "posters/front.jpg", "posters/back.jpg")
    touch(tmp_path, "$RECYCLE.BIN/deleted.mp4", "#recycle/deleted.mp4")
    assert ids(tmp_path) == ["A", "b [1080p]", "新房 看房"]


def test_a_shell_glob_may_name_sidecars(tmp_path):
    touch(tmp_path, "a.mp4", "a.srt", "a.jpg", "a.AAE", "a.HEIC", "a.txt")
    assert ids(sorted(tmp_path.iterdir())) == ["a"]


def test_files_of_one_stem_get_ids_that_depend_on_neither_order_nor_place(tmp_path):
    for root in ("here", "there"):
        touch(tmp_path / root, "one/tour.mp4", "two/tour.mp4", "two/tour.webm")
    here = ids([tmp_path / "here/one", tmp_path / "here/two"])
    assert here == ids([tmp_path / "there/two", tmp_path / "there/one"])
    assert len(set(here)) == 3 and all(name.startswith("tour-") for name in here)


def test_identical_files_of_one_stem_stay_two_videos(tmp_path):
    touch(tmp_path / "one", "tour.mp4")
    touch(tmp_path / "two", "tour.mp4")
    assert len(set(ids(tmp_path))) == 2


def test_a_video_named_twice_or_through_a_looping_link_counts_once(tmp_path):
    touch(tmp_path, "videos/a.mp4")
    (tmp_path / "videos/again").symlink_to(tmp_path)
    assert ids([tmp_path, tmp_path / "videos/a.mp4"]) == ["a"]


def test_ids_are_valid_composed_unicode(tmp_path):
    touch(tmp_path, "cafe\u0301.mp4", os.fsdecode(b"\xff.mp4"))
    assert ids(tmp_path) == ["caf\u00e9", "\ufffd"]


def test_folders_of_frames_are_tours_named_after_the_folder(tmp_path, monkeypatch):
    touch(tmp_path, "house.1/1.jpg", "house.1/2.JPG", "house.2/f1.png", "house.2/f2.png")
    assert [(s.video_id, s.is_folder) for s in find_sources(tmp_path)] == [("house.1", True), ("house.2", True)]
    monkeypatch.chdir(tmp_path / "house.1")
    assert ids(".") == ["house.1"]


@pytest.mark.parametrize(
    "names",
    [
        [f"{number}.jpg" for number in range(1, 101)],
        [f"take3.{number}.jpg" for number in range(1, 13)],
        ["0.jpg", "0.25.jpg", "0.5.jpg", "1.0.jpg", "10.jpg"],
        ["1341847980722988001.png", "1341847980722988002.png", "11341847980722988000.png"],
    ],
)
def test_frames_are_in_numeric_order_without_strays(tmp_path, names):
    touch(tmp_path, *names, "cover.jpg", "notes.txt")
    assert [file.name for file in frame_files(tmp_path)] == names


@given(st.sets(st.integers(0, 10**6), min_size=2, max_size=6), st.sampled_from(["", "frame_", "v2 shot-"]))
def test_any_numbering_sorts_by_value(tmp_path_factory, numbers, prefix):
    folder = tmp_path_factory.mktemp("frames")
    names = [f"{prefix}{number}.png" for number in sorted(numbers)]
    touch(folder, *names)
    assert [file.name for file in frame_files(folder)] == names


def test_missing_paths_and_folders_without_tours_are_errors(tmp_path):
    touch(tmp_path, "notes.txt", "only.jpg")
    with pytest.raises(LilymixError, match=r"gone\.mp4 does not exist"):
        find_sources([tmp_path / "gone.mp4"])
    with pytest.raises(LilymixError, match="Found no tours"):
        find_sources(tmp_path)


@pytest.mark.parametrize("companion", ["frame-{}.depth.png", "frame-{}_thumb.jpg", "mask{}.png", "depth/{}.png"])
def test_pictures_that_go_with_each_frame_are_not_frames(tmp_path, companion):
    names = [f"frame-{number}.color.jpg" for number in range(3)]
    touch(tmp_path, *names, *map(companion.format, range(3)))
    assert [[file.name for file in source.files()] for source in find_sources(tmp_path)] == [names]


def test_a_forbidden_subfolder_is_one_unreadable_tour(tmp_path, monkeypatch):
    touch(tmp_path, "a.mp4", "private/b.mp4")
    iterdir = Path.iterdir

    def refuse(folder):  # permissions do not bind root
        if folder.name == "private":
            raise PermissionError(13, "Permission denied")
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", refuse)
    assert ids(tmp_path) == ["a", "private"]
    assert content_key_or_error(find_sources(tmp_path)[1]) == "cannot be opened: Permission denied."
    with pytest.raises(LilymixError, match="Cannot list"):
        find_sources(tmp_path / "private")


def test_folders_of_masks_and_depth_maps_are_no_tours(tmp_path):
    folders = ["rgb", "masks", "Depth_Maps", "segmentation", "label-filt", "mask house"]
    touch(tmp_path, *(f"house/{folder}/{number}.png" for folder in folders for number in range(3)))
    assert ids(tmp_path) == ["mask house", "rgb"]


@pytest.mark.parametrize("folder", ["normal", "labels", "Instances", "masks/2024", "thumbnails"])
def test_videos_are_read_whatever_their_folder_is_called(tmp_path, folder, caplog):
    touch(tmp_path, "a.mp4", "a.jpg", "a.en.srt", f"{folder}/b.mp4")
    assert ids(tmp_path) == ["a", "b"] and not caplog.text


def test_whatever_may_hold_footage_and_is_not_read_is_named(tmp_path, caplog):
    touch(tmp_path, "walk/1.jpg", "walk/2.jpg", "walk/1.depth.png", "normal/house/1.jpg", "normal/house/2.jpg")
    touch(tmp_path, "mixed/a.mp4", "mixed/1.jpg", "posters/front.jpg", "tour.insv", "more.zip", "notes.txt")
    assert ids(tmp_path) == ["a", "walk"]
    named = set(re.findall(rf"{tmp_path}/(\S+)[.,] ", caplog.text))
    assert named == {"walk/1.depth.png", "normal/house", "mixed", "posters", "tour.insv", "more.zip"}
    caplog.clear()
    assert ids([tmp_path, tmp_path / "normal/house", tmp_path / "tour.insv"]) == ["a", "house", "tour", "walk"]
    assert "house" not in caplog.text and "insv" not in caplog.text


def test_every_missing_source_is_named_at_once(tmp_path):
    with pytest.raises(LilymixError, match=r"one\.mp4, .*two\.mp4 do not exist"):
        find_sources([tmp_path / "one.mp4", tmp_path / "two.mp4"])
