"""R2R, REVERIE and the captions of their views, unpacked from the test data and made into features."""

import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.folders import DATA
from lilymix import ExtractionSettings, FinetuningData, extract_features


@dataclass(frozen=True)
class Matterport:
    """Each part is made in `folder` when it is first needed, and kept."""

    folder: Path

    def _unpacked(self, name: str) -> Path:
        if not (self.folder / name).exists():
            with tarfile.open(DATA / f"{name}.tar.xz") as archive:
                archive.extractall(self.folder / "unpacking", filter="data")
            (self.folder / "unpacking" / name).rename(self.folder / name)
        return self.folder / name

    @property
    def navigation(self) -> Path:
        return self._unpacked("navigation")

    @property
    def captions(self) -> Path:
        return self._unpacked("view_captions")

    @cached_property
    def features(self) -> list[str]:
        """Of the views, and of the objects."""
        boxes = str(self.navigation / "reverie_v1/BBox")
        settings = ExtractionSettings(str(self.navigation / "connectivity"), str(self.folder / "features"), boxes)
        return list(map(str, extract_features(self.captions, settings).files))

    def r2r(self, **settings: Any) -> FinetuningData:
        folders = (str(self.navigation / name) for name in ("r2r", "connectivity"))
        return FinetuningData("r2r", *folders, self.features[0], **settings)

    def reverie(self) -> FinetuningData:
        annotations, graphs, boxes = (
            str(self.navigation / n) for n in ("reverie_v2", "connectivity", "reverie_v1/BBox")
        )
        views, objects = self.features
        return FinetuningData("reverie", annotations, graphs, views, object_features=objects, bboxes=boxes)
