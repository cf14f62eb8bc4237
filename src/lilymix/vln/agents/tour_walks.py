"""Pre-training batches for the head that walks: an expert that strays now and then, on graphs made from tours."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.map_lily import Map
from lilymix.models.lily.observation_lily import Observation
from lilymix.models.lily.route_lily import Route
from lilymix.tours.instructions import describe_route
from lilymix.tours.language.paraphrase import paraphrase
from lilymix.tours.templates import TemplateBank
from lilymix.vln.agents.augmentation import VisualNoise, drop_words
from lilymix.vln.agents.imitation import Batch, TrainingWalk, as_tensors, labelled_decisions
from lilymix.vln.agents.teacher import along_true_path
from lilymix.vln.agents.tour_graphs import Footage, TourGraph
from lilymix.vln.samples.collator import PretrainingCollator
from lilymix.vln.samples.pairs import Sample

WALKS_PER_PATH = 8
PARAPHRASE_RATE = 0.8
FEATURE_DROPOUT = 0.4
# The chance of a wrong step from the true path, and of another from where that one led.
STRAY_RATES = (0.15, 0.4)
MAX_WRONG_STEPS = 3


@dataclass(frozen=True)
class WalkingCollator:
    """Adds `walks` to the batches of another collator. They need no model, so a loader's workers can draw them."""

    pairs: PretrainingCollator
    feature_mean: torch.Tensor  # the model's, on the CPU. The walks' features get its precision

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        processor = self.pairs.processor
        walks = [walk for sample in samples for walk in draw_walks(sample, processor.max_nodes)]
        generators = [walk.rng for walk in walks]
        text = as_tensors(drop_words([walk.instruction for walk in walks], processor, generators))
        inputs = VisualNoise(self.feature_mean, FEATURE_DROPOUT, generators)(labelled_decisions(walks, use_map=True))
        inputs["sample_ids"] = inputs["instruction_ids"] // WALKS_PER_PATH
        return {**self.pairs(samples), "walks": text | inputs}


def draw_walks(sample: Sample, max_nodes: int) -> list[TrainingWalk]:
    """Walks in the sample's video. Its other video lends decoys."""
    footage = {video: Footage(tour, sample.dataset.objects) for video, tour in sample.tours.items()}
    filmed = footage.pop(sample.trajectory.video_id)
    other = next(iter(footage.values()), filmed)
    walks = [
        start_walk(TourGraph(filmed, other, rng), sample.dataset.templates, max_nodes, rng)
        for rng in sample.rng.spawn(WALKS_PER_PATH)
    ]
    for walk in walks:
        follow_expert(walk)
    return walks


def start_walk(graph: TourGraph, templates: TemplateBank, max_nodes: int, rng: np.random.Generator) -> TrainingWalk:
    """Half of the walks are in the graph's mirror image."""
    mirrored = rng.random() < 0.5

    def observe(name: str) -> Observation:
        return graph.observe(name).mirrored if mirrored else graph.observe(name)

    instruction = describe_route(graph.route.mirrored() if mirrored else graph.route, templates, rng)
    is_loose = instruction.template is None and rng.random() < PARAPHRASE_RATE
    text = paraphrase(instruction.clauses, instruction.seed + 1) if is_loose else instruction.text
    start = Route(observe(graph.path[0]), -graph.heading if mirrored else graph.heading, max_nodes - 1)
    return TrainingWalk(text, graph.path, observe, Map(start, max_nodes + MAX_WRONG_STEPS), rng)


def follow_expert(walk: TrainingWalk) -> None:
    """Walk to the goal with a few wrong steps, so that the agent also learns when to go back."""
    wrong_steps = 0
    while (choice := along_true_path(walk.map.options, tuple(walk.path))) != IGNORE:
        walk.label(choice)
        right = walk.map.options[choice]
        known = {*walk.path, *walk.map.visited}
        wrong = [
            option for option in walk.map.options if option.route is walk.map.route and option.viewpoint not in known
        ]
        is_astray = right.route is not walk.map.route
        if wrong and wrong_steps < MAX_WRONG_STEPS and walk.rng.random() < STRAY_RATES[is_astray]:
            wrong_steps += 1
            walk.move(wrong[walk.rng.integers(len(wrong))])
        elif right.action:
            walk.move(right)
        else:
            return
