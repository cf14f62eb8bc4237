"""What users stored with a release must open in every later one. Add fixtures for a new format; never change these."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from lilymix import MixtureWeights, Navigator, TaskData, build_robots
from lilymix.hub.stored import open_dataset
from lilymix.imitation.selection import episode_table, select_episodes
from lilymix.robots.dataset import RobotDataset
from lilymix.tours.dataset import TourDataset
from lilymix.tours.schema import ADDED_COLUMNS, FRAMES_FEATURES, PAIRS_FEATURES
from lilymix.vln.domains import open_domains
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.samples.dataset import PretrainingDataset
from tests.support.artefacts import KINDS, probe
from tests.support.navigation import step_through, task_values, write_maze
from tests.support.probe import probe_dataset

VERSIONS = sorted((Path(__file__).parent / "fixtures").glob("v*"))
V2 = VERSIONS[1]
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@each_version
@pytest.mark.parametrize("name", KINDS)
def test_a_stored_artefact_gives_what_it_gave_when_it_was_written(folder, name):
    stored = expected(folder, name)
    assert probe(folder, name) == (pytest.approx(stored, rel=1e-3, abs=1e-3) if KINDS[name] == "model" else stored)


@each_version
def test_stored_datasets_open_whole_for_training(folder):
    tours = TourDataset(folder / "youtube-vln")
    frames = sum(len(tours.tour(video).timestamps) for video in tours.video_ids("train"))
    assert frames == expected(folder, "youtube-vln")["frames/train"][0]

    robots = RobotDataset(folder / "robots")
    for key, (rows, _) in expected(folder, "robots").items():
        domain, split = key.split("/")
        assert robots.arrays(domain, split)[0].shape == (rows, robots.domain(domain).action_width)

    for task in ("r2r", "reverie"):
        assert (
            len(open_dataset(folder / task, task).load("default", "train"))
            == expected(folder, task)["default/train"][0]
        )


def test_tours_open_for_pretraining_with_and_without_picture_hashes():
    folder, name = VERSIONS[0], "youtube-vln-with-hashes"
    assert probe_dataset(str(folder / name)) == expected(folder, name)
    without, with_hashes = (open_domains(folder / each)[0] for each in ("youtube-vln", name))
    assert len(without.train) == len(without.held_out) == 1
    assert len(with_hashes.dataset.hashes("house_0").whole) > 250


@each_version
def test_every_tour_column_that_a_release_lacks_is_listed_as_added(folder):
    stored = open_dataset(folder / "youtube-vln")
    for config, features in {"frames": FRAMES_FEATURES, "pairs": PAIRS_FEATURES}.items():
        assert set(features) - set(stored.load(config, "train").column_names) <= set(ADDED_COLUMNS)


def test_tours_of_the_first_release_pretrain_with_their_direction_of_travel_unknown(tmp_path, cli):
    folder = VERSIONS[0] / "youtube-vln"
    walks = list(TourDataset(folder).walks("train"))
    assert len(walks) == expected(VERSIONS[0], "youtube-vln")["pairs/train"][0]
    assert all(walk.frames["bearing"].null_count == len(walk.frames) > 1 for walk in walks)
    samples = PretrainingDataset(open_domains(folder), np.ones(1))
    assert not any(re.search("left|right|straight|forward", samples[index].instruction.text) for index in range(30))
    steps = ["--max_steps", 2, "--eval_samples", 2, "--per_device_train_batch_size", 2]
    result = cli(
        "vln",
        "pretrain",
        "--dataset",
        folder,
        "--init_from",
        VERSIONS[0] / "lily",
        *steps,
        "--output_dir",
        tmp_path / "lily",
    )
    assert result.code == 0 and (tmp_path / "lily" / "model.safetensors").exists()


@pytest.mark.parametrize("name", ["subset", "tour-steps"])
def test_a_stored_subset_and_a_stored_export_of_tours_keep_their_rows(name):
    assert probe_dataset(str(V2 / name)) == expected(V2, name)
    counts = open_dataset(V2 / name).configs
    rows = {f"{config}/{split}": count for config in counts for split, count in counts[config].items()}
    assert rows == {key: count for key, (count, _) in expected(V2, name).items()}


def test_a_stored_subset_opens_with_its_weights():
    subset = RobotDataset(V2 / "subset")
    assert subset.weights == pytest.approx(expected(V2, "mix"))
    for name in subset.domains:
        assert len(subset.arrays(name)[0]) == expected(V2, "subset")[f"{name}/train"][0]


@pytest.mark.parametrize("name", ["episodes.csv", "mix episodes"])
def test_a_stored_selection_keeps_the_same_episodes(name):
    file = V2 / "audit" / "episodes.csv" if name == "episodes.csv" else None
    table = episode_table(file, MixtureWeights.from_pretrained(V2 / "mix"))
    kept = select_episodes(RobotDataset(V2 / "robots"), table).kept
    indices = {
        domain.name: {split: list(listed.index) for split, listed in domain.episodes.items()}
        for domain in kept.domains.values()
    }
    assert indices == expected(V2, name)
    assert all(row.reasons and row.digest for row in table.rows if not row.keep)


def test_a_stored_lerobot_export_is_read_whole(tmp_path):
    build_robots([V2 / "lerobot"], tmp_path / "robots")
    (domain,) = RobotDataset(tmp_path / "robots").domains.values()
    assert domain.cameras
    assert domain.source_steps == expected(V2, "lerobot")["total_frames"]
    assert sum(map(len, domain.episodes.values())) == expected(V2, "lerobot")["total_episodes"]


def test_a_stored_map_agent_decides_what_it_decided_then(tmp_path):
    navigator = Navigator.from_pretrained(V2 / "agent")
    config = navigator.model.config
    assert config.use_map and config.format_version == 2
    data = TaskData(**task_values(write_maze(tmp_path, config.feature_size, config.encoder_name)))
    env = data.open_environment(True)
    episodes = load_split(data.annotations, "r2r", "val_unseen")
    for stored, episode in zip(expected(V2, "agent in the maze"), episodes, strict=False):
        walk, decisions = step_through(navigator, env, episode.query)
        assert list(walk) == stored["walk"]
        for decision, probabilities in zip(decisions, stored["probabilities"], strict=True):
            assert decision.probabilities == pytest.approx(probabilities, abs=1e-3)
