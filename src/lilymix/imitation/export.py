"""A mixture in the form that another trainer takes."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError
from lilymix.hub.output import CARD
from lilymix.hub.weights_file import WEIGHTS_FILE, read_shares
from lilymix.imitation.named_weights import Weights, resolve_mixture
from lilymix.imitation.selection import EpisodeSelection, episode_table
from lilymix.imitation.subset import choose_episodes, cut_from
from lilymix.mixing.weights import MixtureWeights, percent
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import EpisodeList
from lilymix.textfiles import StrPath, check_names, read_json

logger = logging.getLogger(__name__)

FORMATS = ("datasets", "octo", "lerobot")


def export_mixture(
    weights: Weights,
    format: str,
    dataset: StrPath | None = None,
    fraction: float | None = None,
    sizes: StrPath | None = None,
    seed: int = 0,
    episodes: StrPath | None = None,
) -> Any:
    """The mixture as JSON-like values for one of `FORMATS`. Domains of weight zero are left out.

    ```python
    from lilymix import export_mixture

    print(export_mixture("mix", "octo"))
    ```

    Args:
        weights: The weights, or the folder of a subset, which is then also the `dataset`.
        dataset: The robot dataset that the weights are for. `lerobot` needs it for its episodes.
        fraction: For `lerobot`, list the episodes that `mix subset` keeps at this fraction and `seed`.
        episodes: An episodes.csv, or `all`. By default those that the weights carry.
        sizes: For `octo`, a JSON file of the steps that Octo counts in each dataset, if not those that lilymix read.
    """
    check_names([format], FORMATS, "format", "mix export")
    if fraction is not None and format != "lerobot":
        raise LilymixError("--fraction chooses episodes, which only --format lerobot lists. See `lilymix mix subset`.")
    if sizes is not None and format != "octo":
        raise LilymixError("--sizes is only for --format octo, the one format that multiplies weights by sizes.")
    weights, robots = open_inputs(weights, dataset, needs_dataset=format == "lerobot")
    if robots:
        selection, probabilities = resolve_mixture(robots, weights, episodes)
        table = selection.table
        if format == "lerobot":
            whole = weights is None and fraction is None
            listed = _uncut(robots, _listed_episodes(selection, probabilities, fraction, seed, whole))
            _warn_of_missed_weights(listed, probabilities)
            return lerobot_episodes(selection.kept, listed)
        steps = _source_steps(robots) if format == "octo" and sizes is None else {}
    else:
        mixture = weights if isinstance(weights, MixtureWeights) else MixtureWeights.from_pretrained(str(weights))
        probabilities, table = mixture.weights, episode_table(episodes, mixture)
        steps = {name: about.get("all_steps", about.get("size", 0)) for name, about in mixture.domains.items()}
        if format == "octo":
            _warn_of_cut_sources(str(about.get("source", name)) for name, about in mixture.domains.items())
    left_out = {
        name: indices
        for name, rows in table.by_domain.items()
        if probabilities.get(name) and (indices := [row.episode_index for row in rows if not row.keep])
    }
    if format == "datasets":
        return interleave_probabilities(probabilities) | ({"left_out_episodes": left_out} if left_out else {})
    if left_out:
        logger.warning(
            "Octo reads whole datasets, so it will also train on the %d episodes of %s that were left out.",
            sum(map(len, left_out.values())),
            ", ".join(left_out),
        )
    if sizes is not None:
        given = read_shares(read_json(sizes), sizes)
        check_names(given, probabilities, "domain", sizes)
        return octo_mixture(probabilities, given)
    return octo_mixture(probabilities, steps)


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


def interleave_probabilities(weights: Mapping[str, float]) -> dict[str, list[Any]]:
    """Config names and the `probabilities` of `interleave_datasets`, which can wait for ever on a 0."""
    names = [name for name, weight in weights.items() if weight > 0]
    return {"names": names, "probabilities": [weights[name] for name in names]}


def octo_mixture(weights: Mapping[str, float], sizes: Mapping[str, float]) -> list[tuple[str, float]]:
    """(name, factor) pairs that give `weights` once Octo or OpenVLA has multiplied each factor by its dataset's size.

    The largest factor is exactly 1: OpenVLA measures an epoch on the datasets whose factor is 1, and fails without one.
    """
    names = [name for name, weight in weights.items() if weight > 0]
    if unknown := [name for name in names if not (isinstance(sizes.get(name), int | float) and sizes[name] > 0)]:
        raise LilymixError(
            f"Octo multiplies each weight by its dataset's steps, which are not known for {', '.join(unknown)}. "
            "Give --dataset, or --sizes with a JSON file of steps by name."
        )
    factors = {name: weights[name] / sizes[name] for name in names}
    largest = max(factors.values())
    return [(name, factor / largest) for name, factor in factors.items()]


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


def recorded_steps(dataset: RobotDataset) -> dict[str, float]:
    """Each domain's steps in its source's files, over all splits and before any filter: the size that Octo sees.

    Domains cut from one source divide its steps in proportion to their own.
    """
    own = {
        name: domain.full_size * (1 + domain.size("validation") / domain.size())
        for name, domain in dataset.domains.items()
    }
    totals: defaultdict[str, float] = defaultdict(float)
    for name, domain in dataset.domains.items():
        totals[domain.source] += own[name]
    return {name: domain.source_steps * own[name] / totals[domain.source] for name, domain in dataset.domains.items()}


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


def _source_steps(dataset: RobotDataset) -> dict[str, float]:
    if "subset_of" in dataset.metadata:
        raise LilymixError(
            f"Octo reads whole datasets, and {dataset.name} is a subset of {dataset.metadata['subset_of']}. "
            "Export the weights file, or give the whole dataset as --dataset."
        )
    _warn_of_cut_sources(domain.source for domain in dataset.domains.values())
    return recorded_steps(dataset)


def _warn_of_cut_sources(sources: Iterable[str]) -> None:
    if cut := [source for source, count in Counter(sources).items() if count > 1]:
        logger.warning("Octo cannot split %s into domains: store each domain as a dataset of its own.", ", ".join(cut))


def _is_dataset(path: Path) -> bool:
    return (path / CARD).is_file() and not (path / WEIGHTS_FILE).exists()
