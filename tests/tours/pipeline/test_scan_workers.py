"""Several videos at once: the same dataset as one at a time, and no worker that outlives a failure."""

import multiprocessing
import os
import signal
from dataclasses import replace

import pytest

from lilymix import LilymixError, TourSettings, build_tours
from lilymix.hub.stored import open_dataset
from lilymix.tours.motion.matching import FrameMatcher
from lilymix.tours.pipeline import labelling, scanning
from tests.support import motion
from tests.support.random_models import save_detector
from tests.support.tours import save_tiny_action_model, save_tiny_encoder, write_video


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return TourSettings(
        encoder=str(save_tiny_encoder(folder / "encoder")),
        detector=str(save_detector(folder / "detector")),
        action_model=str(save_tiny_action_model(folder / "actions")),
        room_model="none",
        outdoor_threshold=1,
        num_proc=2,
    )


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """A walk, slides that only the action model can link, more than a batch of frames, and a file that is no video."""
    folder = tmp_path_factory.mktemp("videos")
    renderer, truth = motion.house(0)
    poses = list(zip(truth.positions, truth.headings, truth.elevations, strict=True))
    write_video(folder / "walk.mp4", [renderer.render(*pose) for pose in poses[:15]])
    slides = [renderer.render(*pose) for pose in poses[::25][:5]]
    write_video(folder / "slides.mp4", slides, fps=1)
    write_video(folder / "long.mp4", [slides[0]] * 35, fps=1)
    (folder / "frames").mkdir()
    for number in range(3):
        (folder / "frames" / f"{number}.jpg").write_bytes(b"not a picture")
    return [folder / name for name in ("walk.mp4", "slides.mp4", "long.mp4", "frames")]


def test_workers_give_the_dataset_of_one_process(videos, settings, tmp_path, monkeypatch):
    compare, asked = FrameMatcher.compare, []
    monkeypatch.setattr(FrameMatcher, "compare", lambda *args: asked.append(os.getpid()) or compare(*args))
    together = build_tours(videos, tmp_path / "together" / "tours", settings)
    assert set(asked) == {os.getpid()} and not multiprocessing.active_children()
    alone = build_tours(videos, tmp_path / "alone" / "tours", replace(settings, num_proc=1))
    assert open_dataset(together.path).digest == open_dataset(alone.path).digest
    assert together.skipped == alone.skipped and len(alone.skipped) == 1
    assert build_tours(videos, alone.path, settings).reused == 3


@pytest.mark.parametrize(
    ("module", "name", "fault", "error", "message"),
    [
        (scanning, "prepare", lambda *_: os.kill(os.getpid(), signal.SIGKILL), LilymixError, "Lower --num_proc"),
        (scanning, "prepare", lambda *_: 1 / 0, RuntimeError, "ZeroDivisionError"),
        (labelling, "drop_non_rooms", lambda *_: 1 / 0, ZeroDivisionError, "division"),
    ],
    ids=["a worker is killed", "a worker fails", "a model fails"],
)
def test_a_failure_is_named_and_ends_every_worker(
    videos, settings, tmp_path, monkeypatch, module, name, fault, error, message
):
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(error, match=message):
        build_tours(videos[:2], tmp_path / "tours", settings)
    assert not multiprocessing.active_children()
