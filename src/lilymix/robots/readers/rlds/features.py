"""TFDS's features.json, and the tensors that it describes."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lilymix.errors import LilymixError
from lilymix.robots.limits import MAX_RECORD_BYTES, check_limit
from lilymix.robots.readers.files import refuse_placeholder
from lilymix.textfiles import read_json

_NUMBERS = {"bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))}
_NUMBERS |= {"float16", "float32", "float64"}


@dataclass(frozen=True)
class Leaf:
    """One feature of an Example."""

    key: str
    dtype: str
    """A NumPy type's name, `string`, `image` or `other`."""
    shape: tuple[int, ...]
    encoding: str
    per_step: bool

    def numbers(self, feature: Any, where: str) -> np.ndarray:
        """(N, width), where N is the number of steps, or 1 for a feature of the whole episode."""
        width = math.prod(self.shape)
        if self.encoding == "none" and not feature.bytes_list.value:
            values = np.asarray(feature.float_list.value or feature.int64_list.value)
        else:
            size = width * np.dtype(self.dtype).itemsize
            what = f"{where}: the size in bytes of {self.key!r}"
            check_limit(size * len(feature.bytes_list.value), MAX_RECORD_BYTES, what, "Leave that key out.")
            values = np.frombuffer(
                b"".join(self._raw(item, size, where) for item in feature.bytes_list.value), self.dtype
            )
        if len(values) % width:
            raise LilymixError(f"{where}: {self.key!r} does not have the shape {self.shape} that features.json gives.")
        return values.reshape(-1, width)

    def _raw(self, item: bytes, size: int, where: str) -> bytes:
        try:
            # One byte more than is due shows a wrong size without inflating a bomb.
            raw = zlib.decompressobj().decompress(item, size + 1) if self.encoding == "zlib" else item
        except zlib.error as error:
            raise LilymixError(f"{where}: {self.key!r} is not zlib data, as features.json says ({error}).") from error
        if len(raw) != size:
            raise LilymixError(f"{where}: {self.key!r} does not have the shape {self.shape} that features.json gives.")
        return raw


def read_features(path: Path) -> list[Leaf]:
    """The features, sorted by key. A ragged one, such as a sequence in each step, has the type `other`."""
    refuse_placeholder(path)
    try:
        return sorted(_leaves(read_json(path), (), 0), key=lambda leaf: leaf.key)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise LilymixError(f"{path} does not describe features as TFDS does ({error!r}).") from error


def _leaves(node: dict[str, Any], path: tuple[str, ...], depth: int) -> Iterator[Leaf]:
    if "content" in node:
        node = _modernise(node)
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from _leaves(child, (*path, name), depth)
    elif "sequence" in node:
        yield from _leaves(node["sequence"]["feature"], path, depth + 1)
    else:
        described = _describe(node) if depth <= 1 else None
        yield Leaf("/".join(path), *(described or ("other", (), "none")), per_step=depth >= 1)


def _describe(node: dict[str, Any]) -> tuple[str, tuple[int, ...], str] | None:
    if "text" in node:
        return "string", (), "none"
    if "classLabel" in node:
        return "int64", (), "none"
    spec = node.get("tensor", node.get("image"))
    if spec is None:
        return None
    shape = tuple(int(side) for side in spec.get("shape", {}).get("dimensions", ()))
    dtype = str(spec.get("dtype", "uint8"))
    if "image" in node:
        # Depth maps are floats or 16-bit integers packed into PNG files.
        return ("image", (), "none") if dtype == "uint8" else None
    if dtype in ("string", "str", "object"):
        return ("string", (), "none") if math.prod(shape) == 1 else None
    if dtype in _NUMBERS and all(side > 0 for side in shape):
        return dtype, shape, str(spec.get("encoding") or "none").lower()
    return None


def _modernise(node: dict[str, Any]) -> dict[str, Any]:
    """Early TFDS releases wrote `{"type": class, "content": arguments}`."""
    kind, content = node["type"].rpartition(".")[2], node["content"]
    if kind == "FeaturesDict":
        return {"featuresDict": {"features": content}}
    if kind in ("Sequence", "Dataset"):
        return {"sequence": content}
    name = {"Tensor": "tensor", "Scalar": "tensor", "Image": "image", "Text": "text", "ClassLabel": "classLabel"}
    shape = {"dimensions": [side or -1 for side in content.get("shape", ())]}
    return {name.get(kind, kind): content | {"shape": shape}}
