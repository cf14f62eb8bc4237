"""The map agent: what it may see, what it pays for, and what its teacher says."""

import logging
import math
from functools import partial

import numpy as np
import pytest
import torch

from lilymix import FinetuningConfig, NavigationDataset, TaskData
from lilymix.models.lily import LilyForNavigation
from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.modeling_map import option_logits
from lilymix.models.lily.navigator_lily import score_options, start_map
from lilymix.models.lily.route_lily import decision_inputs
from lilymix.vln.agents import augmentation, imitation
from lilymix.vln.agents.dataset import NavigationExample
from lilymix.vln.agents.search import Agent
from lilymix.vln.agents.teacher import expert_option, teacher_forcing
from lilymix.vln.checkpoints.for_finetuning import init_for_finetuning
from lilymix.vln.checkpoints.initialization import load_lily
from lilymix.vln.evaluation.scoring import score_predictions
from lilymix.vln.matterport.annotations import Query, load_split
from tests.support.lily import tiny_config, tiny_lily, tiny_processor
from tests.support.navigation import WORDS, open_environment, task_values, write_maze

QUERY = Query("1_0", "house0123", "hub", math.pi / 2, "Walk to the kitchen.")


@pytest.fixture(scope="module")
def env(task):
    return open_environment(task)


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    return write_maze(tmp_path_factory.mktemp("maze"))


def explorer(env, **settings):
    """An untrained agent that goes on to its limit, and goes back freely."""
    model = tiny_lily(LilyForNavigation, words=WORDS, use_map=True, stop_threshold=1.0, travel_cost=-1.0, **settings)
    return Agent(model, tiny_processor(WORDS), env)


def visit(env, *names, use_map=True, max_moves=15, mirrored=False):
    """The map after going to each viewpoint by its first option."""
    observe = partial(env.observe, QUERY.scan, mirrored=mirrored)
    own = start_map(tiny_config(use_map=use_map), observe("hub"), QUERY.heading * (-1 if mirrored else 1), max_moves)
    for name in names:
        option = next(option for option in own.options if option.action and option.viewpoint == name)
        own.walk_to(option)
        own.arrive(option.route.extend(option.action, observe(name)))
    return own


def test_any_seen_viewpoint_is_an_option_and_the_way_back_is_walked(env):
    own = visit(env, "e1", "e2")
    assert {o.viewpoint: o.distance for o in own.options if o.action} == {
        "n1": 12,
        "s1": 12,
        "w1": 12,
        "hub": 8,
        "e1": 4,
    }
    own = visit(env, "e1", "e2", "n1")
    assert own.path == ["hub", "e1", "e2", "e1", "hub", "n1"]
    assert own.route.viewpoints == ("hub", "n1")
    assert [option.viewpoint for option in visit(env, "e1", "e2", use_map=False).options] == ["e2", "e1"]


def test_at_its_limit_it_returns_to_its_best_stop(env):
    own = visit(env, "e1", "n1", "n2", max_moves=3)
    assert [(o.action, o.viewpoint) for o in own.options] == [(0, name) for name in ("hub", "e1", "n1", "n2")]
    assert own.walk_to(own.choose(np.array([0.1, 0.5, 0.1, 0.3]), stop_threshold=1.0)) == ["n1", "hub", "e1"]


def test_it_stops_once_its_stops_together_pass_the_threshold(env):
    own = visit(env, "e1")
    chances = {("hub", False): 0.15, ("e1", False): 0.25, ("n1", True): 0.6}
    probabilities = np.array([chances.get((o.viewpoint, o.action > 0), 0.0) for o in own.options])
    assert [own.choose(probabilities, threshold).viewpoint for threshold in (0.3, 0.5)] == ["e1", "n1"]


def test_it_observes_only_where_it_stands_and_every_metre_counts(maze, monkeypatch):
    env, episodes = open_environment(maze), load_split(maze, "r2r", "val_unseen")[:4]
    agent, graph, observe = explorer(env, max_walk_steps=5), env.graphs["maze"], env.observe
    looked, found = [], {}
    monkeypatch.setattr(env, "observe", lambda scan, name: looked.append(name) or observe(scan, name))
    for episode in episodes:
        looked.clear()
        (found[episode.instr_id],) = agent.navigate([episode.query])
        path = found[episode.instr_id].path
        assert len(looked) == 6 < len(path)
        assert list(dict.fromkeys(looked)) == list(dict.fromkeys(path))
    positions = [graph.positions[graph.path_indices(prediction.path, "")] for prediction in found.values()]
    metres = np.mean([np.linalg.norm(np.diff(points, axis=0), axis=1).sum() for points in positions])
    assert score_predictions(found, episodes, env.graphs, None).metrics["tl"] == pytest.approx(metres)


def test_a_view_that_faces_no_neighbour_matters_with_a_map(env):
    agent, route = explorer(env), visit(env).route
    inputs, memory = decision_inputs([route], [0], True), agent.encode([QUERY])
    before = agent.model(**inputs, memory=memory).logits
    inputs["panorama_features"][0, 25] += 3
    assert not torch.allclose(before, agent.model(**inputs, memory=memory).logits)
    with pytest.raises(ValueError, match=r"model\.navigator"):
        agent.model(**decision_inputs([route], [0], False), memory=memory)


@pytest.mark.parametrize(
    ("true_path", "walked", "use_map", "expected"),
    [
        ("hub n1 n2", "e1 e2", True, "hub n1"),
        ("hub n1 n2", "e1 e2", False, "hub e1 e2 e1"),
        ("hub n1 n2", "n1 n2 e1", True, "hub n1 n2"),
        # Not the shortest way to its end, so it is followed.
        ("hub n1 hub e1", "", True, "hub n1"),
        ("hub n1 hub e1", "e1", True, "hub n1"),
        ("hub n1 hub e1", "e1", False, None),
    ],
)
def test_the_expert_leads_to_the_goal_or_along_a_path_that_is_not_the_shortest(
    env, true_path, walked, use_map, expected
):
    graph, own = env.graphs[QUERY.scan], visit(env, *walked.split(), use_map=use_map)
    example = NavigationExample(QUERY, tuple(graph.path_indices(true_path.split(), "")), frozenset())
    label = expert_option(own, example, graph)
    option = own.options[max(label, 0)]
    route = " ".join([*option.route.viewpoints, option.viewpoint] if option.action else option.route.viewpoints)
    assert (None if label == IGNORE else route) == expected


def test_teacher_forcing_follows_the_path_and_then_stops(env):
    decisions = teacher_forcing(visit(env, "e1"), ["hub", "n1", "n2"], partial(env.observe, QUERY.scan))
    assert [route.options[action] for route, action in decisions] == ["n1", "n2", "n2"]


def test_training_scores_a_maps_options_as_a_walk_does(maze, monkeypatch):
    dataset = NavigationDataset.from_task(TaskData(**task_values(maze)), "val_unseen")
    agent, walked = explorer(dataset.env), []
    monkeypatch.setattr(augmentation.VisualNoise, "__call__", lambda _, inputs: inputs)
    monkeypatch.setattr(imitation, "score_options", lambda *args: walked.extend(found := score_options(*args)) or found)
    longest = 0
    for seed in range(4):
        walked.clear()
        inputs = imitation.training_inputs(agent, [(dataset[seed], seed)], True, 0.0)
        logits = option_logits(agent.model(**inputs).logits, inputs["route_tokens"], inputs["option_tokens"])
        logits = logits + agent.model.map_head.travel_logits(inputs["travel"])
        for row, expected in zip(logits, walked, strict=True):
            assert row[row.isfinite()].tolist() == pytest.approx(expected, abs=1e-4)
        longest = max(longest, len(walked))
    assert longest > 2


def test_a_mirrored_building_swaps_left_and_right_only(env):
    plain, mirrored = (decision_inputs([visit(env, "n1", mirrored=m).route], [0], True) for m in (False, True))
    torch.testing.assert_close(mirrored["visual_locations"][..., 5], -plain["visual_locations"][..., 5])
    torch.testing.assert_close(
        mirrored["panorama_orientations"] * torch.tensor([-1, 1, 1, 1]), plain["panorama_orientations"]
    )
    assert all(mirrored[name].equal(plain[name]) for name in ("visual_features", "odometry"))


def test_feature_dropout_takes_the_same_channels_from_a_whole_episode(env):
    inputs = decision_inputs([visit(env).route, visit(env, "n1").route, visit(env).route], [0, 0, 1], True)
    inputs["panorama_features"][:] = 1
    noise = augmentation.VisualNoise(
        explorer(env).model.lily.visual_embeddings.feature_mean, 0.5, [np.random.default_rng(seed) for seed in range(2)]
    )
    first, second, other = noise(inputs)["panorama_features"]
    assert first.equal(second) and not first.equal(other)
    assert first.unique(dim=0).unique().tolist() == [0, 2] and len(first.unique(dim=0)) == 1


def test_a_dropped_channel_takes_its_mean_and_the_stored_features_stay_as_they_were(env):
    inputs = decision_inputs([visit(env).route], [0], True)
    for name in ("visual_features", "panorama_features"):
        inputs[name] = torch.full(inputs[name].shape, 4.0)
    mean = torch.full(inputs["panorama_features"].shape[-1:], 3.0)

    noisy = augmentation.VisualNoise(mean, 0.5, [np.random.default_rng(0)])(inputs)

    for name in ("visual_features", "panorama_features"):
        assert noisy[name].unique().tolist() == [3, 5]
        assert inputs[name].unique().tolist() == [4]


def test_a_map_agent_keeps_a_pre_trained_encoder_and_says_in_one_line_what_is_new(task, tmp_path, caplog, monkeypatch):
    dataset = NavigationDataset.from_task(TaskData(**task_values(task)))
    for name in ("lilymix", "transformers"):
        monkeypatch.setattr(logging.getLogger(name), "propagate", True)
    with caplog.at_level(logging.INFO, "lilymix"):
        model, _, _ = init_for_finetuning(
            FinetuningConfig(str(tmp_path), model_name_or_path=str(task / "lily")), dataset
        )
    assert caplog.messages == [
        f"Starting from {task / 'lily'}. New, and still to be trained: its action head and map head."
    ]
    torch.testing.assert_close(model.lily.state_dict(), load_lily(task / "lily")[0].lily.state_dict())
