"""The weights, the episodes and the dataset that an export was given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError
from lilymix.hub.output import CARD
from lilymix.hub.weights_file import WEIGHTS_FILE
from lilymix.imitation.named_weights import Weights, resolve_mixture
from lilymix.imitation.selection import episode_table
from lilymix.mixing.weights import MixtureWeights
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.episode_row import EpisodeRow
from lilymix.textfiles import StrPath


@dataclass(frozen=True)
class Mixture:
    """What is known of a mixture, with its `dataset` or from its weights file alone."""

    weights: dict[str, float]
    left_out: dict[str, list[EpisodeRow]]
    """The episodes that are not kept, for each domain that has weight and any such."""
    dataset: RobotDataset | None
    domains: dict[str, dict[str, Any]]
    """What the weights file says of each domain, where there is no dataset to ask."""


def open_mixture(weights: Weights, dataset: StrPath | None, episodes: StrPath | None) -> Mixture:
    weights, robots = open_inputs(weights, dataset, needs_dataset=False)
    if robots:
        selection, shares = resolve_mixture(robots, weights, episodes)
        table = selection.table
        domains = {}
    else:
        stored = weights if isinstance(weights, MixtureWeights) else MixtureWeights.from_pretrained(str(weights))
        shares = dict(stored.weights)
        table = episode_table(episodes, stored)
        domains = dict(stored.domains)
    dropped = {name: [row for row in rows if not row.keep] for name, rows in table.by_domain.items()}
    return Mixture(shares, {name: rows for name, rows in dropped.items() if rows and shares.get(name)}, robots, domains)


def open_inputs(weights: Weights, dataset: StrPath | None, needs_dataset: bool) -> tuple[Weights, RobotDataset | None]:
    """The folder of a subset, given as the weights, is the dataset and carries its own."""
    if dataset is None and isinstance(weights, str | Path) and _is_dataset(Path(weights)):
        weights, dataset = None, weights
    if dataset is None and (needs_dataset or weights in (None, "size", "equal")):
        raise LilymixError(
            "This export needs the robot dataset too. Add --dataset, or give the output of `lilymix mix subset`."
        )
    robots = None if dataset is None else RobotDataset(dataset)
    if robots and weights is None and robots.weights is None:
        raise LilymixError(f"{dataset} carries no weights. Give weights, `size` or `equal`, and it as --dataset.")
    return weights, robots


def _is_dataset(path: Path) -> bool:
    return (path / CARD).is_file() and not (path / WEIGHTS_FILE).exists()
