"""Repeated episodes, the validation split and the sample of `--max_episodes`. All go by whole episodes."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from lilymix.robots.planning.survey import EpisodeSummary
from lilymix.robots.readers.base import draw
from lilymix.robots.sources.source import Source

Splits = dict[str, list[EpisodeSummary]]


def find_repeats(
    source: Source, episodes: Sequence[EpisodeSummary], cameras: Sequence[str]
) -> list[tuple[EpisodeSummary, EpisodeSummary]]:
    """Pairs of a repeat and its original, which is a training episode if any of the copies is.

    A script gives the same numbers in different scenes, so where those agree the pictures must too.
    """
    counts = Counter((episode.group, episode.task, episode.numbers) for episode in episodes)
    suspects = sorted((e for e in episodes if counts[e.group, e.task, e.numbers] > 1), key=lambda e: e.ref.held_out)
    originals: dict[tuple[str, bytes], EpisodeSummary] = {}
    repeats = []
    source.reader.fetch([episode.ref for episode in suspects], cameras)
    for summary, episode in zip(suspects, source.read([e.ref for e in suspects], cameras), strict=True):
        content = hashlib.blake2b(summary.numbers + summary.task.encode())
        for camera in cameras:
            for image in episode.cameras[camera].images(episode.kept[[0, len(episode) // 2, -1]]):
                content.update(image.tobytes())
        original = originals.setdefault((summary.group, content.digest()), summary)
        if original is not summary:
            repeats.append((summary, original))
    return repeats


def choose_held_out(episodes: Sequence[EpisodeSummary], use_own_split: bool, fraction: float, seed: int) -> set[int]:
    """Positions. Training always keeps an episode, and one is held out if there are two and `fraction` is not zero."""
    held_out = {position for position, episode in enumerate(episodes) if use_own_split and episode.ref.held_out}
    if len(held_out) in (0, len(episodes)):
        count = min(max(1, round(fraction * len(episodes))), len(episodes) - 1) if fraction else 0
        held_out = draw([episode.ref for episode in episodes], count, "validation", seed)
    return held_out


def split_episodes(episodes: Sequence[EpisodeSummary], held_out: set[int]) -> Splits:
    return {
        "train": [episode for position, episode in enumerate(episodes) if position not in held_out],
        "validation": [episode for position, episode in enumerate(episodes) if position in held_out],
    }


def sample_episodes(splits: Splits, count: int, seed: int) -> Splits:
    """`count` episodes in all, from both splits in proportion."""
    train, validation = len(splits["train"]), len(splits["validation"])
    if train + validation <= count:
        return splits
    held_out = min(max(1, round(count * validation / (train + validation))), validation, count - 1)
    sample = {}
    for split, size in (("train", count - held_out), ("validation", held_out)):
        drawn = draw([episode.ref for episode in splits[split]], size, "sample", seed)
        sample[split] = [splits[split][position] for position in sorted(drawn)]
    return sample
