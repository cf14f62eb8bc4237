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
from lilymix.vln.matterport.graphs import Graph

# A training walk may take this many more moves than the true path: enough for a wrong turn and a second try.
EXTRA_MOVES = 4
Batch = dict[str, Any]


@dataclass
class TrainingEpisode:
    example: NavigationExample
    graph: Graph
    instruction: str
    observe: Callable[[str], Observation]
    map: Map
    rng: np.random.Generator
    # At each step of the agent's walk: the options, their travel features and the expert's choice.
    choices: list[tuple[list[Option], np.ndarray, int]] = field(default_factory=list)


def _episode(agent: Agent, example: NavigationExample, seed: int) -> TrainingEpisode:
    query, rng, config = example.query, np.random.default_rng([seed, 1]), agent.model.config
    # An instruction without these two words may be in another language, whose words for them would not be swapped.
    swapped = swap_sides(query.instruction)
    mirrored = swapped != query.instruction and rng.random() < 0.5
    observe = partial(agent.env.observe, query.scan, mirrored=mirrored)
    start = Route(observe(query.start), -query.heading if mirrored else query.heading, config.max_nodes - 1)
    episode_map = Map(start, config.max_nodes, config.use_map)
    instruction = swapped if mirrored else query.instruction
    return TrainingEpisode(example, agent.env.graphs[query.scan], instruction, observe, episode_map, rng)


@torch.no_grad()
def _roll_out(
    agent: Agent, episodes: Sequence[TrainingEpisode], text: Batch, prepare: Callable[[Batch], Batch]
) -> None:
    """Sample each episode's walk, and note what the expert would have done at each step."""
    memory = agent.model.encode_instructions(**text)
    active = dict(enumerate(episodes))
    while active:
        scores = score_options(agent.model, {row: e.map for row, e in active.items()}, memory, prepare)
        for (row, episode), logits in zip(list(active.items()), scores, strict=True):
            walk = episode.map
            if (label := expert_option(walk, episode.example, episode.graph)) != IGNORE:
                episode.choices.append((walk.options, walk.travel(), label))
            option = walk.options[int((logits + episode.rng.gumbel(size=len(logits))).argmax())]
            if option.action and len(walk.routes) <= min(agent.max_steps, len(episode.example.path) - 1 + EXTRA_MOVES):
                walk.walk_to(option)
                walk.arrive(option.route.extend(option.action, episode.observe(option.viewpoint)))
            else:
                del active[row]


def _map_choices(episodes: Sequence[TrainingEpisode], routes: Sequence[Route]) -> dict[str, np.ndarray]:
    choices = [choice for episode in episodes for choice in episode.choices]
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
    episodes = [_episode(agent, example, seed) for example, seed in items]
    generators = [episode.rng for episode in episodes]
    text = _as_tensors(drop_words([episode.instruction for episode in episodes], agent.processor, generators))
    noise = VisualNoise(agent.model, feature_dropout, generators)
    if roll_out:
        _roll_out(agent, episodes, place(text), lambda inputs: place(noise(inputs)))

    rows: list[int] = []
    routes: list[Route] = []
    labels: list[tuple[int, int]] = []
    for row, episode in enumerate(episodes):
        path = [episode.graph.viewpoints[node] for node in episode.example.path]
        actions = dict.fromkeys(episode.map.routes.values(), IGNORE)
        actions.update(teacher_forcing(episode.map, path, episode.observe))
        rows += [row] * len(actions)
        routes += actions
        labels += [(action, object_label(route, episode.example)) for route, action in actions.items()]
    action_labels, object_labels = np.array(labels).T.copy()
    targets = _as_tensors({"labels": action_labels, "object_labels": object_labels, **_map_choices(episodes, routes)})
    return place(text | targets | noise(decision_inputs(routes, rows, agent.model.config.use_map)))


def _as_tensors(arrays: dict[str, np.ndarray]) -> Batch:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
