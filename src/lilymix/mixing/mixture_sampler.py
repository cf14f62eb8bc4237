"""Mixture weights in a training loop of one's own."""

import logging
import math
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np
import torch
from accelerate.state import AcceleratorState
from numpy.typing import ArrayLike

from lilymix.errors import LilymixError, format_list
from lilymix.mixing.episode_choice import found_episodes, identify, known_episodes
from lilymix.mixing.sampler import DomainSampler
from lilymix.mixing.weights import MixtureWeights
from lilymix.robots.episode_table import EpisodeTable
from lilymix.textfiles import StrPath, check_names

logger = logging.getLogger(__name__)

# The shares are exact within each run of this many draws.
_BLOCK = 256


class MixtureSampler(torch.utils.data.Sampler[int]):
    """Indices into the concatenation of `datasets`, drawn by the weights and from the episodes that they keep.

    ```python
    from datasets import load_dataset
    from torch.utils.data import ConcatDataset, DataLoader
    from lilymix import MixtureSampler, RobotDataset

    parts = {name: load_dataset("robots", name, split="train") for name in RobotDataset("robots").domains}
    sampler = MixtureSampler("mix", parts)
    loader = DataLoader(ConcatDataset(parts.values()), batch_size=64, sampler=sampler)
    ```

    An episode is recognised by its actions, so a source may have been renumbered since the weights were learned.
    Validation episodes are never drawn, nor those of another domain that was cut from the same source, nor the steps
    that the audit marked to be skipped. Within a domain, episodes are drawn by their own weights.

    Each process of `torch.distributed` gets its own draws, and each epoch new ones. To resume, call `set_epoch`. In a
    program that has an `Accelerator`, the epoch is left whole for `accelerator.prepare` to split.

    Args:
        datasets: By domain, in the order of their concatenation.
        episodes: The path of an episodes.csv to follow instead of the weights' selection, or `all` to keep what the
            audit left out too. Or by domain, the source's episode number of each example, for a dataset that is
            neither a `datasets.Dataset` nor a `LeRobotDataset`.
        num_samples: An epoch's draws over all processes. By default, the number of examples that are kept.

    Attributes:
        kept: By domain, the indices into its dataset of the examples that can be drawn.
        actions_copy_state: The domains whose recorded action only repeats the state. Train each step of these on the
            next step's action.
    """

    def __init__(
        self,
        weights: StrPath | MixtureWeights,
        datasets: Mapping[str, Any],
        *,
        episodes: Mapping[str, ArrayLike] | StrPath | None = None,
        num_samples: int | None = None,
        seed: int = 0,
    ) -> None:
        mixture = weights if isinstance(weights, MixtureWeights) else MixtureWeights.from_pretrained(weights)
        shares = mixture.probabilities(list(datasets))
        numbers = episodes if isinstance(episodes, Mapping) else {}
        check_names(numbers, list(datasets), "domain", "episodes")
        keep_all = episodes == "all"
        table = EpisodeTable.read_csv(episodes) if isinstance(episodes, str | PathLike) and not keep_all else None
        self.kept: dict[str, np.ndarray] = {}
        domains, example_weights = [], []
        for index, (name, dataset) in enumerate(datasets.items()):
            within = np.zeros(len(dataset))
            if shares[index]:
                within = _example_weights(mixture, name, datasets, numbers.get(name), table, keep_all)
                if not within.any():
                    raise LilymixError(f"{name} has weight, but no example in a training episode that is kept.")
            self.kept[name] = np.flatnonzero(within)
            domains.append(np.where(within > 0, index, len(shares)))  # the rest form a domain that is never drawn
            example_weights.append(np.where(within > 0, within, 1))
        self.actions_copy_state = [
            name
            for name, kept in self.kept.items()
            if len(kept) and mixture.domains.get(name, {}).get("actions_copy_state")
        ]
        if self.actions_copy_state:
            logger.warning(
                "The actions of %s only copy the state, and a policy that learns them stands still. Train each step "
                "on the next step's action, as `lilymix policy train` does.",
                format_list(self.actions_copy_state),
            )
        self.draws = DomainSampler(
            np.concatenate(domains), np.append(shares, 0), _BLOCK, seed, np.concatenate(example_weights)
        )
        self.num_samples = num_samples or sum(map(len, self.kept.values()))
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        # `accelerator.prepare` keeps one batch in `count` of whatever sampler it is given.
        has_accelerator = bool(AcceleratorState._shared_state)
        return self.num_samples if has_accelerator else math.ceil(self.num_samples / _rank_and_count()[1])

    def __iter__(self) -> Iterator[int]:
        rank, count = _rank_and_count()
        length = len(self)
        blocks = math.ceil(length / _BLOCK)
        first = self.epoch * blocks
        self.epoch += 1
        for block in range(blocks):
            yield from self.draws.batch((first + block) * count + rank)[: length - block * _BLOCK].tolist()


def _rank_and_count() -> tuple[int, int]:
    launched = torch.distributed.is_available() and torch.distributed.is_initialized()
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if launched else (0, 1)


def _example_weights(
    mixture: MixtureWeights,
    name: str,
    datasets: Mapping[str, Any],
    numbers: ArrayLike | None,
    table: EpisodeTable | None,
    keep_all: bool,
) -> np.ndarray:
    """(N,) how likely each of a domain's examples is, and 0 for those that are never drawn."""
    dataset = datasets[name]
    if isinstance(dataset, Mapping):
        raise LilymixError(f"{name} is given as all its splits. Load it with split='train'.")
    known = known_episodes(mixture, name, table)
    found = found_episodes(dataset, numbers, name) if len(dataset) else None
    source = mixture.domains.get(name, {}).get("source", name)
    is_cut = any(other != name and about.get("source") == source for other, about in mixture.domains.items())
    is_shared = any(dataset is datasets[other] for other in datasets if other != name)
    # A source holds other domains' episodes too, and its built domains do not.
    is_source = (is_cut or is_shared) and not (found and found[0].index is not None)
    if not (known and found):
        if is_source and (found or is_shared):
            raise LilymixError(
                f"{name} is only a part of its source, and it cannot be told which of these examples are in it. Give "
                f"the built domain, as `load_dataset(DATASET, {name!r}, split='train')` returns it."
            )
        kept_steps = [e.steps or 0 for e in known if e.domain == name and e.keep and not e.held_out]
        leaves_out = len(kept_steps) < sum(episode.domain == name for episode in known)
        if leaves_out and not keep_all and len(dataset) != sum(kept_steps):
            raise LilymixError(
                f"The weights leave out episodes of {name}, and its examples do not say which episode they are of. "
                f"Pass episodes={{{name!r}: one number for each example}}, or episodes='all'."
            )
        return np.ones(len(dataset))
    matches = identify(found, known, name)
    if unknown := sum(match is None for match in matches):
        fate = "are left out, as they may be of another domain" if is_source else "are drawn unaudited"
        logger.warning("%s episodes of %s are new to the weights, and %s.", f"{unknown:,}", name, fate)
    weights = np.zeros(len(dataset))
    by_digest = mixture.episode_weights(name)
    for episode, match in zip(found, matches, strict=True):
        if match is None:
            weights[episode.rows] = not is_source
        elif match.domain == name and not match.held_out and (match.keep or keep_all):
            weights[episode.rows if keep_all else match.trained_rows(episode.rows)] = by_digest.get(
                match.digest or "", 1
            )
    return weights
