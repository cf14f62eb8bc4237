import json

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModel, Trainer

from lilymix.tours import train_actions
from lilymix.tours.action_model.training import new_model
from tests.support.folders import contents
from tests.support.motion import views
from tests.support.tours import write_video
from tests.tours.action_model.test_poses import pose_lines

QUICK = ("--max_windows", 8, "--max_steps", 6, "--save_steps", 3, "--disable_tqdm", "true")
HEADINGS = np.arange(12) * 3.0


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alices_home")
    write_video(folder / "walk.mp4", views(0, HEADINGS), 5)
    (folder / "walk.txt").write_text("\n".join(pose_lines(HEADINGS)))
    (folder / "frames").mkdir()
    for index, image in enumerate(views(1, HEADINGS[:4])):
        Image.fromarray(image).save(folder / "frames" / f"{index}.jpg")
    (folder / "empty.mp4").touch()
    (folder / "link.mp4").symlink_to(folder / "unmounted.mp4")
    return folder


def test_it_learns_from_warps_tracks_and_poses_and_skips_a_bad_video(cli, footage, tmp_path, monkeypatch):
    output = tmp_path / "model"
    command = ("actions", "train", footage, "--poses", footage / "walk.txt", "--output_dir", output, *QUICK)
    command += ("--max_windows", 16)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        assert cli(*command).code != 0
    with monkeypatch.context() as patch:
        patch.setattr(train_actions, "make_examples", lambda *_: pytest.fail("the examples were made again"))
        result = cli(*command)
    assert result.code == 0, result.err
    assert "Use it with: lilymix tours build" in result.out
    assert "Skipped" in result.out
    assert "empty.mp4: it is empty" in result.out and "link.mp4: it cannot be opened" in result.out

    record = json.loads((output / "lilymix.json").read_text())
    assert record["data"]["videos"] == 2
    assert min(record["data"]["examples"].values()) > 0
    assert footage.name not in (output / "README.md").read_text() + json.dumps(record)
    trained, fresh = AutoModel.from_pretrained(output), new_model(70.0, seed=42)
    for name, weight in trained.state_dict().items():
        assert torch.equal(weight, fresh.state_dict()[name]) == name.startswith("backbone"), name

    before = contents(output)
    monkeypatch.setattr(train_actions, "train_head", lambda *_, **__: pytest.fail("it trained again"))
    assert cli(*command).code == 0
    assert contents(output) == before


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        ("missing.mp4", (), "does not exist"),
        ("empty.mp4", (), "nothing to learn from"),
        ("frames", ("--poses", "walk.txt"), "has 4 frames, but its pose file has 12 poses"),
        ("walk.mp4", ("--field_of_view", 200), "between 0 and 180"),
        ("walk.mp4", ("--backbone", "frames"), "does not hold a timm ResNet-18"),
    ],
)
def test_bad_input_gets_its_cause_and_writes_nothing(cli, footage, tmp_path, monkeypatch, source, flags, cause):
    monkeypatch.chdir(footage)
    result = cli("actions", "train", source, "--output_dir", tmp_path / "model", *flags)
    assert result.code != 0
    assert cause in result.err
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_two_processes_share_the_videos(torchrun, footage, tmp_path):
    sources = (footage / "walk.mp4", footage / "frames")
    torchrun("-m", "lilymix", "actions", "train", *sources, "--output_dir", tmp_path / "model", *QUICK)
    assert json.loads((tmp_path / "model" / "lilymix.json").read_text())["data"]["videos"] == 2
