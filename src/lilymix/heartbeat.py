"""Stop when another machine falls silent.

A machine that loses its power or its network closes no connection, so the others would wait for it as long as they
wait for one that is busy, which may be days.
"""

import atexit
import contextlib
import itertools
import os
import sys
import threading
from datetime import timedelta

import torch.distributed as dist

from lilymix.errors import LilymixError, format_list
from lilymix.launch import RESUME_ADVICE

_VARIABLE = "LILYMIX_SILENCE_SECONDS"
_SILENCE_SECONDS = 120
_MISSED_BEATS = 10
_FINISHED = b"finished"


class Heartbeat:
    """Each process counts up in the launcher's key-value store, and watches the counts of the others."""

    def __init__(self, rank: int, count: int) -> None:
        seconds = os.environ.get(_VARIABLE, str(_SILENCE_SECONDS))
        if not seconds.isdecimal() or not int(seconds):
            raise LilymixError(f"{_VARIABLE} is {seconds!r}. It must be a whole number of seconds, at least 1.")
        self._rank = rank
        self._seconds = int(seconds)
        # Beats are counted, and not seconds, so that a job that was suspended as a whole goes on.
        self._missed = dict.fromkeys(range(count), 0)
        self._stopped = threading.Event()
        self._beating = threading.Thread(target=self._beat, daemon=True)

    def start(self) -> None:
        self._beating.start()
        # A call to the store may itself hang, so another thread raises the alarm.
        threading.Thread(target=self._watch, daemon=True).start()
        atexit.register(self._stop)

    def _beat(self) -> None:
        keys = [f"lilymix/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/beat/{other}" for other in self._missed]
        last: dict[int, bytes] = {}
        with contextlib.suppress(dist.DistError):  # the store's machine is then the silent one
            address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            store = dist.TCPStore(*address, timeout=timedelta(seconds=2 * self._seconds))
            for beat in itertools.count():
                store.set(keys[self._rank], str(beat))
                for other, value in enumerate(store.multi_get(keys)):
                    if value == _FINISHED or value != last.get(other):
                        self._missed[other] = 0
                    last[other] = value
                if self._rest():
                    break
            store.set(keys[self._rank], _FINISHED.decode())

    def _watch(self) -> None:
        while not self._rest():
            for other in self._missed:
                self._missed[other] += 1
            if silent := [other for other, missed in self._missed.items() if missed > _MISSED_BEATS]:
                self._leave(silent)

    def _leave(self, silent: list[int]) -> None:
        """The main thread may be waiting inside a collective, from which no exception can wake it."""
        who = "the main machine" if self._rank in silent else f"process {format_list(silent)}"
        message = f"lilymix: error: Nothing was heard from {who} for {self._seconds} seconds. {RESUME_ADVICE}"
        print(f"\n{message}", file=sys.stderr, flush=True)
        os._exit(1)

    def _rest(self) -> bool:
        """Wait for one beat. Returns whether this process is ending."""
        return self._stopped.wait(self._seconds / _MISSED_BEATS)

    def _stop(self) -> None:
        self._stopped.set()
        self._beating.join(self._seconds / _MISSED_BEATS)
