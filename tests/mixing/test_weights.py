import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.mixing.weights import MixtureWeights

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "size", "data"]), inner),
    max_leaves=5,
)


def load(tmp_path, text, name="mine.json"):
    (tmp_path / name).write_bytes(text.encode())
    return MixtureWeights.from_pretrained(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("w.json", '{"weights": {"a": 0.75, "b": 0.25}}'),
        ("w.json", '\ufeff\r\n{ "weights" : {\r\n\r\n " a ": 0.75,\r\n "b": " 0.25" } }  \r\n'),
        ("w.json", '{"weights": {"a": 75, "b": 25}}'),
        ("w.json", '{"weights": {"a": "75%", "b": "25 %"}}'),
        ("w.json", '{"weights": {"a": 1.5e308, "b": 0.5e308}}'),
        ("w.yaml", "weights: {a: 075, b: 025}"),
        ("w.yaml", "\ufeffweights:\r\n  a: 75%  \r\n\r\n  b: 25%\r\n"),
        ("w.yml", "weights: {a: 3e-2, b: 1e-2}"),
    ],
)
def test_files_as_people_type_them(tmp_path, name, text):
    assert load(tmp_path, text, name).weights == pytest.approx({"a": 0.75, "b": 0.25})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"weights": {"a": -1, "b": 2}}', "'a' has -1.*at least 0"),
        ('{"weights": {"a": NaN}}', "finite"),
        ('{"weights": {"a": Infinity}}', "finite"),
        ('{"weights": {"a": true}}', "not a number"),
        ('{"weights": {"a": "0,5"}}', "not a number"),
        ('{"weights": {"a": 0}}', "every weight is 0"),
        ('{"weights": {"a": "25%", "b": 75}}', "per cent sign"),
        ('{"weights": {"a": 1, "a": 2}}', "twice"),
        ('{"weights": {"a": 1, "a ": 2}}', "twice"),
        ('{"weights": [0.5, 0.5]}', "a number for each domain name"),
        ('{"wieghts": {"a": 1}}', "Did you mean 'weights'"),
        ('{"a": 1}', "simplest valid file"),
        ('{"weights": {"a": 1,}}', "not valid JSON"),
        ('{"format_version": 2, "weights": {"a": 1}}', "Upgrade"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, message):
    with pytest.raises(LilymixError, match=rf"mine\.json.*{message}"):
        load(tmp_path, text)


@settings(max_examples=50)
@given(
    st.dictionaries(
        st.sampled_from(["weights", "domains", "history", "run", "format_version"]), JSON_VALUES, max_size=3
    )
)
def test_any_content_is_a_mixture_or_a_clear_error(tmp_path_factory, content):
    (file := tmp_path_factory.getbasetemp() / "the file").write_text(json.dumps(content))
    try:
        mixture = MixtureWeights.from_pretrained(file)
    except LilymixError as error:
        assert str(error).startswith(str(file))
    else:
        assert sum(mixture.weights.values()) == pytest.approx(1)


def test_weights_are_matched_by_name_and_not_by_position():
    mixture = MixtureWeights({"kitchen": 3, "shop": 1, "dropped": 0}, {"dropped": {"size": 5}})
    assert mixture.probabilities(["shop", "kitchen"]).tolist() == pytest.approx([0.25, 0.75])
    with pytest.raises(LilymixError, match=r"unknown domain 'shop'.*Valid names: shops, kitchen"):
        mixture.probabilities(["shops", "kitchen"])
    with pytest.raises(LilymixError, match="say nothing about 'lab'"):
        mixture.probabilities(["shop", "kitchen", "lab"])


def test_a_misspelt_name_is_an_error_even_with_no_weight():
    mixture = MixtureWeights({"kitchen": 3, "shop": 1, "kichen": 0})
    with pytest.raises(LilymixError, match="unknown domain 'kichen'"):
        mixture.probabilities(["shop", "kitchen"])
    assert mixture.probabilities(["shop", "kitchen"], left_out=["kichen"]).tolist() == pytest.approx([0.25, 0.75])


def test_saving_changes_nothing_and_names_stay_text(tmp_path):
    name = "<b>küche</b> | [x](y)"
    mixture = MixtureWeights({name: 1, "shop": 2}, {name: {"size": 7}}, {"steps": [0]})
    mixture.save_pretrained(tmp_path)
    assert MixtureWeights.from_pretrained(tmp_path) == mixture
    assert r"| &lt;b&gt;küche&lt;/b&gt; \| \[x\](y) | 33.3% | 7 |" in (tmp_path / "README.md").read_text("utf-8")


def test_saving_never_replaces_a_hand_written_file(tmp_path):
    mine = load(tmp_path, '{"weights": {"a": 1}}', "weights.json")
    with pytest.raises(LilymixError, match="not written by lilymix"):
        MixtureWeights({"b": 1}).save_pretrained(tmp_path)
    assert MixtureWeights.from_pretrained(tmp_path) == mine


def test_pushed_weights_load_by_id_and_by_the_cards_snippet(hub, capsys):
    mixture = MixtureWeights({"a": 1, "b": 3})
    assert mixture.push_to_hub("lab/mix").private
    assert MixtureWeights.from_pretrained("lab/mix") == MixtureWeights.from_pretrained("lab/mix", "main") == mixture
    exec(hub.files("lab/mix")["README.md"].decode().split("```python")[1].split("```")[0])
    assert json.loads(capsys.readouterr().out.replace("'", '"')) == mixture.weights


def test_a_published_mixture_loads_by_name():
    mixture = MixtureWeights.from_pretrained("rtx-remix")
    assert mixture.weights["toto"] == pytest.approx(0.193, abs=1e-3)
    assert mixture.sizes["kuka"] == 2_133_779
