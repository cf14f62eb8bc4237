"""Lists of videos to download: YouTube ids or URLs, in a text file or in the paper's .npy file."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.textfiles import StrPath, read_lines

WATCH_URL = "https://www.youtube.com/watch?v={}"
MAX_ENTRIES = 1_000_000

_YOUTUBE_ID = re.compile(r"[A-Za-z0-9_-]{11}")
_YOUTUBE_HOST = re.compile(r"([a-z]+\.)?(youtube\.com|youtube-nocookie\.com|youtu\.be)")
_YOUTUBE_PATH = re.compile(rf"(?:/embed|/shorts|/live|/v)?/({_YOUTUBE_ID.pattern})/?")


@dataclass(frozen=True)
class ListedVideo:
    name: str  # the stem of its file: the YouTube id, or else safe characters from the URL and a hash of it
    url: str
    entry: str = field(compare=False)  # as the list has it

    @property
    def is_on_youtube(self) -> bool:
        return self.url == WATCH_URL.format(self.name)


def read_video_list(path: StrPath) -> list[ListedVideo]:
    """Read a list in its order, each video once. In a text file, # starts a comment."""
    if Path(path).suffix.lower() == ".npy":
        lines = _read_array(path)
    else:
        lines = [re.split(r"(?:^|\s)#", line)[0] for line in read_lines(path)]
    videos = []
    for entry in filter(None, map(str.strip, lines)):
        if not (video := parse_entry(entry)):
            raise LilymixError(
                f"{path}: {entry[:100]!r} is neither a YouTube id (11 letters, digits, - or _) nor an http(s) URL. "
                "List one video a line."
            )
        videos.append(video)
    if not videos:
        raise LilymixError(f"{path} lists no video. Write one YouTube id or URL a line.")
    return list(dict.fromkeys(videos))


def parse_entry(entry: str) -> ListedVideo | None:
    """Every spelling of a YouTube video's address gives the same video, so a rerun knows it without asking YouTube."""
    if _YOUTUBE_ID.fullmatch(entry):
        return ListedVideo(entry, WATCH_URL.format(entry), entry)
    try:
        url = urlsplit(f"https://{entry}" if _YOUTUBE_HOST.fullmatch(entry.partition("/")[0]) else entry)
    except ValueError:
        return None
    if url.scheme not in ("http", "https") or not url.hostname or re.search(r"\s", entry) or not entry.isprintable():
        return None
    if _YOUTUBE_HOST.fullmatch(url.hostname):
        in_path = _YOUTUBE_PATH.fullmatch(url.path)
        video_id = in_path[1] if in_path else parse_qs(url.query).get("v", [""])[0]
        if _YOUTUBE_ID.fullmatch(video_id):
            return ListedVideo(video_id, WATCH_URL.format(video_id), entry)
    stem = re.sub(r"\W+", "_", PurePosixPath(unquote(url.path)).stem)[:40].strip("_") or "video"
    return ListedVideo(f"{stem}-{digest(url.geturl())[:10]}", url.geturl(), entry)


def _read_array(path: StrPath) -> list[str]:
    try:
        # Mapped, so that a header that claims a huge shape allocates nothing.
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise LilymixError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # the header goes through tokenize and ast, each with errors of its own
        raise LilymixError(
            f"{path} is not a plain NumPy array of text ({error}). Pickled arrays are not opened; "
            "save the ids as a text file, one a line."
        ) from error
    if array.dtype.kind not in "US":
        raise LilymixError(
            f"{path} holds {array.dtype} values, not YouTube ids. Give an array of text, or a text file."
        )
    if array.size > MAX_ENTRIES:
        raise LilymixError(f"{path} has {array.size:,} entries, over the limit of {MAX_ENTRIES:,}. Split it.")
    return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.ravel().tolist()]
