"""R2R or REVERIE instructions as fine-tuning examples, and the order in which they are drawn."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from lilymix.errors import LilymixError
from lilymix.fingerprints import stable_seed
from lilymix.models.lily import LilyConfig
from lilymix.vln.agents.ranking import candidate_paths, check_lengths
from lilymix.vln.environment import Environment
from lilymix.vln.evaluation.walk_metrics import goal_viewpoints
from lilymix.vln.matterport.annotations import Query, VLNEpisode
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.predictions import Candidates, read_candidates
from lilymix.vln.task_data import TaskData

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NavigationExample:
    query: Query
    path: tuple[int, ...]
    goals: frozenset[int]  # the viewpoints at which stopping succeeds
    object_id: str | None = None
    candidates: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True, eq=False)
class NavigationDataset:
    """The instructions of one split with their buildings, for `NavigationTrainer`.

    ```python
    from lilymix import NavigationDataset, TaskData

    dataset = NavigationDataset.from_task(TaskData("r2r", "annotations", "connectivity", "views.hdf5"), "train")
    ```
    """

    env: Environment
    boxes: BoundingBoxes | None
    episodes: Sequence[VLNEpisode]
    examples: Sequence[NavigationExample]  # with candidates, only of the episodes that have some
    candidates: Mapping[str, Candidates]
    augmented: int = 0  # how many of the examples, counted from the last, come from augmented files

    @classmethod
    def from_task(cls, data: TaskData, split: str = "train", candidates: str | None = None) -> Self:
        """For the navigation head, or with the split's file of `candidates` for the ranking head."""
        episodes, env = data.load_split(split), data.open_environment(candidates is None)
        return cls.from_episodes(episodes, env, data.open_boxes(), candidates, f"{data.annotations} ({split})")

    @classmethod
    def from_episodes(
        cls,
        episodes: Sequence[VLNEpisode],
        env: Environment,
        boxes: BoundingBoxes | None,
        file: str | None,
        source: str,
    ) -> Self:
        """Check the episodes of `source` against their buildings and their `file` of candidates."""
        scans = {episode.scan for episode in episodes}
        env.check_covers(scans)
        if boxes is not None:
            boxes.check((scan, name) for scan in scans for name in env.graphs[scan].viewpoints)
        candidates = read_candidates(file) if file else {}

        @cache
        def goals(scan: str, end: int, object_id: str | None) -> frozenset[int]:
            return frozenset(goal_viewpoints(env.graphs[scan], end, object_id, boxes))

        examples = []
        for episode in episodes:
            where = f"{source}, instruction {episode.instr_id}"
            if not episode.has_goal:
                raise LilymixError(f"{where} has no goal, as in a test split, so it cannot be learned or scored.")
            graph = env.graphs[episode.scan]
            paths = [graph.path_indices(episode.path, where)]
            if file:
                if episode.instr_id not in candidates:
                    continue
                paths += candidate_paths(graph, episode.query, candidates[episode.instr_id], file)
            check_lengths(paths, LilyConfig.max_nodes, where)
            true_path, *others = map(tuple, paths)
            ends = goals(episode.scan, true_path[-1], episode.object_id)
            examples.append(NavigationExample(episode.query, true_path, ends, episode.object_id, tuple(others)))
        if not examples:
            raise LilymixError(
                f"No instruction of {source} has candidates in {file}. Give the file that was made for it."
            )
        if count := len(episodes) - len(examples):
            logger.warning("%s: %d instructions have no candidates and are left out.", source, count)
        return cls(env, boxes, episodes, examples, candidates)

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> NavigationExample:
        return self.examples[index]


def without_held_out(
    episodes: list[VLNEpisode], held_out: list[VLNEpisode], unseen: set[str], source: str, split: str
) -> list[VLNEpisode]:
    """Without the scored instructions, and without any other in the `unseen` buildings."""
    scored = {(episode.scan, episode.path, episode.instruction) for episode in held_out}
    kept = [e for e in episodes if e.scan not in unseen and (e.scan, e.path, e.instruction) not in scored]
    if not kept:
        raise LilymixError(
            f"Every instruction of {source} is in {split}, which is scored, or in its unseen buildings. To train on "
            "it, add `--eval_strategy no`."
        )
    if len(kept) < len(episodes):
        count = len(episodes) - len(kept)
        logger.warning("%s: %d instructions are in %s or its unseen buildings, and are left out.", source, count, split)
    return kept


class ShuffledEpochs:
    """A whole run's `(example, seed)` items, reshuffled each epoch.

    Item i is a pure function of i, so a resumed run, any number of ranks and any number of workers see the same data.
    The last `augmented` examples have epochs of their own, and fill at most `max_share` of the items.
    """

    def __init__(
        self, examples: Sequence[NavigationExample], count: int, seed: int, augmented: int = 0, max_share: float = 1.0
    ) -> None:
        self.examples, self.count, self.seed = examples, count, seed
        self._share = min(augmented / len(examples), max_share)
        first = len(examples) - augmented
        self._original = _Epochs(examples[:first], seed)
        self._augmented = _Epochs(examples[first:], stable_seed("augmented", seed))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[NavigationExample, int]:
        if index >= self.count:
            raise IndexError(index)
        drawn = int(index * self._share)
        is_augmented = int((index + 1) * self._share) > drawn
        return self._augmented[drawn] if is_augmented else self._original[index - drawn], stable_seed(self.seed, index)


class _Epochs:
    """The examples without end, in a new order each time."""

    def __init__(self, examples: Sequence[NavigationExample], seed: int) -> None:
        self.examples, self.seed = examples, seed
        self._epoch, self._order = -1, np.arange(0)

    def __getitem__(self, index: int) -> NavigationExample:
        epoch, position = divmod(index, len(self.examples))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(len(self.examples))
        return self.examples[self._order[position]]
