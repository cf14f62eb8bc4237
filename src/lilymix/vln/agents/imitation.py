"""A training batch of the navigation head: the true paths, and in some batches the agent's own walks as well."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.map_lily import Map, Option
from lilymix.models.lily.navigator_lily import score_options
from lilymix.models.lily.observation_lily import Observation
from lilymix.models.lily.processing_lily import pad_rows
from lilymix.models.lily.route_lily import Route, decision_inputs
from lilymix.tours.language.route import swap_sides
from lilymix.vln.agents.augmentation import VisualNoise, drop_words
from lilymix.vln.agents.dataset import NavigationExample
from lilymix.vln.agents.search import Agent
from lilymix.vln.agents.teacher import expert_option, object_label, teacher_forcing

# A training walk may take this many more moves than the true path: enough for a wrong turn and a second try.
EXTRA_MOVES = 4
Batch = dict[str, Any]


@dataclass
class TrainingWalk:
    """An instruction with its true path, and the map of a walk that has tried to follow it."""

    instruction: str
    path: list[str]
    observe: Callable[[str], Observation]
    map: Map
    rng: np.random.Generator
    object_id: str | None = None
    # At each step of that walk: the options, their travel features and the expert's choice.
    choices: list[tuple[list[Option], np.ndarray, int]] = field(default_factory=list)

    def label(self, choice: int) -> None:
        """Note the expert's choice among the map's present options, if it has one."""
        if choice != IGNORE:
            self.choices.append((self.map.options, self.map.travel(), choice))

    def move(self, option: Option) -> None:
        self.map.walk_to(option)
        self.map.arrive(option.route.extend(option.action, self.observe(option.viewpoint)))


def _start_walk(agent: Agent, example: NavigationExample, seed: int) -> TrainingWalk:
    query, rng, config = example.query, np.random.default_rng([seed, 1]), agent.model.config
    # An instruction without these two words may be in another language, whose words for them would not be swapped.
    swapped = swap_sides(query.instruction)
    mirrored = swapped != query.instruction and rng.random() < 0.5
    observe = partial(agent.env.observe, query.scan, mirrored=mirrored)
    start = Route(observe(query.start), -query.heading if mirrored else query.heading, config.max_nodes - 1)
    episode_map = Map(start, config.max_nodes, config.use_map)
    instruction = swapped if mirrored else query.instruction
    path = [agent.env.graphs[query.scan].viewpoints[node] for node in example.path]
    return TrainingWalk(instruction, path, observe, episode_map, rng, example.object_id)


@torch.no_grad()
def _roll_out(
    agent: Agent,
    walks: Sequence[TrainingWalk],
    examples: Sequence[NavigationExample],
    text: Batch,
    prepare: Callable[[Batch], Batch],
) -> None:
    """Sample each walk, and note what the expert would have done at each step."""
    memory = agent.model.encode_instructions(**text)
    active = dict(enumerate(walks))
    while active:
        scores = score_options(agent.model, {row: walk.map for row, walk in active.items()}, memory, prepare)
        for (row, walk), logits in zip(list(active.items()), scores, strict=True):
            walk.label(expert_option(walk.map, examples[row], agent.env.graphs[examples[row].query.scan]))
            option = walk.map.options[int((logits + walk.rng.gumbel(size=len(logits))).argmax())]
            if option.action and len(walk.map.routes) <= min(agent.max_steps, len(walk.path) - 1 + EXTRA_MOVES):
                walk.move(option)
            else:
                del active[row]


def _map_choices(walks: Sequence[TrainingWalk], routes: Sequence[Route]) -> dict[str, np.ndarray]:
    choices = [choice for walk in walks for choice in walk.choices]
    if not choices:
        return {}
    rows = {route: row for row, route in enumerate(routes)}

    def tokens(actions: Iterable[tuple[Route, int]]) -> np.ndarray:
        return np.array([(rows[route], action) for route, action in actions], np.int64).reshape(-1, 2)

    return {
        "route_tokens": pad_rows([tokens(route.decisions) for route in routes], -1),
        "option_tokens": pad_rows([tokens((o.route, o.action) for o in options) for options, _, _ in choices], -1),
        "travel": pad_rows([travel for _, travel, _ in choices]),
        "option_labels": np.array([label for _, _, label in choices]),
    }


def training_inputs(
    agent: Agent,
    items: Sequence[tuple[NavigationExample, int]],
    roll_out: bool,
    feature_dropout: float,
    place: Callable[[Batch], Batch] = dict,
) -> Batch:
    """`LilyForNavigation`'s inputs and labels for the `(example, seed)` items of `ShuffledEpochs`.

    `place` moves a batch to the model's device, and may pad it to its bucket.
    """
    walks = [_start_walk(agent, example, seed) for example, seed in items]
    generators = [walk.rng for walk in walks]
    text = as_tensors(drop_words([walk.instruction for walk in walks], agent.processor, generators))
    noise = VisualNoise(agent.model.lily.visual_embeddings.feature_mean, feature_dropout, generators)
    if roll_out:
        _roll_out(agent, walks, [example for example, _ in items], place(text), lambda inputs: place(noise(inputs)))
    return place(text | noise(labelled_decisions(walks, agent.model.config.use_map)))


def labelled_decisions(walks: Sequence[TrainingWalk], use_map: bool) -> Batch:
    """The visual inputs and the labels of each decision on the true paths and on the walks' maps."""
    rows: list[int] = []
    routes: list[Route] = []
    labels: list[tuple[int, int]] = []
    for row, walk in enumerate(walks):
        actions = dict.fromkeys(walk.map.routes.values(), IGNORE)
        actions.update(teacher_forcing(walk.map, walk.path, walk.observe))
        rows += [row] * len(actions)
        routes += actions
        labels += [(action, object_label(route, walk.object_id)) for route, action in actions.items()]
    action_labels, object_labels = np.array(labels).T.copy()
    targets = as_tensors({"labels": action_labels, "object_labels": object_labels, **_map_choices(walks, routes)})
    return targets | decision_inputs(routes, rows, use_map)


def as_tensors(arrays: dict[str, np.ndarray]) -> Batch:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
