"""Readers of the published feature files: TSV, HDF5 and the original Lily's LMDB."""

import base64
import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lilymix.errors import LilymixError
from lilymix.vln.matterport.views import VIEW_COUNT, VIEW_ELEVATIONS, VIEW_HEADINGS, VIEW_HEIGHT, VIEW_WIDTH

# The one published LMDB holds the Faster R-CNN regions that the original checkpoints take. Both get this name.
ORIGINAL_REGIONS = "bottom-up"
# The published records have at most 101 rows of 3,649 numbers, or 2 MB.
MAX_RECORD_BYTES = 64 * 2**20
WHOLE_VIEWS = np.column_stack([np.tile([0.0, 0.0, 1.0, 1.0], (VIEW_COUNT, 1)), VIEW_HEADINGS, VIEW_ELEVATIONS])


@dataclass(frozen=True)
class FeatureRecord:
    """What can be seen from one viewpoint: its 36 views, its detected regions or its objects."""

    key: str  # SCAN_VIEWPOINT
    kind: str  # "views", "regions" or "objects"
    values: np.ndarray  # (K, W): features, perhaps followed by class logits
    geometry: np.ndarray  # (K, 6): x1, y1, x2 and y2 as shares of the image; heading and elevation
    object_ids: tuple[str, ...] = ()
    feature_size: int | None = None  # where the file says how many of the W columns are features
    encoder: str | None = None


def _floats(text: str | bytes) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype="<f4")


def _views(key: str, values: np.ndarray, **known: Any) -> FeatureRecord:
    if values.ndim != 2 or len(values) != VIEW_COUNT:
        raise ValueError(f"{key} has the shape {values.shape}, but view features are {VIEW_COUNT} rows")
    return FeatureRecord(key, "views", values, WHOLE_VIEWS, **known)


def read_tsv(path: Path) -> Iterator[FeatureRecord]:
    """Rows of scanId, viewpointId, image_w, image_h, vfov and base64 float32 features."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES), ""), start=1):
            if len(line) >= MAX_RECORD_BYTES:
                raise ValueError(f"line {number} is over the limit of {MAX_RECORD_BYTES // 2**20} MB")
            fields = [field.strip() for field in line.strip().split("\t")]
            if fields[0] in ("", "scanId"):
                continue
            if len(fields) != 6:
                raise ValueError(
                    f"line {number} has {len(fields)} columns instead of scanId, viewpointId, image_w, image_h, "
                    "vfov and features"
                )
            try:
                values = _floats(fields[5]).reshape(VIEW_COUNT, -1)
            except ValueError as error:
                raise ValueError(f"line {number} is cut short, or is not {VIEW_COUNT} views in base64") from error
            yield _views(f"{fields[0]}_{fields[1]}", values)


def _text(value: Any) -> str:
    if isinstance(value, float | np.floating):
        value = int(value)
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _objects(key: str, values: np.ndarray, attributes: Any, **known: Any) -> FeatureRecord:
    count = len(attributes["obj_ids"])
    if len(values) != count or values.ndim != 2:
        raise ValueError(f"{key} has the shape {values.shape} for {count} obj_ids")
    # Only a box's size is published, so it is centred in a view that looks straight at the object.
    half = np.reshape(attributes["sizes"], (count, 2)) / (VIEW_WIDTH, VIEW_HEIGHT) / 2
    geometry = np.hstack([0.5 - half, 0.5 + half, np.reshape(attributes["directions"], (count, 2))])
    return FeatureRecord(key, "objects", values, geometry, tuple(map(_text, attributes["obj_ids"])), **known)


def read_hdf5(path: Path) -> Iterator[FeatureRecord]:
    """Arrays keyed SCAN_VIEWPOINT: 36 views, or objects with the attributes obj_ids, directions and sizes."""
    with h5py.File(path, "r") as file:
        known = {
            "encoder": _text(file.attrs["encoder"]) if "encoder" in file.attrs else None,
            "feature_size": int(file.attrs["feature_size"]) if "feature_size" in file.attrs else None,
        }
        for key in sorted(file):
            array = file[key] if isinstance(file.get(key, getlink=True), h5py.HardLink) else None
            if not isinstance(array, h5py.Dataset) or array.external or array.is_virtual:
                raise ValueError(f"{key} is not an array stored in this file")
            if array.nbytes > MAX_RECORD_BYTES:
                raise ValueError(f"{key} is over the limit of {MAX_RECORD_BYTES // 2**20} MB")
            if not array.size:
                continue
            values = np.asarray(array, dtype=np.float32)
            yield (
                _objects(key, values, array.attrs, **known)
                if "obj_ids" in array.attrs
                else _views(key, values, **known)
            )


class _PlainDataUnpickler(pickle.Unpickler):
    """Builds dicts, lists, text and numbers. A pickle can run code only by naming a class or function."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return _latin1  # how protocol 2 spells bytes
        raise pickle.UnpicklingError(f"a record asks to run {module}.{name}; only plain data is read")


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")


def _regions(key: str, item: dict[str, Any]) -> FeatureRecord:
    boxes = _floats(item["boxes"]).reshape(-1, 4) / ([int(item["image_w"]), int(item["image_h"])] * 2)
    features = _floats(item["features"]).reshape(len(boxes), -1)
    logits = np.log(np.maximum(_floats(item["cls_prob"]).reshape(len(boxes), -1), 1e-12))
    geometry = np.column_stack([boxes, _floats(item["featureHeading"]), _floats(item["featureElevation"])])
    return FeatureRecord(key, "regions", np.hstack([features, logits]), geometry, feature_size=features.shape[1])


def read_lmdb(path: Path) -> Iterator[FeatureRecord]:
    """Pickled dicts of base64 region arrays, keyed SCAN-VIEWPOINT."""
    try:
        import lmdb
    except ImportError as error:
        raise LilymixError(f"{path} is an LMDB. To read it: pip install lmdb") from error
    try:
        with (
            lmdb.open(str(path), subdir=False, readonly=True, lock=False, readahead=False) as database,
            database.begin(buffers=True) as transaction,
        ):
            # Reading a page past the end of a memory-mapped file would kill the process.
            if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > path.stat().st_size:
                raise ValueError("the file is cut short")
            for raw_key, value in transaction.cursor():
                scan, dash, viewpoint = bytes(raw_key).decode().rpartition("-")
                if not dash:  # the list of keys
                    continue
                if len(value) > MAX_RECORD_BYTES:
                    raise ValueError(f"{scan}-{viewpoint} is over the limit of {MAX_RECORD_BYTES // 2**20} MB")
                item = _PlainDataUnpickler(io.BytesIO(value), encoding="latin1").load()
                yield _regions(f"{scan}_{viewpoint}", item)
    except lmdb.Error as error:
        raise ValueError(str(error)) from error


READERS = {".tsv": read_tsv, ".hdf5": read_hdf5, ".h5": read_hdf5, ".mdb": read_lmdb, ".lmdb": read_lmdb}


def feature_file(source: str | Path) -> Path:
    """The file that holds the features: the source itself, or the data.mdb of an LMDB folder."""
    path = Path(source) / "data.mdb" if (Path(source) / "data.mdb").is_file() else Path(source)
    if not path.exists():
        raise LilymixError(f"{source} does not exist. Give a feature file, or make one with `lilymix vln features`.")
    if path.is_dir() or path.suffix.lower() not in READERS:
        raise LilymixError(f"{source} is not a feature file. Give a .tsv, .hdf5 or .h5 file, or an LMDB folder.")
    return path


def read_feature_file(path: Path) -> Iterator[FeatureRecord]:
    try:
        yield from READERS[path.suffix.lower()](path)
    except KeyError as error:
        raise LilymixError(f"{path} cannot be read as features: a record has no {error}.") from error
    except (OSError, ValueError, TypeError, AttributeError, EOFError, MemoryError, pickle.UnpicklingError) as error:
        raise LilymixError(f"{path} cannot be read as features: {error}. Fetch or make the file again.") from error
