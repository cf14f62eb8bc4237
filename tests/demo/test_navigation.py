import json
import math
import re

import cv2
import numpy as np
import pytest

from lilymix.demo.houses import make_house
from lilymix.demo.navigation import SPLITS, export_navigation
from lilymix.demo.rendering import Camera, Renderer
from lilymix.errors import LilymixError
from lilymix.vln.features.files import read_feature_file
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.views import box_direction

SEEDS = (9, 2)  # small houses


class Thumbnails:
    """An encoder whose features show which picture they came from."""

    name, revision = "thumbnails", None
    calls = 0

    def embed(self, images):
        self.calls += 1
        return np.float32([cv2.resize(image, (4, 3), interpolation=cv2.INTER_AREA).ravel() for image in images])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return export_navigation(tmp_path_factory.mktemp("demo") / "navigation", SEEDS[:1], SEEDS[1:], Thumbnails())


@pytest.fixture(scope="module")
def houses():
    return {f"house{seed:04}": make_house(seed) for seed in SEEDS}


def test_paths_are_shortest_paths_and_splits_share_none(files):
    graphs, paths = Graphs(files.connectivity), {}
    for split in SPLITS:
        paths[split] = {(episode.scan, episode.path) for episode in load_split(files.folder, "r2r", split)}
        for record in json.loads(files.annotations("r2r", split).read_text()):
            graph = graphs[record["scan"]]
            path = graph.path_indices(record["path"], split)
            assert path == graph.shortest_path(path[0], path[-1])
            assert 3 < record["distance"] == pytest.approx(graph.length(path), abs=0.01)
    assert not paths["train"] & paths["val_seen"]
    assert [{scan for scan, _ in paths[split]} for split in SPLITS] == [{"house0009"}, {"house0009"}, {"house0002"}]


def test_instructions_name_the_rooms_walked_and_the_true_first_turn(files, houses):
    house, graph = houses["house0002"], Graphs(files.connectivity)["house0002"]
    for episode in load_split(files.folder, "r2r", "val_unseen"):
        path = graph.path_indices(episode.path, "")
        route = [house.room_at(point[:2]) for point in graph.positions[path[::2]]]
        names = (f"({house.rooms[index].kind}|{house.rooms[index].items[0].name})" for index in route)
        assert re.search(".*".join(names), episode.instruction)
        dx, dy, _ = graph.positions[path[1]] - graph.positions[path[0]]
        turn = math.degrees(math.remainder(math.atan2(dx, dy) - episode.heading, math.tau))
        if 70 < abs(turn) < 110:
            assert re.match(f"[A-Za-z ]+ {'right' if turn > 0 else 'left'}", episode.instruction)


def test_view_features_follow_matterports_order(files, houses):
    records = {record.key: record for record in read_feature_file(files.view_features)}
    graphs = Graphs(files.connectivity)
    assert set(records) == {f"{scan}_{viewpoint}" for scan in houses for viewpoint in graphs[scan].viewpoints}
    graph, renderer = graphs["house0009"], Renderer(houses["house0009"], Camera(320, 240, 75.18))
    record = records[f"house0009_{graph.viewpoints[0]}"]
    assert record.encoder == "thumbnails"
    for view, angles in {0: (0, -30), 15: (90, 0), 35: (330, 30)}.items():
        expected = Thumbnails().embed([renderer.render(graph.positions[0], *angles)])[0]
        np.testing.assert_allclose(record.values[view], expected, atol=1)


def test_a_reverie_instruction_names_an_object_that_shows_at_its_goal(files):
    boxes, objects = (
        BoundingBoxes(files.bboxes),
        {record.key: record for record in read_feature_file(files.object_features)},
    )
    episodes = [episode for split in SPLITS for episode in load_split(files.folder, "reverie", split)]
    assert len(episodes) > 60
    for episode in episodes:
        visible = boxes.visible(episode.scan, episode.path[-1])
        target, record = visible[episode.object_id], objects[f"{episode.scan}_{episode.path[-1]}"]
        assert target.name.replace("#", " ") in episode.instruction
        assert [seen.name for seen in visible.values()].count(target.name) == 1
        assert list(record.object_ids) == list(visible)
        heading = record.geometry[list(visible).index(episode.object_id), 4]
        assert math.cos(heading - box_direction(*target.largest_box)[0]) > 0.8


def test_a_rerun_reuses_the_files_and_a_house_cannot_be_seen_and_unseen(files):
    encoder = Thumbnails()
    assert export_navigation(files.folder, SEEDS[:1], SEEDS[1:], encoder) == files
    assert encoder.calls == 0
    with pytest.raises(LilymixError, match="no house twice"):
        export_navigation(files.folder, [1, 2], [2], encoder)
