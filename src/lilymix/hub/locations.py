"""Finding an input, which is a local path or a Hub id with an optional `@revision`."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import huggingface_hub

from lilymix.errors import LilymixError, first_line
from lilymix.fingerprints import digest, file_digest
from lilymix.hub.caches import writing_cache
from lilymix.hub.refusals import download_refusal
from lilymix.textfiles import StrPath

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")


def _exists(path: StrPath) -> bool:
    """`Path.exists` raises for a name that is too long to be a file's."""
    return os.path.exists(path)  # noqa: PTH110


def hub_reference(source: StrPath) -> tuple[str, str | None] | None:
    """The repository and revision that `source` names, or None if it is a path. An existing path wins."""
    match = _HUB_ID.fullmatch(source) if isinstance(source, str) else None
    return (match[1], match[2]) if match and not _exists(source) else None


def locate(source: StrPath, repo_type: str = "model", allow_patterns: Sequence[str] | None = None) -> Path:
    """The local path of `source`, after downloading it if it is on the Hub."""
    reference = hub_reference(source)
    if reference is None:
        path = Path(source).expanduser()
        if not _exists(path):
            raise LilymixError(f"{source} does not exist. Give an existing path, or a Hub id such as you/name.")
        return path
    repo_id, revision = reference
    patterns = None if allow_patterns is None else list(allow_patterns)
    with downloading(f"{source} is not a local path, and the Hub did not serve such a {repo_type}."):
        return Path(
            huggingface_hub.snapshot_download(repo_id, repo_type=repo_type, revision=revision, allow_patterns=patterns)
        )


@contextlib.contextmanager
def downloading(failure: str, otherwise: str = "Check the name and the connection.") -> Iterator[None]:
    """Put `failure`, a sentence, before the cause and the way out of whatever goes wrong while the Hub is read."""
    try:
        with writing_cache(huggingface_hub.constants.HF_HUB_CACHE, "HF_HUB_CACHE"):
            yield
    except LilymixError:
        raise
    except Exception as error:  # each client, and each format's parser, raises its own
        raise LilymixError(f"{failure} {download_refusal(error) or f'{first_line(error)} {otherwise}'}") from error


def load_pretrained(cls: Any, source: StrPath, **kwargs: Any) -> Any:
    """`cls.from_pretrained` on a folder or an `ID@REVISION`, with an error that names the source."""
    name, revision = hub_reference(source) or (str(locate(source)), None)
    if revision is not None:
        kwargs["revision"] = revision
    with downloading(f"Cannot load {source} as {cls.__name__}:", "Give a model's folder or Hub id."):
        return cls.from_pretrained(name, **kwargs)


def model_revision(source: StrPath) -> str:
    """What pins a model's content: the commit of a Hub model, or a digest of a local one's config and weights."""
    if hub_reference(source):
        return locate(source, allow_patterns=["*config.json"]).name
    path = locate(source)
    if path.is_file():
        return file_digest(path)
    files = (file for file in path.iterdir() if file.suffix in _WEIGHT_SUFFIXES or file.name.endswith("config.json"))
    return digest({file.name: file_digest(file) for file in files})


def public_name(source: StrPath) -> str:
    """How stored files may refer to `source`: a Hub id whole, a path by its last part only."""
    return str(source) if hub_reference(source) else Path(source).expanduser().resolve().name


def inside(root: Path, relative: str) -> Path:
    """`root / relative`, for a path that a dataset's own metadata gave, which may not leave the folder."""
    parts = PureWindowsPath(relative)  # splits at both kinds of slash, and knows drives
    if parts.anchor or ".." in parts.parts or "\0" in relative:
        raise LilymixError(f"{root} refers to {relative!r}, which lies outside it. Paths must stay in the folder.")
    return root / PurePosixPath(relative)
