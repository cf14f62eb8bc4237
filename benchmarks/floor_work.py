"""What no implementation of a command could avoid: reading its inputs, running its networks and writing its outputs."""

import json
import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import av
import h5py
import pyarrow.parquet as pq
import torch
from PIL import Image

from lilymix.workers import frozen_heap


def files_under(paths: Iterable[Path]) -> list[Path]:
    found = (file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*"))))
    return [file for file in found if file.is_file() and ".lilymix" not in file.parts]


def read(file: Path, decodes: bool) -> None:
    """Into memory, by the format's own library. Frames are only unpacked, unless the command `decodes` them."""
    if file.suffix == ".parquet":
        pq.read_table(file, use_threads=False)
    elif file.suffix == ".json":
        json.loads(file.read_bytes())
    elif file.suffix == ".hdf5":
        with h5py.File(file) as stored:
            deque((array[()] for array in stored.values()), maxlen=0)
    elif file.suffix == ".mp4":
        with av.open(file) as video:
            video.streams.video[0].thread_count = 1
            deque(video.decode(video=0) if decodes else video.demux(video=0), maxlen=0)
    elif file.suffix == ".jpg" and decodes:
        Image.open(file).load()
    else:
        file.read_bytes()


@frozen_heap()  # or it would now and then include a collection of all that was imported
def files_floor(inputs: Iterable[Path], outputs: Iterable[Path], decodes: bool) -> float:
    """CPU seconds to read every input once, and to write every output from its finished content."""
    inputs, outputs = files_under(inputs), files_under(outputs)
    start = time.process_time()
    for file in inputs:
        read(file, decodes)
    seconds = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        for file in outputs:
            table = pq.read_table(file) if file.suffix == ".parquet" else None
            start = time.process_time()
            if table is None:
                shutil.copyfile(file, Path(folder, "copy"))
            else:
                pq.write_table(table, Path(folder, "copy"))
            seconds += time.process_time() - start
    return seconds


@contextmanager
def network_seconds() -> Iterator[list[float]]:
    """The CPU seconds of each forward pass, backward pass and optimiser step in the block. Use one thread for torch."""
    spent: list[float] = []
    inside = threading.local()

    def timed(method: Callable) -> Callable:
        def call(*args: Any, **kwargs: Any) -> Any:
            if getattr(inside, "is_timing", False):
                return method(*args, **kwargs)
            inside.is_timing = True
            start = time.thread_time()
            try:
                return method(*args, **kwargs)
            finally:
                spent.append(time.thread_time() - start)
                inside.is_timing = False

        return call

    optimisers = [(optimiser, "step") for optimiser in (torch.optim.AdamW, torch.optim.Muon)]
    with ExitStack() as stack:
        for owner, name in (torch.nn.Module, "__call__"), (torch.Tensor, "backward"), *optimisers:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        yield spent
