"""Turn the paths that a user names into a list of tours, each a video file or a folder of frames."""

import hashlib
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lilymix.errors import LilymixError, format_list
from lilymix.textfiles import StrPath, natural_order

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    ".3g2 .3gp .asf .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .qt .ts .vob .webm .wmv".split()  # noqa: SIM905
)
IMAGE_SUFFIXES = frozenset({".avif", ".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
# Pillow cannot read these. They count as frames, so that their folder is refused and not built with holes in it.
HEIF_SUFFIXES = frozenset({".heic", ".heif"})
# What downloaders and cameras leave beside a video, and `videos/*` therefore names.
_SIDECAR_SUFFIXES = IMAGE_SUFFIXES | {".ass", ".description", ".json", ".part", ".srt", ".thm", ".vtt", ".xml", ".ytdl"}
_SYSTEM_FOLDERS = re.compile(r"#recycle|\$recycle\.bin|@eadir|__macosx|lost\+found", re.IGNORECASE)
# These cannot hold footage, so nobody needs to hear that they are not read.
_NO_FOOTAGE = frozenset(
    ".aae .ass .csv .db .description .html .ini .json .md .parquet .srt .thm .txt .vtt .xml .yaml .ytdl".split()  # noqa: SIM905
)
# The images in such a folder go with a tour's frames. Its videos are tours like any other.
_AUXILIARY_FOLDERS = re.compile(
    r"thumb(nail)?s?"
    r"|(depth|disparity|mask|normal|seg|segmentation|semantic|instance|label)s?([_ -]?(map|image|mask|filt)s?)?",
    re.IGNORECASE,
)
# An image that goes with each frame, as in frame-000001.depth.png.
_AUXILIARY_IMAGE = re.compile(r"thumb|(?<![a-z])(depth|mask)(?![a-z])", re.IGNORECASE)
_SAMPLED_BYTES = 1 << 16


@dataclass(frozen=True)
class TourSource:
    """One tour: a video file or a folder of frames. `video_id` is unique among the sources found together."""

    video_id: str
    path: Path
    is_folder: bool = False

    @property
    def name(self) -> str:
        """The file and the folder it is in, which tells files of one name apart without the whole path."""
        return _as_text(f"{self.path.parent.name}/{self.path.name}")

    @property
    def file_name(self) -> str:
        """Without its folder, which may be named after a person. For what is published."""
        return _as_text(self.path.name)

    def files(self) -> list[Path]:
        """The video file, or the frames in order."""
        return frame_files(self.path) if self.is_folder else [self.path]

    def content_sample(self) -> str:
        """A digest of the sizes and both ends of the content. It costs the same for a file of any length."""
        files = self.files()
        sample = hashlib.sha256(str([file.stat().st_size for file in files]).encode())
        for file in files[:1] + files[-1:]:
            with file.open("rb") as stream:
                sample.update(stream.read(_SAMPLED_BYTES))
                stream.seek(max(0, file.stat().st_size - _SAMPLED_BYTES))
                sample.update(stream.read())
        return sample.hexdigest()


def find_sources(paths: Iterable[StrPath] | StrPath) -> list[TourSource]:
    """The tours under `paths`, sorted by id, so that the order of the arguments does not matter.

    Folders are searched recursively. Tours that share a stem get a suffix made from their content.
    """
    given = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    found: dict[str, TourSource] = {}
    videos = {path.parent / path.stem for path in given if path.suffix.lower() in VIDEO_SUFFIXES}
    if missing := [path for path in given if not path.exists()]:
        raise LilymixError(
            f"{format_list(missing, 100)} {'does' if len(missing) == 1 else 'do'} not exist. Name a video, a folder of "
            "videos or a folder of frames."
        )
    unread: dict[str, list[Path]] = defaultdict(list)
    for path in given:
        if path.is_dir():
            sources = list(_search(Path(os.path.abspath(path)), unread))  # noqa: PTH100  (resolve() would rename a link)
            if not sources:
                logger.warning("%s holds no videos and no frames.", path)
        elif _is_sidecar(path, videos):
            sources = []
            logger.warning("Ignoring %s, which is not a video. For frames, name their folder.", path)
        else:
            sources = [TourSource(_as_text(path.stem), path.absolute())]
        for source in sources:
            target = os.path.realpath(source.path)
            found[target] = min(source, found.get(target, source), key=lambda named: named.video_id)
    for reason, paths_left in unread.items():
        if left := [path for path in dict.fromkeys(paths_left) if os.path.realpath(path) not in found]:
            logger.warning("Not read: %s. %s", format_list(left, 10), reason)
    if not found:
        raise LilymixError(
            f"Found no tours in {format_list(given, 3) or 'an empty list of sources'}. Name a video, a folder of "
            f"videos ({' '.join(sorted(VIDEO_SUFFIXES))}) or a folder of at least two frames "
            f"({' '.join(sorted(IMAGE_SUFFIXES))})."
        )
    return _with_unique_ids(found.values())


def frame_files(folder: Path) -> list[Path]:
    """A folder's frames in natural order (2.jpg before 10.jpg), without a stray cover, thumbnails or depth maps."""
    images = [file for file in _visible(folder) if file.suffix.lower() in IMAGE_SUFFIXES | HEIF_SUFFIXES]
    images = [file for file in images if not _AUXILIARY_IMAGE.search(file.stem)] or images
    series = _longest_series(images)
    if len(series) > len(images) / 2:
        # An unnumbered image is a stray; a second numbered series (another camera's names) is not.
        images = [file for file in images if re.search(r"\d", file.stem)] or images
    # Frames named by their time, 0.25.jpg and 0.5.jpg, sort as decimals. With both 3.1 and 3.10, they are counters.
    stems = {file.stem for file in images}
    decimals = not any(stem.count(".") > 1 or ("." in stem and f"{stem}0" in stems) for stem in stems)
    return sorted(images, key=lambda file: (natural_order(file.stem.casefold(), decimals), file.name))


def find_parallel_series(frames: list[Path]) -> tuple[Path, Path] | None:
    """Two neighbours with one number, such as `7_left.jpg` and `7_right.jpg`, if over a third of the frames are so."""
    numbers = [re.findall(r"\d+", file.stem) for file in frames]
    pairs = [(frames[i], frames[i + 1]) for i in range(len(frames) - 1) if numbers[i] and numbers[i] == numbers[i + 1]]
    return pairs[0] if len(pairs) > max(1, len(frames) / 3) else None


def _is_sidecar(file: Path, videos: set[Path]) -> bool:
    """`videos` are paths without their suffix. IMG_1.AAE beside IMG_1.MOV would otherwise take its id."""
    suffix = file.suffix.lower()
    return suffix in _SIDECAR_SUFFIXES or (suffix not in VIDEO_SUFFIXES and file.parent / file.stem in videos)


def _longest_series(images: list[Path]) -> list[Path]:
    """The largest group of files whose names differ only in their numbers."""
    series = defaultdict(list)
    for file in images:
        series[re.sub(r"\d[\d.]*", "#", file.stem)].append(file)
    return max(series.values(), key=len, default=[])


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _search(folder: Path, unread: dict[str, list[Path]], parents: tuple[Path, ...] = ()) -> Iterator[TourSource]:
    """The tours below `folder`. Whatever else may hold footage is added to `unread`, under the reason."""
    if folder.resolve() in map(Path.resolve, parents):  # a link back up the tree
        return
    try:
        entries, frames = _visible(folder), frame_files(folder)
    except OSError as error:
        if not parents:
            raise LilymixError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from error
        yield TourSource(_as_text(folder.name), folder, is_folder=True)  # to be listed with the unreadable videos
        return
    folders = list(filter(os.path.isdir, entries))  # unlike Path.is_dir, it does not raise on a forbidden link
    videos = sorted({entry for entry in entries if entry.suffix.lower() in VIDEO_SUFFIXES}.difference(folders))
    yield from (TourSource(_as_text(video.stem), video) for video in videos)
    stems = {video.stem for video in videos}
    files = [e for e in sorted(set(entries).difference(folders, videos)) if e.suffix.lower() not in _NO_FOOTAGE]
    images = {file for file in files if file.suffix.lower() in IMAGE_SUFFIXES | HEIF_SUFFIXES}
    others = [file for file in files if file not in images]
    unread["Their suffixes are not a video's. A file that you name is read whatever its suffix."] += others
    if videos:
        if any(image.stem not in stems for image in images):  # a downloader's thumbnail has its video's name
            unread["The images there lie beside videos. Frames need a folder of their own."].append(folder)
    elif parents and any(_AUXILIARY_FOLDERS.fullmatch(part.name) for part in (*parents[1:], folder)):
        if images:
            reason = "By the folder's name, these are depth maps, masks or the like. To read one, name it."
            unread[reason].append(folder)
    # Below the folder that was named, only numbered images are a walk; others are posters or listing photos.
    elif len(_longest_series(frames) if parents else frames) >= 2:
        yield TourSource(_as_text(folder.name), folder, is_folder=True)
        unread["They are not in the series of frames beside them."] += sorted(images.difference(frames))
    elif images:
        unread["The images there are no numbered series. To read them as frames, name the folder."].append(folder)
    for child in folders:
        if not _SYSTEM_FOLDERS.fullmatch(child.name):
            yield from _search(child, unread, (*parents, folder))


def _with_unique_ids(sources: Iterable[TourSource]) -> list[TourSource]:
    by_stem = defaultdict(list)
    for source in sorted(sources, key=lambda source: source.path):
        by_stem[source.video_id].append(source)
    unique = {stem: group[0] for stem, group in by_stem.items() if len(group) == 1}
    for stem, group in sorted(by_stem.items()):
        for source in group if len(group) > 1 else ():
            try:
                video_id = f"{stem}-{source.content_sample()[:6]}"
            except OSError:  # reading it fails again later, where it is listed with the cause
                video_id = f"{stem}-unreadable"
            while video_id in unique:
                video_id += "-copy"
            unique[video_id] = replace(source, video_id=video_id)
    return [unique[video_id] for video_id in sorted(unique)]


def _as_text(name: str) -> str:
    """A file name as valid Unicode, the same on macOS (which decomposes accents) as elsewhere."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
