"""Share one command's batches of work among the processes of a launcher, on any number of machines.

The main process runs the command as it would alone. At each `shared_map`, it sends the job to the others, and all of
them take batches until none is left. A command that no launcher started never imports torch for this.
"""

import itertools
import socket
from collections.abc import Callable, Generator, Iterable, Sequence, Sized
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tqdm.auto import tqdm

from lilymix.errors import LilymixError, first_line
from lilymix.launch import is_first_on_machine, is_lost_connection, process_count, spans_machines
from lilymix.workers import cores_per_process, map_as_taken, ordered_map

if TYPE_CHECKING:
    from lilymix.processes import Processes

Batch = TypeVar("Batch")
Result = TypeVar("Result")
Map = tuple[Callable[[Any], Result], Sequence[Sized]]  # a job, and the batches to run it on

_led: "Processes | None" = None  # in the main process, while the others wait for its tasks
_map_numbers = itertools.count()


@dataclass(frozen=True)
class _End:
    failure: str | None = None


def on_main_process(work: Callable[[], object]) -> None:
    """Under a launcher, run `work` in the main process while the others wait."""
    if process_count() == 1:
        work()
        return
    from lilymix.processes import Processes

    Processes().on_main(work)


def share_work(work: Callable[[], Result]) -> Result | None:
    """Under `accelerate launch`, run `work` in the main process, and have all processes share its episodes and videos.

    ```python
    from lilymix import clean_robots, share_work

    if cleaned := share_work(lambda: clean_robots("demos", "cleaned")):
        print(cleaned.summary)
    ```

    Every process must call it. The main process gets the result, and the others get None once it has finished. The work
    that is shared is that of `audit_robots`, `build_robots`, `clean_robots`, `export_lerobot` and `export_tours`.
    Without a launcher, it just calls `work`.
    """
    global _led
    if process_count() == 1 or _led:
        return work()
    from lilymix.processes import Processes

    processes = Processes()
    if not processes.is_main:
        _follow(processes)
        return None
    _led = processes
    try:
        result = work()
    except SystemExit as error:  # as after --help, or a mistake in the flags
        processes.broadcast(_End(f"it ended with the status {error.code}." if error.code else None))
        raise
    except Exception as error:
        if not is_lost_connection(error):
            processes.broadcast(_End(first_line(error)))
        raise
    finally:
        _led = None
    processes.broadcast(_End())
    return result


def _follow(processes: "Processes") -> None:
    while not isinstance(task := processes.broadcast(None), _End):
        processes.gather(task(processes))
    if task.failure:
        raise LilymixError(f"The main process has stopped: {task.failure}")


def shared_map(
    job: Callable[[Batch], Result],
    batches: Sequence[Batch],
    num_proc: int | None,
    description: str,
    unit: str,
    size: Callable[[Any], int] = len,
) -> Generator[Result]:
    """`job` of each batch in order, with a progress bar. The job, the batches and the results must pickle.

    Within `share_work` every launched process takes part, with `num_proc` workers or else its share of the cores.

    Args:
        size: How many of the bar's `unit` a batch holds.
    """
    sizes = list(map(size, batches))
    with tqdm(total=sum(sizes), desc=description, unit=f" {unit}", disable=None, delay=1) as bar:
        if _led is None or len(batches) < 2:
            for result, done in zip(ordered_map(job, batches, num_proc), sizes, strict=True):
                bar.update(done)
                yield result
            return
        task = _led.broadcast(partial(_take_batches, f"map-{next(_map_numbers)}", job, batches, sizes, num_proc))
        shares = _led.gather(task(_led, lambda done: bar.update(done - bar.n)))
        bar.update(bar.total - bar.n)
    outcomes = {index: outcome for share in shares for index, outcome in share.items()}
    for index in range(len(batches)):
        if isinstance(outcome := outcomes.pop(index), Exception):
            raise outcome
        yield outcome


def shared_maps(
    maps: Sequence[Map[Result]], num_proc: int | None, description: str, unit: str
) -> Generator[list[Result]]:
    """The results of each map in turn. Their batches are shared as one lot, so that small maps leave no core idle."""
    calls = [(job, batch) for job, batches in maps for batch in batches]
    with closing(shared_map(_call, calls, num_proc, description, unit, lambda call: len(call[1]))) as results:
        for _, batches in maps:
            yield list(itertools.islice(results, len(batches)))


def _call(call: tuple[Callable[[Any], Result], Any]) -> Result:
    job, batch = call
    return job(batch)


def _take_batches(
    name: str,
    job: Callable[[Batch], Result],
    batches: Sequence[Batch],
    sizes: Sequence[int],
    num_proc: int | None,
    processes: "Processes",
    show: Callable[[int], object] | None = None,
) -> dict[int, Result | Exception]:
    """Take the next batch whenever a worker is free, so that a faster machine does more of them."""
    tickets = (processes.add(f"{name}/taken", 1) - 1 for _ in itertools.count())
    taken = itertools.takewhile(lambda index: index < len(batches), tickets)
    outcomes = {}
    for index, outcome in map_as_taken(job, batches, taken, min(num_proc or cores_per_process(), len(batches))):
        outcomes[index] = outcome
        if isinstance(outcome, Exception):
            # Every earlier batch is taken already, so the first error is the one that a single process would meet.
            processes.add(f"{name}/taken", len(batches))
        done = processes.add(f"{name}/done", sizes[index])
        if show:
            show(done)
    return outcomes


def check_shared(paths: Iterable[Path]) -> None:
    """Within `share_work`, refuse files and folders that some machine does not see as the main process does."""
    if _led is None or not spans_machines():
        return
    seen = {path: size for path in paths if (size := _size(path)) is not None}
    _led.broadcast(partial(_describe_unseen, seen))
    if problems := [problem for problem in _led.gather(None) if problem]:
        raise LilymixError(
            f"{problems[0]} Keep the inputs and the output on a file system that all machines mount at the same path, "
            "and start each in the same folder. For data from the Hub, set HF_HOME to such a folder."
        )


def _describe_unseen(sizes: dict[Path, int], processes: "Processes") -> str | None:
    for path, size in sizes.items() if is_first_on_machine() else ():
        if (found := _size(path)) != size:
            problem = "does not see" if found is None else "has another copy of"
            return f"Process {processes.rank}, on {socket.gethostname()}, {problem} {path}."
    return None


def _size(path: Path) -> int | None:
    """Zero for a folder, and None for what is absent."""
    try:
        return 0 if path.is_dir() else path.stat().st_size
    except OSError:
        return None
