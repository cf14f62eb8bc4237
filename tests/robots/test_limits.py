"""Input past each limit is refused by a process that has no memory to load it."""

import json
import struct
import sys
import zlib

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lilymix.robots.readers.rlds.tfrecord import masked_crc
from tests.support.robot_formats import as_rlds, write_rlds, write_robomimic
from tests.support.robots import image_file, make_episodes, vectors, write_lerobot

CAPPED = """
import json, sys
from pathlib import Path
from lilymix.errors import LilymixError
from lilymix.robots.build import build_robots
from lilymix.robots.settings import RobotsSettings
from tests.support.memory import cap_memory

def attempt(source):
    try:
        build_robots(source, source.with_name(source.name + "-out"), RobotsSettings(num_proc=1))
    except LilymixError as error:
        return str(error)

ordinary, *sources = map(Path, sys.argv[1:])
assert attempt(ordinary) is None
cap_memory(2**28)
print(json.dumps([attempt(source) for source in sources]))
"""


def hollow_hdf5(path, key, shape):
    write_robomimic(path, make_episodes([4]))
    with h5py.File(path, "a") as file:
        file["data/demo_0"].pop(key, None)
        file.create_dataset(f"data/demo_0/{key}", shape, "f4", chunks=True)
    return path


def endless_episode(path):
    block = pa.table({"episode_index": np.zeros(10**6, np.int64), "action": np.zeros(10**6, np.float32)})
    path.parent.mkdir(parents=True)
    with pq.ParquetWriter(path, block.schema) as writer:
        for _ in range(40):
            writer.write_table(block)
    return path


def huge_png(path):
    png = image_file(np.zeros((8, 8, 3), np.uint8))
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    pq.write_table(pa.table({"episode": [0], "action": [1.0], "top": [png]}), path)
    return path


def huge_record(folder):
    write_rlds(folder, {"train": [as_rlds(make_episodes([4])[0])]})
    length = struct.pack("<Q", 2**33)
    next(folder.glob("*.tfrecord*")).write_bytes(length + struct.pack("<I", masked_crc(length)))
    return folder


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_each_limit_holds_under_a_memory_cap(tmp_path, python):
    wide = tmp_path / "wide.parquet"
    pq.write_table(pa.table({"episode": [0], "action": vectors(np.zeros((1, 10**6), np.float32))}), wide)
    with (tmp_path / "long.csv").open("w") as sheet:
        sheet.write("episode,action\n")
        sheet.truncate(2**31)
    cases = [
        (hollow_hdf5(tmp_path / "long.hdf5", "actions", (10**9, 7)), "number of steps"),
        (hollow_hdf5(tmp_path / "wide.hdf5", "actions", (4, 10**8)), "width of the action"),
        (hollow_hdf5(tmp_path / "state.hdf5", "obs/state", (4, 10**8)), "width of the state"),
        (hollow_hdf5(tmp_path / "sharp.hdf5", "obs/top", (4, 50_000, 50_000, 3)), "50000x50000 images"),
        (hollow_hdf5(tmp_path / "big.hdf5", "actions", (4_000_000, 1000)), "size in bytes"),
        (endless_episode(tmp_path / "lerobot/data/chunk-000/file-000.parquet").parents[2], "steps of episode 0"),
        (tmp_path / "lerobot/data/chunk-000/file-000.parquet", "steps of episode 0"),
        (wide, "width of the action"),
        (huge_png(tmp_path / "sharp.parquet"), "9000x9000 images"),
        (huge_record(tmp_path / "rlds"), "size in bytes of record 0"),
        (tmp_path / "long.csv", "size in bytes"),
    ]
    ordinary = write_lerobot(tmp_path / "ordinary", make_episodes([4, 5], cameras=["top"]))
    # Arrow's own allocator reserves a gigabyte at once, out of which it would serve what the cap should refuse.
    output = python("-c", CAPPED, ordinary, *(path for path, _ in cases), env={"ARROW_DEFAULT_MEMORY_POOL": "system"})
    for (path, quantity), message in zip(cases, json.loads(output), strict=True):
        assert path.name in message and quantity in message and "over the limit" in message
    assert [path.name for path in tmp_path.rglob("*-out")] == ["ordinary-out"]
