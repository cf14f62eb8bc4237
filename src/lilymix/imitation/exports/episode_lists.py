"""`mix export --format lerobot` without an output: the episodes that LeRobot should take from each source."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lilymix.errors import LilymixError
from lilymix.imitation.exports.inputs import open_inputs
from lilymix.imitation.named_weights import Weights, resolve_mixture
from lilymix.imitation.selection import EpisodeSelection
from lilymix.imitation.subset import choose_episodes, cut_from
from lilymix.mixing.weights import percent
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import EpisodeList
from lilymix.textfiles import StrPath

logger = logging.getLogger(__name__)


def export_episode_lists(
    weights: Weights, dataset: StrPath | None, episodes: StrPath | None, fraction: float | None, seed: int
) -> dict[str, dict[str, Any]]:
    weights, robots = open_inputs(weights, dataset, needs_dataset=True)
    assert robots
    selection, shares = resolve_mixture(robots, weights, episodes)
    whole = weights is None and fraction is None
    listed = _uncut(robots, _listed_episodes(selection, shares, fraction, seed, whole))
    _warn_of_missed_weights(listed, shares)
    if any(selection.kept.kept_ranges.get(name) for name, chosen in listed.items() if chosen):
        logger.warning(
            "A list of episodes cannot skip the waits that the audit marked. With --output_dir they are cut."
        )
    return lerobot_episodes(selection.kept, listed)


def lerobot_episodes(dataset: RobotDataset, chosen: Mapping[str, EpisodeList]) -> dict[str, dict[str, Any]]:
    """By source, the `episodes` for LeRobot in the source's own numbering, and each domain's share of their steps."""
    total = sum(sum(episodes.steps) for episodes in chosen.values())
    sources: dict[str, dict[str, Any]] = {}
    for name, episodes in chosen.items():
        if not episodes:
            continue
        domain = dataset.domains[name]
        if domain.source_format != "lerobot":
            raise LilymixError(
                f"The domain {name!r} was read from {domain.source_format} files, whose episodes LeRobot does not "
                "number. Add --output_dir to write a LeRobot dataset."
            )
        entry = sources.setdefault(
            domain.source,
            {"repo_id": domain.source_id, "revision": domain.source_revision, "episodes": [], "held_out": []},
        )
        entry["episodes"] = sorted({*entry["episodes"], *episodes.source})
        entry["held_out"] = sorted({*entry["held_out"], *domain.episodes["validation"].source})
        entry.setdefault("shares", {})[name] = sum(episodes.steps) / total
    return sources


def _listed_episodes(
    selection: EpisodeSelection, weights: Mapping[str, float], fraction: float | None, seed: int, whole: bool
) -> dict[str, EpisodeList]:
    dataset = selection.kept
    if whole:
        return {name: domain.episodes["train"] for name, domain in dataset.domains.items()}
    if fraction is None:
        # LeRobot draws steps uniformly, so only the lists' lengths can carry the weights.
        sizes = {name: domain.size() for name, domain in dataset.domains.items()}
        budget = min(sizes[name] / weight for name, weight in weights.items() if weight > 0)
        fraction = min(budget / sum(domain.size() for domain in selection.whole.domains.values()), 1.0)
        logger.info("Listing %.1f%% of the training steps: the most whose shares are the weights.", 100 * fraction)
    return choose_episodes(selection, weights, fraction, seed)


def _uncut(dataset: RobotDataset, chosen: dict[str, EpisodeList]) -> dict[str, EpisodeList]:
    """LeRobot takes an episode whole or not at all, so a part of one becomes whichever is nearer."""
    largest = max(chosen, key=lambda name: sum(chosen[name].steps))
    for name, steps in cut_from(dataset, chosen).items():
        if chosen.get(name):
            is_nearer = 2 * chosen[name].steps[0] >= steps or name == largest
            chosen[name] = replace(chosen[name], steps=(steps,)) if is_nearer else EpisodeList()
    return chosen


def _warn_of_missed_weights(listed: Mapping[str, EpisodeList], weights: Mapping[str, float]) -> None:
    total = sum(sum(episodes.steps) for episodes in listed.values())
    shares = {name: sum(episodes.steps) / total for name, episodes in listed.items()}
    missed = [name for name, share in shares.items() if abs(share - weights[name]) > 0.02 or share == 0 < weights[name]]
    if missed:
        logger.warning(
            "Lists of whole episodes cannot give these weights: %s. With --output_dir, episodes are repeated.",
            ", ".join(f"{name} gets {shares[name]:.1%} for {percent(weights[name])}" for name in missed),
        )
