"""View and object features, converted once from their published file and then memory-mapped."""

import json
import logging
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm.auto import tqdm

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest, file_stamp
from lilymix.hub.caches import cache_folder, writing_cache
from lilymix.vln.features.files import ORIGINAL_REGIONS, FeatureRecord, feature_file, read_feature_file
from lilymix.vln.matterport.graphs import Graph

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
# The original ranker read its regions in float32, and rounding them would reorder close candidates.
DTYPES = {"views": "<f2", "objects": "<f2", "regions": "<f4"}


@dataclass(frozen=True)
class ViewpointFeatures:
    """The views, regions or objects of one viewpoint."""

    features: np.ndarray  # (K, F)
    class_logits: np.ndarray  # (K, C); C is 0 if the file has none
    boxes: np.ndarray  # (K, 4): x1, y1, x2 and y2 as shares of the image
    headings: np.ndarray  # (K,) radians, in the building's frame
    elevations: np.ndarray  # (K,)
    object_ids: tuple[str, ...]


class FeatureStore:
    """Use `open_features` to get one."""

    def __init__(self, folder: Path, source: Path, encoder: str | None, feature_size: int | None) -> None:
        index = json.loads((folder / "index.json").read_text(encoding="utf-8"))
        self._arguments = (folder, source, encoder, feature_size)
        self.source = source
        self.kind: str = index["kind"]
        self.digest = digest(folder.name, encoder, feature_size)
        if encoder and index["encoder"] and encoder != index["encoder"]:
            raise LilymixError(f"{source} was made by {index['encoder']}, not by {encoder}. Leave out its name.")
        self.encoder: str = index["encoder"] or encoder or (ORIGINAL_REGIONS if self.kind == "regions" else "")
        if not self.encoder:
            flag = "--object_encoder" if self.kind == "objects" else "--encoder"
            raise LilymixError(
                f"{source} does not say which encoder made it, and features of equal width need not be alike. "
                f"Name it with {flag}, as in `{flag} resnet152-imagenet`."
            )
        self.feature_size: int = feature_size or index["feature_size"] or index["width"]
        if not 0 < self.feature_size <= index["width"]:
            raise LilymixError(f"{source} has {index['width']} numbers a row, so {feature_size} cannot be features.")
        self.class_count: int = index["width"] - self.feature_size
        self._rows: dict[str, list[int]] = index["rows"]
        self._scans = {key.rpartition("_")[0] for key in self._rows}
        self._object_ids: list[str] = index["object_ids"]
        # As plain arrays, whose slices are several times quicker to make than a memmap's.
        self._values = np.asarray(np.memmap(folder / "values", DTYPES[self.kind], "r")).reshape(-1, index["width"])
        self._geometry = np.asarray(np.memmap(folder / "geometry.f32", "<f4", "r")).reshape(-1, 6)

    def __reduce__(self) -> tuple[Any, ...]:
        """A data loader's workers map the files again instead of receiving a copy."""
        return FeatureStore, self._arguments

    def check_covers(self, graph: Graph) -> None:
        """Fail before long work starts, not at the first walk into a viewpoint without features."""
        if graph.scan not in self._scans:
            raise LilymixError(f"{self.source} has no features for building {graph.scan}. Give a file that covers it.")
        for viewpoint in graph.linked_viewpoints:
            self.at(graph.scan, viewpoint)

    def at(self, scan: str, viewpoint: str) -> ViewpointFeatures:
        key = f"{scan}_{viewpoint}"
        if key not in self._rows and self.kind != "objects":  # a viewpoint may well have no visible object
            raise LilymixError(
                f"{self.source} has no features for viewpoint {viewpoint} of building {scan}. "
                "Give a file that covers the whole building."
            )
        rows = slice(*self._rows.get(key, (0, 0)))
        values, geometry = self._values[rows], self._geometry[rows]
        return ViewpointFeatures(
            values[:, : self.feature_size],
            values[:, self.feature_size :],
            geometry[:, :4],
            geometry[:, 4],
            geometry[:, 5],
            tuple(self._object_ids[rows]),
        )


def _convert(records: Iterable[FeatureRecord], folder: Path, source: Path) -> None:
    rows: dict[str, tuple[int, int]] = {}
    object_ids: list[str] = []
    layout: dict[str, Any] = {}
    end = 0
    with (folder / "values").open("wb") as values, (folder / "geometry.f32").open("wb") as geometry:
        for record in records:
            own = {
                "kind": record.kind,
                "width": record.values.shape[1],
                "feature_size": record.feature_size,
                "encoder": record.encoder,
            }
            layout = layout or own
            if own != layout:
                raise LilymixError(
                    f"{source}: {record.key} holds {record.kind} of width {own['width']}, but earlier records hold "
                    f"{layout['kind']} of width {layout['width']}."
                )
            if record.key in rows:
                raise LilymixError(f"{source}: {record.key} appears twice. Keep one.")
            if not ((np.abs(record.values) <= np.finfo(np.float16).max).all() and np.isfinite(record.geometry).all()):
                raise LilymixError(f"{source}: {record.key} holds values that are not finite or exceed 65,504.")
            values.write(record.values.astype(DTYPES[record.kind]).tobytes())
            geometry.write(record.geometry.astype("<f4").tobytes())
            rows[record.key] = (end, end + len(record.values))
            end += len(record.values)
            object_ids += record.object_ids
    if not rows or not layout["width"]:
        raise LilymixError(f"{source} holds no features.")
    index = {"format_version": FORMAT_VERSION, **layout, "rows": rows, "object_ids": object_ids}
    (folder / "index.json").write_text(json.dumps(index), encoding="utf-8")


def open_features(source: str | Path, encoder: str | None = None, feature_size: int | None = None) -> FeatureStore:
    """Open a TSV, HDF5 or LMDB file through its converted copy in the Hugging Face assets cache.

    `encoder` names what made the features, unless the file does. Columns after `feature_size` are class logits.
    """
    path = feature_file(source)
    copies = cache_folder("features").resolve() / digest(str(path.resolve()))
    folder = copies / digest(file_stamp(path), FORMAT_VERSION)
    with writing_cache(copies.parents[2], "HF_ASSETS_CACHE"), FileLock(copies / "lock"):
        if not folder.is_dir():
            for superseded in filter(Path.is_dir, copies.iterdir()):
                shutil.rmtree(superseded)
            logger.info("Converting %s, once, into %s", source, folder)
            partial = copies / "partial"
            partial.mkdir()
            try:
                _convert(
                    tqdm(read_feature_file(path), desc="Features", unit=" viewpoints", disable=None), partial, path
                )
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return FeatureStore(folder, Path(source), encoder, feature_size)
