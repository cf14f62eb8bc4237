import base64
import math
import os
import pickle

import h5py
import lmdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.hub.caches import cache_folder
from lilymix.vln.environment import Environment
from lilymix.vln.features import files as feature_files
from lilymix.vln.features import store as feature_store
from lilymix.vln.features.store import open_features
from lilymix.vln.matterport.graphs import Graphs
from tests.support.navigation import POSITIONS, write_graph

VIEWS = np.arange(36 * 5, dtype=np.float32).reshape(36, 5)


def encoded(array):
    return base64.b64encode(np.asarray(array, np.float32).tobytes()).decode()


def tsv_line(viewpoint="a", views=VIEWS):
    return f"s\t{viewpoint}\t640\t480\t60\t{encoded(views)}"


def write_hdf5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)
    return path


def write_lmdb(path, records):
    with lmdb.open(str(path)) as database, database.begin(write=True) as transaction:
        transaction.put(b"keys", pickle.dumps(list(records)))
        for key, value in records.items():
            transaction.put(key, value)
    return path


REGIONS = {
    "image_w": "600",
    "image_h": "300",
    "features": encoded([[1, 2, 3], [5, 6, 7]]),
    "boxes": encoded([[0, 0, 300, 300], [150, 75, 600, 150]]).encode(),
    "cls_prob": encoded([[0.25, 0.75], [1, 0]]),
    "featureHeading": encoded([0.1, math.pi]),
    "featureElevation": encoded([0.5, 0]),
}


def test_a_tsv_as_people_save_it(tmp_path):
    header = "scanId\tviewpointId\timage_w\timage_h\tvfov\tfeatures"
    (tmp_path / "f.tsv").write_bytes(f"\ufeff{header}\r\n{tsv_line()} \r\n\r\n{tsv_line('b', VIEWS + 1)}".encode())
    store = open_features(tmp_path / "f.tsv", "resnet")
    seen = store.at("s", "b")
    assert (seen.features == VIEWS + 1).all()
    assert np.degrees([seen.headings[14], seen.elevations[14], seen.elevations[2]]) == pytest.approx([60, 0, -30])
    assert (store.kind, store.encoder, store.feature_size) == ("views", "resnet", 5)
    assert (pickle.loads(pickle.dumps(store)).at("s", "a").features == VIEWS).all()


def test_class_logits_are_split_off(tmp_path):
    seen = open_features(write_hdf5(tmp_path / "f.h5", {"s_a": VIEWS}), "vit", feature_size=3).at("s", "a")
    assert (seen.features == VIEWS[:, :3]).all()
    assert (seen.class_logits == VIEWS[:, 3:]).all()


def test_objects_keep_their_ids_directions_and_sizes(tmp_path):
    with h5py.File(tmp_path / "f.hdf5", "w") as file:
        file["s_a"] = VIEWS[:2]
        file["s_a"].attrs.update(obj_ids=[b"7", b"12"], directions=[[1, 0], [2, -1]], sizes=[[320, 120], [640, 480]])
    store = open_features(tmp_path / "f.hdf5", "vit")
    seen = store.at("s", "a")
    assert (seen.object_ids, seen.headings.tolist(), seen.elevations.tolist()) == (("7", "12"), [1, 2], [0, -1])
    assert seen.boxes.tolist() == [[0.25, 0.375, 0.75, 0.625], [0, 0, 1, 1]]
    assert store.at("s", "bare").features.shape == (0, 5)


@pytest.mark.parametrize("protocol", [2, 4])
def test_the_original_lmdb(tmp_path, protocol):
    records = {f"s-{name}".encode(): pickle.dumps(REGIONS, protocol) for name in POSITIONS}
    store = open_features(write_lmdb(tmp_path / "f.lmdb", records), "bottom-up")
    seen = store.at("s", "hub")
    assert seen.boxes.tolist() == [[0, 0, 0.5, 1], [0.25, 0.25, 1, 0.5]]
    assert np.exp(seen.class_logits[0]) == pytest.approx([0.25, 0.75], abs=1e-3)
    write_graph(tmp_path, "s")
    env = Environment(Graphs(tmp_path), store)
    mean, north, _, south, _ = env.observe("s", env.graphs["s"].viewpoints[0]).features.tolist()
    assert (mean, north, south) == ([3, 4, 5], [1, 2, 3], [5, 6, 7])


def test_a_hostile_pickle_in_an_lmdb_does_not_run(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    database = write_lmdb(tmp_path / "f.lmdb", {b"keys": pickle.dumps(Hostile()), b"s-a": pickle.dumps(Hostile())})
    with pytest.raises(LilymixError, match="mkdir; only plain data"):
        open_features(database, "bottom-up")
    assert not (tmp_path / "ran").exists()


def test_a_truncated_lmdb_is_refused(tmp_path):
    database = write_lmdb(tmp_path / "f.lmdb", {b"s-a": pickle.dumps(REGIONS | {"padding": "x" * 100_000})})
    os.truncate(database / "data.mdb", 20_000)
    with pytest.raises(LilymixError, match="cut short"):
        open_features(database, "bottom-up")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([tsv_line(), tsv_line("b")[:-40]], "line 2 is cut short"),
        ([tsv_line(), tsv_line()], "s_a appears twice"),
        ([tsv_line(), tsv_line("b", VIEWS[:, :2])], "width 2"),
        ([tsv_line(views=VIEWS * np.nan)], "not finite"),
        (["a,b,c"], "1 columns"),
        ([], "no features"),
    ],
)
def test_a_bad_tsv_names_the_cause_and_leaves_no_copy(tmp_path, lines, message):
    (tmp_path / "f.tsv").write_text("\n".join(lines))
    before = set(cache_folder("features").rglob("values"))
    with pytest.raises(LilymixError, match=message):
        open_features(tmp_path / "f.tsv", "resnet")
    assert set(cache_folder("features").rglob("values")) == before


@given(st.integers(1, len(tsv_line()) - 1))
def test_a_tsv_cut_anywhere_is_refused(tmp_path_factory, length):
    file = tmp_path_factory.getbasetemp() / f"cut-{length}.tsv"
    file.write_text(tsv_line("b") + "\n" + tsv_line()[:length])
    with pytest.raises(LilymixError, match=r"line 2|width"):
        open_features(file, "resnet")


def test_oversized_and_linked_arrays_are_refused_unread(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("s_a", (36, 10**10), "f4", chunks=(1, 1024))
    with pytest.raises(LilymixError, match="over the limit of 64 MB"):
        open_features(tmp_path / "huge.h5", "vit")
    elsewhere = h5py.ExternalLink(str(write_hdf5(tmp_path / "other.h5", {"s_a": VIEWS})), "s_a")
    with pytest.raises(LilymixError, match="not an array stored in this file"):
        open_features(write_hdf5(tmp_path / "link.h5", {"s_a": elsewhere}), "vit")
    monkeypatch.setattr(feature_files, "MAX_RECORD_BYTES", 100)
    (tmp_path / "f.tsv").write_text(tsv_line())
    with pytest.raises(LilymixError, match="line 1 is over the limit"):
        open_features(tmp_path / "f.tsv", "vit")


def test_features_always_have_one_encoder_name(tmp_path):
    with pytest.raises(LilymixError, match="--encoder"):
        open_features(write_hdf5(tmp_path / "unnamed.h5", {"s_a": VIEWS}))
    named = write_hdf5(tmp_path / "named.h5", {"s_a": VIEWS}, encoder="clip")
    assert open_features(named).encoder == "clip"
    with pytest.raises(LilymixError, match="made by clip, not by resnet"):
        open_features(named, "resnet")


def test_a_file_is_converted_once_and_again_when_it_changes(tmp_path, monkeypatch):
    file = write_hdf5(tmp_path / "f.h5", {"s_a": VIEWS})
    first = open_features(file, "vit")
    with monkeypatch.context() as patch:
        patch.setattr(feature_store, "read_feature_file", None)
        assert open_features(file, "vit").digest == first.digest
    changed = open_features(write_hdf5(file, {"s_a": VIEWS + 1}), "vit")
    assert changed.digest != first.digest
    assert (changed.at("s", "a").features == VIEWS + 1).all()


def test_a_missing_viewpoint_is_an_error_up_front(tmp_path):
    write_graph(tmp_path, "s")
    with pytest.raises(LilymixError, match="no features for viewpoint n1 of building s"):
        open_features(write_hdf5(tmp_path / "f.h5", {"s_hub": VIEWS}), "vit").check_covers(Graphs(tmp_path)["s"])
