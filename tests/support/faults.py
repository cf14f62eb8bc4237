"""Running a command in a process that is killed, paused or short of disk at a chosen point.

The processes are forked from a server that has already imported lilymix, which saves seconds each.
"""

import contextlib
import ctypes
import io
import multiprocessing
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil

from lilymix_cli.main import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["lilymix", "pytest", "open_clip", "timm", "matplotlib.figure"])
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000


class Command:
    """`lilymix ARGS --output_dir FOLDER`, started at once.

    A step is the moment before a file in the folder is opened for writing, renamed or deleted. At step `at`, the
    process sends itself `send`. With `free_bytes`, the folder lies on a private disk with just that much room.
    """

    def __init__(self, args, folder, at=None, send=signal.SIGKILL, free_bytes=None):
        self._results, sender = _forks.Pipe(duplex=False)
        argv = [*map(str, args), "--output_dir", str(folder)]
        self.process = _forks.Process(target=_child, args=(sender, argv, Path(folder), at, send, free_bytes))
        self.process.start()
        sender.close()
        self.code, self.said, self.steps = None, "", []

    def wait_until_stopped(self):
        assert self._results.recv() == "signalled"
        # It says so just before, and a SIGCONT that came between the two would be lost.
        while psutil.Process(self.process.pid).status() != psutil.STATUS_STOPPED:
            time.sleep(0.01)

    def finish(self):
        with contextlib.suppress(EOFError):
            while (message := self._results.recv()) == "signalled":
                pass
            self.code, self.said, self.steps = message
        self.process.join()
        if self.process.exitcode:
            self.code = self.process.exitcode
        return self


def _child(sender, argv, folder, at, send, free_bytes):
    if free_bytes is not None and not _move_to_small_disk(folder, free_bytes):
        return sender.send(("no private disk", "", []))
    steps, owner = [], os.getpid()

    def watch(event, args):
        if event == "os.rename":
            path = args[1]
        elif event == "os.remove" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            path = args[0]
        else:
            return
        if os.getpid() == owner and str(path).startswith(str(folder)):
            steps.append((event, os.path.relpath(path, folder)))
            if len(steps) - 1 == at:
                sender.send("signalled")
                os.kill(owner, send)

    sys.addaudithook(watch)
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        code = main(argv)
    if free_bytes is not None:
        shutil.copytree(folder, folder.with_name("on-the-full-disk"))
    return sender.send((code, said.getvalue(), steps))


def _move_to_small_disk(folder, free_bytes):
    """Put a tmpfs in the folder's place, with the same files. Only this process sees it."""
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    if sys.platform != "linux" or libc.unshare(CLONE_NEWUSER | CLONE_NEWNS):
        return False
    try:
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    except OSError:
        return False
    files = shutil.copytree(folder, folder.with_name("copy"))
    if libc.mount(b"none", bytes(folder), b"tmpfs", 0, None):
        return False
    shutil.copytree(files, folder, dirs_exist_ok=True)
    size = f"size={shutil.disk_usage(folder).used + free_bytes}".encode()
    return not libc.mount(b"none", bytes(folder), b"tmpfs", 32, size)  # 32 is MS_REMOUNT
