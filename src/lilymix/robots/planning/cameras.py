"""Decide which of a source's cameras are stored, at what size, and which is the primary one."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from lilymix.errors import Faults, LilymixError, format_list
from lilymix.robots.domain import VIEW_SIDE
from lilymix.robots.planning.survey import EpisodeSummary
from lilymix.robots.readers.base import EpisodeRef
from lilymix.robots.readers.frames import Size
from lilymix.robots.sources.source import Source

_PROBED_EPISODES = 8
_BLACK = 4  # the brightest value of a black frame after lossy compression


def cameras_with_frames(
    source: Source, cameras: Sequence[str], episodes: Sequence[EpisodeSummary], chosen: bool, findings: list[str]
) -> list[str]:
    """Leave out cameras that have no frame at all, and refuse one that has only some. `chosen`: named by the user."""
    kept, faults = [], Faults()
    for position, camera in enumerate(cameras):
        lacking = [episode for episode in episodes if episode.missing_frames[position]]
        if not lacking:
            kept.append(camera)
        elif chosen or any(episode.missing_frames[position] < 1 for episode in episodes):
            faults.errors.append(
                LilymixError(
                    f"{source.reader.root}: the camera {camera!r} is missing frames or files in {len(lacking):,} of "
                    f"{len(episodes):,} episodes ({format_list((e.ref.label for e in lacking), 50)}). "
                    "Restore them, choose other --cameras, or pass --no_images."
                )
            )
        else:
            findings.append(f"The camera {camera!r} has no image or video files, and was left out.")
    faults.raise_all()
    return kept


def measure_cameras(
    source: Source, cameras: Sequence[str], refs: Sequence[EpisodeRef], image_size: int
) -> tuple[dict[str, Size], dict[str, list[int]], list[str]]:
    """Each camera's stored size and a small view of it, and the cameras that are black in each of a few episodes."""
    sizes: dict[str, Size] = {}
    views: dict[str, list[int]] = {}
    black = list(cameras)
    for ref in refs[:: max(1, len(refs) // _PROBED_EPISODES)]:
        if not black:
            break
        source.reader.fetch([ref], black)
        for episode in source.read([ref], black):
            for camera in list(black):
                # The first frame is the cheap one; the middle is looked at only if that is black.
                for image in episode.cameras[camera].images(episode.kept[[0, len(episode) // 2]]):
                    sizes.setdefault(camera, (min(image.height, image_size), min(image.width, image_size)))
                    views[camera] = list(image.convert("L").resize((VIEW_SIDE,) * 2, Image.Resampling.BOX).tobytes())
                    if np.asarray(image).max() > _BLACK:
                        black.remove(camera)
                        break
    return sizes, views, black
