"""The `features` of meta/info.json: the source's own descriptions, put right where the files differ from them."""

from typing import Any

import pyarrow as pa

from lilymix.robots.readers.columns import innermost
from lilymix.robots.readers.frames import Codec, Size
from lilymix.robots.writer.columns import ACTION, COUNTERS, ENVIRONMENT_STATE, STATE, is_lerobot, shape_of
from lilymix.robots.writer.layout import Layout

# They describe how the source's video was encoded, and LeRobot would apply them to another codec.
_ENCODER_OPTIONS = {f"video.{name}" for name in ("g", "crf", "preset", "fast_decode", "extra_options")}


def describe_features(layout: Layout, codecs: dict[str, Codec]) -> dict[str, dict[str, Any]]:
    features = {key: _column(layout, key, kind) for key, kind in layout.columns.items()}
    features |= {key: _camera(layout, key, size) | {"dtype": "image"} for key, size in layout.images.items()}
    features |= {key: _video(layout, key, codecs[key]) for key in layout.videos}
    features |= {key: _column(layout, key, kind) for key, kind in COUNTERS.items()}
    for feature in features.values():
        if "fps" in feature:
            feature["fps"] = layout.fps
    return {key: features[key] for key in dict.fromkeys([*layout.first.reader.declared, *features]) if key in features}


def _column(layout: Layout, key: str, kind: pa.DataType) -> dict[str, Any]:
    if key == ENVIRONMENT_STATE and layout.state_copy:
        key = layout.state_copy
    source = layout.first
    feature = {"dtype": "string", "shape": [1], "names": None} | layout.declared(key)
    if (shape := shape_of(kind)) is not None:
        feature["dtype"] = innermost(kind).to_pandas_dtype().__name__
        if list(shape or (1,)) != feature["shape"]:
            feature |= {"shape": list(shape or (1,)), "names": None}
    if not is_lerobot(source) and key in (ACTION, STATE):
        feature["names"] = list(source.action_names if key == ACTION else source.state_names)
    return feature


def _camera(layout: Layout, key: str, size: Size) -> dict[str, Any]:
    feature = dict(layout.declared(key))
    shape = feature.get("shape")
    is_right = isinstance(shape, list) and len(shape) == 3 and list(size) in (shape[:2], shape[1:])
    if not is_right or not feature.get("names"):
        channels = min(shape) if is_right and shape else 3
        feature |= {"shape": [*size, channels], "names": ["height", "width", "channels"]}
    return feature


def _video(layout: Layout, key: str, codec: Codec) -> dict[str, Any]:
    height, width = layout.videos[key]
    feature = _camera(layout, key, (height, width))
    feature["dtype"] = "video"
    actual = {"height": height, "width": width, "codec": codec.name, "pix_fmt": codec.pixel_format, "fps": layout.fps}
    info: dict[str, Any] = {f"video.{name}": value for name, value in actual.items()} | {"has_audio": False}
    blocks = [name for name in ("info", "video_info") if isinstance(feature.get(name), dict) and feature[name]]
    for block in blocks:
        outdated = () if key in layout.copied else _ENCODER_OPTIONS
        feature[block] = {name: info.get(name, value) for name, value in feature[block].items() if name not in outdated}
    if not blocks:
        feature["info"] = info | {"video.is_depth_map": False, "video.channels": 3}
    return feature
