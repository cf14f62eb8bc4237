"""The tour datasets of a pre-training run, each a domain with its training and held-out videos."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lilymix.errors import LilymixError, check_all
from lilymix.fingerprints import stable_seed
from lilymix.hub.loaded import Loaded, by_domain, is_loaded
from lilymix.mixing.weights import MixtureWeights
from lilymix.textfiles import StrPath
from lilymix.tours.dataset import TourDataset
from lilymix.tours.video.hashes import group_near_duplicates
from lilymix.vln.features.captions import CaptionEncoder
from lilymix.vln.features.tour_captions import CaptionedTours

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.15
MAX_HELD_OUT = 200


@dataclass(frozen=True)
class TourDomain:
    """Only videos that hold a path are listed, so both lists can be empty."""

    name: str
    source: StrPath
    dataset: TourDataset
    train: tuple[str, ...]
    held_out: tuple[str, ...]
    note: str | None


def open_domains(sources: "StrPath | Sequence[StrPath] | Loaded", caption_model: str | None = None) -> list[TourDomain]:
    """Open tour datasets in the order of their names, and check that they can be mixed.

    They are `[NAME=]SOURCE` folders or Hub ids, or what `load_dataset` returns, alone or in a dict by name.
    With a `caption_model`, their frames' features are those of captions, and they may come from different encoders.
    """
    if is_loaded(sources):
        domains = [_loaded_domain(name, splits) for name, splits in by_domain(sources).items()]
    else:
        given: Any = [sources] if isinstance(sources, str | os.PathLike | TourDataset) else sources
        domains = check_all(_open_domain, given)
    if caption_model:
        encoder = CaptionEncoder(caption_model)
        domains = [replace(domain, dataset=CaptionedTours(domain.dataset, encoder)) for domain in domains]
    domains = sorted(domains, key=lambda domain: domain.name)
    if not domains:
        raise LilymixError("Give at least one dataset that `lilymix tours build` wrote.")
    for previous, domain in pairwise(domains):
        _check_compatible(previous, domain)
    if not any(domain.train for domain in domains):
        if any(domain.dataset.broken_videos for domain in domains):
            raise LilymixError(
                "A filter has broken every path in these tours. Keep neighbouring frames together, as by filtering "
                "whole videos by their video_id."
            )
        raise LilymixError(
            f"No video in {', '.join(str(domain.source) for domain in domains)} holds a path, which takes a walk "
            "in one uncut stretch. Build the dataset from longer tours."
        )
    domains = list(_without_held_out(domains))
    if not any(domain.train for domain in domains):
        raise LilymixError("Every video that one of these datasets trains on is held out by another. Give only one.")
    for domain in domains:
        if domain.note:
            logger.warning("%s", domain.note)
    return domains


def domain_weights(domains: Sequence[TourDomain], weights: MixtureWeights | None = None) -> np.ndarray:
    """(D,) the probability of drawing a path from each domain: by its weight, or else by its training videos."""
    sizes = np.array([len(domain.train) for domain in domains], dtype=float)
    shares = sizes if weights is None else weights.probabilities([domain.name for domain in domains]) * (sizes > 0)
    if not shares.any():
        raise LilymixError("The weights give nothing to any dataset that holds a path. Raise one of them.")
    return shares / shares.sum()


def frame_counts(domains: Sequence[TourDomain], weights: np.ndarray) -> list[int]:
    """The length of each training video that these (D,) weights can draw."""
    return [domain.dataset.frame_count(video) for domain in compress(domains, weights) for video in domain.train]


def describe_domains(domains: Sequence[TourDomain]) -> dict[str, Any]:
    """For a card."""
    return {
        f"dataset {domain.name}": {
            "source": domain.dataset.name,
            "digest": domain.dataset.digest,
            "training videos": len(domain.train),
            "held-out videos": len(domain.held_out),
        }
        for domain in domains
    }


def _without_held_out(domains: Sequence[TourDomain]) -> Iterator[TourDomain]:
    """Footage that is held out must not be learned from under another name, or through another dataset."""
    videos = {(d.name, video): d.dataset.hashes(video) for d in domains for video in d.train + d.held_out}
    footage = dict(zip(videos, group_near_duplicates(list(videos.values())), strict=True))
    held_out = {footage[domain.name, video] for domain in domains for video in domain.held_out}
    for domain in domains:
        train = tuple(video for video in domain.train if footage[domain.name, video] not in held_out)
        if count := len(domain.train) - len(train):
            note = f"Videos of {domain.name} that show held-out footage are left out: {count}."
            domain = replace(domain, train=train, note=f"{domain.note} {note}" if domain.note and train else note)
        yield domain


def _loaded_domain(name: str, splits: Loaded) -> TourDomain:
    dataset = TourDataset(splits)
    if dataset.video_ids("train"):
        return _split(name, name, dataset)
    # Its test videos were given to be scored, and cannot stand in for training ones.
    return TourDomain(name, name, dataset, (), (), f"No training video of {name} holds a path, so it is not used.")


def _open_domain(given: StrPath | TourDataset) -> TourDomain:
    if isinstance(given, TourDataset):
        return _split(given.name, given.name, given)
    if not isinstance(given, str | os.PathLike):
        raise LilymixError(f"A list cannot hold a {type(given).__name__}. Give loaded datasets in a dict by name.")
    name = ""
    source = given
    if isinstance(given, str) and "=" in given and not Path(given).exists():
        name, _, source = given.partition("=")
    dataset = TourDataset(source if isinstance(source, str) else Path(source))
    return _split(name.strip() or dataset.name, source, dataset)


def _split(name: str, source: StrPath, dataset: TourDataset) -> TourDomain:
    train = dataset.video_ids("train")
    held_out = dataset.video_ids("test")
    note = None
    if not (train and held_out):
        # A fixed order, so that runs with different seeds are scored on the same videos.
        videos = sorted(train + held_out, key=lambda video: stable_seed("held out", video))
        footage = dict(zip(videos, group_near_duplicates([dataset.hashes(video) for video in videos]), strict=True))
        tours = list(dict.fromkeys(footage.values()))
        chosen = tours[: min(max(1, round(HELD_OUT_SHARE * len(tours))), MAX_HELD_OUT, len(tours) - 1)]
        train = sorted(video for video in videos if footage[video] not in chosen)
        held_out = sorted(video for video in videos if footage[video] in chosen)
        if count := len(held_out):
            note = f"{name} has no usable test split, so {count} of its {len(videos)} videos with a path are held out."
        elif videos:
            note = f"{name} has one tour with a path. Nothing can be held out, so its scores are on training footage."
        else:
            note = f"{name} has no video with a walk in one uncut stretch, so it is not used."
    note = " ".join([*dataset.notes, *([note] if note else [])]) or None
    return TourDomain(name, source, dataset, tuple(train), tuple(held_out), note)


def _check_compatible(first: TourDomain, second: TourDomain) -> None:
    if first.name == second.name:
        raise LilymixError(
            f"{first.source} and {second.source} are both called {first.name!r}. Name them, as in NAME={second.source}."
        )
    for what in ("encoder", "feature_size", "rooms", "objects"):
        values = getattr(first.dataset, what), getattr(second.dataset, what)
        if None not in values and values[0] != values[1]:
            raise LilymixError(
                f"{first.source} and {second.source} cannot be mixed, as they differ in {what}: {values[0]} and "
                f"{values[1]}. Build them with the same encoder and vocabularies."
            )
