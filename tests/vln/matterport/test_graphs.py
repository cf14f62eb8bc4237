import math

import numpy as np
import pytest
from hypothesis import given

from lilymix.errors import LilymixError
from lilymix.vln.matterport.annotations import read_annotations
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from tests.support.fuzzing import spoilt
from tests.support.navigation import write_graph, write_json


@pytest.fixture
def graph(tmp_path):
    positions = {
        "a": (0, 0, 0),
        "b": (3, 0, 0),
        "c": (3, 4, 4),
        "twin": (0, 0, 0),
        "gone": (1, 1, 0),
        "alone": (9, 9, 0),
    }
    edges = [("a", "b"), ("b", "c"), ("a", "twin"), ("a", "gone"), ("gone", "c")]
    write_graph(tmp_path, "s", positions, edges, excluded=["gone"])
    return Graphs(tmp_path)["s"]


def test_distances_follow_edges_and_skip_excluded_viewpoints(graph):
    assert graph.viewpoints == ("a", "b", "c", "twin", "alone")
    assert graph.distances[3].tolist() == pytest.approx([0, 3, 3 + math.sqrt(32), 0, math.inf])
    assert graph.shortest_path(3, 2) == [3, 0, 1, 2]
    with pytest.raises(LilymixError, match="no path joins a to alone"):
        graph.shortest_path(0, 4)


def test_heading_is_clockwise_from_north(graph):
    assert graph.direction(0, 1) == pytest.approx((math.pi / 2, 0))
    assert graph.direction(1, 2) == pytest.approx((0, math.pi / 4))
    assert graph.headings([1, 0], 1.0) == pytest.approx([1.0, 3 * math.pi / 2])


def test_real_paths_have_their_published_lengths(navigation_data):
    graphs = Graphs(navigation_data / "connectivity")
    episode = read_annotations(navigation_data / "r2r" / "R2R_val_unseen.json")[0]
    graph = graphs[episode.scan]
    assert graph.length(graph.path_indices(episode.path, "")) == pytest.approx(10.86, abs=0.005)


@pytest.mark.parametrize("content", [{}, [], [1], [{"image_id": "a"}], None, [{}] * 5001])
def test_a_bad_connectivity_file_is_named(tmp_path, content):
    write_json(tmp_path / "s_connectivity.json", content)
    with pytest.raises(LilymixError, match=r"s_connectivity\.json"):
        Graphs(tmp_path)["s"]


def test_a_scan_name_is_never_a_path(tmp_path):
    write_graph(tmp_path / "graphs", "s")
    write_graph(tmp_path, "outside")
    with pytest.raises(LilymixError, match="has no"):
        Graphs(tmp_path / "graphs")["../outside"]


POINTS = [
    {"image_id": name, "pose": np.eye(4).ravel().tolist(), "included": True, "unobstructed": [name == "b", name == "a"]}
    for name in "ab"
]


@given(spoilt(POINTS))
def test_any_connectivity_file_is_a_graph_or_is_refused_by_name(tmp_path_factory, content):
    file = write_json(tmp_path_factory.getbasetemp() / "any-graph" / "s_connectivity.json", content)
    try:
        graph = Graphs(file.parent)["s"]
    except LilymixError as error:
        assert file.name in str(error)
    else:
        assert np.isfinite(graph.positions).all() and (graph.distances == graph.distances.T).all()
        assert len(graph.index) == len(graph.edges) > 0


@given(spoilt({"s_a": {"7": {"name": "lamp", "visible_pos": [3, 4], "bbox2d": [[1, 2, 3, 4], [0, 0, 9, 9]]}}}))
def test_any_file_of_boxes_gives_visible_objects_or_is_refused_by_name(tmp_path_factory, content):
    file = write_json(tmp_path_factory.getbasetemp() / "any-boxes.json", content)
    try:
        things = BoundingBoxes(file).visible("s", "a")
    except LilymixError as error:
        assert file.name in str(error)
    else:
        assert all(isinstance(name, str) and thing.views for name, thing in things.items())
