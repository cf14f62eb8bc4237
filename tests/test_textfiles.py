import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.textfiles import check_names, read_json, read_lines, read_yaml


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (read_lines, " kitchen \r\n\r\nliving room\r\n", ["kitchen", "living room"]),
        (read_json, '\r\n{"a": 1}  \r\n', {"a": 1}),
        (read_yaml, "a: 1  \r\n\r\nb: [x]\r\n", {"a": 1, "b": ["x"]}),
    ],
)
def test_files_saved_on_windows_read_as_clean_ones(tmp_path, read, text, value):
    (tmp_path / "file").write_bytes(text.encode("utf-8-sig"))
    assert read(tmp_path / "file") == value


@pytest.mark.parametrize(
    ("read", "data", "cause"),
    [
        (read_lines, "kitchen".encode("utf-16"), "not UTF-8"),
        (read_json, b'{"a": 1,\n}', "not valid JSON.*line"),
        (read_json, b'{"a": 1, "a": 2}', "'a' twice"),
        (read_json, b"[" * 100_000, "nested too deeply"),
        (read_yaml, b"a: 1\na: 2", "'a' twice"),
        (read_yaml, b"a: [1", "not valid YAML"),
        (read_yaml, b"!!python/object/apply:builtins.print [hello]", "not valid YAML"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, read, data, cause):
    (tmp_path / "typed.txt").write_bytes(data)
    with pytest.raises(LilymixError, match=f"typed.txt.*{cause}"):
        read(tmp_path / "typed.txt")


def test_yaml_changes_no_name_and_no_number(tmp_path):
    typed = ["010", "1.10", "2025_01_15", "2025-01-15", "no", "On", "1:30", "0x1f", ".inf"]
    lines = [f"{text}: {text}" for text in typed]
    (tmp_path / "file").write_text("\n".join([*lines, "7: [7, 0.5, True, null]", "a: &a {1: x}", "b: {<<: *a}"]))
    plain = {"7": [7, 0.5, True, None], "a": {"1": "x"}, "b": {"1": "x"}}
    assert read_yaml(tmp_path / "file") == {text: text for text in typed} | plain


def test_a_misspelt_name_lists_the_valid_ones():
    with pytest.raises(LilymixError, match=r"unknown domain 'brigde'. Did you mean 'bridge'\? .*bridge, kuka"):
        check_names(["kuka", "brigde"], ["bridge", "kuka"], "domain", "weights.json")


@given(st.from_regex(r"[-+]?[0-9][0-9a-fox_.:+-]{0,8}[0-9]|(?i:yes|no|on|off)|\.(inf|nan)", fullmatch=True))
def test_any_number_like_word_in_yaml_is_spelt_as_it_was_typed(tmp_path_factory, word):
    (file := tmp_path_factory.getbasetemp() / "any.yaml").write_text(f"{word}: {word}")
    ((key, value),) = read_yaml(file).items()
    assert key == str(value) == word


def test_yaml_that_was_pasted_with_no_break_spaces_reads_the_same(tmp_path):
    (tmp_path / "a.yaml").write_text("seed: 1\nnames:\n  - a\n".replace(" ", "\xa0"), encoding="utf-8")
    assert read_yaml(tmp_path / "a.yaml") == {"seed": 1, "names": ["a"]}


@pytest.mark.parametrize("line", ["\x1b[32mlounge\x1b[0m", "lounge\0"])
def test_a_control_character_in_a_list_is_named_and_reaches_no_label(tmp_path, line):
    (tmp_path / "rooms.txt").write_text(f"kitchen\n{line}\n")
    with pytest.raises(LilymixError, match="line 2 holds the control character"):
        read_lines(tmp_path / "rooms.txt")
