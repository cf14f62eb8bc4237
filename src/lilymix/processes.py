"""The processes that `accelerate launch` or `torchrun` started for one build; mostly there is just one."""

import atexit
import functools
import os
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate import PartialState
from tqdm.auto import tqdm

from lilymix.devices import default_device
from lilymix.errors import LilymixError, check_all
from lilymix.heartbeat import Heartbeat
from lilymix.hub.output import replace_file
from lilymix.launch import process_count, spans_machines

T = TypeVar("T")

_EXIT_PAUSE_SECONDS = 1.0


@functools.cache
def guard_launch() -> None:
    """Have one of several launched processes stop if a machine falls silent, and idle briefly before Python ends.

    Gloo's threads free a collective's tensors after it has returned, and abort the process if Python is shutting down
    by then. Nothing waits for them: `destroy_process_group` joins them only once no trainer is left, and another
    collective would hang beside a process that has failed.
    """
    atexit.register(time.sleep, _EXIT_PAUSE_SECONDS)
    if spans_machines():  # on one machine, the launcher itself stops the other processes
        Heartbeat(int(os.environ["RANK"]), process_count()).start()


class Processes:
    """With `launched=False`, this process works alone even if a launcher started several."""

    def __init__(self, launched: bool = True) -> None:
        self.rank = 0
        self.count = 1
        self.device = default_device()
        if launched and process_count() > 1:
            state = PartialState(cpu=self.device.type == "cpu")
            guard_launch()
            self.rank = state.process_index
            self.count = state.num_processes
            self.device = state.device
            # One process may wait hours for another's last video, far past the default group's timeout.
            self._group: Any = dist.new_group(backend="gloo", timeout=timedelta(days=14))
        if self.device.type == "cuda" and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())  # the decoding thread has no current one

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def each(self, work: Callable[[], T]) -> list[T]:
        """Run `work` in every process and give each all the results. Bad input in one stops all with its message."""
        if self.count == 1:
            return [work()]
        outcomes: list = [None] * self.count
        try:
            outcome: tuple[T | None, str | None] = work(), None
        except (LilymixError, OSError) as error:
            outcome = None, str(error)
        dist.all_gather_object(outcomes, outcome, group=self._group)
        if messages := dict.fromkeys(message for _, message in outcomes if message is not None):
            raise LilymixError("\n".join(messages))
        return [result for result, _ in outcomes]

    def broadcast(self, value: Any) -> Any:
        """The main process's `value`, in every process."""
        values = [value]
        dist.broadcast_object_list(values, src=0, group=self._group)
        return value if self.is_main else values[0]

    def gather(self, value: T) -> list[T]:
        """In the main process, the `value` of each. The others get an empty list."""
        values: list = [None] * self.count if self.is_main else []
        dist.gather_object(value, values or None, dst=0, group=self._group)
        return values

    def add(self, counter: str, amount: int) -> int:
        """Add to a counter that all processes share, without waiting for them, and give its new value."""
        return self._group.get_group_store().add(counter, amount)

    def write_missing(self, pieces: Mapping[Path, T], make: Callable[[T], str | bytes], description: str) -> None:
        """Share out the files that an earlier run did not finish, write each whole from its item, and wait for all."""

        def write(file: Path) -> None:
            file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(file, make(pieces[file]))

        missing = self.on_main(lambda: [file for file in pieces if not file.exists()])
        share = missing[self.rank :: self.count]
        hidden = None if self.is_main and share else True
        self.each(lambda: check_all(write, tqdm(share, desc=description, disable=hidden)))

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` in the main process while the others wait, and give each its result."""
        return self.each(lambda: work() if self.is_main else None)[0]  # type: ignore[return-value]
