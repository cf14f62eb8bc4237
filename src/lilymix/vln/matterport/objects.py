"""REVERIE's bounding boxes: which objects can be seen from each viewpoint, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError, check_all
from lilymix.textfiles import read_json


@dataclass(frozen=True)
class VisibleObject:
    name: str
    views: tuple[int, ...]  # among the 36
    boxes: tuple[tuple[float, ...], ...]  # x, y, width and height in each of those views, at 640 x 480

    @property
    def largest_box(self) -> tuple[int, tuple[float, ...]]:
        """The view that shows most of the object, and its box there."""
        return max(zip(self.views, self.boxes, strict=True), key=lambda shown: shown[1][2] * shown[1][3])


def _visible(objects: Any, where: str) -> dict[str, VisibleObject]:
    try:
        return {
            object_id.strip(): VisibleObject(
                str(entry.get("name", "")),
                tuple(int(view) for view in entry["visible_pos"]),
                tuple(tuple(float(number) for number in box) for box in entry.get("bbox2d", ())),
            )
            for object_id, entry in objects.items()
            if entry["visible_pos"]
        }
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise LilymixError(
            f"{where} is not in REVERIE's BBox format ({error!r}): each object id needs its visible_pos and bbox2d. "
            "Give the BBox folder or the merged BBoxes.json."
        ) from error


class BoundingBoxes:
    """A BBox folder of SCAN_VIEWPOINT.json files, or one merged file keyed SCAN_VIEWPOINT."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._files = {file.stem: file for file in self.path.glob("*_*.json")}
        self._merged = {} if self.path.is_dir() else read_json(self.path)
        if not isinstance(self._merged, dict) or not (self._files or self._merged):
            raise LilymixError(f"{path} holds no bounding boxes. Give REVERIE's BBox folder or the merged BBoxes.json.")
        self._merged = {key.strip(): objects for key, objects in self._merged.items()}
        self._scans = {key.rpartition("_")[0] for key in (*self._files, *self._merged)}
        self._read: dict[str, dict[str, VisibleObject]] = {}

    @property
    def files(self) -> list[Path]:
        return sorted(self._files.values()) or [self.path]

    def check(self, viewpoints: Iterable[tuple[str, str]]) -> None:
        """Read the boxes of these scans and viewpoints now, and name every faulty file."""
        check_all(lambda key: self.visible(*key), sorted(set(viewpoints)))

    def visible(self, scan: str, viewpoint: str) -> dict[str, VisibleObject]:
        """The objects visible from a viewpoint, by id."""
        key = f"{scan}_{viewpoint}"
        if key not in self._read:
            if scan not in self._scans:
                raise LilymixError(
                    f"{self.path} has no bounding boxes for building {scan}. Give REVERIE's whole BBox folder or "
                    "the merged BBoxes.json."
                )
            if key in self._files:
                content = read_json(self._files[key])
                objects = content.get(viewpoint) if isinstance(content, dict) else None
                self._read[key] = _visible(objects, str(self._files[key]))
            else:
                self._read[key] = _visible(self._merged.get(key, {}), f"{self.path}, {key}")
        return self._read[key]
