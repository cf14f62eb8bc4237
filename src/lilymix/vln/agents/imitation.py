"""A training batch of the navigation head: the true paths, and in some batches the agent's own walks as well."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from lilymix.models.lily.layers_lily import Projections
from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.map_lily import Map, Option
from lilymix.models.lily.modeling_map import MapChoices
from lilymix.models.lily.navigator_lily import score_options
from lilymix.models.lily.observation_lily import Observation
from lilymix.models.lily.processing_lily import pad_rows
from lilymix.models.lily.route_lily import Route, decision_inputs
from lilymix.vln.agents.augmentation import VisualNoise, drop_words, mirror_instruction
from lilymix.vln.agents.dataset import NavigationExample
from lilymix.vln.agents.search import Agent
from lilymix.vln.agents.teacher import expert_option, object_label, teacher_forcing
from lilymix.vln.matterport.graphs import Graph

# A training walk may take this many more moves than the true path: enough for a wrong turn and a second try.
EXTRA_MOVES = 4


@dataclass
class TrainingEpisode:
    example: NavigationExample
    graph: Graph
    instruction: str
    observe: Callable[[str], Observation]
    map: Map
    rng: np.random.Generator
    # At each step of its own walk: the options, their travel features and the expert's choice.
    choices: list[tuple[list[Option], np.ndarray, int]] = field(default_factory=list)


def _episode(agent: Agent, example: NavigationExample, seed: int) -> TrainingEpisode:
    query, rng, config = example.query, np.random.default_rng([seed, 1]), agent.model.config
    # An instruction without these two words may be in another language, whose own would not be swapped.
    swapped = mirror_instruction(query.instruction)
    mirrored = swapped != query.instruction and rng.random() < 0.5
    observe = partial(agent.env.observe, query.scan, mirrored=mirrored)
    start = Route(observe(query.start), -query.heading if mirrored else query.heading, config.max_nodes - 1)
    own = Map(start, config.max_nodes, config.use_map)
    instruction = swapped if mirrored else query.instruction
    return TrainingEpisode(example, agent.env.graphs[query.scan], instruction, observe, own, rng)


def _roll_out(agent: Agent, episodes: Sequence[TrainingEpisode], memory: list[Projections], noise: VisualNoise) -> None:
    """Sample each episode's walk, and note what the expert would have done at each step."""
    # Projections cache their padded forms, so the walk, which has no gradient, gets copies of its own.
    memory = [replace(words, packed=words.packed.detach()) for words in memory]
    active = dict(enumerate(episodes))
    while active:
        scores = score_options(agent.model, {row: e.map for row, e in active.items()}, memory, noise)
        for (row, episode), logits in zip(list(active.items()), scores, strict=True):
            own, example = episode.map, episode.example
            if (label := expert_option(own, example, episode.graph)) != IGNORE:
                episode.choices.append((own.options, own.travel(), label))
            option = own.options[int((logits + episode.rng.gumbel(size=len(logits))).argmax())]
            if option.action and len(own.routes) <= min(agent.max_steps, len(example.path) - 1 + EXTRA_MOVES):
                own.walk_to(option)
                own.arrive(option.route.extend(option.action, episode.observe(option.viewpoint)))
            else:
                del active[row]


def _map_choices(
    episodes: Sequence[TrainingEpisode], routes: Sequence[Route], width: int, device: torch.device
) -> MapChoices | None:
    choices = [choice for episode in episodes for choice in episode.choices]
    if not choices:
        return None
    first = {route: row * width for row, route in enumerate(routes)}
    arrays = (
        pad_rows([np.array([first[r] + action for r, action in route.decisions], np.int64) for route in routes], -1),
        pad_rows([np.array([first[o.route] + o.action for o in options]) for options, _, _ in choices], -1),
        pad_rows([travel for _, travel, _ in choices]),
        np.array([label for _, _, label in choices]),
    )
    return MapChoices(*(torch.from_numpy(array).to(device) for array in arrays))


def training_inputs(
    agent: Agent, items: Sequence[tuple[NavigationExample, int]], roll_out: bool, feature_dropout: float
) -> dict[str, Any]:
    """`LilyForNavigation`'s inputs and labels for the `(example, seed)` items of `ShuffledEpochs`."""
    model, device = agent.model, agent.model.device
    episodes = [_episode(agent, example, seed) for example, seed in items]
    generators = [episode.rng for episode in episodes]
    text = drop_words([episode.instruction for episode in episodes], agent.processor, generators)
    input_ids, attention_mask = (torch.from_numpy(array).to(device) for array in text.values())
    memory = model.encode_instructions(input_ids, attention_mask)
    noise = VisualNoise(model, feature_dropout, generators)
    if roll_out:
        _roll_out(agent, episodes, memory, noise)

    rows: list[int] = []
    routes: list[Route] = []
    labels: list[tuple[int, int]] = []
    for row, episode in enumerate(episodes):
        path = [episode.graph.viewpoints[node] for node in episode.example.path]
        actions = dict.fromkeys(episode.map.routes.values(), IGNORE) | dict(
            teacher_forcing(episode.map, path, episode.observe)
        )
        rows += [row] * len(actions)
        routes += actions
        labels += [(action, object_label(route, episode.example)) for route, action in actions.items()]
    inputs = noise({name: x.to(device) for name, x in decision_inputs(routes, rows, model.config.use_map).items()})
    action_labels, object_labels = torch.tensor(labels, device=device).unbind(1)
    choices = _map_choices(episodes, routes, inputs["token_kinds"].shape[1], device)
    return inputs | {"memory": memory, "labels": action_labels, "object_labels": object_labels, "map_choices": choices}
