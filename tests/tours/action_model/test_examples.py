import numpy as np
import pytest
import torch

from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.action_model import default
from lilymix.tours.action_model.examples import EXAMPLE_KINDS, Window, make_examples, sample_windows
from lilymix.tours.action_model.pictures import random_picture
from lilymix.tours.action_model.training import new_model
from lilymix.tours.action_model.warps import random_camera_warp
from lilymix.tours.motion.tracking import TrackingFrame
from tests.support.motion import trained_model, views


def turns_of(examples, kind):
    return sorted(examples.turns[examples.kinds == EXAMPLE_KINDS.index(kind)].tolist())


def test_a_warp_to_the_right_moves_the_picture_left():
    rng, image = np.random.default_rng(0), np.zeros((240, 320, 3), np.uint8)
    image[:, 150:170] = 255
    turns, shifts = [], []
    for _ in range(80):
        view, turn, _ = random_camera_warp(image, image * 0, 70, rng)
        if (columns := np.nonzero(view[..., 0] > 100)[1]).size:
            turns.append(turn)
            shifts.append(columns.mean() - 160)
    assert np.corrcoef(turns, shifts)[0, 1] < -0.8


def test_windows_leave_out_blank_and_repeated_frames_and_read_no_further_than_asked():
    rng = np.random.default_rng(0)
    images = [random_picture(rng) for _ in range(40)]
    clip = iter(enumerate(frame for image in images for frame in (image, image, image * 0)))
    windows = sample_windows(clip, 2, rng, among=3)
    assert [len(window.times) for window in windows] == [11, 11]
    assert all(time % 3 == 0 for window in windows for time in window.times)
    assert next(clip)[0] == 3 * 32 + 1


def test_labels_come_from_tracks_or_poses_and_mirrored_windows_reverse_them():
    frames = [TrackingFrame(image) for image in views(0, [0, 5, 10, 15])]
    times = [0, 0.2, 0.4, 0.6]
    windows = [Window(times, frames), Window(times, frames, headings=[0, 7, np.nan, 21])]
    examples = make_examples(trained_model(), windows, np.random.default_rng(0))
    assert turns_of(examples, "tracking") == pytest.approx([5, 10, 15], abs=0.7)
    assert turns_of(examples, "poses") == [-7]
    assert len(turns_of(examples, "warp")) >= 10
    assert np.isnan(turns_of(examples, "unrelated")).all()
    assert examples[1]["labels"] == -examples[0]["labels"]
    assert torch.equal(examples[1]["votes"].flip(1), examples[0]["votes"])


def test_the_default_model_is_trained_once_and_only_in_its_head(monkeypatch):
    folder = default.default_action_model()
    monkeypatch.delattr(default, "_train_in_new_process")
    assert default.default_action_model() == folder
    fresh = new_model(70).state_dict()
    for name, weight in InverseActionModel.from_pretrained(folder).state_dict().items():
        assert torch.equal(weight, fresh[name]) == name.startswith("backbone"), name


@pytest.mark.slow
def test_a_launched_process_on_more_threads_trains_the_same_default_model(tmp_path, monkeypatch):
    expected = (default.default_action_model() / "model.safetensors").read_bytes()
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "OMP_NUM_THREADS": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(default, "cached_assets_path", lambda *_: tmp_path)
    assert (default.default_action_model() / "model.safetensors").read_bytes() == expected
