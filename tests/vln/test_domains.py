from dataclasses import replace

import pyarrow as pa
import pytest

from lilymix.errors import LilymixError
from lilymix.vln.domains import open_domains
from tests.support.frames import make_frames, make_pan, write_tables, write_tours


@pytest.fixture(scope="module")
def domains(tours):
    return open_domains(tours)


def test_without_a_test_split_videos_are_held_out_and_videos_without_a_walk_left_out(tmp_path):
    tables = [make_frames(f"house{index}") for index in range(4)] + [make_pan("lounge")]
    (domain,) = open_domains(write_tables(tmp_path / "tours", tables))
    assert len(domain.held_out) == 1
    assert sorted(domain.train + domain.held_out) == ["house0", "house1", "house2", "house3"]
    assert "1 of its 4 videos" in domain.note


def test_a_video_held_out_by_one_dataset_is_not_trained_on_through_another(domains, tmp_path):
    more = write_tours(tmp_path / "more", videos=10, test_videos=1)
    first, second = open_domains([f"a={domains[0].source}", more])
    assert first == replace(domains[0], name="a", source=first.source, dataset=first.dataset)
    assert len(second.train) == 7 and not set(second.train) & set(first.held_out)


def test_a_held_out_video_is_known_under_another_name_and_a_namesake_is_not_it(tmp_path):
    held, kept = make_frames("held"), make_frames("kept")
    first = write_tables(tmp_path / "a", [kept], [held])
    namesake = make_frames("held", rooms=["kitchen", "office"])
    tables = {"b": renamed(held[2:], "excerpt"), "c": held, "d": namesake}
    others = [write_tables(tmp_path / name, [table]) for name, table in tables.items()]
    domains = open_domains([first, *others])
    assert [domain.train for domain in domains] == [("kept",), (), (), ("held",)]
    assert "show held-out footage" in domains[1].note


def renamed(table, video_id):
    return table.set_column(0, "video_id", pa.repeat(video_id, len(table)))


@pytest.mark.parametrize("count", [1, 2])
def test_without_a_test_split_a_video_and_its_excerpt_stay_on_one_side(tmp_path, count):
    tables = [make_frames(name) for name in "ab"[:count]]
    tables += [renamed(table[3:], f"{name}-excerpt") for name, table in zip("ab", tables, strict=False)]
    (domain,) = open_domains(write_tables(tmp_path / "tours", tables))
    others = ("b", "b-excerpt") if count == 2 else ()
    assert {domain.train, domain.held_out} == {("a", "a-excerpt"), others} and domain.train


def test_datasets_that_hold_out_all_of_each_other_are_refused(tmp_path):
    one, two = make_frames("one"), make_frames("two")
    with pytest.raises(LilymixError, match="held out by another"):
        open_domains([write_tables(tmp_path / "a", [one], [two]), write_tables(tmp_path / "b", [two], [one])])


def test_datasets_that_cannot_be_mixed_are_refused(domains, tmp_path):
    other = write_tours(tmp_path / "tours", videos=2, test_videos=0, encoder="another")
    with pytest.raises(LilymixError, match="both called 'tours'"):
        open_domains([domains[0].source, other])
    with pytest.raises(LilymixError, match="differ in encoder"):
        open_domains([domains[0].source, f"other={other}"])
