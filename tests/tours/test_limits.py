"""Tours past each limit are refused by a process that has no memory to load them."""

import json
import struct
import sys

import av
import numpy as np
import pytest
from PIL import Image

from tests.support.tours import save_tiny_action_model, save_tiny_encoder, write_video

CAPPED = """
import json, os, sys
from lilymix.tours.build import build_tours
from lilymix.tours.settings import TourSettings
from tests.support.memory import cap_memory

os.chdir(sys.argv[1])
settings = TourSettings(encoder="encoder", action_model="actions", detector="none", room_model="none", folder_fps=0.01)
build_tours("videos/ordinary.mp4", "out", settings)
cap_memory(2**27)
built = build_tours("videos", "out", settings)
print(json.dumps([built.totals.videos, {video.source.video_id: video.cause for video in built.skipped}]))
"""
IMAGE = np.random.default_rng(0).integers(255, size=(96, 128, 3), dtype=np.uint8)


def enlarge(path, *layouts):
    """Make each header that holds the picture's size claim 16000 x 16000."""
    content = path.read_bytes()
    for layout, size in layouts:
        assert struct.pack(layout, *size) in content
        content = content.replace(struct.pack(layout, *size), struct.pack(layout, 16000, 16000))
    path.write_bytes(content)


def write_huge_h264(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=1, options={"preset": "ultrafast"}, width=8208, height=8208)
        stream.pix_fmt, stream.thread_count = "gray", 1
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(np.zeros((8208, 8208), np.uint8), "gray"))])
        container.mux(stream.encode())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_each_limit_holds_under_a_memory_cap(tmp_path, python):
    videos = tmp_path / "videos"
    write_video(videos / "ordinary.mp4", [IMAGE] * 5)
    write_video(videos / "long.mkv", [IMAGE] * 2, times=[0, 13 * 3600])
    write_video(videos / "long_camcorder.ts", [IMAGE[:16, :16]] * 44_000, fps=1)
    write_huge_h264(videos / "sharp.mp4")
    write_video(videos / "sharp_jpegs.avi", [IMAGE] * 2, codec="mjpeg", pixel_format="yuvj420p")
    enlarge(videos / "sharp_jpegs.avi", (">HH", (96, 128)), ("<II", (128, 96)))
    for folder, count in {"long_frames": 440, "sharp_frames": 2}.items():
        (videos / folder).mkdir()
        for number in range(count):
            Image.fromarray(IMAGE).save(videos / folder / f"{number}.jpg")
    enlarge(videos / "sharp_frames/1.jpg", (">HH", (96, 128)))
    save_tiny_encoder(tmp_path / "encoder")
    save_tiny_action_model(tmp_path / "actions")

    built, causes = json.loads(python("-c", CAPPED, tmp_path))
    assert built == 1 and len(causes) == 6
    for name, cause in causes.items():
        assert ("limit of 12 hours" if name.startswith("long") else "limit of 8192x8192") in cause, name
