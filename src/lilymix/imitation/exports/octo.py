"""`mix export --format octo`: the factors by which Octo and OpenVLA multiply each dataset's size."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from lilymix.errors import LilymixError
from lilymix.hub.weights_file import read_shares
from lilymix.imitation.exports.inputs import Mixture
from lilymix.robots.dataset import RobotDataset
from lilymix.textfiles import StrPath, check_names, read_json

logger = logging.getLogger(__name__)


def export_octo(mixture: Mixture, sizes: StrPath | None) -> list[tuple[str, float]]:
    """`sizes` is a JSON file of the steps that Octo counts in each dataset."""
    if mixture.dataset is None:
        _warn_of_cut_sources(str(about.get("source", name)) for name, about in mixture.domains.items())
    if mixture.left_out:
        logger.warning(
            "Octo reads whole datasets, so it will also train on the %d episodes of %s that were left out.",
            sum(map(len, mixture.left_out.values())),
            ", ".join(mixture.left_out),
        )
    if sizes is not None:
        steps = read_shares(read_json(sizes), sizes)
        check_names(steps, mixture.weights, "domain", sizes)
    elif mixture.dataset:
        steps = _source_steps(mixture.dataset)
    else:
        steps = {name: about.get("all_steps", about.get("size", 0)) for name, about in mixture.domains.items()}
    return octo_mixture(mixture.weights, steps)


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


def recorded_steps(dataset: RobotDataset) -> dict[str, float]:
    """Each domain's steps in its source's files, over all splits and before any filter: the size that Octo sees.

    Domains cut from one source divide its steps in proportion to their own.
    """
    steps = {
        name: domain.full_size * (1 + domain.size("validation") / domain.size())
        for name, domain in dataset.domains.items()
    }
    totals: defaultdict[str, float] = defaultdict(float)
    for name, domain in dataset.domains.items():
        totals[domain.source] += steps[name]
    return {name: domain.source_steps * steps[name] / totals[domain.source] for name, domain in dataset.domains.items()}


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
