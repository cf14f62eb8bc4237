import json
from pathlib import Path

import numpy as np
import pytest

from lilymix import LilyConfig, LilyForNavigation, Navigator, PredictionSettings, TaskData, predict
from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.models.lily.navigator_lily import _check_frame
from lilymix.training import save_model
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.predictions import NO_OBJECT, read_candidates, read_predictions
from tests.support.lily import tiny_lily, tiny_processor
from tests.support.navigation import ENCODER, WIDTH, WORDS, step_through, task_values, write_maze
from tests.support.probe import python_snippets

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1" / "agent"
VIEWS, NEIGHBOURS = np.ones((36, WIDTH)), {"b": (0, 3, 0)}
REVERIE = {"object_feature_size": 6, "object_encoder_name": ENCODER}


def save_agent(folder, **settings):
    model = tiny_lily(LilyForNavigation, words=WORDS, encoder_name=ENCODER, **{"use_map": True} | settings)
    save_model(folder, str(folder), model, RunRecord(), tiny_processor(WORDS))
    return str(folder)


def navigator_that_moves(**settings):
    model = tiny_lily(LilyForNavigation, words=WORDS, use_map=True, stop_threshold=1.0, max_walk_steps=1, **settings)
    navigator = model.navigator(tiny_processor(WORDS))
    navigator.reset("Walk to the kitchen.")
    return navigator


@pytest.mark.parametrize(("name", "settings"), [("r2r", {}), ("r2r", {"use_map": False}), ("reverie", REVERIE)])
def test_it_walks_as_predict_does(tmp_path, name, settings):
    data = TaskData(**task_values(write_maze(tmp_path), name))
    agent = save_agent(tmp_path / "agent", stop_threshold=0.9, max_walk_steps=5, **settings)
    expected = read_predictions(predict(data, PredictionSettings(agent, str(tmp_path / "walks"))).files[0])
    navigator, env = Navigator.from_pretrained(agent), data.open_environment(True)
    for episode in load_split(data.annotations, name, "val_unseen"):
        walk, decisions = step_through(navigator, env, episode.query)
        assert tuple(walk) == expected[episode.instr_id].path
        assert (decisions[-1].object_id or NO_OBJECT) == (expected[episode.instr_id].object_id or NO_OBJECT)
        assert all(sum(decision.probabilities.values()) == pytest.approx(1) for decision in decisions)
    assert max(len(prediction.path) for prediction in expected.values()) > 3
    assert name == "r2r" or len({prediction.object_id for prediction in expected.values()}) > 1


def test_predict_takes_another_stop_threshold_for_a_map_agent_only(tmp_path):
    data, agent = TaskData(**task_values(write_maze(tmp_path))), save_agent(tmp_path / "agent", max_walk_steps=2)
    settings = [PredictionSettings(agent, str(tmp_path / "walks"), stop_threshold=value) for value in (0.0, 1.0)]
    at_once, never = (predict(data, each).metrics["tl"] for each in settings)
    assert at_once == 0 and never > 4
    with pytest.raises(LilymixError, match="single run of a map agent"):
        predict(data, PredictionSettings(str(RELEASED), str(tmp_path / "walks"), travel_cost=0.0))


def test_a_released_agent_predicts_what_it_predicted_then(tmp_path):
    config = LilyConfig.from_pretrained(RELEASED)
    data = TaskData(**task_values(write_maze(tmp_path, config.feature_size, config.encoder_name)))
    expected = json.loads((RELEASED.parents[1] / "agent_in_maze.json").read_text())
    walks = read_predictions(predict(data, PredictionSettings(str(RELEASED), str(tmp_path / "walks"))).files[0])
    assert [" ".join(prediction.path) for prediction in walks.values()] == expected["walks"]
    found = predict(data, PredictionSettings(str(RELEASED), str(tmp_path / "search"), num_beams=4)).files[1]
    scores = [entry.scores for entry in read_candidates(found).values()]
    np.testing.assert_allclose(scores, expected["search_scores"], atol=1e-3)


def test_only_a_map_agent_is_stored_in_a_format_that_older_code_refuses(tmp_path):
    for use_map, version in (True, 2), (False, 1):
        assert LilyConfig.from_pretrained(save_agent(tmp_path, use_map=use_map)).format_version == version


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"views": VIEWS[:12]}, r"views has the shape \(12, 16\); this agent takes \(36, 16\)"),
        ({"views": VIEWS * np.nan}, "views holds values that are not finite"),
        ({"views": ["a kitchen"] * 36}, "views must be numbers"),
        ({"position": (0, 3)}, r"The position of 'b' has the shape \(2,\)"),
        ({"position": (0, 0, 0)}, "3.0 m from where it was seen"),
        ({"viewpoint": "c"}, "ends at viewpoint 'b', not at 'c'"),
        ({"neighbours": ["a"]}, "neighbours must map"),
        ({"objects": {}}, "takes no objects"),
    ],
)
def test_a_bad_step_is_refused_and_the_walk_goes_on(changes, message):
    navigator = navigator_that_moves()
    assert navigator.step("a", (0, 0, 0), VIEWS, NEIGHBOURS).route == ["b"]
    step = {"viewpoint": "b", "position": (0, 3, 0), "views": VIEWS, "neighbours": {"a": (0, 0, 0)}}
    with pytest.raises(ValueError, match=message):
        navigator.step(**step | changes)
    assert navigator.step(**step).stop


def test_a_step_needs_a_reset_before_it_and_after_a_stop():
    walking = navigator_that_moves()
    assert walking.step("a", (0, 0, 0), VIEWS, {}).probabilities == {"a": 1}
    for navigator in (walking, Navigator(walking.model, walking.processor)):
        with pytest.raises(RuntimeError, match="Call reset"):
            navigator.step("a", (0, 0, 0), VIEWS, NEIGHBOURS)


@pytest.mark.parametrize(("objects", "message"), [(None, "Give objects="), ({"1": np.ones(6)}, "a dict with features")])
def test_a_reverie_agent_needs_its_objects(objects, message):
    with pytest.raises(ValueError, match=message):
        navigator_that_moves(**REVERIE).step("a", (0, 0, 0), VIEWS, NEIGHBOURS, objects)


def test_a_heading_in_degrees_is_refused():
    with pytest.raises(ValueError, match="radians, not degrees"):
        navigator_that_moves().reset("Walk on.", heading=90)


def test_a_model_that_cannot_walk_is_refused(task):
    with pytest.raises(ValueError, match="not an agent"):
        Navigator.from_pretrained(task / "lily")


@pytest.mark.parametrize("settings", [{}, REVERIE])
def test_the_cards_example_walks(tmp_path, settings):
    (snippet,) = python_snippets(Path(save_agent(tmp_path, **settings), "README.md").read_text())
    exec(snippet.replace(", trust_remote_code=True", ""), names := {})
    assert names["decision"].stop and names["walk"][0] == "kitchen"
    assert names["decision"].object_id == ("lamp" if settings else None)


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda x, y, z: (100 * x, 100 * y, 100 * z), "Divide centimetres by 100"),
        (lambda x, y, z: (x, z, -y), "y seems"),
    ],
)
def test_positions_that_cannot_be_metres_with_z_up_are_refused(convert, cause):
    places = {"a": (1.0, 2.0, 1.5), "b": (1.2, 4.0, 1.52), "c": (3.0, 2.3, 1.49)}
    navigator = navigator_that_moves()
    here, *neighbours = (convert(*place) for place in places.values())
    with pytest.raises(ValueError, match=cause):
        navigator.step("a", here, VIEWS, dict(zip("bc", neighbours, strict=True)))
    trusting = navigator_that_moves()
    trusting.check_frame = False
    assert trusting.step("a", here, VIEWS, dict(zip("bc", neighbours, strict=True))).probabilities
    assert navigator.step("a", places["a"], VIEWS, {name: places[name] for name in "bc"}).probabilities.keys() == {
        *"abc"
    }


def test_every_real_viewpoint_is_taken_in_metres_and_refused_in_centimetres(navigation_data):
    graphs = Graphs(navigation_data / "connectivity")
    for graph in map(graphs.__getitem__, graphs.files):
        for node, neighbours in enumerate(graph.neighbours):
            steps = graph.positions[[node, *neighbours]] - graph.positions[node]
            _check_frame("here", steps)
            if len(neighbours):
                with pytest.raises(ValueError, match="centimetres"):
                    _check_frame("here", 100 * steps)
