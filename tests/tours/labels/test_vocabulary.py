import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.tours.labels.vocabulary import OBJECTS, PAPER_ROOMS, ROOMS, Vocabulary


def test_the_default_rooms_are_r2rs_and_the_papers_are_kept():
    assert {"hallway", "closet", "laundry room", "stairs", "garage"} < set(ROOMS.labels)
    assert (len(PAPER_ROOMS.labels), len(OBJECTS.labels)) == (12, 39)


def test_a_file_saved_on_windows_gives_the_clean_result(tmp_path):
    (tmp_path / "rooms.txt").write_bytes("\ufeff# shop\r\n aisle \r\n\r\ntill ,  check  out,\r\n".encode())
    assert Vocabulary.from_file(tmp_path / "rooms.txt") == Vocabulary(("aisle", "till", "check out"), (0, 1, 1))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["aisle", "till", "aisle"], "'aisle' twice"),
        (["aisle, till, stock room"], "at least two lines"),
        (["aisle", "x" * 100], "over 60 characters"),
        ([f"room {number}" for number in range(2001)], "limit of 2000"),
    ],
)
def test_mistakes_are_named(lines, cause):
    with pytest.raises(LilymixError, match=cause):
        Vocabulary.from_lines(lines)


@given(st.lists(st.text("ab, #\t", max_size=6), max_size=6))
def test_any_text_gives_tidy_distinct_labels_or_a_clear_error(lines):
    try:
        vocabulary = Vocabulary.from_lines(lines)
    except LilymixError:
        return
    assert len(set(vocabulary.labels)) == len(vocabulary.kinds) >= 2
    assert all(label and label == label.strip() and "," not in label for label in vocabulary.labels)


def test_a_comment_may_follow_a_name():
    assert Vocabulary.from_lines(["aisle  # long, narrow", "room #2"]).labels == ("aisle", "room #2")
