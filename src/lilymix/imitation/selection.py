"""The episodes that a command was told to use: all, those of an episodes.csv, or those that the weights carry."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from lilymix.errors import LilymixError
from lilymix.mixing.weights import MixtureWeights
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.episode_row import EpisodeRow
from lilymix.robots.episode_table import EpisodeTable, action_digest
from lilymix.textfiles import StrPath

logger = logging.getLogger(__name__)

EPISODES_HELP = "An audit's episodes.csv, whose `keep` and steps to skip are followed, or `all` for every step."


@dataclass(frozen=True)
class EpisodeSelection:
    """`kept` is a view of the `whole` dataset. `table` has the rows that were applied, numbered as they are there.

    `episode_weights` are those that came with the mixture, by domain and digest.
    """

    whole: RobotDataset
    kept: RobotDataset
    table: EpisodeTable
    episode_weights: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def weights_of(self, name: str) -> np.ndarray:
        """(E,) the weight of each kept training episode within its domain."""
        if not (by_digest := self.episode_weights.get(name)):
            return np.ones(len(self.kept.domains[name].episodes["train"]))
        return np.array([by_digest.get(action_digest(action), 1.0) for action, _ in self.kept.episodes(name)])

    def trained_steps(self, name: str) -> np.ndarray:
        """(E,) the steps of each kept training episode that are not skipped."""
        starts = self.kept.domains[name].episodes["train"].starts
        return np.add.reduceat(self.kept.trained_rows(name), starts, dtype=np.int64)

    def kept_share(self, name: str) -> float:
        """Of the domain's training steps, those that are neither left out nor skipped."""
        return (
            float(self.kept.trained_rows(name).sum() / self.whole.domains[name].size())
            if name in self.kept.domains
            else 0.0
        )

    def scores(self, name: str) -> dict[int, float]:
        return {row.episode_index: row.score for row in self.table.by_domain.get(name, ()) if row.score is not None}


def episode_table(episodes: StrPath | None, weights: MixtureWeights | None = None) -> EpisodeTable:
    """What `--episodes` names, or else what the `weights` carry. With no rows, everything is kept."""
    if episodes is not None:
        return EpisodeTable([]) if episodes == "all" else EpisodeTable.read_csv(episodes)
    described = weights.domains.items() if weights else ()
    return EpisodeTable.from_columns({name: about["episodes"] for name, about in described if "episodes" in about})


def select_episodes(dataset: RobotDataset, table: EpisodeTable) -> EpisodeSelection:
    rows: list[EpisodeRow] = []
    episodes = {}
    kept_ranges = {}
    for name, domain in dataset.domains.items():
        matched = table.match(domain, _digests(dataset, name), dataset.domains) if table.rows or table.file else {}
        rows += matched.values()
        if skipping := [row for row in matched.values() if row.keep and row.skipped_steps()]:
            kept_ranges[name] = {row.episode_index: row.kept_ranges() for row in skipping}
            steps = sum(row.skipped_steps() for row in skipping)
            logger.info("%s: skipping %s steps in which nothing happens.", name, f"{steps:,}")
        episodes[name] = {
            split: listed.only({index for index in listed.index if index not in matched or matched[index].keep})
            for split, listed in domain.episodes.items()
        }
    kept = dataset.select(episodes, restate=True)
    selection = EpisodeSelection(dataset, kept.skipping(kept_ranges) if kept_ranges else kept, EpisodeTable(rows))
    for name in dataset.domains:
        if summary := selection.table.summary(name):
            logger.info("%s: leaving out %s.", name, summary)
    if not selection.kept.domains:
        raise LilymixError(
            f"No training episode of {dataset.name} is kept. `lilymix robots audit` shows why, and --episodes all "
            "keeps them."
        )
    return selection


def _digests(dataset: RobotDataset, name: str) -> dict[int, str]:
    return {
        index: action_digest(action)
        for split, listed in dataset.domains[name].episodes.items()
        for index, (action, _) in zip(listed.index, dataset.episodes(name, split), strict=True)
    }
