from lilymix.tours.video.duplicates import find_exact_duplicates
from lilymix.tours.video.sources import find_sources

ENDS = bytes(100_000)


def copies_among(folder, files, **options):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    found = find_exact_duplicates(find_sources(folder), **options)
    return {copy.video_id: original.video_id for copy, original in found.items()}


def test_the_shortest_id_is_the_original_unless_another_is_preferred(tmp_path):
    files = dict.fromkeys(["Copy of tour.mp4", "tour (1).mov", "tour.mp4"], b"film") | {"other.mp4": b"else"}
    assert copies_among(tmp_path, files) == {"Copy of tour": "tour", "tour (1)": "tour"}
    assert copies_among(tmp_path, files, preferred={"tour (1)"}) == {"Copy of tour": "tour (1)", "tour": "tour (1)"}


def test_files_that_differ_only_in_the_middle_and_empty_ones_are_no_copies(tmp_path):
    files = {"a.avi": ENDS + b"a" + ENDS, "b.avi": ENDS + b"b" + ENDS, "c.avi": ENDS + b"b" + ENDS}
    assert copies_among(tmp_path, files | {"empty.mp4": b"", "void.mp4": b""}) == {"c": "b"}


def test_frame_folders_are_compared_frame_by_frame(tmp_path):
    middles = {"a": b"one", "b": b"one", "c": b"two"}
    files = {f"{name}/{i}.jpg": middle if i == 1 else b"end" for name, middle in middles.items() for i in range(3)}
    assert copies_among(tmp_path, files) == {"b": "a"}
