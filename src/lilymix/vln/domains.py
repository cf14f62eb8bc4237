"""The tour datasets of a pre-training run, each a domain with its training and held-out videos."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError
from lilymix.fingerprints import stable_seed
from lilymix.textfiles import StrPath
from lilymix.tours.dataset import TourDataset

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.15
MAX_HELD_OUT = 200
SAME_FEATURES = 0.05  # of their length: room for another device's rounding


@dataclass(frozen=True)
class TourDomain:
    """Only videos that hold a path are listed, so both lists can be empty."""

    name: str
    source: StrPath
    dataset: TourDataset
    train: tuple[str, ...]
    held_out: tuple[str, ...]
    note: str | None


def open_domains(sources: StrPath | Sequence[StrPath]) -> list[TourDomain]:
    """Open `[NAME=]SOURCE` folders or Hub ids, in the order of their names, and check that they can be mixed."""
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    domains = sorted(map(_open_domain, given), key=lambda domain: domain.name)
    if not domains:
        raise LilymixError("Give at least one dataset that `lilymix tours build` wrote.")
    for previous, domain in pairwise(domains):
        _check_compatible(previous, domain)
    domains = [_without_held_out(domain, domains) for domain in domains]
    if not any(domain.train for domain in domains):
        raise LilymixError(
            f"No video in {', '.join(str(domain.source) for domain in domains)} holds a path, which takes two rooms "
            "in one uncut stretch. Build the dataset from longer tours."
        )
    for domain in domains:
        if domain.note:
            logger.warning("%s", domain.note)
    return domains


def _without_held_out(domain: TourDomain, domains: Sequence[TourDomain]) -> TourDomain:
    """A video that another dataset holds out must not be learned from through this one."""
    others = [(other.dataset, video) for other in domains if other is not domain for video in other.held_out]
    train = tuple(video for video in domain.train if not any(_is_same(domain.dataset, video, *o) for o in others))
    if len(train) == len(domain.train):
        return domain
    note = f"Videos of {domain.name} that another dataset holds out are left out: {len(domain.train) - len(train)}."
    return replace(domain, train=train, note=f"{domain.note} {note}" if domain.note and train else note)


def _is_same(dataset: TourDataset, video: str, other_dataset: TourDataset, other_video: str) -> bool:
    """By id and length, which holds across settings, or by features, which holds across names."""
    if video == other_video:
        clocks = [tour.timestamps for tour in (dataset.tour(video), other_dataset.tour(video))]
        return bool(abs(clocks[0][-1] - clocks[1][-1]) <= max(np.diff(clock).max() for clock in clocks))
    if dataset.frame_count(video) != other_dataset.frame_count(other_video):
        return False
    first, second = (
        tour.features.astype(np.float32) for tour in (dataset.tour(video), other_dataset.tour(other_video))
    )
    return bool(np.linalg.norm(first - second) <= SAME_FEATURES * np.linalg.norm(first))


def _open_domain(given: StrPath) -> TourDomain:
    name, source = "", given
    if isinstance(given, str) and "=" in given and not Path(given).exists():
        name, _, source = given.partition("=")
    dataset = TourDataset(source if isinstance(source, str) else Path(source))
    name = name.strip() or dataset.name
    train, held_out, note = dataset.video_ids("train"), dataset.video_ids("test"), None
    if not (train and held_out):
        # A fixed order, so that runs with different seeds are scored on the same videos.
        videos = sorted(train + held_out, key=lambda video: stable_seed("held out", video))
        count = min(max(1, round(HELD_OUT_SHARE * len(videos))), MAX_HELD_OUT) if len(videos) > 1 else 0
        train, held_out = sorted(videos[count:]), sorted(videos[:count])
        if count:
            note = f"{name} has no usable test split, so {count} of its {len(videos)} videos with a path are held out."
        elif videos:
            note = f"{name} has one video with a path. Nothing can be held out, so its scores are on training footage."
        else:
            note = f"{name} has no video with two rooms in one uncut stretch, so it is not used."
    return TourDomain(name, source, dataset, tuple(train), tuple(held_out), note)


def _check_compatible(first: TourDomain, second: TourDomain) -> None:
    if first.name == second.name:
        raise LilymixError(
            f"{first.source} and {second.source} are both called {first.name!r}. Name them, as in NAME={second.source}."
        )
    for what in ("encoder", "feature_size", "rooms", "objects"):
        values = getattr(first.dataset, what), getattr(second.dataset, what)
        if values[0] != values[1]:
            raise LilymixError(
                f"{first.source} and {second.source} cannot be mixed, as they differ in {what}: {values[0]} and "
                f"{values[1]}. Build them with the same encoder and vocabularies."
            )
