"""The weights that a command was told to use on a robot dataset."""

import logging
from dataclasses import replace
from pathlib import Path

from lilymix.errors import LilymixError
from lilymix.hub.locations import hub_reference
from lilymix.hub.weights_file import normalize_weights
from lilymix.imitation.selection import EpisodeSelection, episode_table, select_episodes
from lilymix.mixing.published import PUBLISHED
from lilymix.mixing.weights import MixtureWeights
from lilymix.robots.dataset import RobotDataset
from lilymix.textfiles import StrPath, check_names

logger = logging.getLogger(__name__)

WEIGHTS_HELP = "`size`, `equal`, a weights file or folder, a Hub id, or a published mixture such as rtx-remix."

Weights = StrPath | MixtureWeights | None


def resolve_mixture(
    dataset: RobotDataset, weights: Weights = None, episodes: StrPath | None = None
) -> tuple[EpisodeSelection, dict[str, float]]:
    """The episodes to use, and a probability for each domain, which is 0 for one that keeps none."""
    mixture = _load(dataset, weights)
    selection = select_episodes(dataset, episode_table(episodes, mixture))
    selection = replace(selection, episode_weights={name: mixture.episode_weights(name) for name in dataset.domains})
    shares = resolve_weights(dataset, mixture)
    if weights == "size" or (weights is None and dataset.weights is None):
        shares = {name: share * selection.kept_share(name) for name, share in shares.items()}
    if emptied := [name for name, share in shares.items() if share and name not in selection.kept.domains]:
        logger.warning("No training episode of %s is kept, so the other domains share its weight.", ", ".join(emptied))
    return selection, normalize_weights({name: share * (name not in emptied) for name, share in shares.items()})


def resolve_weights(dataset: RobotDataset, weights: Weights = None) -> dict[str, float]:
    """A probability for each domain of `dataset`. By default those that a subset carries, or else by size."""
    names = list(dataset.domains)
    shares = _load(dataset, weights).probabilities(names, left_out=dataset.weights or ())
    return dict(zip(names, shares.tolist(), strict=True))


def _load(dataset: RobotDataset, weights: Weights) -> MixtureWeights:
    names = list(dataset.domains)
    if isinstance(weights, MixtureWeights):
        mixture = weights
    elif weights is None and dataset.weights is not None:
        carried = (dataset.metadata.get("subset") or {}).get("episode_weights", {})
        mixture = MixtureWeights(dataset.weights, {name: {"episode_weights": each} for name, each in carried.items()})
    elif weights is None or weights == "size":
        mixture = MixtureWeights({name: domain.full_size for name, domain in dataset.domains.items()})
    elif weights == "equal":
        mixture = MixtureWeights(dict.fromkeys(names, 1.0))
    elif weights in PUBLISHED and not Path(weights).exists():
        mixture = _published(str(weights), names)
    elif hub_reference(weights) or Path(weights).expanduser().exists():
        mixture = MixtureWeights.from_pretrained(weights)
    else:
        raise LilymixError(f"{weights} does not exist. Give a file, a Hub id, or size, equal, {', '.join(PUBLISHED)}.")
    return mixture


def _published(name: str, domains: list[str]) -> MixtureWeights:
    """Few people hold every dataset of a published mixture, so those at hand keep their proportions."""
    shares = PUBLISHED[name].weights
    check_names(domains, shares, "domain", f"The mixture {name}")
    if absent := [domain for domain in shares if domain not in domains]:
        logger.warning("The dataset lacks %s of %s. The others keep their proportions.", ", ".join(absent), name)
    return MixtureWeights({domain: shares[domain] for domain in domains})
