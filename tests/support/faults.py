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

from lilymix.hub.work_folder import work_folder
from lilymix_cli.main import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["lilymix", "pytest", "open_clip", "timm", "matplotlib.figure"])
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000


class Command:
    """`lilymix ARGS --output_dir FOLDER`, started at once.

    A step is the moment before a file in the folder or its work folder is opened for writing, renamed or deleted. At
    step `at`, the process sends itself `send`. With `free_bytes`, it works on a copy on a private disk with just that
    much room, and leaves the result beside the folder as `on-the-full-disk`.
    """

    def __init__(self, args, folder, at=None, send=signal.SIGKILL, free_bytes=None):
        self._results, sender = _forks.Pipe(duplex=False)
        argv = list(map(str, args))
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
    result = folder.with_name("on-the-full-disk")
    if free_bytes is not None and not (folder := _copy_to_small_disk(folder, free_bytes)):
        return sender.send(("no private disk", "", []))
    steps, owner, watched = [], os.getpid(), (str(folder), str(work_folder(folder)))

    def watch(event, args):
        if event == "os.rename":
            path = args[1]
        elif event == "os.remove" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            path = args[0]
        else:
            return
        if os.getpid() == owner and str(path).startswith(watched):
            steps.append((event, os.path.relpath(path, folder)))
            if len(steps) - 1 == at:
                sender.send("signalled")
                os.kill(owner, send)

    sys.addaudithook(watch)
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        code = main([*argv, "--output_dir", str(folder)])
    if free_bytes is not None:
        copy_output(folder, result)
    return sender.send((code, said.getvalue(), steps))


def copy_output(folder, target):
    """Copy an output with its resume state."""
    if work_folder(folder).exists():
        shutil.copytree(work_folder(folder), work_folder(target))
    return shutil.copytree(folder, target)


def _copy_to_small_disk(folder, free_bytes):
    """The folder's copy on a tmpfs that only this process sees, or False."""
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    if sys.platform != "linux" or libc.unshare(CLONE_NEWUSER | CLONE_NEWNS):
        return False
    try:
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    except OSError:
        return False
    disk = folder.with_name("small-disk")
    disk.mkdir()
    if libc.mount(b"none", bytes(disk), b"tmpfs", 0, None):
        return False
    copy = copy_output(folder, disk / folder.name)
    size = f"size={shutil.disk_usage(disk).used + free_bytes}".encode()
    return not libc.mount(b"none", bytes(disk), b"tmpfs", 32, size) and copy  # 32 is MS_REMOUNT
