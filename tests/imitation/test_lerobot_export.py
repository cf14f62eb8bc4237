"""`mix export --format lerobot --output_dir`, read back by our own reader."""

import json
import shutil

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
from lilymix.robots.reading import open_sources
from lilymix.robots.writer import videos
from tests.support.folders import contents
from tests.support.hub import USER
from tests.support.operators import as_episodes, pick_and_place
from tests.support.robot_formats import as_rlds, build, plan, write_rlds, write_robomimic, write_zarr
from tests.support.robots import built_dataset, frame_number, make_episodes, write_lerobot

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
        frames = [list(camera.images(episode.kept)) for camera in episode.cameras.values()]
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
    result = export(robots, tmp_path / "out", WEIGHTS, file, fraction=10, cameras=["none"], environment_state=True)
    assert 1 not in set(pd.read_csv(result.path / "meta/origins.csv")["source_episode"])
    assert sum(result.steps.values()) == pytest.approx(700, abs=12)
    assert "observation.environment_state" in result.features.columns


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
    for words in ("--domains", "action differs (a: 3; b: 2)", "`--fps 10`", "`--rename_cameras b=wrist:top`"):
        assert words in str(refusal.value)
    assert not (tmp_path / "out").exists()
    assert export(dataset, tmp_path / "out", domains=["b"]).features.fps == 20


def test_other_cameras_and_an_unknown_rate_are_joined_only_on_request(tmp_path):
    small = [e | {"images": {"side": e["images"]["top"][:, ::2, ::2]}} for e in EPISODES["sim"]]
    sources = [write_lerobot(tmp_path / "lab", EPISODES["lab"]), write_robomimic(tmp_path / "sim.hdf5", small)]
    dataset, out = build(sources, tmp_path / "robots").stored.path, tmp_path / "out"
    with pytest.raises(LilymixError, match="none is recorded in sim"):
        export(dataset, out)
    with pytest.raises(LilymixError, match=r"lab: 32x48; sim: 16x24.*--image_size"):
        export(dataset, out, source_fps=10, cameras=["primary"])
    export(dataset, out, source_fps=10, cameras=["primary"], image_size="21x36")
    assert_as_recorded(out, EPISODES, size=(36, 21))


def test_a_moved_source_is_an_error_until_it_is_named(tmp_path):
    dataset = two_sources(tmp_path, source_fps=["10"])
    quarter = make_subset(dataset, "size", 1, tmp_path / "subset").dataset.stored.path
    assert export(None, tmp_path / "out", quarter).features.videos == {"observation.images.top": (32, 48)}
    before = contents(tmp_path / "out")
    moved = (tmp_path / "lab").rename(tmp_path / "elsewhere")
    with pytest.raises(LilymixError, match=f"no longer at {tmp_path / 'lab'}. Name it with `--sources lab=PATH`"):
        export(dataset, tmp_path / "out")
    assert contents(tmp_path / "out") == before
    assert_as_recorded(export(dataset, tmp_path / "out", sources=[f"lab={moved}"]).path, EPISODES)
    with pytest.raises(LilymixError, match="was not built from elsewhere"):
        export(dataset, tmp_path / "out", sources=[str(moved)])


def test_a_renamed_dataset_still_finds_its_sources(tmp_path):
    renamed = two_sources(tmp_path, source_fps=["10"]).rename(tmp_path / "renamed")
    assert_as_recorded(export(renamed, tmp_path / "out").path, EPISODES)


def test_a_mixture_says_that_it_lacks_validation_episodes_and_is_of_a_sample(tmp_path, caplog):
    dataset = build(write_lerobot(tmp_path / "lab", make_episodes([5] * 12)), tmp_path / "robots", max_episodes=6)
    card = (export(dataset.stored.path, tmp_path / "out").path / "README.md").read_text()
    for words in ("training episodes only", "only a sample, 6 of 12 episodes"):
        assert words in caplog.text and words in card


@pytest.mark.parametrize(("weight", "share"), [(0.005, pytest.approx(0.005, rel=0.1)), (1e-6, 0)])
def test_a_small_weight_is_not_rounded_up(tmp_path, weight, share):
    dataset = built_dataset(tmp_path, {"a": make_episodes([20] * 30), "b": make_episodes([20] * 3, seed=1)})
    steps = export(dataset.stored.path, tmp_path / "out", MixtureWeights({"a": 1 - weight, "b": weight})).steps
    assert steps["b"] / sum(steps.values()) == share


def test_an_export_inside_a_folder_of_sources_is_read_only_when_it_is_named(tmp_path):
    write_lerobot(tmp_path / "data/lab", EPISODES["lab"])
    dataset = build(tmp_path / "data", tmp_path / "robots")
    folder = export(dataset.stored.path, tmp_path / "data/exports/mixed").path
    assert len(build(tmp_path / "data", tmp_path / "again").domains) == 1
    assert [plan(source).name for source in (folder, folder.parent)] == ["mixed", "mixed"]


def test_a_users_own_episodes_and_a_source_on_the_hub_are_exported_whole(tmp_path, hub):
    dataset = build({"lab": (e | {"fps": 10} for e in EPISODES["lab"])}, tmp_path / "robots", image_size=24)
    assert_as_recorded(folder := export(dataset.stored.path, tmp_path / "lab").path, EPISODES)
    push_folder(folder, f"{USER}/lab")
    dataset = build(f"{USER}/lab", tmp_path / "from-hub", no_images=True)
    assert export(dataset.stored.path, tmp_path / "out").features.videos == {"observation.images.top": (32, 48)}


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
    monkeypatch.setattr(videos, "PART_STEPS", 15)
    whole = export(robots, tmp_path / "whole/mixed", WEIGHTS, num_proc=2).path
    encode, calls = videos._encode, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        encode(*arguments)

    monkeypatch.setattr(videos, "_encode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export(robots, tmp_path / "mixed", WEIGHTS, num_proc=1)
    assert contents(export(robots, tmp_path / "mixed", WEIGHTS, num_proc=1).path) == contents(whole)
    resumed = len(calls)
    export(robots, tmp_path / "afresh", WEIGHTS, num_proc=1)
    assert resumed == len(calls) - resumed + 1


def test_somebody_elses_dataset_is_not_written_over(robots, tmp_path):
    before = contents(theirs := shutil.copytree(robots.parent / "lab", tmp_path / "theirs"))
    with pytest.raises(LilymixError, match="was not written by lilymix"):
        export(robots, theirs)
    assert contents(theirs) == before


def test_the_command_says_how_to_train(tmp_path, cli):
    dataset = built_dataset(tmp_path, {"a": make_episodes([5] * 4, cameras=["top"])}).stored.path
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


def test_v21_is_pushed_whole_under_its_own_tag(robots, tmp_path, hub):
    result = export_lerobot(WEIGHTS, robots, tmp_path / "mixed", format="lerobot-v2.1")
    assert_as_recorded(result.path, EPISODES)
    result.push_to_hub(f"{USER}/mixed")
    (repository,) = hub.repos.values()
    written = {file.relative_to(result.path).as_posix() for file in result.path.glob("[!.]*/**/*") if file.is_file()}
    assert set(repository.files("v2.1")) - {".gitattributes"} == written | {"README.md"}


def test_actions_that_only_copy_the_state_are_written_from_the_next_step(tmp_path):
    episodes = as_episodes((state, state) for _, state in pick_and_place(3))
    dataset = built_dataset(tmp_path, {"a": episodes}, validation_fraction=0)
    written = list(read_back(export(dataset.stored.path, tmp_path / "mixed").path))
    assert len(written) == 3 and all(np.array_equal(action[:-1], state[1:, :3]) for _, action, state, *_ in written)
    written = read_back(export(dataset.stored.path, tmp_path / "mixed", shift_actions=False).path)
    assert all(np.array_equal(action, state[:, :3]) for _, action, state, *_ in written)
