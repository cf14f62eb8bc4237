"""Scan several tours at once, each in a worker process, while every model stays in the process that started them.

Tracking is mostly Python, so threads would not share it among the cores.
"""

import multiprocessing
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing.connection import Connection
from queue import SimpleQueue

import cv2
import numpy as np

from lilymix.errors import LilymixError
from lilymix.tours.motion.matching import Comparison, Matcher
from lilymix.tours.motion.tracking import TrackingFrame
from lilymix.tours.pipeline.scanning import SampledFrames, Scan, Scanner, ScanResult, scan_tour
from lilymix.tours.settings import TourSettings
from lilymix.tours.video.decoding import UnreadableVideo
from lilymix.tours.video.sources import TourSource
from lilymix.workers import start_worker


@dataclass(frozen=True)
class _Question:
    """Two frames that tracking could not link, as their bytes and shapes."""

    frames: tuple[tuple[bytes, tuple[int, ...]], ...]
    field_of_view: float


@dataclass(frozen=True)
class _Failure:
    cause: str
    is_unreadable: bool


class _AskingMatcher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def compare(self, first: TrackingFrame, second: TrackingFrame, field_of_view: float) -> Comparison:
        frames = tuple((frame.image.tobytes(), frame.image.shape) for frame in (first, second))
        self._connection.send(_Question(frames, field_of_view))
        return self._connection.recv()


def _serve(connection: Connection, count: int) -> None:
    start_worker(count)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers, and reports the interruption once
    while True:
        source, settings, tracks, with_images = connection.recv()
        try:
            for message in scan_tour(source, settings, _AskingMatcher(connection) if tracks else None, with_images):
                connection.send(message)
        except UnreadableVideo as error:
            connection.send(_Failure(error.cause, is_unreadable=True))
        except Exception:
            connection.send(_Failure(traceback.format_exc(), is_unreadable=False))


class _Workers:
    """`scan` is `scan_tour` in whichever worker is free. As many threads as there are workers may call it at once."""

    def __init__(self, connections: list[Connection]) -> None:
        self._free: SimpleQueue[Connection] = SimpleQueue()
        for connection in connections:
            self._free.put(connection)

    def scan(self, source: TourSource, settings: TourSettings, matcher: Matcher | None, with_images: bool) -> Scan:
        @lru_cache(6)  # the matcher keeps the features of the frame objects that it has seen
        def frame(pixels: bytes, shape: tuple[int, ...]) -> TrackingFrame:
            return TrackingFrame(np.frombuffer(pixels, np.uint8).reshape(shape), shape)

        connection = self._free.get()
        try:
            connection.send((source, settings, matcher is not None, with_images))
            while not isinstance(message := connection.recv(), ScanResult | _Failure):
                if isinstance(message, SampledFrames):
                    yield message
                elif matcher is not None:
                    first, second = (frame(*each) for each in message.frames)
                    connection.send(matcher.compare(first, second, message.field_of_view))
        except BaseException as error:
            connection.close()  # it is in mid-video, and must not pass that on as another's frames
            if isinstance(error, EOFError | OSError):
                message = f"The worker that read {source.path} died, most likely for lack of memory. Lower --num_proc."
                raise LilymixError(message) from error
            raise
        finally:
            self._free.put(connection)
        if isinstance(message, ScanResult):
            yield message
        elif message.is_unreadable:
            raise UnreadableVideo(source.path, message.cause)
        else:
            raise RuntimeError(f"Reading {source.path} failed:\n{message.cause}")


@contextmanager
def several_at_once(count: int) -> Iterator[tuple[Scanner, Callable[[Callable, Iterable], Iterator]]]:
    """A `scan_tour` that `count` threads may call, and a `map` over those threads that gives results as they come.

    The workers are forked, so that they need no imports and a user's script needs no guard.
    """
    if count == 1:
        yield scan_tour, map
        return

    def run_all(work: Callable, items: Iterable) -> Iterator:
        return (future.result() for future in as_completed([threads.submit(work, item) for item in items]))

    context = multiprocessing.get_context("fork")
    threads = ThreadPoolExecutor(count)
    connections, processes = [], []
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # every core is busy, and a forked copy of OpenCV's pool would have no threads
    try:
        for _ in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, count), daemon=True)
            process.start()
            theirs.close()
            connections.append(ours)
            processes.append(process)
        yield _Workers(connections).scan, run_all
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for process in processes:
            process.kill()  # which also ends the thread that waits for it
            process.join()
        threads.shutdown()
        cv2.setNumThreads(opencv_threads)
