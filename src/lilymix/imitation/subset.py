"""Keep a fraction of a robot dataset, divided among its domains by the mixture weights."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError
from lilymix.fingerprints import stable_seed
from lilymix.hub.cards import RunRecord
from lilymix.hub.weights_file import normalize_weights
from lilymix.imitation.episode_weights import cover_scores
from lilymix.imitation.named_weights import Weights, resolve_mixture
from lilymix.imitation.selection import EpisodeSelection
from lilymix.imitation.ssp import prune_prototypes
from lilymix.mixing.allocation import allocate, draw_episodes
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import EpisodeList
from lilymix.robots.subsets import write_episodes
from lilymix.sharing import on_main_process
from lilymix.textfiles import StrPath, check_names

logger = logging.getLogger(__name__)

METHODS = ("cover", "random", "score", "ssp")


@dataclass(frozen=True)
class Subset:
    """The written `dataset`, and by domain of the original its weight, training steps and the steps `kept`."""

    dataset: RobotDataset = field(repr=False)
    weights: dict[str, float]
    sizes: dict[str, int]
    kept: dict[str, int]

    @property
    def fraction(self) -> float:
        return sum(self.kept.values()) / sum(self.sizes.values())


def make_subset(
    dataset: StrPath,
    weights: Weights,
    fraction: float,
    output_dir: StrPath,
    seed: int = 0,
    episodes: StrPath | None = None,
    method: str = METHODS[0],
) -> Subset:
    """Write `fraction` of the training steps as a robot dataset that carries `weights`.

    ```python
    from lilymix import make_subset

    print(make_subset("robots", "mix", 0.25, "quarter").kept)
    ```

    Validation is copied as far as it is kept. A domain of weight zero is left out altogether.

    Args:
        episodes: An episodes.csv, or `all`. By default those that the weights carry.
        method: Which of a domain's episodes go first: those that `cover` its states in the fewest steps, `random`
            ones, or those of the best `score`. `ssp` is the Re-Mix paper's baseline, which takes no weights.
    """
    check_names([method], METHODS, "method", "--method")
    if method == "ssp" and weights is not None:
        raise LilymixError("SSP chooses among all episodes alike, and takes no weights. Drop --weights.")
    source = RobotDataset(dataset)
    _spare_built_dataset(Path(output_dir).expanduser(), source)
    selection, probabilities = resolve_mixture(source, weights, episodes)
    chosen = choose_episodes(selection, probabilities, fraction, seed, method)
    sizes = {name: domain.size() for name, domain in source.domains.items()}
    kept = {name: sum(chosen.get(name, EpisodeList()).steps) for name in sizes}
    if method == "ssp":
        probabilities = normalize_weights(kept)
    record = RunRecord(
        data={"subset of": source.name, "its digest": source.digest},
        settings={"fraction": fraction, "seed": seed, "method": method, "weights": probabilities},
        results={f"training steps kept of {name}": f"{kept[name]} of {size}" for name, size in sizes.items()},
    )
    how: dict[str, object] = {"fraction": fraction, "seed": seed, "cut_from": cut_from(source, chosen)}
    how["kept_ranges"] = {name: list(ranges.items()) for name, ranges in selection.kept.kept_ranges.items()}
    how["episode_weights"] = {name: each for name, each in selection.episode_weights.items() if each and kept[name]}
    on_main_process(lambda: write_episodes(selection.kept, chosen, output_dir, probabilities, record, how).name)
    return Subset(RobotDataset(Path(output_dir)), probabilities, sizes, kept)


def choose_episodes(
    selection: EpisodeSelection, weights: Mapping[str, float], fraction: float, seed: int = 0, method: str = METHODS[0]
) -> dict[str, EpisodeList]:
    """Each domain's training episodes in the subset. With one seed, a smaller subset lies within a larger one.

    Episodes are whole, except that a domain whose share is less than one gets that many steps from its start.
    """
    if not 0 < fraction <= 1:
        raise LilymixError(f"The fraction is {fraction:g}. It must be above 0 and at most 1: a quarter is 0.25.")
    dataset = selection.kept
    sizes = {name: domain.size() for name, domain in dataset.domains.items()}
    if sampled := [name for name, domain in dataset.domains.items() if domain.full_size > sizes[name]]:
        logger.warning(
            "%s holds only a sample of %s, and the subset is drawn from that sample. "
            "Build it without --max_episodes to draw from every episode.",
            dataset.name,
            ", ".join(sampled),
        )
    total = sum(domain.size() for domain in selection.whole.domains.values())
    usable = sum(size for name, size in sizes.items() if weights[name] > 0)
    if usable < int(fraction * total):
        logger.warning("The kept episodes of positive weight hold only %.1f%% of the steps.", 100 * usable / total)
    if method == "ssp":
        return prune_prototypes(dataset, fraction * total, seed)
    if method == "score" and not any(map(selection.scores, sizes)):
        raise LilymixError("No episode has a score. Give the episodes.csv of `lilymix robots audit` as --episodes.")
    chosen = {}
    for name, quota in allocate(weights, sizes, fraction * total).items():
        episodes = dataset.domains[name].episodes["train"]
        scores = _scores(selection, name, method, seed) if 0 < quota < sizes[name] else None
        places = draw_episodes(episodes.steps, quota, np.random.default_rng(stable_seed(seed, name)), scores)
        chosen[name] = episodes.only({episodes.index[place] for place in places})
        if len(places) == 1 and quota < chosen[name].steps[0]:
            chosen[name] = replace(chosen[name], steps=(math.ceil(quota),))
    return chosen


def _scores(selection: EpisodeSelection, name: str, method: str, seed: int) -> np.ndarray | None:
    """(E,) higher for the training episodes that go first. Chance decides between equals."""
    if method == "cover":
        return cover_scores(selection, name, stable_seed(seed, name) % 2**32)
    if method == "score":
        scored = selection.scores(name)
        return np.array([scored.get(index, 0.0) for index in selection.kept.domains[name].episodes["train"].index])
    return None


def cut_from(dataset: RobotDataset, chosen: Mapping[str, EpisodeList]) -> dict[str, int]:
    """By domain, the recorded length of an episode of which `chosen` holds only the start."""
    earlier = (dataset.metadata.get("subset") or {}).get("cut_from", {})
    whole = {name: dataset.domains[name].episodes["train"].only(set(part.index)) for name, part in chosen.items()}
    return {name: part.steps[0] for name, part in whole.items() if part != chosen[name]} | earlier


def _spare_built_dataset(output: Path, source: RobotDataset) -> None:
    """A subset may replace an earlier subset, but not the hours of work in a whole dataset."""
    try:
        existing = RobotDataset(output)
    except LilymixError:
        return  # the writer judges whatever else is there
    if output.samefile(source.stored.path):
        raise LilymixError(f"{output} is also an input, and would be replaced. Choose another --output_dir.")
    if "subset_of" not in existing.metadata:
        raise LilymixError(f"{output} holds a robot dataset that is not a subset. Choose another --output_dir.")
