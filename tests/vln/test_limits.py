"""Input past each limit is refused by a process that has no memory to load it."""

import json
import struct
import sys

import h5py
import lmdb
import pytest
from PIL import Image

from tests.support.navigation import task_flags, write_graph, write_json
from tests.support.tours import save_tiny_encoder
from tests.support.vilbert import CONFIG, save_checkpoint

CAPPED = """
import contextlib, io, json, sys
from lilymix_cli.main import main
from tests.support.memory import cap_memory

def attempt(argv):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
        return main(argv), said.getvalue()

ordinary, past = json.loads(sys.argv[1])
for argv in ordinary:
    assert attempt(argv)[0] == 0, argv
cap_memory(2**28)
print(json.dumps([attempt(argv) for argv in past]))
"""


def hollow(path, size):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)
    return path


def huge_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("s_a", (36, 10**8), "f4", chunks=True)
    return path


def huge_lmdb(path):
    with lmdb.open(str(path), map_size=2**30) as database, database.begin(write=True) as transaction:
        transaction.put(b"s-a", bytes(2**28))
    return path


def views(folder, claimed_side=None):
    """One viewpoint's 36 images, whose headers may claim a larger size."""
    (folder / "s" / "a").mkdir(parents=True)
    for number in range(36):
        file = folder / "s" / "a" / f"{number}.jpg"
        Image.new("RGB", (128, 96)).save(file)
        if claimed_side:
            claim = struct.pack(">HH", claimed_side, claimed_side)
            file.write_bytes(file.read_bytes().replace(struct.pack(">HH", 96, 128), claim))
    return folder


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_each_limit_holds_under_a_memory_cap(task, tmp_path, python):
    save_checkpoint(tmp_path / "checkpoint.bin")
    write_graph(tmp_path / "graphs", "s", {"a": (0, 0, 0)}, [])
    write_json(tmp_path / "crowded" / "s_connectivity.json", [{}] * 5001)
    hollow(tmp_path / "endless" / "s_connectivity.json", 2**33)
    encoder = save_tiny_encoder(tmp_path / "encoder")

    def extract(images, graphs="graphs"):
        return ["vln", "features", images, "--connectivity", tmp_path / graphs, "--encoder", encoder]

    def finetune(*features):
        quick = ["--model_name_or_path", task / "lily", "--max_steps", 1, "--eval_strategy", "no"]
        return ["vln", "finetune", *task_flags(task), *quick, *(["--features", *features] if features else [])]

    def convert(**sizes):
        config = write_json(tmp_path / f"sizes-{'-'.join(sizes)}.json", CONFIG | sizes)
        return ["vln", "convert", tmp_path / "checkpoint.bin", "--vilbert_config", config]

    images = views(tmp_path / "images")
    ordinary = [extract(images), finetune(), convert()]
    cases = [
        (extract(views(tmp_path / "sharp", 12_000)), "the limit is 50,000,000 pixels"),
        (extract(views(tmp_path / "sharper", 60_000)), "the limit is 50,000,000 pixels"),
        (extract(images, "crowded"), "5,001 viewpoints; the limit is 5,000"),
        (extract(images, "endless"), "over the limit of 1 GiB"),
        (finetune(huge_hdf5(tmp_path / "wide.hdf5")), "s_a is over the limit of 64 MB"),
        (finetune(hollow(tmp_path / "wide.tsv", 2**33)), "line 1 is over the limit of 64 MB"),
        (finetune(huge_lmdb(tmp_path / "wide.lmdb")), "s-a is over the limit of 64 MB"),
        (convert(intermediate_size=10**9), "the configuration calls for (1000000000, 12)"),
        (convert(num_hidden_layers=10**7), "has 5 text layers"),
    ]
    runs = [
        [[*map(str, argv), "--output_dir", str(tmp_path / f"{name}-{i}")] for i, argv in enumerate(commands)]
        for name, commands in {"ordinary": ordinary, "refused": [argv for argv, _ in cases]}.items()
    ]
    for (_, cause), (code, said) in zip(cases, json.loads(python("-c", CAPPED, json.dumps(runs))), strict=True):
        assert code == 1 and cause in said, said
    assert not list(tmp_path.glob("refused-*"))
