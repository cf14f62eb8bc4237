import errno
import os
import shutil

import datasets
import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.fingerprints import file_digest
from lilymix.hub import checksums
from lilymix.hub.cards import join_card, split_card
from lilymix.hub.dataset_writer import DatasetWriter, writing_shard
from lilymix.hub.locations import inside
from lilymix.hub.output import OutputFolder
from lilymix.hub.push import push_folder
from lilymix.hub.stored import open_dataset
from tests.support.folders import NUMBERS, contents, write_numbers
from tests.support.fuzzing import spoilt


def test_load_dataset_gives_the_new_rows_after_a_rebuild(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for numbers in ([1, 2, 3], [4, 5, 6], [7]):
        write_numbers("numbers", numbers, rows_per_shard=2)
        assert list(datasets.load_dataset("numbers", split="train")["n"]) == numbers
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


@pytest.mark.parametrize(("folder", "config"), [("a [b] 厨房", "Pick & [place]"), ("plain", "../up")])
def test_odd_names_stay_names(tmp_path, folder, config):
    stored = open_dataset(write_numbers(tmp_path / folder, range(5), config, rows_per_shard=2))
    assert stored.configs == {config: {"train": 5}}
    assert list(stored.load(config, "train")["n"]) == [0, 1, 2, 3, 4]
    assert all(file.resolve().is_relative_to(tmp_path / folder / "data") for file in stored.files(config, "train"))


def test_a_path_that_load_dataset_would_take_for_a_pattern_is_named(tmp_path, caplog):
    write_numbers(tmp_path / "plain", range(5))
    assert not caplog.text
    write_numbers(tmp_path / "robots [v2]", range(5))
    assert "for a pattern" in caplog.text and "robots [v2]" in caplog.text


def test_a_dataset_does_not_depend_on_where_it_was_written(tmp_path):
    first, second = (contents(write_numbers(tmp_path / place / "numbers", range(5))) for place in "ab")
    assert first == second


def test_what_is_not_a_whole_dataset_of_the_right_kind_is_named(tmp_path):
    with pytest.raises(LilymixError, match="does not exist"):
        open_dataset(tmp_path / "missing")
    with pytest.raises(LilymixError, match=r"not a lilymix dataset.*robots build"):
        open_dataset(tmp_path, "robots")
    write_numbers(tmp_path, range(5))
    with pytest.raises(LilymixError, match="not a robots one"):
        open_dataset(tmp_path, "robots")
    next(tmp_path.rglob("*.parquet")).unlink()
    with pytest.raises(LilymixError, match="lacks data/numbers/train"):
        open_dataset(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    card = write_numbers(tmp_path, range(5)) / "README.md"
    card.write_text(card.read_text().replace("format_version: 1", "format_version: 2"))
    with pytest.raises(LilymixError, match="Upgrade lilymix"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("path", ["../secret", "data/../../secret", "/secret", "C:\\secret", "..\\secret"])
def test_a_path_in_metadata_cannot_leave_its_folder(tmp_path, path):
    with pytest.raises(LilymixError, match="outside"):
        inside(tmp_path, path)


def test_bad_input_inside_a_builder_keeps_its_message_and_writes_nothing(tmp_path):
    class Failing(datasets.ArrowBasedBuilder):
        def _info(self):
            return datasets.DatasetInfo(features=NUMBERS)

        def _split_generators(self, dl_manager):
            return [datasets.SplitGenerator("train")]

        def _generate_tables(self):
            yield 0, pa.table({"n": [1, 2]})
            raise LilymixError("episode 3 is truncated")

    with pytest.raises(LilymixError, match="episode 3"), OutputFolder(tmp_path / "out", "robots") as output:
        DatasetWriter(output).add_builder(Failing())
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    folder = write_numbers(tmp_path_factory.mktemp("edited"), range(3))
    return folder, *split_card((folder / "README.md").read_text(), "")


@given(st.data())
@settings(max_examples=300)
def test_a_card_with_any_edit_of_its_header_opens_or_is_refused(edited, data):
    folder, header, text = edited
    changed = {key: data.draw(spoilt(header[key])) for key in [data.draw(st.sampled_from(["configs", "lilymix"]))]}
    (folder / "README.md").write_text(join_card(header | changed, text))
    try:
        stored = open_dataset(folder)
    except LilymixError as error:
        assert folder.name in str(error)
    else:
        assert stored.shards == {"numbers": {"train": header["configs"][0]["data_files"][0]["path"]}}


@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "a", "C:", "~", " ", "\0"])).map("".join))
def test_a_path_from_metadata_stays_in_its_folder_or_is_refused(tmp_path_factory, relative):
    root = tmp_path_factory.getbasetemp()
    try:
        assert inside(root, relative).resolve().is_relative_to(root)
    except LilymixError as error:
        assert "outside" in str(error)


def test_a_configs_description_may_be_rewritten(edited):
    folder, header, text = edited
    configs = [header["configs"][0] | {"description": "Our numbers."}]
    (folder / "README.md").write_text(join_card(header | {"configs": configs}, text))
    assert len(open_dataset(folder).files("numbers", "train")) == 1


def flip_a_byte(file):
    """Keep the size and the modification time."""
    before, data = file.stat(), bytearray(file.read_bytes())
    data[20] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_changed_shards_are_refused_by_name_and_neither_pushed_nor_overwritten(hub, tmp_path):
    first, kept, last = open_dataset(write_numbers(tmp_path, range(6), rows_per_shard=2)).files("numbers", "train")
    flip_a_byte(first)
    pq.write_table(pa.table({"n": [7]}), last)
    before = contents(tmp_path)
    uses = open_dataset, lambda folder: push_folder(folder, "lab/numbers"), lambda folder: write_numbers(folder, [1])
    for use in uses:
        with pytest.raises(LilymixError, match=f"{first.name}, .*{last.name}.*lilymix adopt") as refusal:
            use(tmp_path)
        assert kept.name not in str(refusal.value)
    assert contents(tmp_path) == before and hub.repos == {}

    first.unlink()
    last.unlink()
    rebuilt = open_dataset(write_numbers(tmp_path, range(6), rows_per_shard=2))
    assert list(rebuilt.load("numbers", "train")["n"]) == list(range(6))


def test_edited_metadata_is_refused_and_other_line_ends_are_no_edit(tmp_path):
    file = tmp_path / open_dataset(write_numbers(tmp_path, range(5))).metadata_file
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert open_dataset(tmp_path).metadata["count"] == 5
    file.write_text(file.read_text().replace('"count": 5', '"count": 6'))
    with pytest.raises(LilymixError, match=file.name):
        open_dataset(tmp_path)


def test_a_large_shard_is_read_once_for_each_copy_and_edit(tmp_path, monkeypatch):
    numbers = np.random.default_rng(0).integers(2**62, size=200_000).tolist()
    built, read = write_numbers(tmp_path / "built", numbers, rows_per_shard=len(numbers)), []
    copy = shutil.copytree(built, tmp_path / "copy")
    monkeypatch.setattr(checksums, "file_digest", lambda file: read.append(file) or file_digest(file))
    before = {file: file.stat().st_mtime_ns for file in copy.rglob("*")}
    (shard,) = [open_dataset(folder) for folder in (built, copy, copy)][-1].files("numbers", "train")
    assert read == [shard] and before == {file: file.stat().st_mtime_ns for file in copy.rglob("*")}

    (tmp_path / "no folder").touch()
    with monkeypatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "no folder"))
        assert open_dataset(copy).configs == {"numbers": {"train": 200_000}}
    flip_a_byte(shard)
    with pytest.raises(LilymixError, match=shard.name):
        open_dataset(copy)


@pytest.mark.parametrize("noticed", ["before", "while writing"])
def test_a_full_datasets_cache_is_not_taken_for_damage_or_a_full_output(tmp_path, monkeypatch, noticed):
    def fail(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stored = open_dataset(write_numbers(tmp_path / "numbers", range(5)))
    if noticed == "before":
        monkeypatch.setattr(datasets.builder, "has_sufficient_disk_space", lambda *args, **kwargs: False)
    else:
        monkeypatch.setattr(datasets.arrow_writer.ArrowWriter, "write_table", fail)
    with (
        pytest.raises(LilymixError, match=r"cache .* is full.*HF_DATASETS_CACHE"),
        OutputFolder(tmp_path / "out", "lily"),
    ):
        stored.load("numbers", "train")


def test_numbers_that_never_recur_take_little_more_room_than_they_hold(tmp_path):
    features = datasets.Features({"action": datasets.List(datasets.Value("float32"), length=14)})
    values = np.random.default_rng(0).normal(size=(10_000, 14)).astype(np.float32)
    with writing_shard(tmp_path / "shard.parquet", features) as write:
        write(pa.table({"action": list(values)}))
    assert (tmp_path / "shard.parquet").stat().st_size < 1.2 * values.nbytes  # with a full dictionary, 1.6
    rows = datasets.Dataset.from_parquet(str(tmp_path / "shard.parquet"))
    assert rows.features == features
    np.testing.assert_array_equal(rows.with_format("numpy")[:]["action"], values)


def test_images_are_stored_in_small_row_groups(tmp_path):
    with writing_shard(tmp_path / "shard.parquet", datasets.Features({"image": datasets.Image()})) as write:
        write(pa.table({"image": [{"bytes": b"picture", "path": None}] * 250}))
    metadata = pq.read_metadata(tmp_path / "shard.parquet")
    assert [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)] == [100, 100, 50]
