"""Share work among processes without importing torch: batches of episodes, in order and in bounded memory."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from lilymix.errors import LilymixError
from lilymix.launch import local_process_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_work: tuple[Callable[[Any], Any], Sequence[Any]]
_worker_count = 1
_freezes = 0
_FEWEST_SHARED = 4  # batches; a tiny dataset has one for each split, and is done before a worker has started
_DIED = "A worker process died, most likely for lack of memory. Lower --num_proc."


def available_cores() -> int:
    """Those that this process may use, which under Slurm or `taskset` are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cores_per_process() -> int:
    """The launched processes of one machine share its cores, and so do their workers."""
    return max(1, available_cores() // local_process_count() // _worker_count)


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Keep the garbage collector from walking again and again through all that was imported and loaded before."""
    global _freezes
    _freezes += 1
    gc.freeze()
    try:
        yield
    finally:
        _freezes -= 1
        if not _freezes:  # one command may call another
            gc.unfreeze()


def stream_batches(items: Iterable[Item], weight: Callable[[Item], int], size: int) -> Iterator[list[Item]]:
    """Consecutive items, cut wherever their weights reach `size`. Only one batch is held at a time."""
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += weight(item)
        if total >= size:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def batched(items: Iterable[Item], weight: Callable[[Item], int], size: int) -> list[list[Item]]:
    """All of `stream_batches` at once."""
    return list(stream_batches(items, weight, size))


def ordered_map(job: Callable[[Item], Result], batches: Sequence[Item], num_proc: int | None) -> Iterator[Result]:
    """By default a process for each core, unless there are only a few batches."""
    processes = min(num_proc or (available_cores() if len(batches) >= _FEWEST_SHARED else 1), len(batches))
    if processes <= 1:
        yield from map(job, batches)
        return
    pending: deque[Future[Result]] = deque()
    try:
        with _pool(job, batches, processes) as pool:
            for index in range(len(batches)):
                pending.append(pool.submit(_run, index))
                if len(pending) > 2 * processes:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    except BrokenProcessPool as error:
        raise LilymixError(_DIED) from error


def map_as_taken(
    job: Callable[[Item], Result], batches: Sequence[Item], indices: Iterator[int], processes: int
) -> Iterator[tuple[int, Result | Exception]]:
    """Each of the `indices` with its batch's result or error, as it ends. An index is taken when a process is free."""
    if processes == 1:
        yield from ((index, _outcome(partial(job, batches[index]))) for index in indices)
        return
    running: dict[Future[Result], int] = {}
    with _pool(job, batches, processes) as pool:
        while True:
            for index in islice(indices, processes - len(running)):
                try:
                    running[pool.submit(_run, index)] = index
                except BrokenProcessPool:
                    yield index, LilymixError(_DIED)
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), _outcome(future.result)


def _outcome(work: Callable[[], Result]) -> Result | Exception:
    try:
        return work()
    except BrokenProcessPool:
        return LilymixError(_DIED)
    except Exception as error:
        if not isinstance(error, LilymixError):
            error.add_note(traceback.format_exc())  # a traceback does not reach another process
        return error


@contextmanager
def _pool(job: Callable[[Item], Result], batches: Sequence[Item], processes: int) -> Iterator[ProcessPoolExecutor]:
    # A fork starts at once, where a new interpreter would spend seconds on imports.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(processes, context, _start, (job, batches))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _start(job: Callable[[Any], Any], batches: Sequence[Any]) -> None:
    global _work
    _work = job, batches
    start_worker()


def start_worker(count: int = 1) -> None:
    """Call first in each of `count` worker processes. It then ends quietly with its parent."""
    global _worker_count
    _worker_count = count
    gc.freeze()  # or each collection would copy the pages of all that the parent had imported
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    """A worker that outlived a killed build would keep its lock on the output folder."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(index: int) -> Any:
    job, batches = _work
    return job(batches[index])
