"""Training examples with their answers worked out, and the order in which they are drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lilymix.errors import LilymixError
from lilymix.fingerprints import stable_seed
from lilymix.vln.agents.ranking import candidate_walks
from lilymix.vln.matterport.annotations import Episode, Query
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.predictions import Candidates
from lilymix.vln.metrics import SUCCESS_DISTANCE


@dataclass(frozen=True)
class Lesson:
    query: Query
    path: tuple[int, ...]
    goals: frozenset[int]  # the viewpoints at which stopping succeeds
    object_id: str | None = None
    candidates: tuple[tuple[int, ...], ...] = ()


def make_lessons(
    episodes: Sequence[Episode],
    graphs: Graphs,
    boxes: BoundingBoxes | None,
    candidates: Mapping[str, Candidates] | None,
    max_nodes: int,
    source: str,
) -> list[Lesson]:
    """Check one file's episodes against the graphs. With candidates, episodes that have none are left out."""

    @lru_cache(maxsize=4096)
    def goals(scan: str, end: int, object_id: str | None) -> frozenset[int]:
        graph = graphs[scan]
        if object_id is None or boxes is None:
            return frozenset(np.flatnonzero(graph.distances[end] < SUCCESS_DISTANCE).tolist())
        return frozenset(node for name, node in graph.index.items() if object_id in boxes.visible(scan, name))

    lessons = []
    for episode in episodes:
        where = f"{source}, instruction {episode.instr_id}"
        if not episode.has_goal:
            raise LilymixError(f"{where} has no goal, as in a test split, so it cannot be learned or scored.")
        graph = graphs[episode.scan]
        paths = [graph.walk(episode.path, where)]
        if candidates is not None:
            if episode.instr_id not in candidates:
                continue
            paths += candidate_walks(graph, episode.query, candidates[episode.instr_id], f"The candidates for {source}")
        if (longest := max(map(len, paths))) > max_nodes:
            raise LilymixError(f"{where}: a path has {longest} viewpoints; the limit is {max_nodes}.")
        true_path, *others = map(tuple, paths)
        ends = goals(episode.scan, true_path[-1], episode.object_id)
        lessons.append(Lesson(episode.query, true_path, ends, episode.object_id, tuple(others)))
    if not lessons:
        raise LilymixError(f"No instruction of {source} has candidates. Give the candidate file that was made for it.")
    return lessons


class Draws:
    """A whole run's `(lesson, seed)` draws, reshuffled each epoch.

    Draw i is a pure function of i, so a resumed run, any number of ranks and any number of workers see the same data.
    """

    def __init__(self, lessons: Sequence[Lesson], count: int, seed: int) -> None:
        self.lessons, self.count, self.seed = lessons, count, seed
        self._epoch, self._order = -1, np.arange(0)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Lesson, int]:
        if index >= self.count:
            raise IndexError(index)
        epoch, place = divmod(index, len(self.lessons))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(len(self.lessons))
        return self.lessons[self._order[place]], stable_seed(self.seed, index)
