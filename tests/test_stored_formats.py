"""What users stored with a release must open in every later one. Add fixtures for a new format; never change these."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from lilymix.hub.stored import open_dataset
from lilymix.robots.dataset import RobotDataset
from lilymix.tours.dataset import TourDataset
from lilymix.tours.schema import ADDED_COLUMNS, FRAMES_FEATURES, PAIRS_FEATURES
from lilymix.vln.domains import open_domains
from lilymix.vln.samples.dataset import PretrainingDataset
from tests.support.artefacts import KINDS, probe
from tests.support.probe import probe_dataset

VERSIONS = sorted((Path(__file__).parent / "fixtures").glob("v*"))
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
    assert len(with_hashes.dataset.hashes("house_0")) > 250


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
