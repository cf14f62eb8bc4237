import os
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest

from lilymix.errors import LilymixError
from lilymix.hub.output import OutputFolder
from lilymix.robots.builder import RobotDomainsBuilder
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import EpisodeList
from lilymix.robots.planning import domains as planning
from lilymix.robots.planning import rows
from lilymix.robots.subsets import write_episodes
from tests.support.folders import contents
from tests.support.processes import ROOT
from tests.support.robot_formats import as_rlds, assert_same_steps, build, stored_episodes, write_rlds, write_robomimic
from tests.support.robots import built_dataset, make_episodes, write_lerobot

EPISODES = {
    "arm": make_episodes([9, 12, 7, 11, 8], 3, 4, cameras=["top"]),
    "hand": make_episodes([6, 7, 8], 5, 2, seed=1),
    "sim.hdf5": make_episodes([5, 6], 2, 6, seed=2),
}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """One source of each format in `lab`, and their build in `robots`."""
    root = tmp_path_factory.mktemp("original")
    write_lerobot(root / "lab/arm", EPISODES["arm"])
    write_rlds(root / "lab/hand", {"train": [as_rlds(episode) for episode in EPISODES["hand"]]})
    write_robomimic(root / "lab/sim.hdf5", EPISODES["sim.hdf5"])
    build(root / "lab", root / "robots")
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(rows, "_BATCH_STEPS", (10, 10))


def test_three_formats_become_one_folder_that_datasets_loads(original):
    dataset = RobotDataset(original / "robots")
    assert (list(dataset.domains), dataset.action_width, dataset.state_width) == (["arm", "hand", "sim"], 5, 6)
    for name, episodes in zip(dataset.domains, EPISODES.values(), strict=True):
        assert_same_steps(dataset, episodes, name)
    loaded = datasets.load_dataset(str(original / "robots"), "arm")
    assert len(loaded["train"]) + len(loaded["validation"]) == 47
    assert loaded["train"].features["action"].feature.dtype == "float32"
    assert loaded["train"][0]["image_top"].size == (48, 32)
    starts = dataset.domains["arm"].episodes["train"].starts
    assert np.flatnonzero(np.array(loaded["train"]["frame_index"]) == 0).tolist() == starts.tolist()
    assert not any(str(original).encode() in data for data in contents(original / "robots").values())


def test_the_files_are_the_same_whatever_the_order_the_processes_and_the_dates(root, small_batches):
    sources = sorted((root / "lab").iterdir())
    build(sources, root / "one/robots")
    for file in (root / "lab").rglob("*"):
        os.utime(file, (1e9, 1e9))
    build(sources[::-1], root / "three/robots", num_proc=3)
    assert contents(root / "one/robots") == contents(root / "three/robots")


def test_an_interrupted_build_resumes_from_its_finished_batches(root, small_batches, monkeypatch):
    build(root / "lab", root / "whole/robots")
    episode_rows, converted = rows._episode_rows, []

    def interrupt_at_the_fourth(plan, episode, index, *args):
        converted.append((plan.domain.name, index))
        if len(converted) == 4:
            raise KeyboardInterrupt
        return episode_rows(plan, episode, index, *args)

    monkeypatch.setattr(rows, "_episode_rows", interrupt_at_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        build(root / "lab", root / "resumed/robots")
    build(root / "lab", root / "resumed/robots")
    assert converted.count(converted[0]) == 1
    assert contents(root / "resumed/robots") == contents(root / "whole/robots")
    assert not list((root / "resumed/robots").rglob("*.arrow"))


def test_a_rerun_redoes_only_what_changed(root, monkeypatch):
    planned, plan_source = [], planning._plan_source
    monkeypatch.setattr(planning, "_plan_source", lambda o, *a: planned.append(o.name) or plan_source(o, *a))
    build(root / "lab", root / "robots")
    assert planned == []
    write_robomimic(root / "lab/sim.hdf5", changed := make_episodes([4, 4, 4], 2, 6, seed=3))
    assert_same_steps(build(root / "lab", root / "robots"), changed, "sim")
    assert planned == ["sim"]
    build(root / "lab", root / "fresh/robots")
    assert contents(root / "robots") == contents(root / "fresh/robots")
    assert build(root / "lab", root / "robots", no_images=True).domains["arm"].cameras == {}


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        ("arm/data/chunk-000/episode_000002.parquet", "Parquet"),
        ("hand/lab_data-train.tfrecord-00001-of-00002", "TFRecord"),
        ("sim.hdf5", "HDF5"),
    ],
)
@pytest.mark.parametrize("damage", ["truncated", "Git LFS pointer", "empty"])
def test_a_damaged_file_is_named_and_the_previous_build_stays(root, cli, file, kind, damage):
    path, before = root / "lab" / file, contents(root / "robots")
    path.write_bytes({"truncated": path.read_bytes()[:-200], "Git LFS pointer": LFS_POINTER, "empty": b""}[damage])
    result = cli("robots", "build", root / "lab", "--output_dir", root / "robots")
    assert result.code == 1
    assert str(path) in result.err and damage in result.err and (damage != "truncated" or kind in result.err)
    assert contents(root / "robots") == before


def test_an_error_in_a_worker_keeps_its_message(root, small_batches):
    video = root / "lab/arm/videos/chunk-000/observation.images.top/episode_000003.mp4"
    video.write_bytes(LFS_POINTER)
    with pytest.raises(LilymixError, match=r"episode_000003\.mp4 is a Git LFS pointer"):
        build(root / "lab/arm", root / "out", num_proc=2, validation_fraction=0)
    assert not (root / "out").exists()


def test_what_is_not_a_dataset_writes_nothing(tmp_path, cli):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/notes.txt").write_text("hello")
    for source, message in (("photos", "not a robot dataset"), ("photos/notes.txt", "not a robot"), ("x", "not exist")):
        result = cli("robots", "build", tmp_path / source, "--output_dir", tmp_path / "out")
        assert result.code == 1 and message in result.err
    assert not (tmp_path / "out").exists()


def test_the_output_may_lie_inside_a_source_but_not_be_one(root):
    with pytest.raises(LilymixError, match="also an input"):
        build(root / "lab/arm", root / "lab/arm")
    for source in (root / "lab/arm", root / "lab"):
        first = build(source, source / "robots").digest
        assert build(source, source / "robots").digest == first


@pytest.mark.parametrize(("source", "output"), [("lab", "lab"), ("lab/arm", "lab"), ("lab/sim.hdf5", ".")])
def test_the_output_may_not_hold_a_source(root, monkeypatch, source, output):
    monkeypatch.chdir(root)
    before = contents(root)
    with pytest.raises(LilymixError, match="also an input"):
        build(Path(source), Path(output))
    assert contents(root) == before


def test_an_output_among_sources_hides_none_of_them_and_is_none(root):
    (root / "lab/site").mkdir()
    (root / "lab/hand").rename(root / "lab/site/hand")
    build(root / "lab/arm", root / "lab/site")
    with OutputFolder(root / "lab", "vln-features", writes=()) as output:
        shutil.copy(root / "lab/sim.hdf5", output.stage / "views.hdf5")
        output.commit()
    sizes = {domain.source_format: domain.size() for domain in RobotDataset(root / "robots").domains.values()}
    found = build(root / "lab", root / "again").domains.values()
    assert sorted((domain.source_format, domain.size()) for domain in found) == sorted(sizes.items())


def test_an_output_in_a_folder_of_a_sources_tables_hides_none_of_them(tmp_path):
    for number, session in enumerate(("monday", "tuesday")):
        (tmp_path / "log" / session).mkdir(parents=True)
        (tmp_path / "log" / session / "steps.csv").write_text(f"episode,action\n{number},1\n{number},{number}\n")
    for _ in range(2):
        assert build(tmp_path / "log", tmp_path / "log/monday", validation_fraction=0).domains["log"].size() == 4


def test_a_domain_may_be_called_default(root):
    build([f"arm={root / 'lab/arm'}", f"default={root / 'lab/hand'}"], root / "out")
    widths = [len(datasets.load_dataset(str(root / "out"), name)["train"][0]["action"]) for name in ("arm", None)]
    assert widths == [3, 5]


def test_text_stays_text(tmp_path):
    tasks = ["../../<script>alert(1)</script>", "a | b `c` [d](e)\n# f", "拿起杯子", "{{ 7 * 7 }} *"]
    episodes = [episode | {"task": task} for episode, task in zip(make_episodes([3] * 4), tasks, strict=True)]
    dataset = build(write_lerobot(tmp_path / "lab", episodes), tmp_path / "out", split_by=["task"])
    assert {path.name for path in tmp_path.iterdir()} - {".out.lilymix"} == {"lab", "out"}
    assert sorted(domain.label for domain in dataset.domains.values()) == sorted(tasks)
    for name, domain in dataset.domains.items():
        assert datasets.load_dataset(str(tmp_path / "out"), name, split="train")[0]["task"] == domain.label
    card = (tmp_path / "out/README.md").read_text()
    assert "<script>" not in card and r"a \| b \`c\` \[d\](e) \# f" in card
    assert all(f"| {name}" in card for name in dataset.domains if name.isalnum())


def test_the_builder_alone_and_after_its_source_changes(tmp_path):
    for seed in (0, 1):
        episodes = make_episodes([4 + seed], seed=seed)
        builder = RobotDomainsBuilder(write_robomimic(tmp_path / "sim.hdf5", episodes))
        builder.download_and_prepare()
        assert list(builder.as_dataset("train")["action"]) == episodes[0]["action"].tolist()


def test_a_subset_has_its_own_sizes_and_the_sources_numbering(tmp_path):
    dataset = built_dataset(tmp_path, {"a": EPISODES["arm"], "b": EPISODES["hand"]})
    whole = dataset.domains["a"]
    chosen = whole.episodes["train"].index[1::2]
    subset = write_episodes(
        dataset,
        {"a": whole.episodes["train"].only(set(chosen)), "b": EpisodeList()},
        tmp_path / "subset",
        weights={"a": 1.0},
    )
    numbers = sorted(chosen + whole.episodes["validation"].index)
    assert (list(subset.domains), subset.weights, list(stored_episodes(subset))) == (["a"], {"a": 1.0}, numbers)
    assert_same_steps(subset, [EPISODES["arm"][number] for number in numbers])
    assert (
        subset.domains["a"].full_size == len(subset.rows("a")) == sum(len(EPISODES["arm"][n]["action"]) for n in chosen)
    )
    assert subset.domains["a"].action_statistics.to_dict() == whole.action_statistics.to_dict()
    with pytest.raises(LilymixError, match="no train episode"):
        write_episodes(dataset, {"a": whole.episodes["validation"]}, tmp_path / "other")


def test_inspect_says_the_same_of_sources_and_of_their_build(original, cli):
    of_sources, of_build = (cli("robots", "inspect", original / name).out for name in ("lab", "robots"))
    assert of_sources == of_build
    assert of_build.splitlines()[1].split()[:4] == ["arm", "lerobot", "5", "47"]
    assert "action: actions (2)\n  state: obs/state (6)" in of_build


def test_flags_repeat_for_each_source(root, cli):
    flags = ["--state", "arm=none", "--state", "sim=state", "--cameras", "none", "--normalization", "bounds"]
    result = cli("robots", "build", root / "lab", "--output_dir", root / "out", *flags)
    dataset = RobotDataset(root / "out")
    assert [domain.state_width for domain in dataset.domains.values()] == [0, 2, 6]
    assert (dataset.normalization, dataset.domains["arm"].cameras) == ("bounds", {})
    assert f"Wrote 3 domains to {root / 'out'}" in result.out


@pytest.mark.slow
def test_the_dataset_script(original, tmp_path, python):
    python(ROOT / "dataset_scripts/robot_domains.py", original / "lab", "--output_dir", tmp_path / "robots")
    assert contents(tmp_path / "robots") == contents(original / "robots")


def test_a_damaged_shard_is_named_and_its_advice_works(tmp_path):
    episodes = make_episodes([4, 5])
    source = write_lerobot(tmp_path / "source", episodes)
    dataset = build(source, tmp_path / "out")
    (shard,) = dataset.stored.files("source", "train")
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(LilymixError, match=f"{shard.name} is damaged.*Delete it"):
        dataset.arrays("source")
    shard.unlink()
    assert_same_steps(build(source, tmp_path / "out"), episodes)
