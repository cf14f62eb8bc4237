"""Time and peak memory of a piece of work, in a process of its own."""

import os
import sys
import time
import traceback
from collections.abc import Callable


def measure(work: Callable[[], object]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds with its workers', and the peak resident MB of the largest of these processes."""
    start = time.perf_counter()
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit("A step of the benchmark failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6
