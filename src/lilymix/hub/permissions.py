"""Files that others may read as the umask allows. safetensors writes its own for their owner alone."""

import contextlib
import functools
import stat
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


def follow_umask(files: Iterable[Path], folder: Path) -> None:
    """Give `files` the mode of a new file in `folder`. Asking for the umask would change it for every thread."""
    probe = folder / f".{uuid.uuid4().hex}.tmp"
    probe.touch()
    mode = stat.S_IMODE(probe.stat().st_mode)
    probe.unlink()
    for file in files:
        with contextlib.suppress(OSError):  # not every file system has modes
            file.chmod(mode)


def extend_save_pretrained(*classes: Any) -> None:
    """Done from outside, because these classes are also remote code. Trainer's checkpoints pass through here too."""
    for cls in classes:
        cls.save_pretrained = _extended(cls.save_pretrained)


def _extended(save: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(save)
    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        result = save(self, save_directory, *args, **kwargs)
        if weights := list(Path(save_directory).glob("model*.safetensors")):
            follow_umask(weights, Path(save_directory))
        return result

    return save_pretrained
