"""Run as two ranks, this ends while Gloo's thread is still freeing a tensor, as happens on a busy machine."""

import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

from lilymix.processes import Processes
from lilymix.training import RunConfig
from tests.support.mixing import regression_trainer

WAYS_IN = {"build": lambda folder: Processes(), "run": RunConfig, "trainer": regression_trainer}
FREEING = threading.Event()


class SlowToFree:
    def __init__(self, receipt):
        self.receipt = receipt

    def __del__(self):
        FREEING.set()
        time.sleep(0.05)
        self.receipt.touch()


if __name__ == "__main__":
    way, folder = sys.argv[1:]
    kept = WAYS_IN[way](folder)
    tensor = torch.ones(3)
    tensor.rider = SlowToFree(Path(folder, f"freed-{dist.get_rank()}"))
    sys.setswitchinterval(10)  # so that the thread cannot let go of the tensor before this one has
    dist.all_reduce(tensor, async_op=True)
    del tensor
    assert FREEING.wait(120)
