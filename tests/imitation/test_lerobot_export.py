"""`mix export --format lerobot --output_dir`, read back by our own reader and by LeRobot itself."""

import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lilymix import (
    LeRobotSettings,
    LilymixError,
    MixtureWeights,
    audit_robots,
    export_lerobot,
    make_subset,
    push_folder,
)
from lilymix.imitation import lerobot_export
from lilymix.robots.reading import open_sources
from lilymix.robots.settings import RobotsSettings
from tests.support.folders import contents
from tests.support.hub import USER
from tests.support.operators import as_episodes, pick_and_place
from tests.support.processes import ROOT
from tests.support.robot_formats import as_rlds, build, write_rlds, write_robomimic, write_zarr
from tests.support.robots import built_dataset, frame_number, make_episodes, write_lerobot

LEROBOT = ROOT / ".venv" / "lerobot" / "bin"
EPISODES = {
    name: make_episodes(lengths, cameras=["top"], seed=seed, task=f"task of {name}")
    for seed, (name, lengths) in enumerate({"lab": [9, 12, 7, 10], "sim": [11, 8, 13]}.items())
}
WEIGHTS = MixtureWeights({"lab": 0.2, "sim": 0.8})


def two_sources(folder, **settings):
    lab, sim = write_lerobot(folder / "lab", EPISODES["lab"]), write_robomimic(folder / "sim.hdf5", EPISODES["sim"])
    return build([lab, sim], folder / "robots", image_size=24, validation_fraction=0, **settings).stored.path


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    return two_sources(tmp_path_factory.mktemp("export"), source_fps=["sim=10"])


@pytest.fixture(scope="module")
def exported(robots):
    return export_lerobot(WEIGHTS, robots, robots.parent / "mixed").path


def export(dataset, folder, weights="size", episodes=None, **settings):
    return export_lerobot(weights, dataset, folder, LeRobotSettings(**settings), episodes)


def read_back(folder):
    """Each episode's origin, actions, states, tasks and frames."""
    (source,) = open_sources(folder)
    origins = pd.read_csv(folder / "meta/origins.csv").itertuples()
    for origin, episode in zip(origins, source.read(source.reader.episodes, source.selection.cameras), strict=True):
        frames = [list(own.images(episode.kept)) for own in episode.cameras.values()]
        yield origin, episode.action, episode.state, episode.tasks, frames


def numbers(frames):
    return [frame_number(Image.fromarray(np.asarray(frame))) for frame in frames]


def assert_as_recorded(folder, sources, size=(48, 32), every=1):
    for origin, action, state, _, (frames,) in read_back(folder):
        recorded = sources[origin.source][origin.source_episode]
        np.testing.assert_array_equal(state, recorded["state"][::every])
        assert every > 1 or np.array_equal(action, recorded["action"])
        assert numbers(frames) == numbers(recorded["images"]["top"][::every]) and frames[0].size == size


def test_steps_and_frames_are_the_sources_at_their_own_size(exported):
    assert_as_recorded(exported, EPISODES)
    assert {task for origin, _, _, tasks, _ in read_back(exported) if origin.domain == "lab" for task in tasks} == {
        "task of lab"
    }


def test_shares_are_the_weights_and_statistics_those_of_the_written_rows(exported):
    steps = pd.read_csv(exported / "meta/origins.csv").groupby("domain")["steps"].sum()
    assert (steps / steps.sum()).to_dict() == pytest.approx(WEIGHTS.weights, abs=0.01)
    rows, stats = pd.read_parquet(exported / "data"), json.loads((exported / "meta/stats.json").read_text())
    actions = np.stack(rows["action"])
    assert rows["index"].tolist() == list(range(steps.sum())) and stats["action"]["count"] == [steps.sum()]
    for name, values in {"mean": actions.mean(0), "std": actions.std(0), "q90": np.quantile(actions, 0.9, 0)}.items():
        np.testing.assert_allclose(stats["action"][name], values, atol=1e-5)
    assert np.shape(stats["observation.images.top"]["mean"]) == (3, 1, 1)


@pytest.mark.parametrize("kind", ["v3.0", "rlds", "zarr", "resampled"])
def test_every_format_gives_its_frames(tmp_path, kind):
    episodes = EPISODES["lab"]
    if kind == "rlds":
        source = write_rlds(tmp_path / "lab", {"train": list(map(as_rlds, episodes))})
    elif kind == "zarr":
        source = write_zarr(tmp_path / "lab.zarr", episodes)
    else:
        source = write_lerobot(tmp_path / "lab", episodes, "v3.0")
    fps = 5 if kind == "resampled" else None
    dataset = build(f"lab={source}", tmp_path / "robots", image_size=24, source_fps=["10"], fps=fps)
    assert_as_recorded(export(dataset.stored.path, tmp_path / "out").path, EPISODES, every=2 if fps else 1)


def test_only_kept_episodes_are_written_at_the_size_asked_for(robots, tmp_path):
    audit_robots(robots, tmp_path / "audit")
    table = pd.read_csv(file := tmp_path / "audit/episodes.csv")
    table.assign(keep=table["episode_index"] != 1).to_csv(file, index=False)
    result = export(robots, tmp_path / "out", WEIGHTS, file, fraction=10, cameras=["none"])
    assert 1 not in set(pd.read_csv(result.path / "meta/origins.csv")["source_episode"])
    assert sum(result.steps.values()) == pytest.approx(700, abs=12)
    assert "observation.environment_state" in result.features.vectors


def test_a_size_too_small_for_the_weights_is_refused_with_one_that_will_do(robots, tmp_path):
    with pytest.raises(LilymixError, match="whole episodes cannot give the weights") as refusal:
        export(robots, tmp_path / "out", WEIGHTS, fraction=0.2)
    steps = export(robots, tmp_path / "out", WEIGHTS, fraction=float(str(refusal.value).split()[-1][:-1])).steps
    assert steps["lab"] / sum(steps.values()) == pytest.approx(0.2, abs=0.02)


def test_domains_that_cannot_share_a_dataset_are_named_with_the_ways_out(tmp_path):
    other = make_episodes([5, 6], action_width=2, cameras=["wrist"])
    sources = [write_lerobot(tmp_path / "a", EPISODES["lab"]), write_lerobot(tmp_path / "b", other, fps=20)]
    dataset = build(sources, tmp_path / "robots").stored.path
    with pytest.raises(LilymixError) as refusal:
        export(dataset, tmp_path / "out")
    for words in ("--domains", "b: 2 actions", "a: 10 Hz; b: 20 Hz", "b: observation.images.wrist", "--cameras"):
        assert words in str(refusal.value)
    assert not (tmp_path / "out").exists()
    assert export(dataset, tmp_path / "out", domains=["b"]).features.fps == 20


def test_other_cameras_and_an_unknown_rate_are_joined_only_on_request(tmp_path):
    small = [e | {"images": {"side": e["images"]["top"][:, ::2, ::2]}} for e in EPISODES["sim"]]
    sources = [write_lerobot(tmp_path / "lab", EPISODES["lab"]), write_robomimic(tmp_path / "sim.hdf5", small)]
    dataset, out = build(sources, tmp_path / "robots").stored.path, tmp_path / "out"
    with pytest.raises(LilymixError, match="sim records none"):
        export(dataset, out)
    with pytest.raises(LilymixError, match=r"lab: 32x48; sim: 16x24.*--image_size"):
        export(dataset, out, source_fps=10, cameras=["primary"])
    export(dataset, out, source_fps=10, cameras=["primary"], image_size="21x36")
    assert_as_recorded(out, EPISODES, size=(36, 21))


def test_a_moved_source_is_named_and_can_be_given(tmp_path, caplog):
    dataset = two_sources(tmp_path, source_fps=["10"])
    quarter = make_subset(dataset, "size", 1, tmp_path / "subset").dataset.stored.path
    assert export(None, tmp_path / "out", quarter).features.videos == {"observation.images.top": (32, 48)}
    moved = (tmp_path / "lab").rename(tmp_path / "elsewhere")
    assert_as_recorded(export(dataset, tmp_path / "out", domains=["lab"]).path, EPISODES, size=(24, 24))
    assert f"no longer at {tmp_path / 'lab'}" in caplog.text
    assert_as_recorded(export(dataset, tmp_path / "out", sources=[f"lab={moved}"]).path, EPISODES)
    with pytest.raises(LilymixError, match="was not built from elsewhere"):
        export(dataset, tmp_path / "out", sources=[str(moved)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda episode: {"action": episode["action"] + 1}, "episode 0 is missing or has other steps"),
        (lambda episode: {"images": {"top": 255 - episode["images"]["top"]}}, "shows something else"),
    ],
)
def test_a_changed_source_is_named(tmp_path, change, message):
    dataset = two_sources(tmp_path, source_fps=["10"])
    write_robomimic(tmp_path / "sim.hdf5", [episode | change(episode) for episode in EPISODES["sim"]])
    with pytest.raises(LilymixError, match=rf"sim\.hdf5.*has changed.*{message}"):
        export(dataset, tmp_path / "out")
    assert_as_recorded(export(dataset, tmp_path / "out", sources=["none"]).path, EPISODES, size=(24, 24))


def test_an_interrupted_export_resumes_to_the_same_files(robots, tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_export, "_PART_STEPS", (20, 20))
    whole = export(robots, tmp_path / "whole/mixed", WEIGHTS, num_proc=2).path
    write_part, written = lerobot_export.write_part, []

    def interrupted(*arguments):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(write_part(*arguments))
        return written[-1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lerobot_export, "write_part", interrupted)
        export(robots, tmp_path / "mixed", WEIGHTS, num_proc=1)
    first = next(tmp_path.glob(".mixed.lilymix/**/file-000.mp4")).stat().st_mtime_ns
    resumed = export(robots, tmp_path / "mixed", WEIGHTS, num_proc=1).path
    assert contents(resumed) == contents(whole)
    assert next(resumed.glob("videos/*/*/file-000.mp4")).stat().st_mtime_ns == first


def test_somebody_elses_dataset_is_not_written_over(robots, tmp_path):
    before = contents(theirs := shutil.copytree(robots.parent / "lab", tmp_path / "theirs"))
    with pytest.raises(LilymixError, match="was not written by lilymix"):
        export(robots, theirs)
    assert contents(theirs) == before


def test_the_command_says_how_to_train(tmp_path, cli):
    dataset = built_dataset(tmp_path, {"a": make_episodes([5] * 4)}).stored.path
    result = cli("mix", "export", "size", "--dataset", dataset, "--format", "lerobot", "--output_dir", tmp_path / "a b")
    assert result.code == 0 and f"'--dataset.root={tmp_path / 'a b'}'" in result.out
    assert {"--policy.push_to_hub=false", "--trackio.push_to_hub=false"} <= set(result.out.split())
    assert "needs --format lerobot" in cli("mix", "export", "size", "--format", "octo", "--cameras", "none").err


def test_a_push_replaces_the_files_and_moves_lerobots_tag(robots, tmp_path, hub):
    for settings in ({}, {"cameras": ["none"]}):
        folder = export(robots, tmp_path / "mixed", **settings).path
        (folder / "meta/notes.txt").write_text("private")
        push_folder(folder, f"{USER}/mixed")
    (repository,) = hub.repos.values()
    pushed = repository.files("v3.0")
    assert "meta/notes.txt" not in pushed and not any(name.startswith("videos") for name in pushed)
    assert pushed["data/chunk-000/file-000.parquet"] == (folder / "data/chunk-000/file-000.parquet").read_bytes()


READ_IN_LEROBOT = """
import sys
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

dataset = LeRobotDataset("local/mixture", root=sys.argv[1], video_backend="pyav")
items = [dataset[row] for row in range(0, len(dataset), 1 + len(dataset) // 100)]
keys = ["episode_index", "frame_index", "action", "observation.state", "observation.images.top", "task"]
np.savez(sys.argv[2], **{key: np.array([np.asarray(item[key]) for item in items]) for key in keys})
"""


@pytest.mark.slow
@pytest.mark.skipif(not LEROBOT.exists(), reason="`make test-all` installs LeRobot")
@pytest.mark.parametrize("name", ["merged", "cr5"])
def test_lerobot_itself_reads_the_export_and_trains_on_it(name, robots, exported, request, tmp_path):
    paths, folder = {"lab": robots.parent / "lab", "sim": robots.parent / "sim.hdf5"}, exported
    if name == "cr5":
        paths = {"cr5": request.getfixturevalue("shared_data") / "robots/lerobot_v21_cr5"}
        dataset = build(f"cr5={paths['cr5']}", tmp_path / "robots", max_episodes=6, image_size=32)
        folder = export(dataset.stored.path, tmp_path / "mixed", fraction=1.5).path
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {"HF_HUB_OFFLINE": "1"}
    subprocess.run([LEROBOT / "python", "-c", READ_IN_LEROBOT, folder, tmp_path / "read.npz"], check=True, env=env)

    read, origins = dict(np.load(tmp_path / "read.npz")), pd.read_csv(folder / "meta/origins.csv")
    sources = {source: open_sources(path, RobotsSettings())[0] for source, path in paths.items()}
    for index, step, action, state, pixels, task in zip(*read.values(), strict=True):
        source = sources[origins["source"][index]]
        ref = source.reader.episodes[origins["source_episode"][index]]
        for episode in source.read([ref], source.selection.cameras):
            (frame,) = episode.cameras[source.selection.cameras[0]].images([step])
            assert np.array_equal(action, episode.action[step]) and np.array_equal(state, episode.state[step])
            assert task == episode.tasks[step] and abs(255 * pixels.transpose(1, 2, 0) - frame).mean() < 4

    flags = {"dataset.repo_id": "local/mixture", "dataset.root": folder, "dataset.video_backend": "pyav"}
    flags |= {"policy.type": "act", "policy.push_to_hub": "false", "policy.pretrained_backbone_weights": "null"}
    flags |= {"policy.device": "cpu", "policy.dim_model": 32, "policy.dim_feedforward": 32, "policy.chunk_size": 4}
    flags |= {"policy.n_action_steps": 4, "steps": 3, "batch_size": 2, "num_workers": 0, "output_dir": tmp_path / "act"}
    command = [LEROBOT / "lerobot-train", *(f"--{flag}={value}" for flag, value in flags.items())]
    subprocess.run(command, check=True, env=env, cwd=tmp_path)
    assert list(tmp_path.glob("act/checkpoints/*3/pretrained_model/model.safetensors"))


def test_actions_that_only_copy_the_state_are_written_from_the_next_step(tmp_path):
    episodes = as_episodes((state, state) for _, state in pick_and_place(3))
    dataset = built_dataset(tmp_path, {"a": episodes}, validation_fraction=0)
    written = list(read_back(export(dataset.stored.path, tmp_path / "mixed").path))
    assert len(written) == 3 and all(np.array_equal(action[:-1], state[1:, :3]) for _, action, state, *_ in written)
