import dataclasses
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lilymix.models.lily import LilyForNavigation, LilyForPathRanking, Node
from lilymix.models.lily.map_lily import Map
from lilymix.models.lily.navigator_lily import score_routes
from lilymix.models.lily.route_lily import HISTORY, MOVE, RETURN, STOP, Route, decision_inputs
from lilymix.vln.agents import ranking
from lilymix.vln.agents.collator import choose_paths, shuffle_views
from lilymix.vln.agents.dataset import NavigationExample, ShuffledEpochs
from lilymix.vln.agents.fusion import other_scores
from lilymix.vln.agents.ranking import Ranker
from lilymix.vln.agents.search import Agent, exploration_path
from lilymix.vln.agents.teacher import teacher_forcing
from lilymix.vln.matterport.annotations import Query, load_split
from lilymix.vln.matterport.predictions import Candidates
from tests.support.lily import tiny_lily, tiny_processor
from tests.support.navigation import POSITIONS, WORDS, open_environment, write_json

QUERY = Query("1_0", "house0123", "hub", math.pi / 2, "Walk to the kitchen.")
HUB, N1 = range(2)


@pytest.fixture(scope="module", params=[True, False], ids=["map", "no map"])
def agent(task, request):
    model = tiny_lily(
        LilyForNavigation,
        words=WORDS,
        use_map=request.param,
        object_feature_size=6,
        cross_text_layers=(1, 2),
        cross_visual_layers=(0, 1),
    )
    return Agent(model, tiny_processor(WORDS), open_environment(task, objects=True))


@pytest.fixture(scope="module")
def queries(task):
    """Of different lengths, in different buildings."""
    return [load_split(task, name, "train")[row].query for name, row in [("r2r", 0), ("reverie", 13), ("r2r", 30)]]


def walk_to(agent, *names, max_steps=15, may_return=True):
    route = Route(agent.env.observe(QUERY.scan, "hub"), QUERY.heading, max_steps, may_return)
    for name in names:
        route = route.extend(route.options.index(name), agent.env.observe(QUERY.scan, name))
    return route


def test_a_query_holds_no_goal():
    assert [field.name for field in dataclasses.fields(Query)] == [
        "instr_id",
        "scan",
        "start",
        "heading",
        "instruction",
    ]


def test_options_show_what_lies_each_way_against_the_agents_heading(agent):
    batch = decision_inputs([walk_to(agent), walk_to(agent, "n1")], [0, 0], False)
    assert batch["visual_features"][0, 1:5, :4].tolist() == np.eye(4).tolist()
    # Facing east: north is to the left, and south to the right.
    assert batch["visual_locations"][0, 1:5, 5].tolist() == pytest.approx([-1, 0, 1, 0], abs=1e-6)
    assert batch["token_kinds"][1, :5].tolist() == [STOP, RETURN, MOVE, HISTORY, HISTORY]
    assert batch["node_ids"][1, :5].tolist() == [1, 1, 1, 0, 0]
    assert batch["visual_locations"][1, 4, 5].item() == pytest.approx(-1)
    assert (3 * batch["odometry"][1, 1:3]).flatten().tolist() == pytest.approx([4, 0, 8, 0, 4, 0, 8, 8])
    assert batch["visual_attention_mask"].sum(1).tolist() == [6, 5]


def test_a_walk_takes_no_edge_twice_and_ends_at_its_limit(agent):
    assert "n1" not in walk_to(agent, "n1", "hub").options
    assert walk_to(agent, "n1", max_steps=1).options == ["n1"]


def test_padding_and_batch_neighbours_change_no_decision(agent, queries):
    walks = [walk_to(agent, "n1", "n2"), walk_to(agent), walk_to(agent, "e1")]
    rows = [0, 0, 2]
    together = agent.model(**decision_inputs(walks, rows, agent.model.config.use_map), memory=agent.encode(queries))
    for place, (walk, row) in enumerate(zip(walks, rows, strict=True)):
        alone = agent.model(
            **decision_inputs([walk], [0], agent.model.config.use_map), memory=agent.encode([queries[row]])
        )
        count = len(walk.options)
        torch.testing.assert_close(together.logits[place, :count], alone.logits[0, :count], atol=1e-5, rtol=0)
        assert together.logits[place, count:].isinf().all()
    assert together.object_logits.isfinite().sum(1).tolist() == [2, 0, 0]


def test_a_wide_beam_finds_every_path_with_its_exact_probability(agent, queries):
    query, found = queries[1], agent.beam_search(queries, 30)[1]
    assert {path[-1] for path in found.paths} == set(POSITIONS)
    assert list(found.scores) == sorted(found.scores, reverse=True)
    assert np.exp(found.scores).sum() == pytest.approx(1, abs=1e-3)
    graph, observe = agent.env.graphs[query.scan], partial(agent.env.observe, query.scan)
    own = Map(Route(observe(query.start), query.heading, 15, may_return=False), 15)
    routes, actions = zip(*teacher_forcing(own, found.paths[3], observe), strict=True)
    scores = score_routes(agent.model, routes, [0] * len(routes), agent.encode([query]))[0].log_softmax(1)
    assert scores[range(len(routes)), actions].sum().item() == pytest.approx(found.scores[3], abs=1e-3)
    explored = graph.path_indices(found.exploration, "")
    assert (explored[0], explored[-1], len(set(explored))) == (HUB, HUB, 9)
    assert len(agent.beam_search([query], 2)[0].paths) == 2


def test_exploration_retraces_known_edges():
    visited = [("s",), ("s", "a"), ("s", "b"), ("s", "b", "a"), ("s", "b", "a", "c")]
    assert "".join(exploration_path(visited)) == "sasbsacas"


@pytest.mark.parametrize("budget", [10**6, 40])
def test_ranking_in_batches_equals_one_pair_at_a_time(agent, queries, monkeypatch, budget):
    monkeypatch.setattr(ranking, "TOKEN_BUDGET", budget)
    model, env = tiny_lily(LilyForPathRanking, words=WORDS, views_per_node=3), agent.env
    candidates = {found.instr_id: found for found in agent.beam_search(queries, 5)}
    tokens = []
    hook = model.lily.text_layers[0].register_forward_hook(lambda _, inputs, __: tokens.append(len(inputs[0])))
    scores = Ranker(model, agent.processor, env).score(queries, candidates)
    hook.remove()
    if budget > 40:
        assert tokens == [sum(map(len, agent.processor.tokenize(list({query.instruction for query in queries}))))]
    for query, own in zip(queries, scores, strict=True):
        graph = env.graphs[query.scan]
        paths = [
            env.path_nodes(graph, graph.path_indices(p, ""), query.heading, 3)[0]
            for p in candidates[query.instr_id].paths
        ]
        alone = [model(**agent.processor(query.instruction, [path])).logits.item() for path in paths]
        assert own == pytest.approx(alone, abs=1e-5)


def test_the_ranker_looks_ahead_and_knows_the_turn(agent):
    nodes, _ = agent.env.path_nodes(agent.env.graphs[QUERY.scan], [HUB, N1], QUERY.heading, 3)
    assert nodes[0].features[:, 0].tolist() == [1, 1, 1]
    assert [node.next_heading - node.heading for node in nodes] == pytest.approx([-math.pi / 2, 0])


def test_scores_are_fused_by_weight(tmp_path):
    entry = Candidates("1_0", (("a",), ("b",)), scores=(4, 0))
    file = str(write_json(tmp_path / "other.json", [["1_0", [0, 1]]]))
    assert other_scores([entry], "candidates.json", 0.5, [(file, 2.0)])[0].tolist() == [2, 2]


@given(st.lists(st.integers(0, 5), max_size=8), st.integers(0, 2**32))
def test_the_first_path_succeeds_and_its_negatives_fail(ends, seed):
    example = NavigationExample(QUERY, (9, 0), frozenset([0, 1]), candidates=tuple(enumerate(ends)))
    first, *negatives = choose_paths(example, np.random.default_rng(seed))
    assert first in example.candidates if {0, 1} & set(ends) else first == example.path
    assert first[-1] < 2
    assert all(path[-1] > 1 for path in negatives)
    assert len(set(negatives)) == min(3, sum(end > 1 for end in ends))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3)), min_size=1, max_size=5), st.integers(0, 2**32))
def test_a_shuffle_differs_in_content_only(places, seed):
    nodes = [Node(np.full((count, 2), value), heading=place) for place, (value, count) in enumerate(places)]
    shuffled = shuffle_views(nodes, np.random.default_rng(seed))
    if shuffled is None:
        assert len({value for value, _ in places}) == 1
    else:
        assert [(n.features.shape, n.heading) for n in shuffled] == [(n.features.shape, n.heading) for n in nodes]
        values, original = [node.features[0, 0] for node in shuffled], [value for value, _ in places]
        assert values != original
        assert sorted(values) == sorted(original)


def test_each_epoch_draws_every_example_in_an_order_of_its_own():
    draws = ShuffledEpochs(range(20), 40, seed=1)
    backwards = [draws[index] for index in reversed(range(40))][::-1]
    first, second = ([example for example, _ in backwards[at : at + 20]] for at in (0, 20))
    assert backwards == list(draws)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))


@pytest.mark.parametrize(
    ("augmented", "max_share", "expected"), [(990, 0.5, 4), (990, 0.0, 0), (250, 0.5, 2), (750, 1, 6)]
)
def test_a_large_augmented_file_does_not_crowd_out_the_original_instructions(augmented, max_share, expected):
    drawn = np.array([example for example, _ in ShuffledEpochs(range(1000), 80, 1, augmented, max_share)])
    is_augmented = drawn >= 1000 - augmented
    assert is_augmented.reshape(-1, 8).sum(1).tolist() == [expected] * 10
    assert len(set(drawn[is_augmented])) == 10 * expected
    assert len(set(drawn[~is_augmented][:10])) == 10


def test_a_whole_path_from_the_processor_is_refused_as_a_decision(agent):
    path = [Node(np.ones((1, agent.model.config.feature_size)))] * 2
    with pytest.raises(ValueError, match=r"needs token_kinds.*LilyForPathRanking"):
        agent.model(**agent.processor(text="Walk to the kitchen.", paths=[path]))
