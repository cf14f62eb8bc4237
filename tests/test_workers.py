import gc
import os
import subprocess
import sys

import pytest

from lilymix.errors import LilymixError
from lilymix.workers import batched, frozen_heap, ordered_map


def test_batches_are_cut_where_their_weight_is_reached():
    assert batched([3, 9, 1, 1, 2, 1], int, 4) == [[3, 9], [1, 1, 2], [1]]


def test_results_keep_their_order():
    assert list(ordered_map(abs, range(-9, 0), num_proc=3)) == list(range(9, 0, -1))


def test_the_heap_stays_frozen_until_the_outer_block_ends():
    with frozen_heap():
        with frozen_heap():
            pass
        assert gc.get_freeze_count()
    assert not gc.get_freeze_count()


def test_a_worker_that_dies_is_reported():
    with pytest.raises(LilymixError, match="worker process died"):
        list(ordered_map(os._exit, [1, 1], num_proc=2))


@pytest.mark.slow
def test_workers_do_not_outlive_a_killed_build():
    code = """
import os, time
from lilymix.workers import ordered_map
for _ in ordered_map(time.sleep, [0, 600, 600], 2):
    os.kill(os.getpid(), 9)
"""
    # The workers share the pipes, so `run` returns only once they are gone.
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=300).returncode == -9
