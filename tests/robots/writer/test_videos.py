import ctypes
import platform

import av
import numpy as np
import pytest

from lilymix.demo.writers import write_h264
from lilymix.robots.writer import videos

M_PERTURB = -6


def write_part(path, frames):
    with path.open("wb") as file:
        videos._encode(iter([frames]), file, 10, is_depth=False)


def write_demo(path, frames):
    write_h264(path, frames, (224, 224), 10, "veryfast")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can fill new memory with a chosen byte")
@pytest.mark.parametrize("write", [write_part, write_demo])
def test_a_video_does_not_depend_on_what_its_memory_held_before(write, tmp_path):
    scene = np.random.default_rng(0).integers(0, 255, (31, 31, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    files = set()
    for byte in (1, 60, 64, 128, 170, 191, 255):
        pictures = (scene[step : step + 224, step : step + 224].copy() for step in range(15))
        frames = [av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format="yuv420p") for picture in pictures]
        ctypes.CDLL(None).mallopt(M_PERTURB, byte)
        try:
            write(tmp_path / "video.mp4", frames)
        finally:
            ctypes.CDLL(None).mallopt(M_PERTURB, 0)
        files.add((tmp_path / "video.mp4").read_bytes())
    assert len(files) == 1
