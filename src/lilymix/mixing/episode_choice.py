"""Which examples of somebody's dataset belong to the episodes that mixture weights were learned on and keep."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from lilymix.errors import LilymixError
from lilymix.hub.loaded import Rows, sequences
from lilymix.mixing.weights import MixtureWeights
from lilymix.robots.action_kinds import copied_state
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import SPLITS
from lilymix.robots.episode_row import SKIPS, EpisodeRow
from lilymix.robots.episode_table import EpisodeTable, Present, action_digest


@dataclass(frozen=True)
class KnownEpisode:
    """An episode that the weights were learned on. `number` is its source's, and `index` its built dataset's."""

    domain: str
    number: int | None
    index: int | None
    digest: str | None
    steps: int | None
    keep: bool
    held_out: bool
    skips: dict[str, Any]
    """Those of its cells in episodes.csv that mark steps to skip."""

    def trained_rows(self, rows: np.ndarray) -> np.ndarray:
        """Of its `rows` in somebody's dataset. The marks hold only while it has the steps that were audited."""
        if not self.skips or len(rows) != self.steps:
            return rows
        marked = EpisodeRow(self.domain, self.index or 0, self.number, self.keep, steps=self.steps, **self.skips)
        return np.concatenate([rows[start:stop] for start, stop in marked.kept_ranges()])


@dataclass(frozen=True)
class FoundEpisode:
    """An episode of the given dataset. `digest` is None where its actions cannot be read."""

    number: int
    index: int | None
    digest: str | None
    rows: np.ndarray


def describe_contents(dataset: RobotDataset, name: str) -> dict[str, Any]:
    """What `MixtureSampler` needs to recognise the domain's episodes in another dataset, and to warn of its actions."""
    domain = dataset.domains[name]
    episodes = [episode for split in SPLITS for episode in dataset.episodes(name, split)]
    listed = [domain.episodes[split] for split in SPLITS]
    contents = {
        "episode_index": [index for part in listed for index in part.index],
        "source_episode": [number for part in listed for number in part.source],
        "steps": [len(action) for action, _ in episodes],
        "digest": [action_digest(action) for action, _ in episodes],
        "held_out": [split != "train" for split in SPLITS for _ in domain.episodes[split].index],
    }
    finite = [episode for episode in episodes if all(np.isfinite(values).all() for values in episode)]
    return {
        "source": domain.source,
        "contents": contents,
        "actions_copy_state": copied_state(finite, domain.repeats_state) == "state",
    }


def known_episodes(mixture: MixtureWeights, name: str, table: EpisodeTable | None) -> list[KnownEpisode]:
    """Those of every domain that was cut from the same source as `name`. A `table` replaces the weights' selection."""
    source = mixture.domains.get(name, {}).get("source", name)
    siblings = [other for other, about in mixture.domains.items() if about.get("source", other) == source] or [name]
    known = []
    for domain in siblings:
        about = mixture.domains.get(domain, {})
        contents = _records(about.get("contents", {}))
        if table is None:
            selected = _records(about.get("episodes", {}))
        else:
            present = [
                Present(row["episode_index"], row.get("source_episode"), None, row["digest"]) for row in contents
            ]
            rows = table.rows_of(domain, present, mixture.domains) if present else table.by_domain.get(domain, [])
            selected = [{key: getattr(row, key) for key in (*Present._fields, "keep", *SKIPS)} for row in rows]
        by_index = {row["episode_index"]: row for row in contents}
        held_out = {row["digest"] for row in contents if row["held_out"]}
        for row in selected or contents:
            learned_on = by_index.get(row.get("episode_index"), {})
            if row.get("digest") not in (None, learned_on.get("digest")):  # a table of another build
                learned_on = {"held_out": row["digest"] in held_out}
            facts = learned_on | {key: value for key, value in row.items() if value is not None}
            known.append(
                KnownEpisode(
                    domain=domain,
                    number=facts.get("source_episode"),
                    index=facts.get("episode_index"),
                    digest=facts.get("digest"),
                    steps=facts.get("steps"),
                    keep=facts.get("keep", True),
                    held_out=facts.get("held_out", False),
                    skips={key: facts[key] for key in SKIPS if facts.get(key)},
                )
            )
    return known


def found_episodes(dataset: Any, numbers: ArrayLike | None, name: str) -> list[FoundEpisode] | None:
    """None if the examples do not say which episode they are of."""
    if numbers is not None:
        if np.size(numbers) != len(dataset):
            raise LilymixError(f"episodes[{name!r}] has {np.size(numbers)} numbers for {len(dataset)} examples.")
        given = np.ravel(numbers)
        return [FoundEpisode(int(given[rows[0]]), None, None, rows) for rows in _group(given, None, name)]
    table = getattr(dataset, "hf_dataset", dataset)
    if not isinstance(table, datasets.Dataset) or "episode_index" not in table.column_names:
        return None
    rows = Rows(table.with_format(None), (), name)
    indices = rows.numbers("episode_index")
    is_built = "source_episode" in rows.columns
    sources = rows.numbers("source_episode") if is_built else indices
    steps = rows.numbers("frame_index") if "frame_index" in rows.columns else None
    found = []
    for episode in _group(indices, steps, name):
        digest = _digest(rows.take(episode, ["action"])["action"]) if "action" in rows.columns else None
        index = int(indices[episode[0]]) if is_built else None
        found.append(FoundEpisode(int(sources[episode[0]]), index, digest, episode))
    return found


def identify(found: Sequence[FoundEpisode], known: Sequence[KnownEpisode], name: str) -> list[KnownEpisode | None]:
    """Which known episode each found one is: by its actions, or by its number if no actions are as they were learned.

    Copies have the same actions. A renumbering keeps their order, which tells them apart while all are there.
    """
    digests = {episode.digest for episode in known} - {None}
    if not any(episode.digest in digests for episode in found):
        return _by_number(found, known, name)
    left: dict[str | None, list[KnownEpisode]] = {}
    for episode in sorted(known, key=lambda episode: episode.number or 0):
        left.setdefault(episode.digest, []).append(episode)
    counts = Counter(episode.digest for episode in found)
    all_there = {digest for digest, copies in left.items() if len(copies) == counts[digest]}
    matches: list[KnownEpisode | None] = [None] * len(found)
    for place in sorted(range(len(found)), key=lambda place: found[place].number):
        each = found[place]
        if copies := left.get(each.digest):
            numbered = [copy for copy in copies if copy.number == each.number and each.digest not in all_there]
            match = (numbered or copies)[0]
            copies.remove(match)
            matches[place] = match
    # A filter or a subset may have shortened an episode. Its number counts where all the others' are unchanged.
    pairs = [(each, match) for each, match in zip(found, matches, strict=True) if match]
    if all(each.number == match.number for each, match in pairs):
        rest = {episode.number: episode for copies in left.values() for episode in copies}
        matches = [match or rest.get(each.number) for each, match in zip(found, matches, strict=True)]
    return matches


def _by_number(found: Sequence[FoundEpisode], known: Sequence[KnownEpisode], name: str) -> list[KnownEpisode | None]:
    is_built = found[0].index is not None
    candidates = [episode for episode in known if episode.domain == name or not is_built]
    by_index = is_built and max(Counter(episode.number for episode in candidates).values(), default=0) > 1
    by_key = {episode.index if by_index else episode.number: episode for episode in candidates}
    matches = [by_key.get(each.index if by_index else each.number) for each in found]
    if not is_built and found[0].digest and any(episode.steps for episode in known):
        lengths = np.array(
            [(len(e.rows), m.steps) for e, m in zip(found, matches, strict=True) if m and m.steps], float
        )
        if len(lengths) < len(by_key) or not _in_proportion(*lengths.T):
            raise LilymixError(
                f"The episodes of {name} have other actions than the weights were learned on, and other numbers or "
                "lengths too, so they cannot be recognised. Give the built domain, as "
                f"`load_dataset(DATASET, {name!r}, split='train')` returns it."
            )
    return matches


def _in_proportion(lengths: np.ndarray, learned: np.ndarray) -> bool:
    """Whether they are the same but for a resampling in the build."""
    rate = np.median(lengths / learned)
    return bool((np.abs(lengths - rate * learned) <= 2 * max(rate, 1) + 0.01 * lengths).all())


def _records(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _group(numbers: np.ndarray, steps: np.ndarray | None, name: str) -> list[np.ndarray]:
    return sequences(numbers, np.arange(len(numbers)) if steps is None else steps, name)


def _digest(actions: pa.ChunkedArray) -> str:
    while pa.types.is_nested(actions.type):
        actions = pc.list_flatten(actions)
    return action_digest(actions.to_numpy().astype(np.float32))
