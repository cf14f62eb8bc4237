import math
import re

import numpy as np
import pytest
import torch

from lilymix import PretrainingDataset
from lilymix.models.lily.losses_lily import IGNORE
from lilymix.tours.language.route import Enter, Stairs, Start, Turn
from lilymix.tours.motion.turns import wrap
from lilymix.tours.templates import TemplateBank
from lilymix.tours.tour import Tour
from lilymix.vln.agents.tour_graphs import MIN_DEGREES_APART, Footage, TourGraph
from lilymix.vln.agents.tour_walks import WALKS_PER_PATH, WalkingCollator, follow_expert, start_walk
from lilymix.vln.samples.collator import PretrainingCollator
from tests.support.frames import OBJECTS, frames_table, make_frames
from tests.support.lily import tiny_processor

ROOMS = ["kitchen"] * 3 + ["bedroom"] * 3
CORNER = [0] * 4 + [90] * 2  # three metres ahead, then two to the right


def graphs(frames, count=20):
    footage = Footage(Tour.from_table(frames), OBJECTS)
    other = Footage(Tour.from_table(make_frames("other")), OBJECTS)
    return [TourGraph(footage, other, np.random.default_rng(seed)) for seed in range(count)]


def test_the_path_has_the_walks_shape_and_its_events():
    for graph in graphs(frames_table(ROOMS, CORNER)):
        np.testing.assert_allclose(graph.observe(graph.path[-1]).positions[0], (2, 3, 0), atol=0.7)
        rooms = [event.place.room for event in graph.route.events if isinstance(event, Start | Enter)]
        assert rooms == ["kitchen", "bedroom"]
        turns = [event.degrees for event in graph.route.events if isinstance(event, Turn)]
        opening = float(wrap(-math.degrees(graph.heading)))
        assert turns == pytest.approx([opening, 90] if abs(opening) >= 30 else [90])


def test_a_mirrored_walk_turns_the_way_that_its_words_say():
    sides = set()
    for seed, graph in enumerate(graphs(frames_table(ROOMS, CORNER), 40)):
        bank = TemplateBank(["Leave the {room}, {turn} and stop in the {room}."])
        walk = start_walk(graph, bank, 32, np.random.default_rng(seed))
        side = "right" if walk.observe(walk.path[-1]).positions[0, 0] > 0 else "left"
        opening = float(wrap(-math.degrees(walk.map.route.heading)))
        said = re.findall("left|right", walk.instruction)
        assert said == [("left", "right")[opening > 0]] * (30 <= abs(opening) <= 135) + [side]
        sides.add(side)
    assert sides == {"left", "right"}


def test_stairs_rise():
    (graph,) = graphs(frames_table(ROOMS, climb=[None] + [35.0] * 5), 1)
    assert any(isinstance(event, Stairs) and event.direction == "up" for event in graph.route.events)
    assert graph.observe(graph.path[-1]).positions[0, 2] == pytest.approx(5 * math.sin(math.radians(35)), abs=0.01)


def test_decoys_lie_apart_and_never_shorten_the_path_and_dropped_frames_are_never_shown():
    rooms = ["kitchen"] * 8 + [None] * 2 + ["bedroom"] * 8
    for graph in graphs(frames_table(rooms)):
        for number, name in enumerate(graph.path):
            seen = graph.observe(name)
            on_path = {int(other) for other in seen.viewpoints[1:] if other in graph.path}
            assert on_path == {number - 1, number + 1} & set(range(len(graph.path)))
            courses = np.degrees(seen.steps[1:, 0])
            apart = np.sort(np.abs(wrap(courses[:, None] - courses)))[:, 1:2]
            assert (apart >= MIN_DEGREES_APART - 1e-6).all()
            assert np.isfinite(seen.features).all() and np.isfinite(seen.panorama.features).all()


def test_the_panorama_does_not_give_the_way_on_away():
    frames = frames_table(["kitchen"] * 12)
    features = Tour.from_table(frames).features
    for graph in graphs(frames):
        here, ahead = (graph._viewpoints[number] for number in (1, 2))
        seen = graph.observe(graph.path[1])
        others = seen.panorama.features[len(seen.edges) :]
        rows = [int((features == view).all(1).argmax()) for view in others]
        assert max(rows) < here.row <= ahead.view


def test_going_straight_on_is_about_as_often_open_at_the_stop_as_before_it():
    def has_way_ahead(graph, number):
        seen = graph.observe(graph.path[number])
        return (np.abs(wrap(np.degrees(seen.steps[1:, 0]))) < 30).any()

    straight = graphs(frames_table(["kitchen"] * 30), 100)
    assert np.mean([has_way_ahead(graph, -1) for graph in straight]) > 0.65


def test_footage_without_measured_motion_still_gives_a_walk():
    frames = frames_table(ROOMS * 2, motion=[None] * 12, bearing=[None] * 12)
    assert all(len(graph.path) > 1 for graph in graphs(frames))


def test_the_expert_ends_at_the_goal_and_after_a_wrong_step_goes_back():
    went_back = 0
    for seed, graph in enumerate(graphs(make_frames(), 40)):
        walk = start_walk(graph, TemplateBank(), 32, np.random.default_rng(seed))
        follow_expert(walk)
        options, _, choice = walk.choices[-1]
        assert options[choice].action == 0 and list(options[choice].route.viewpoints) == walk.path
        went_back += walk.map.path != walk.path
    assert 5 < went_back < 35


def test_a_samples_walks_do_not_depend_on_its_batch(tours):
    dataset = PretrainingDataset.from_tours(tours)
    collate = WalkingCollator(PretrainingCollator(tiny_processor(), ["walking"]), torch.zeros(16))
    alone, both = (collate([dataset[index] for index in indices])["walks"] for indices in ([5], [4, 5]))
    second = both["sample_ids"] == 1
    assert len(both["input_ids"]) == 2 * WALKS_PER_PATH
    assert both["labels"][second].equal(alone["labels"]) and (alone["labels"] != IGNORE).sum() > 2 * WALKS_PER_PATH
    shown = [
        walks["visual_features"][rows][walks["visual_attention_mask"][rows]]
        for walks, rows in ((both, second), (alone, ...))
    ]
    assert shown[0].equal(shown[1])


def test_walks_in_half_precision_differ_only_by_rounding(tours):
    dataset = PretrainingDataset.from_tours(tours)
    pairs, mean = PretrainingCollator(tiny_processor(), ["walking"]), torch.linspace(-0.2, 0.2, 16)
    full, half = (WalkingCollator(pairs, each)([dataset[5]])["walks"] for each in (mean, mean.half()))
    assert half["visual_features"].dtype == half["panorama_features"].dtype == torch.float16
    torch.testing.assert_close(half, full, rtol=2e-3, atol=1e-3, check_dtype=False)
