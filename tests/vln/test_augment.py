import json
import re

import numpy as np
import pytest

from lilymix import AugmentSettings, augment_paths
from lilymix.tours.language.checking import TURN, find_claims
from lilymix.tours.motion.turns import wrap
from lilymix.vln.augment import share_equally
from lilymix.vln.features.caption_labels import landmarks_in, room_of, rooms_in
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.matterport.graphs import Graphs
from tests.support.navigation import write_graph, write_json

# A corridor of nine viewpoints that bends to the right, from a kitchen to a bedroom.
POSITIONS = {f"v{n}": (2 * max(n - 4, 0), 2 * min(n, 4), 0) for n in range(9)}
EDGES = [(f"v{n}", f"v{n + 1}") for n in range(8)]
CAPTIONS = ["a kitchen with a stove"] * 3 + ["a long hallway"] * 3 + ["a bedroom with a fire place"] * 3
NEW_PATHS = 2 * (5 + 4 + 3) - 2  # of 5, 6 and 7 viewpoints, either way, less the two that are taken


def record(scan, first, path_id):
    path = [f"v{n}" for n in range(first, first + 5)]
    return {"scan": scan, "path": path, "heading": 0, "path_id": path_id, "instructions": ["A person's words."]}


@pytest.fixture
def world(tmp_path):
    for scan in ("seen", "unseen"):
        write_graph(tmp_path / "connectivity", scan, POSITIONS, EDGES)
        views = {name: [caption] * 36 for name, caption in zip(POSITIONS, CAPTIONS, strict=True)}
        write_json(tmp_path / "captions" / f"{scan}.json", views)
    splits = {"train": record("seen", 0, 1), "val_seen": record("seen", 1, 2), "val_unseen": record("unseen", 2, 3)}
    for split, only in splits.items():
        write_json(tmp_path / "R2R" / f"R2R_{split}.json", [only])
    return tmp_path


def augment(world, output="out", **settings):
    folders = (str(world / name) for name in ("R2R", "connectivity", output))
    return json.loads(augment_paths(world / "captions", AugmentSettings(*folders, **settings)).file.read_text())


def test_it_writes_every_new_path_of_the_training_buildings_and_none_that_is_scored(world):
    records = augment(world)
    ends = {(record["scan"], record["path"][0], record["path"][-1]) for record in records}
    assert len(ends) == len(records) == NEW_PATHS
    assert {scan for scan, _, _ in ends} == {"seen"} and not ends & {("seen", "v0", "v4"), ("seen", "v1", "v5")}
    assert all(record["distance"] == 2 * (len(record["path"]) - 1) for record in records)
    assert len(load_split(world / "out", "r2r", "augmented")) == NEW_PATHS


def test_it_does_not_teach_our_set_phrases_which_people_seldom_use(world):
    texts = [record["instructions"][0].lower() for seed in range(5) for record in augment(world, seed=seed)]
    assert not any(re.search("again|keep walking|cross the hallway|(left|right) slightly", text) for text in texts)
    assert all(any(words in text for text in texts) for words in ("go straight", "take a right", "exit the kitchen"))


def test_two_processes_write_what_one_writes(world, monkeypatch):
    monkeypatch.setattr("lilymix.vln.augment.BATCH_PATHS", 1)
    write_json(world / "R2R/R2R_train.json", [record("seen", 0, 1), record("unseen", 0, 4)])
    records = augment(world, "one", num_proc=1)
    assert augment(world, "two", num_proc=2) == records and {each["scan"] for each in records} == {"seen", "unseen"}


@pytest.mark.parametrize("seed", range(5))
def test_its_turns_rooms_and_landmarks_are_true_and_in_order(world, seed):
    graph, said_turns = Graphs(world / "connectivity")["seen"], 0
    for record in augment(world, seed=seed):
        (text,), path = record["instructions"], [graph.index[name] for name in record["path"]]
        turns = wrap(np.degrees(np.diff(graph.headings(path, record["heading"]))))
        true = iter(("left", "right")[int(turn > 0)] for turn in turns if abs(turn) >= 30)
        said = [claim.value for claim in find_claims(text) if claim.kind == TURN and claim.value in ("left", "right")]
        assert all(side in true for side in said), text
        said_turns += len(said)
        shown = " ".join(CAPTIONS[node] for node in path).replace("fire place", "fireplace")
        assert all(word in shown for word in re.findall("kitchen|bedroom|fireplace", text)), text
        assert re.search(r"(?i)\b(stop|wait|stand)\b[^.]*\.$", text)
    assert said_turns > NEW_PATHS / 2


def test_a_rerun_beside_the_annotations_gives_the_same_file_and_another_seed_does_not(world):
    first = augment(world, "R2R", paths=10)
    assert len(first) == 10 and augment(world, "R2R", paths=10) == first != augment(world, paths=10, seed=1)


def test_a_split_with_large_path_ids_keeps_its_paths_and_its_ids_to_itself(world):
    write_json(world / "R2R" / "R2R_val_seen.json", [record("seen", 1, 1_000_003)])
    records = augment(world)
    assert len(records) == NEW_PATHS
    assert min(record["path_id"] for record in records) == 1_000_004


def test_small_buildings_give_all_they_have_and_the_large_share_the_rest():
    assert share_equally(100, [500, 10, 0, 60]) == [45, 10, 0, 45]
    assert share_equally(1000, [5, 10]) == [5, 10]


def test_the_steps_of_shortest_paths_are_counted(tmp_path):
    write_graph(tmp_path, "two parts", POSITIONS, EDGES[:3] + EDGES[4:])
    graph = Graphs(tmp_path)["two parts"]
    assert graph.shortest_steps[1].tolist() == [1, 0, 1, 2, 0, 0, 0, 0, 0]
    assert graph.shortest_steps[8, 4] == 4


def test_a_room_through_a_door_does_not_name_the_viewpoint():
    assert room_of(["a bathroom with a sink"] * 3 + ["a hallway with a door"] * 8 + ["a wall"] * 25) == "hallway"
    assert room_of(["a bathroom with a sink"] * 3 + ["a wall"] * 33) == "room"
    assert rooms_in("A Stair case by the kitchen, off a hallway with halls") == ("hallway", "kitchen", "stairs")
    assert landmarks_in("A pool table by a fire place and two chairs") == ("pool table", "fireplace", "chair")


def test_the_command_names_what_it_wrote_and_what_is_missing(world, cli):
    flags = ["--annotations", world / "R2R", "--connectivity", world / "connectivity", "--output_dir", world / "out"]
    (captions := world / "captions" / "seen.json").rename(world / "aside.json")
    refused = cli("vln", "augment", captions.parent, *flags)
    assert refused.code and "seen.json" in refused.err and not (world / "out").exists()
    (world / "aside.json").rename(captions)
    assert f"{NEW_PATHS} new paths in 1 building" in cli("vln", "augment", captions.parent, *flags).out
