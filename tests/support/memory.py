"""Capping a process's memory, to show that input past a limit is refused without being loaded."""

import re
import resource
from pathlib import Path


def cap_memory(spare_bytes):
    """Allow this much beyond what the process holds. RLIMIT_DATA counts the heap, and not the libraries' code."""
    cap = 1024 * int(re.search(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[1]) + spare_bytes
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    try:
        bytearray(2 * spare_bytes)
    except MemoryError:
        return
    raise AssertionError("the cap does not hold")
