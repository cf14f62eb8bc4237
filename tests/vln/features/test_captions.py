import json

import numpy as np
import pytest

from lilymix import CaptionEncoder, ExtractionSettings, extract_features
from lilymix.errors import LilymixError
from lilymix.vln.features.store import open_features
from tests.support.lily import save_tiny_bert
from tests.support.navigation import write_graph, write_json

VIEWS = [{"caption": "the kitchen", "objects": ["bedroom", "bedroom"]}, *["the office"] * 34, {"caption": ""}]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_tiny_bert(tmp_path_factory.mktemp("captions") / "bert", hidden_size=8)


@pytest.fixture
def extract(tmp_path, bert):
    write_graph(tmp_path / "graphs", "s", {"a": (0, 0, 0), "b": (1, 0, 0)}, [("a", "b")])

    def run(captions=None, **settings):
        if captions is not None:
            write_json(tmp_path / "captions" / "s.json", captions)
        folders = str(tmp_path / "graphs"), str(tmp_path / "features")
        return extract_features(
            tmp_path / "captions", ExtractionSettings(*folders, caption_model=str(bert), **settings)
        )

    return run


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_a_view_is_the_normalised_sum_of_its_distinct_words(extract, bert):
    result = extract({"a": VIEWS, "b": VIEWS[::-1], "not in the graph": None})
    assert (result.encoder, result.buildings, result.viewpoints) == ("captions:bert", 1, 2)
    encoder, store = CaptionEncoder(bert), open_features(result.files[0])
    words = encoder.word_vectors[encoder.tokenizer.convert_tokens_to_ids(["the", "kitchen", "bedroom"])]
    views = store.at("s", "a").features
    assert views[0] == pytest.approx(unit(words.sum(0)), abs=1e-3)
    assert views[1] == pytest.approx(encoder.embed(["The office"])[0], abs=1e-3)
    assert not views[35].any() and (store.at("s", "b").features == views[::-1]).all()
    assert (store.encoder, store.class_count) == ("captions:bert", 0)


def test_langnavs_own_files_give_the_same_features(extract):
    clean = extract({"a": VIEWS, "b": VIEWS}).files[0].read_bytes()
    region = {"obj_class": "bedroom", "coordinates": "0 0 9 9", "confidence": "0.41", "caption": "the office"}
    views = {str(number): {"global_cap": "the office", "dense_cap": []} for number in range(36)}
    views["0"], views["35"] = {"global_cap": "the kitchen", "dense_cap": [region] * 2}, views["35"] | {"global_cap": ""}
    assert extract({"a": views, "b": dict(sorted(views.items()))}).files[0].read_bytes() == clean


def test_an_object_is_its_views_by_area_and_never_its_annotated_name(extract, tmp_path):
    found = []
    for name in ("kitchen", "office"):
        shown = {"name": name, "visible_pos": [0, 1], "bbox2d": [[0, 0, 30, 10], [0, 0, 10, 10]]}
        boxes = write_json(tmp_path / "boxes.json", {"s_a": {"7": shown}})
        views, objects = (
            open_features(file).at("s", "a") for file in extract({"a": VIEWS, "b": VIEWS}, bboxes=boxes).files
        )
        found.append(objects.features.copy())
    assert objects.object_ids == ("7",) and (found[0] == found[1]).all()
    assert found[0][0] == pytest.approx(unit(3 * views.features[0] + views.features[1]), abs=2e-3)


def test_a_run_without_boxes_leaves_the_objects_of_an_earlier_one(extract, tmp_path):
    shown = {"name": "sink", "visible_pos": [0], "bbox2d": [[0, 0, 30, 10]]}
    boxes = write_json(tmp_path / "boxes.json", {"s_a": {"7": shown}})
    objects = extract({"a": VIEWS, "b": VIEWS}, bboxes=boxes).files[1]
    before = objects.read_bytes()
    assert objects not in extract().files and objects.read_bytes() == before
    assert extract({"a": VIEWS[::-1], "b": VIEWS}, bboxes=boxes).files[1].read_bytes() != before


def test_captions_as_an_editor_saves_them_give_the_same_file_and_an_edit_a_new_one(extract, tmp_path):
    file = extract({"a": VIEWS, "b": VIEWS}).files[0]
    clean = file.read_bytes()
    untidy = json.dumps({" b": VIEWS, "a ": VIEWS}, indent=1).replace("\n", "\r\n")
    (tmp_path / "captions" / "s.json").write_bytes(untidy.encode("utf-8-sig"))
    assert extract().files[0].read_bytes() == clean
    assert extract({"a": VIEWS[::-1], "b": VIEWS}).files[0].read_bytes() != clean


@pytest.mark.parametrize(
    ("captions", "settings", "message"),
    [
        ({"a": VIEWS}, {}, r"s\.json has no captions of viewpoint b"),
        ({"a": VIEWS, "b": VIEWS[:12]}, {}, "viewpoint b must list 36 views"),
        ({"a": VIEWS, "b": [{"text": "a sink"}] * 36}, {}, "viewpoint b: {'text': 'a sink'} is neither"),
        ({"a": VIEWS, "b": dict(enumerate(VIEWS, start=1))}, {}, "viewpoint b must list 36 views"),
        ({"a": VIEWS, "b": [{"global_cap": "a sink", "dense_cap": [1]}] * 36}, {}, "viewpoint b: .* is neither"),
        ([VIEWS], {}, "not a file of captions"),
        ({"a": VIEWS, "b": VIEWS}, {"encoder": "ViT-L-14"}, "--caption_model"),
        (None, {}, r"no SCAN\.json of captions"),
    ],
)
def test_bad_captions_name_the_cause_and_write_nothing(extract, tmp_path, captions, settings, message):
    with pytest.raises(LilymixError, match=message):
        extract(captions, **settings)
    assert not (tmp_path / "features").exists()


@pytest.mark.parametrize("text", ["The kitchen, the OFFICE.", "  the\tkitchen\nbedroom's  ", "the [SEP] 厨房", " "])
def test_word_by_word_a_text_has_the_pieces_that_it_has_whole(bert, text):
    encoder = CaptionEncoder(bert)
    pieces = encoder.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    expected = unit(encoder.word_vectors[sorted(set(pieces))].sum(0)) if pieces else 0
    for _ in ("new words", "known words"):
        assert encoder.embed([text, "the office"])[0] == pytest.approx(expected, abs=1e-6)
