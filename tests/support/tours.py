"""Videos to build from, and models that several test modules share. Import the fixtures that a module uses."""

import hashlib
import json
import tempfile
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import open_clip
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from lilymix.devices import default_device
from lilymix.hub.stored import open_dataset
from lilymix.models.inverse_action import InverseActionConfig, InverseActionModel
from lilymix.tours.encoder import ImageEncoder
from lilymix.tours.labels.detector import Detector
from lilymix.tours.pipeline import labelling
from lilymix.tours.pipeline.frames_table import RoomModel
from tests.support.processes import python


@cache
def _encoder(weights, device):
    """Many tests build the same video again, so each batch of frames is embedded once."""
    encoder, features = ImageEncoder(weights, device), {}
    embed = encoder.embed

    def embed_once(images):
        key = tuple((image.shape, hashlib.sha1(image.tobytes()).digest()) for image in images)
        if key not in features:
            features[key] = embed(images)
        return features[key].copy()

    encoder.embed = embed_once
    return encoder


_detector = cache(Detector)
_room_models = {}


def _room_model(resolved, device):
    key = resolved.room_model, resolved.rooms, resolved.settings.outdoor_threshold, resolved.settings.scene_model
    if key not in _room_models:
        _room_models[key] = RoomModel(resolved, device)
    return _room_models[key]


@pytest.fixture(scope="module")
def models_loaded_once():
    """Builds in this module share their real models, which take seconds to load."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labelling, "ImageEncoder", lambda weights, device: _encoder(weights, default_device()))
        patch.setattr(labelling, "Detector", _detector)
        patch.setattr(labelling, "RoomModel", _room_model)
        yield


def write_video(path, images, fps=5, codec="libx264", pixel_format="yuv420p", times=None, rotation=0, mirrored=False,
                options=None, container_options=None, prepare=None):  # fmt: skip
    """Encode RGB arrays. `times` gives a variable frame rate; `rotation` is metadata, counter-clockwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options=container_options or {}) as container:
        stream = container.add_stream(codec, rate=Fraction(fps), options=options or _QUICK.get(codec, {}))
        stream.pix_fmt, stream.thread_count = pixel_format, 1
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if prepare:
            prepare(stream)
        for index, image in enumerate(images):
            if index == 0:
                stream.height, stream.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(times[index] * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_lossless(path, frames, fps, rows=0, columns=0):
    """Encode decoded yuv420p frames so that they decode to the same pixels, between black bars of even widths."""
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", rate=Fraction(fps), options={"preset": "ultrafast", "qp": "0"})
        stream.width, stream.height = frames[0].width + 2 * columns, frames[0].height + 2 * rows
        for frame in frames:
            luma, *chroma = np.split(frame.to_ndarray().ravel(), np.array([4, 5]) * frame.width * frame.height // 4)
            planes = [
                np.pad(plane.reshape(frame.height // n, -1), [[rows // n], [columns // n]], constant_values=black)
                for plane, n, black in zip([luma, *chroma], (1, 2, 2), (16, 128, 128), strict=True)
            ]
            padded = np.concatenate([plane.ravel() for plane in planes]).reshape(-1, stream.width)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(padded, "yuv420p")))
        container.mux(stream.encode())
    return path


_QUICK = {
    "mjpeg": {"qmax": "2"},
    "libx264": {"preset": "ultrafast", "crf": "16"},
    "libx265": {"preset": "ultrafast", "crf": "16", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "16", "b": "0"},
}
_TO_AV1 = """
import av, sys
with av.open(sys.argv[1]) as source, av.open(sys.argv[2], "w") as target:
    video = source.streams.video[0]
    stream = target.add_stream("libsvtav1", rate=video.average_rate, options={"preset": "11", "crf": "16"})
    stream.width, stream.height = video.width, video.height
    for frame in [*source.decode(video), None]:
        target.mux(stream.encode(frame))
"""


def write_av1(path, images):
    """In a process of its own: for root, SVT-AV1 raises its caller to real-time priority, and x264 then spins."""
    with tempfile.TemporaryDirectory() as folder:
        python("-c", _TO_AV1, write_video(Path(folder, "clean.mp4"), images), path)
    return path


def write_audio(path, seconds=1):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def save_tiny_encoder(folder, feature_size=24):
    """An open_clip folder with random weights."""
    config = {
        "embed_dim": feature_size,
        "vision_cfg": {"image_size": 32, "patch_size": 16, "layers": 1, "width": 16, "head_width": 8},
        "text_cfg": {"context_length": 16, "layers": 1, "width": 16, "heads": 2},
    }
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


def save_tiny_action_model(folder):
    """An untrained model, which is unsure of every turn and leaves them to tracking."""
    torch.manual_seed(0)
    InverseActionModel(InverseActionConfig(backbone_width=8, image_height=64, image_width=96)).save_pretrained(folder)
    return folder


def stored_rows(folder, config, video_id=None):
    """A built config's rows over all splits."""
    dataset = open_dataset(folder)
    files = [file for split in dataset.configs[config] for file in dataset.files(config, split)]
    rows = pa.concat_tables(map(pq.read_table, files)).to_pylist()
    return [row for row in rows if video_id in (None, row["video_id"])]
