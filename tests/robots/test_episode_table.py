from dataclasses import replace

import pandas as pd
import pytest

from lilymix.errors import LilymixError
from lilymix.robots.episode_row import EpisodeRow
from lilymix.robots.episode_table import EpisodeTable, Present
from tests.support.robots import built_dataset, make_episodes

ROWS = [
    EpisodeRow(
        "a",
        n,
        n,
        n != 1,
        "Slow: by 50%." * (n == 1),
        n - 1.5,
        4 + n,
        f"x{n}",
        "review",
        ("slow",),
        n,
        0,
        ((2, 4),) * (n == 2),
    )
    for n in range(3)
]
DIGESTS = {row.episode_index: row.digest for row in ROWS}


@pytest.fixture
def file(tmp_path):
    EpisodeTable(ROWS).write_csv(tmp_path / "episodes.csv")
    return tmp_path / "episodes.csv"


@pytest.mark.parametrize(
    "save",
    [
        lambda table, file: table.to_csv(file),
        lambda table, file: table[::-1].to_csv(file, sep=";", decimal=",", encoding="utf-8-sig", index=False),
        lambda table, file: table.rename(columns=str.title).assign(Notes="mine").to_csv(file, sep="\t", index=False),
        lambda table, file: table.astype({"episode_index": float}).assign(keep=["YES", " 0", "TRUE"]).to_csv(file),
        lambda table, file: file.write_text("sep=;\n" + table.to_csv(sep=";", index=False)),
        lambda table, file: table.assign(keep=["WAHR", "FAUX", "ИСТИНА"]).to_csv(file),
        lambda table, file: table.assign(keep=["DOĞRU", "yanlış", "VERDADERO"]).to_csv(file),
    ],
)
def test_the_table_as_spreadsheets_save_it(file, save):
    save(pd.read_csv(file), file)
    assert sorted(EpisodeTable.read_csv(file).rows, key=lambda row: row.episode_index) == ROWS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("false", "maybe", "line 3: keep is 'maybe'"),
        ("false", "", "line 3: keep is ''"),
        ("a,2,", "a,two,", "line 4: episode_index is 'two'"),
        ("a,2,", "a,1,1,true,,,5,x1\na,2,", "both keeps and leaves out episode 1"),
        ("2..3", "2-3", "line 4: skip_pauses is '2-3'"),
        ("keep", "use", "must name the columns, with keep"),
    ],
)
def test_a_slip_is_named(file, old, new, message):
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(LilymixError, match=message):
        EpisodeTable.read_csv(file)


def test_rows_follow_their_episodes_through_a_rebuild_and_others_are_refused(tmp_path):
    domain = built_dataset(tmp_path, {"a": make_episodes([4, 5, 6])}).domains["a"]
    for lost in ({"digest": None}, {"source_episode": 0}):
        renumbered = EpisodeTable([replace(row, episode_index=row.episode_index + 7, **lost) for row in ROWS])
        assert list(renumbered.match(domain, DIGESTS).values()) == ROWS
    for other in ({"steps": 9}, {"digest": "x9"}):
        with pytest.raises(LilymixError, match="made for other episodes: episode 1 of a"):
            EpisodeTable([replace(row, **other) for row in ROWS]).match(domain, DIGESTS)
    with pytest.raises(LilymixError, match="no row for these episodes of a: 2"):
        EpisodeTable(ROWS[:2], tmp_path / "episodes.csv").match(domain, DIGESTS)


@pytest.mark.parametrize("names", [("7", "3/1/2024"), ("1.1", "1.1"), ("1.10", "1.1")])
def test_domains_whose_names_a_spreadsheet_rewrote_are_known_by_their_episodes(tmp_path, names):
    """The second domain is a copy of the first, but for one episode."""
    domains = {"1.10": ["xa", "xb", "xc"], "1.100": ["xd", "xe", "xa"]}
    rows = [
        EpisodeRow(name, index, index, keep=(number, index) != (1, 2), digest=digest)
        for number, (name, digests) in enumerate(zip(names, domains.values(), strict=True))
        for index, digest in enumerate(digests)
    ]
    EpisodeTable(rows).write_csv(tmp_path / "episodes.csv")
    table = EpisodeTable.read_csv(tmp_path)
    kept = []
    for name, digests in domains.items():
        present = [Present(index, index, None, digest) for index, digest in enumerate(digests)]
        kept += [row.keep for row in table.match_episodes(name, present, domains).values()]
    assert kept == [True] * 5 + [False]


def test_a_file_and_weights_of_the_release_have_no_steps_to_skip(tmp_path):
    columns = {"episode_index": [0], "source_episode": [3], "keep": [False], "reasons": ["Idle: still."]}
    columns |= {"score": [-1.5], "steps": [9], "digest": ["x0"]}
    pd.DataFrame({"domain": ["a"]} | columns).to_csv(tmp_path / "episodes.csv", index=False)
    for table in EpisodeTable.read_csv(tmp_path), EpisodeTable.from_columns({"a": columns}):
        assert table.rows == [EpisodeRow("a", 0, 3, False, "Idle: still.", -1.5, 9, "x0")]
        assert table.rows[0].kept_ranges() == ((0, 9),)
    assert EpisodeTable.from_columns({"a": EpisodeTable(ROWS).columns("a")}).rows == ROWS


def test_the_one_stored_instance_of_two_copies_follows_the_original():
    rows = [EpisodeRow("a", 0, 0, False, digest="x0", checks=("copy",)), EpisodeRow("a", 1, 1, True, digest="x0")]
    assert EpisodeTable(rows).match_episodes("a", [Present(0, 0, 5, "x0")])[0].keep


def test_a_file_name_is_not_written_as_a_formula():
    assert replace(ROWS[0], source_file="=cmd.hdf5").cells()[-1] == "./=cmd.hdf5"
