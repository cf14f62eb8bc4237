"""What `accelerate launch` or `torchrun` says about this process, read without importing torch."""

import os
import re

RESUME_ADVICE = "Finished work is kept: run the command again, on any number of machines, to do the rest."
# torch reports these as plain RuntimeErrors, in the words of Gloo or NCCL.
_LOST = re.compile(r"gloo/transport|Connection (closed|reset) by|Connection was likely closed|remote process exit")


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def is_first_on_machine() -> bool:
    return os.environ.get("LOCAL_RANK", "0") == "0"


def process_count() -> int:
    """Over all machines."""
    return int(os.environ.get("WORLD_SIZE", 1))


def local_process_count() -> int:
    """On this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def spans_machines() -> bool:
    return "LOCAL_WORLD_SIZE" in os.environ and local_process_count() != process_count()


def is_lost_connection(error: BaseException) -> bool:
    """Whether torch.distributed raised this because another process has gone."""
    return process_count() > 1 and isinstance(error, RuntimeError) and bool(_LOST.search(str(error)))


def work_alone() -> None:
    """Make this process, and the libraries in it, behave as if no launcher had started it."""
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        os.environ.pop(name, None)
