"""The annotation files and the image folder that NaVILA's `vlnce` loader reads."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from lilymix.hub.switch import link_tree
from lilymix.tours.exports.episodes import VideoEpisodes
from lilymix.tours.exports.frames import frame_name

IMAGE_FOLDER = "frames"
ANNOTATIONS = {"train": "annotations.json", "test": "annotations_test.json"}


def write_navila(split: str, videos: Iterable[tuple[VideoEpisodes, Path]], folder: Path) -> None:
    """Write one split, given each video with the folder of its frames."""
    with (folder / ANNOTATIONS[split]).open("w", encoding="utf-8") as file:
        for index, record in enumerate(_records(split, videos, folder / IMAGE_FOLDER)):
            file.write((",\n" if index else "[\n") + json.dumps(record))
        file.write("\n]\n")


def _records(split: str, videos: Iterable[tuple[VideoEpisodes, Path]], images: Path) -> Iterator[dict[str, Any]]:
    numbers = count()
    for index, (video, frames) in enumerate(videos):
        name = f"{split}_{index}"
        link_tree(frames, images / name)
        for episode, number in zip(video.episodes, numbers, strict=False):
            for rows, action in episode.examples():
                yield {
                    "video_id": f"{number}-{len(rows) - 1}",  # its name for an episode and a step
                    "q": episode.instruction,
                    "a": action.sentence,
                    "frames": [f"{name}/{frame_name(row)}" for row in rows],
                    "source_video": video.video_id,
                }
