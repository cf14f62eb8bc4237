"""Finding and reading the images of each viewpoint: Matterport3D's skyboxes, or 36 rendered views."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lilymix.errors import LilymixError
from lilymix.vln.matterport.skybox import render_view
from lilymix.vln.matterport.views import VIEW_COUNT

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
# Matterport's skybox images are 1,024 pixels square.
MAX_PIXELS = 50_000_000
_FACE = re.compile(r"(?P<viewpoint>[^_]+)_skybox(?P<number>[0-5])_sami")
_STRIP = re.compile(r"(?P<viewpoint>[^_]+)_skybox_small")
_VIEW = re.compile(r"(?:(?P<viewpoint>[^_]+)_)?(?P<number>\d{1,2})")
_IMAGES_IN = {"faces": 6, "views": VIEW_COUNT, "strip": 1}


@dataclass(frozen=True)
class Panorama:
    form: str  # "faces", "strip" (the six faces side by side) or "views"
    files: tuple[Path, ...]

    def views(self, rotation: np.ndarray) -> list[np.ndarray]:
        """The 36 views as RGB arrays. `rotation` (3, 3) is that of the viewpoint's pose."""
        images = [read_image(file) for file in self.files]
        if self.form == "views":
            return images
        faces = (
            [np.ascontiguousarray(face) for face in np.array_split(images[0], 6, 1)] if self.form == "strip" else images
        )
        if {face.shape[:2] for face in faces} != {(len(faces[0]),) * 2}:
            raise LilymixError(f"{self.files[0]} is not part of a skybox of six equal squares. Fetch it again.")
        return [render_view(faces, rotation, view) for view in range(VIEW_COUNT)]


def read_image(path: Path) -> np.ndarray:
    limit = f"the limit is {MAX_PIXELS:,} pixels. Scale it down."
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise LilymixError(f"{path} is {image.width} x {image.height}; {limit}")
            return np.asarray(image.convert("RGB"))
    except Image.DecompressionBombError as error:
        raise LilymixError(f"{path} is too large; {limit}") from error
    except OSError as error:
        raise LilymixError(f"{path} cannot be read as an image: {error}. Fetch it again.") from error


def find_panoramas(folder: Path) -> dict[str, Panorama]:
    """The whole panoramas at any depth of one building's folder, by viewpoint."""
    found: dict[tuple[str, str], dict[int, Path]] = defaultdict(dict)
    for file in sorted(folder.rglob("*")):
        if file.suffix.lower() not in IMAGE_SUFFIXES or file.name.startswith("."):
            continue
        for form, pattern in (("faces", _FACE), ("strip", _STRIP), ("views", _VIEW)):
            if match := pattern.fullmatch(file.stem):
                found[match["viewpoint"] or file.parent.name, form][int(match.groupdict().get("number", 0))] = file
    panoramas: dict[str, Panorama] = {}
    for form, count in _IMAGES_IN.items():
        for (viewpoint, own_form), files in found.items():
            if own_form == form and set(files) == set(range(count)):
                panoramas.setdefault(viewpoint, Panorama(form, tuple(files[number] for number in range(count))))
    return panoramas
