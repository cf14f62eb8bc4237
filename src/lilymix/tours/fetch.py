"""Download a list of tours with yt-dlp."""

import io
import logging
import random
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from time import sleep
from typing import Any

from tqdm.auto import tqdm

from lilymix.errors import LilymixError
from lilymix.hub.output import OutputFolder
from lilymix.options import option
from lilymix.textfiles import StrPath, read_text
from lilymix.tours.video.decoding import UnreadableVideo, open_video
from lilymix.tours.video.lists import ListedVideo, read_video_list
from lilymix.tours.video.sources import VIDEO_SUFFIXES

logger = logging.getLogger(__name__)

SKIPPED_FILE = "skipped.txt"
_RATE_LIMITED = re.compile(r"HTTP Error 429|rate-limited|try again later", re.IGNORECASE)
_BOT_CHECK = re.compile(r"not a bot|captcha", re.IGNORECASE)
# Ten HTTP 403s in a row are taken to mean that the site has blocked this address.
_MAX_FORBIDDEN = 10
# The pace of yt-dlp's `-t sleep` preset, which it advises against YouTube's rate limit.
_PAUSE, _REQUEST_PAUSE = 10.0, 0.75


@dataclass(frozen=True)
class FetchSettings:
    """What to download, and how patiently.

    ```python
    from lilymix import FetchSettings

    settings = FetchSettings(resolution=480, pause=30)
    ```
    """

    resolution: int = option(720, "The most pixels on a video's shorter side, given a choice.")
    cookies: str | None = option(None, "A cookies.txt file, for sites that ask to sign in.")
    retries: int = option(5, "How often a broken download is retried.")
    pause: float | None = option(None, "Seconds between videos, up to twice this. By default 10 on YouTube, else 0.")

    def __post_init__(self) -> None:
        if self.resolution < 1 or self.retries < 0:
            raise LilymixError("--resolution must be positive, and --retries cannot be negative.")
        if self.pause is not None and not 0 <= self.pause <= 3600:
            raise LilymixError(f"--pause is {self.pause}. Give a number of seconds from 0 to 3600.")


@dataclass(frozen=True)
class FetchResult:
    downloaded: tuple[Path, ...]
    present: tuple[Path, ...]  # from an earlier run
    skipped: dict[str, str]  # the reason, by the list's entry


class _Unavailable(Exception):
    """One video cannot be downloaded. The run goes on with the others."""


def fetch_tours(ids_file: StrPath, output_dir: StrPath, settings: FetchSettings | None = None) -> FetchResult:
    """Download each listed video that the folder lacks. A file appears there only when it is complete.

    ```python
    from lilymix import fetch_tours

    print(fetch_tours("ids.txt", "downloads").downloaded)
    ```

    Unavailable videos are listed in skipped.txt and tried again by the next run.
    """
    settings = settings or FetchSettings()
    videos = read_video_list(ids_file)
    options = _options(settings)
    try:
        import yt_dlp
    except ImportError as error:
        raise LilymixError("Downloading needs yt-dlp. Install it with: pip install 'yt-dlp[default,deno]'") from error

    downloaded, skipped, forbidden = [], {}, 0
    with (
        OutputFolder(output_dir, "videos", writes=(SKIPPED_FILE,)) as output,
        yt_dlp.YoutubeDL(options) as client,
    ):
        present = {file.stem: file for file in output.path.iterdir() if file.suffix.lower() in VIDEO_SUFFIXES}
        wanted = [video for video in videos if video.name not in present]
        for number, video in enumerate(tqdm(wanted, desc="Downloading", unit="video")):
            pause = (_PAUSE if video.is_on_youtube else 0.0) if settings.pause is None else settings.pause
            client.params["sleep_interval_requests"] = min(pause, _REQUEST_PAUSE)
            # yt-dlp's own pause comes before a download, so a run of private videos would go without.
            if number and pause:
                sleep(random.uniform(pause, 2 * pause))
            partial = output.private / "downloads" / video.name
            try:
                file = _download(client, video, partial)
            except _Unavailable as reason:
                skipped[video.entry] = str(reason)
                logger.warning("Skipping %s: %s", video.entry, reason)
                forbidden = forbidden + 1 if "HTTP Error 403" in str(reason) else 0
                if forbidden == _MAX_FORBIDDEN:
                    raise LilymixError(
                        f"The site forbade {forbidden} videos in a row, up to {video.entry} ({reason}), so it has "
                        "probably blocked this address. Finished videos are kept. Update yt-dlp and run the command "
                        "again later; if those videos really are private, take them off the list."
                    ) from reason
                continue
            forbidden = 0
            # `tours build` finds videos by their suffix and reads them by their content.
            suffix = file.suffix if file.suffix.lower() in VIDEO_SUFFIXES else ".mp4"
            whole = Path(shutil.move(file, output.stage))  # `private` can lie on another disk
            downloaded.append(whole.rename(output.path / f"{video.name}{suffix}"))
            shutil.rmtree(partial)
        if len(skipped) == len(videos):
            entry, cause = next(iter(skipped.items()))
            raise LilymixError(
                f"No video of {ids_file} could be downloaded. Check the list and the connection, and that yt-dlp is "
                f"up to date. {entry}: {cause}"
            )
        if skipped:
            lines = "".join(f"{entry}  # {cause}\n" for entry, cause in skipped.items())
            (output.stage / SKIPPED_FILE).write_text(lines, encoding="utf-8")
        output.commit()
    return FetchResult(
        tuple(downloaded), tuple(present[video.name] for video in videos if video.name in present), skipped
    )


def _download(client: Any, video: ListedVideo, folder: Path) -> Path:
    """Download into a folder that is this video's alone, continuing what an earlier run left there."""
    import yt_dlp

    continued = folder.exists()
    client.params["paths"] = {"home": str(folder.absolute())}
    try:
        info = client.extract_info(video.url, download=False)
        if "entries" in info or info.get("is_live"):
            raise _Unavailable("it is a playlist or a live stream; list single videos")
        file = Path(client.process_ie_result(info, download=True)["requested_downloads"][0]["filepath"])
    except yt_dlp.utils.YoutubeDLError as error:
        reason = " ".join(str(error).removeprefix("ERROR:").split())
        if "No space left" in reason or "Disk quota exceeded" in reason:
            raise OSError(reason) from error
        # A run that was killed after the last byte leaves a file from whose end yt-dlp cannot continue.
        if "HTTP Error 416" in reason and continued:
            shutil.rmtree(folder)
            return _download(client, video, folder)
        if _BOT_CHECK.search(reason):
            raise LilymixError(
                f"The site wants proof that you are not a bot (at {video.entry}). Finished videos are kept. Export a "
                "signed-in browser's cookies.txt and give it as --cookies, or run the command again later or from "
                "another network."
            ) from error
        if _RATE_LIMITED.search(reason):
            raise LilymixError(
                f"The site has rate-limited this address or account (at {video.entry}). Finished videos are kept. Run "
                "the command again later, after an hour or more, with a longer --pause."
            ) from error
        raise _Unavailable(reason) from error
    try:
        with open_video(file) as opened:
            next(opened.frames())
    except UnreadableVideo as error:
        shutil.rmtree(folder)
        raise _Unavailable(f"what the address gives {error.cause}") from error
    return file


def _options(settings: FetchSettings) -> dict[str, Any]:
    return {
        # No sound is needed, so nothing is merged and ffmpeg need not be installed. H.264 decodes fastest.
        "format": "bv*/b",
        "format_sort": [f"res:{settings.resolution}", "vcodec:h264"],
        # The format is in the name, so that a partial file of another format is never continued.
        "outtmpl": "format-%(format_id)s.%(ext)s",
        "noplaylist": True,
        "extract_flat": "in_playlist",
        "playlist_items": "1",
        "retries": settings.retries,
        "fragment_retries": settings.retries,
        "skip_unavailable_fragments": False,
        "socket_timeout": 30,
        "cookiefile": _cookies(settings.cookies) if settings.cookies else None,
        "fixup": "never",
        "color": "no_color",
        "noprogress": True,
        "logger": _Log(),
    }


def _cookies(path: str) -> io.StringIO:
    """Give yt-dlp a copy, because it rewrites the cookie file that it is given."""
    text = read_text(path).lstrip()
    if not re.match(r"#( Netscape)? HTTP Cookie File", text):
        raise LilymixError(f"{path} is not a cookie file. Export one in the Netscape format (cookies.txt).")
    return io.StringIO(text)


class _Log:
    """yt-dlp's messages. Its errors also come as exceptions, which are reported."""

    debug = error = staticmethod(logger.debug)

    def warning(self, message: str) -> None:
        # A plain link to a file always draws a warning from the generic extractor.
        logger.log(logging.DEBUG if message.startswith("[generic]") else logging.WARNING, "%s", message)
