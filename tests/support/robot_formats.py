"""Writers of RLDS and HDF5 datasets, and ways to look at a built robot dataset."""

import io
import json
import struct
import zlib

import h5py
import numpy as np
import pyarrow as pa
import zarr
from PIL import Image

from lilymix.robots.build import build_robots
from lilymix.robots.domain import SPLITS
from lilymix.robots.inspection import inspect_robots
from lilymix.robots.readers.rlds.tfrecord import example_class, masked_crc
from lilymix.robots.settings import RobotsSettings
from tests.support.robots import frame_number, image_file


def build(sources, output, **settings):
    return build_robots(sources, output, RobotsSettings(**{"num_proc": 1, **settings}))


def plan(source, **settings):
    """The one domain that `source` would give."""
    (domain,) = inspect_robots(source, RobotsSettings(**{"num_proc": 1, **settings}))
    return domain


def stored_episodes(dataset, name=None):
    """{source_episode: its columns} over both splits, with each image replaced by the number drawn on it."""
    domain = dataset.domains[name or next(iter(dataset.domains))]
    episodes = {}
    for split in SPLITS:
        for row in (row for table in dataset.tables(domain.name, split) for row in pa.Table.to_pylist(table)):
            for camera in domain.cameras:
                row[camera] = frame_number(Image.open(io.BytesIO(row[camera]["bytes"])))
            for column, value in row.items():
                episodes.setdefault(row["source_episode"], {}).setdefault(column, []).append(value)
    return dict(sorted(episodes.items()))


def assert_same_steps(dataset, episodes, name=None):
    stored = list(stored_episodes(dataset, name).values())
    assert len(stored) == len(episodes)
    for rows, episode in zip(stored, episodes, strict=True):
        np.testing.assert_array_equal(np.float32(rows["action"]), np.float32(episode["action"]))
        np.testing.assert_array_equal(np.float32(rows["state"]), np.float32(episode["state"]))
        assert rows["frame_index"] == list(range(len(episode["action"])))
        for camera, frames in episode.get("images", {}).items():
            assert rows[f"image_{camera}"] == [frame_number(Image.fromarray(frame)) for frame in frames]


def tfrecord(data):
    length = struct.pack("<Q", len(data))
    return length + struct.pack("<I", masked_crc(length)) + data + struct.pack("<I", masked_crc(data))


def as_rlds(episode):
    steps = {"action": episode["action"], "observation/state": episode["state"]}
    steps |= {f"observation/{camera}": frames for camera, frames in episode["images"].items()}
    steps["language_instruction"] = [episode["task"]] * len(episode["action"])
    return {f"steps/{key}": value for key, value in steps.items()}


def write_rlds(folder, splits, name="lab_data", per_shard=2, encodings=None):
    """`splits` maps each split to episodes, which are flat dicts: "steps/..." arrays and the episode's own scalars."""
    folder.mkdir(parents=True)
    encodings, listed = encodings or {}, []
    for split, episodes in splits.items():
        shards = [episodes[first : first + per_shard] for first in range(0, len(episodes), per_shard)]
        for number, shard in enumerate(shards):
            records = b"".join(tfrecord(_example(episode, encodings)) for episode in shard)
            (folder / f"{name}-{split}.tfrecord-{number:05d}-of-{len(shards):05d}").write_bytes(records)
        listed.append({"name": split, "shardLengths": [str(len(shard)) for shard in shards]})
    features = {}
    for key, value in next(iter(splits.values()))[0].items():
        *parents, leaf = key.split("/")
        node = features
        for parent in parents:
            node = node.setdefault(parent, {"featuresDict": {"features": {}}})["featuresDict"]["features"]
        node[leaf] = _describe(np.asarray(value[0] if parents[:1] == ["steps"] else value), encodings.get(key))
    features["steps"] = {"sequence": {"feature": features["steps"], "length": "-1"}}
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))
    (folder / "dataset_info.json").write_text(json.dumps({"name": name, "splits": listed}))
    return folder


def _describe(value, encoding):
    spec = {"shape": {"dimensions": [str(side) for side in value.shape]}, "dtype": value.dtype.name}
    if value.dtype.kind == "U":
        return {"text": {}}
    return {"image": spec} if value.ndim == 3 and not encoding else {"tensor": spec | {"encoding": encoding or "none"}}


def _example(episode, encodings):
    example = example_class()()
    for key, value in episode.items():
        feature, array = example.features.feature.add(key=key.encode()).value, np.asarray(value)
        if key in encodings:
            pack = zlib.compress if encodings[key] == "zlib" else bytes
            feature.bytes_list.value.extend(pack(step.tobytes()) for step in array)
        elif array.dtype.kind == "U":
            feature.bytes_list.value.extend(text.encode() for text in array.ravel())
        elif array.ndim == 4:
            # An all-zero frame stands for one whose bytes were emptied.
            feature.bytes_list.value.extend(image_file(frame) if frame.any() else b"" for frame in array)
        elif array.dtype.kind == "f":
            feature.float_list.value.extend(array.ravel().tolist())
        else:
            feature.int64_list.value.extend(array.ravel().astype(int).tolist())
    return example.SerializeToString()


def write_robomimic(path, episodes, masks=None, attributes=None):
    """`masks` maps filter keys to demo numbers. An episode's "extra" holds more arrays by path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs.update(attributes or {})
        for number, episode in enumerate(episodes):
            arrays = {"actions": episode["action"], "obs/state": episode["state"], **episode.get("extra", {})}
            arrays |= {f"obs/{camera}": frames for camera, frames in episode["images"].items()}
            for key, array in arrays.items():
                file[f"data/demo_{number}/{key}"] = array
        for key, numbers in (masks or {}).items():
            file[f"mask/{key}"] = np.array([f"demo_{number}" for number in numbers], "S")
    return path


def write_zarr(path, episodes, zarr_format=2):
    """A replay buffer, in chunks that do not line up with the episodes."""
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    steps = [{"action": e["action"], "state": e["state"], **e.get("images", {})} for e in episodes]
    for key in steps[0]:
        data = np.concatenate([arrays[key] for arrays in steps])
        group.create_array(f"data/{key}", data=data, chunks=(6, *data.shape[1:]))
    group["meta/episode_ends"] = np.cumsum([len(episode["action"]) for episode in episodes])
    return path
