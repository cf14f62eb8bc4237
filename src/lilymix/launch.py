"""What `accelerate launch` or `torchrun` says about this process, read without importing torch."""

import os


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def process_count() -> int:
    """Over all machines."""
    return int(os.environ.get("WORLD_SIZE", 1))


def local_process_count() -> int:
    """On this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def spans_machines() -> bool:
    return "LOCAL_WORLD_SIZE" in os.environ and local_process_count() != process_count()


def work_alone() -> None:
    """Make this process, and the libraries in it, behave as if no launcher had started it."""
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        os.environ.pop(name, None)
