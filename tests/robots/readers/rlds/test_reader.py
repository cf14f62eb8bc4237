import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.robots.readers.rlds.features import Leaf, read_features
from lilymix.robots.readers.rlds.tfrecord import example_class, index_records, masked_crc, read_example
from tests.support.robot_formats import as_rlds, assert_same_steps, build, plan, stored_episodes, tfrecord, write_rlds
from tests.support.robots import make_episodes


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("records") / "file"


def test_steps_images_text_and_the_sources_split(tmp_path):
    episodes = make_episodes([4, 9, 1, 6, 5], cameras=["wrist", "front"])
    flat = [as_rlds(episode) for episode in episodes]
    write_rlds(tmp_path / "lab/1.0.0", {"train": flat[:1]})
    write_rlds(tmp_path / "lab/1.10.0", {"test": flat[3:], "train": flat[:3]})
    dataset = build(tmp_path / "lab", tmp_path / "out")
    assert_same_steps(dataset, episodes)
    domain = dataset.domains["lab"]
    assert (domain.episodes["validation"].source, domain.primary_camera) == ((3, 4), "image_front")
    assert stored_episodes(dataset)[1]["task"] == ["pick up the cube"] * 9


@pytest.mark.parametrize("encoding", ["zlib", "bytes"])
def test_packed_tensors_keep_their_trailing_zeros(tmp_path, encoding):
    episodes = make_episodes([4, 5], cameras=["top"])
    for episode in episodes:
        episode["state"] = episode["state"].astype(np.float64) * [1, 1, 0, 0] + 0.0
    encodings = {"steps/observation/state": encoding, "steps/observation/top": encoding}
    root = write_rlds(tmp_path / "lab", {"train": [as_rlds(e) for e in episodes]}, encodings=encodings)
    assert_same_steps(build(root, tmp_path / "out"), episodes)


def test_a_dict_action_is_flattened_in_a_recorded_order_without_its_flag(tmp_path):
    values = np.arange(50, dtype=np.float32).reshape(5, 10)
    parts = {"terminate_episode": values[:, 7:], "gripper_closedness_action": values[:, 6]}
    parts |= {"rotation_delta": values[:, 3:6], "world_vector": values[:, :3]}
    root = write_rlds(tmp_path / "lab", {"train": [{f"steps/action/{key}": part for key, part in parts.items()}]})
    dataset = build(root, tmp_path / "out")
    action, state = dataset.arrays("lab")
    assert (action.tolist(), state.shape) == (values[:, :7].tolist(), (5, 0))
    names = dataset.domains["lab"].action_names
    assert names[::3] == ("action/world_vector[0]", "action/rotation_delta[0]", "action/gripper_closedness_action")
    assert dataset.rows("lab")[0]["state"] == []


def test_emptied_images_leave_a_camera_out_only_if_all_are(tmp_path):
    episodes = make_episodes([4, 5], cameras=["top"])
    episodes[0]["images"]["top"][2] = 0
    with pytest.raises(LilymixError, match=r"1 of 2 episodes.*--no_images"):
        plan(write_rlds(tmp_path / "some", {"train": [as_rlds(e) for e in episodes]}))
    for episode in episodes:
        episode["images"]["top"][:] = 0
    domain = plan(write_rlds(tmp_path / "all", {"train": [as_rlds(e) for e in episodes]}))
    assert (domain.cameras, domain.cameras_left_out) == ({}, ("image_top",))


def test_missing_and_stray_shards_are_reported(tmp_path):
    root = write_rlds(tmp_path / "lab", {"train": [as_rlds(e) for e in make_episodes([3, 4, 5, 6, 7])]})
    (root / "lab_data-train.tfrecord-00001-of-00003").unlink()
    other = write_rlds(tmp_path / "other", {"train": [{"steps/torque": np.ones((3, 2))}]}, name="other")
    (other / "other-train.tfrecord-00000-of-00001").rename(root / "other-train.tfrecord-00000-of-00001")
    domain = plan(root)
    assert domain.size() + domain.size("validation") == 14
    assert "other-train.tfrecord" in domain.findings[0]
    assert "5 episodes; the shards have 3" in domain.findings[1]


def test_the_checksum_is_tensorflows():
    # CRC-32C's published check value is 0xE3069283; TFRecord rotates it right by 15 bits and adds 0xA282EAD8.
    assert masked_crc(b"123456789") == 0xC78AB0E5


@given(st.lists(st.binary(max_size=30), min_size=1, max_size=4), st.data())
def test_a_cut_anywhere_inside_a_record_is_called_truncation(scratch, payloads, data):
    whole = b"".join(map(tfrecord, payloads))
    scratch.write_bytes(whole)
    assert [whole[start : start + length] for start, length in index_records(scratch)] == payloads
    scratch.write_bytes(whole[: len(whole) - data.draw(st.integers(1, len(payloads[-1]) + 15))])
    with pytest.raises(LilymixError, match="truncated TFRecord"):
        index_records(scratch)


@given(st.data())
def test_any_flipped_bit_is_noticed(scratch, data):
    example = example_class()()
    example.features.feature.add(key=b"x").value.float_list.value.extend([1.0, 2.0])
    damaged = bytearray(tfrecord(example.SerializeToString()) * 2)
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    scratch.write_bytes(damaged)
    with pytest.raises(LilymixError, match=r"checksum|not a TFRecord"):
        [read_example(scratch, *record) for record in index_records(scratch)]


def test_a_huge_record_is_refused_from_its_header(scratch):
    length = struct.pack("<Q", 2**40)
    scratch.write_bytes(length + struct.pack("<I", masked_crc(length)))
    with pytest.raises(LilymixError, match="over the limit of 2,147,483,648"):
        index_records(scratch)


def test_a_zlib_bomb_is_not_inflated():
    feature = example_class()().features.feature.add().value
    feature.bytes_list.value.append(zlib.compress(bytes(10**7)))
    with pytest.raises(LilymixError, match="does not have the shape"):
        Leaf("steps/state", "float32", (3,), "zlib", True).numbers(feature, "here")


def test_features_in_the_early_format(scratch):
    def node(kind, content):
        return {"type": f"tensorflow_datasets.core.features.x.{kind}", "content": content}

    step = {
        "action": node("Tensor", {"shape": [7], "dtype": "float32"}),
        "points": node("Tensor", {"shape": [None, 3], "dtype": "float32"}),
        "image": node("Image", {"shape": [None, None, 3], "dtype": "uint8"}),
    }
    steps = node("Dataset", {"feature": node("FeaturesDict", step), "length": None})
    scratch.write_text(json.dumps(node("FeaturesDict", {"steps": steps, "name": node("Text", {})})))
    assert read_features(scratch) == [
        Leaf("name", "string", (), "none", False),
        Leaf("steps/action", "float32", (7,), "none", True),
        Leaf("steps/image", "image", (), "none", True),
        Leaf("steps/points", "other", (), "none", True),
    ]


WORDS = "featuresDict features sequence feature tensor image text shape dimensions dtype content type float32 7".split()  # noqa: SIM905


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.sampled_from(WORDS),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    )
)
def test_any_features_file_gives_usable_leaves_or_a_clear_error(scratch, content):
    scratch.write_text(json.dumps(content))
    try:
        assert all(side > 0 for leaf in read_features(scratch) for side in leaf.shape)
    except LilymixError as error:
        assert str(scratch) in str(error)
