"""lilymix's place in the user's Hugging Face cache, and what to say when a cache cannot be written."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import constants

from lilymix.errors import LilymixError, causes, is_disk_full


def cache_folder(name: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "lilymix", name).expanduser()


@contextlib.contextmanager
def writing_cache(folder: str | Path, variable: str) -> Iterator[None]:
    """Name a cache that is full or read-only, with the environment variable that moves it."""
    try:
        yield
    except Exception as error:
        denied = any(
            isinstance(cause, OSError)
            and cause.errno in (errno.EACCES, errno.EROFS)
            and str(cause.filename).startswith(str(folder))
            for cause in causes(error)
        )
        if denied:
            raise LilymixError(f"The cache {folder} is read-only. Set {variable} to a folder of your own.") from error
        if is_disk_full(error):
            # Without its cause, or an output folder would take the full disk for its own.
            raise LilymixError(
                f"The disk of the cache {folder} is full. Free some space, or set {variable} to a folder on another "
                "disk, and run the command again."
            ) from None
        raise
