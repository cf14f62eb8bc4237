"""Batches of steps from a robot dataset, with their history, goal frame and action chunk."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch

from lilymix.errors import LilymixError
from lilymix.models.policy.cameras import AUGMENTATION_NUMBERS
from lilymix.policy_data.frames import FrameReader
from lilymix.robots.action_kinds import copied_state, next_actions
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.planning.duplicates import numbers_digest

logger = logging.getLogger(__name__)


class PaddedRows:
    """Rows of several widths, held at their own and padded with zeros only as they are read."""

    def __init__(self, parts: Sequence[np.ndarray]) -> None:
        widths = np.array([part.shape[1] for part in parts])
        self.width = int(widths.max())
        self._arrays = {
            width: np.concatenate([part for part in parts if part.shape[1] == width]) for width in set(widths)
        }
        lengths = np.array([len(part) for part in parts])
        self._widths, self._ends = widths, np.cumsum(lengths)
        self._shifts = np.zeros(len(parts), np.int64)  # from a row's number to its place among those of its width
        for width in self._arrays:
            self._shifts[widths == width] = np.cumsum(lengths[widths == width]) - self._ends[widths == width]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.take(rows, self.width)

    def take(self, rows: np.ndarray, width: int) -> np.ndarray:
        """(*rows.shape, width), where no row is wider."""
        if len(self._arrays) == 1 and width == self.width:
            return self._arrays[width][rows]
        parts = np.searchsorted(self._ends, rows, side="right")
        values = np.zeros((*rows.shape, width), np.float32)
        for stored in np.unique(self._widths[parts]):
            places = self._widths[parts] == stored
            values[places, :stored] = self._arrays[stored][rows[places] + self._shifts[parts[places]]]
        return values


class RobotSteps(torch.utils.data.Dataset):
    """The steps of a robot dataset in raw units, read a whole batch at a time (collate with `keep_batch`).

    Actions and states are held in memory, and a batch's are padded to the widest domain. Frames stay on disk. The
    steps that the dataset skips are left out, so a history or a chunk runs on across a pause. A batch has:

    - `domain_ids` (B,), indices into `names`;
    - `actions` (B, horizon, A), in which an episode's last action repeats past its end;
    - `action_is_real` (B, horizon), False for those repeats, if the horizon is above 1;
    - `state` (B, history, S), in which an episode's first step repeats before its start;
    - `pixel_values` (B, history + goal, 3, size, size) uint8, and with `augment`, `augmentation` (B, 5).

    Args:
        domains: The domains to read, by default all.
        image_size: The side to which the primary camera's frames are resized. None leaves the camera out.
        scratch: A folder for those frames.
        goal: Add a frame from later in the episode. It is drawn once for each step, so that a stored loss holds.
        shift_copies: Where a recorder logged the present state as the action, give each step the next one's.
    """

    def __init__(
        self,
        dataset: RobotDataset,
        splits: Sequence[str] = ("train",),
        domains: Sequence[str] | None = None,
        *,
        history: int = 1,
        horizon: int = 1,
        use_state: bool = True,
        image_size: int | None = None,
        scratch: Path | None = None,
        goal: bool = False,
        augment: bool = False,
        shift_copies: bool = True,
        seed: int = 0,
    ) -> None:
        self.dataset = dataset
        self.names = list(dataset.domains if domains is None else domains)
        self.records = [dataset.domain(name) for name in self.names]
        self.history, self.horizon, self.goal, self.augment, self.seed = history, horizon, goal, augment, seed
        self.parts = [(name, split) for name in self.names for split in splits if dataset.domains[name].size(split)]

        trained = {part: dataset.trained_rows(*part) for part in self.parts}
        episodes = [
            np.add.reduceat(trained[name, split], dataset.domains[name].episodes[split].starts, dtype=np.int64)
            for name, split in self.parts
        ]
        counts = [len(part) for part in episodes]
        lengths = np.concatenate(episodes)
        self.episode_ends = np.cumsum(lengths)
        self.episode_starts = self.episode_ends - lengths
        numbers = {name: number for number, name in enumerate(self.names)}
        self.episode_domains = np.repeat([numbers[name] for name, _ in self.parts], counts).astype(np.int64)
        self.episode_is_training = np.repeat([split == "train" for _, split in self.parts], counts)
        self.row_episodes = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        self.rows = np.arange(lengths.sum())

        self.episode_digests: list[bytes] = []
        self.notes: list[str] = []
        actions, states = [], []
        for record in self.records:
            read = [episode for split in splits for episode in dataset.episodes(record.name, split)]
            if not all(np.isfinite(values).all() for episode in read for values in episode):
                raise LilymixError(
                    f"{record.name} has episodes with NaN or infinite values. Leave them out: run `lilymix robots "
                    "audit`, and give its episodes.csv as --episodes."
                )
            if shifted := shift_copies and copied_state(read, record.repeats_state) == "state":
                self.notes.append(f"The actions of {record.name} copy the state, so each step took the next one's.")
                logger.info("%s", self.notes[-1])
            self.episode_digests += [numbers_digest(*episode) for episode in read]
            kept = np.concatenate([mask for (name, _), mask in trained.items() if name == record.name])
            actions.append(np.concatenate([next_actions(action) if shifted else action for action, _ in read])[kept])
            states.append(np.concatenate([state[:, : record.state_width * use_state] for _, state in read])[kept])
        self.actions, self.states = PaddedRows(actions), PaddedRows(states)

        self.frames = None
        if image_size is not None and any(record.primary_camera for record in self.records):
            assert scratch is not None
            self.frames = FrameReader(dataset, self.parts, image_size, scratch)
        self.features: np.ndarray | None = None  # (rows, K) from a frozen camera, given in place of frames
        self._goal_draws = np.random.default_rng(seed).random(len(self.rows) if goal else 0, np.float32)

    @property
    def domains(self) -> np.ndarray:
        """(N,) each example's domain."""
        return self.episode_domains[self.row_episodes[self.rows]]

    def domain_episodes(self, domain: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.episode_domains, [domain, domain + 1]))

    def domain_values(self, domain: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actions and states at some of one domain's `rows`, at its own widths."""
        record = self.records[domain]
        state_width = min(record.state_width, self.states.width)
        return self.actions.take(rows, record.action_width), self.states.take(rows, state_width)

    def domain_rows(self, domain: int) -> np.ndarray:
        """The rows of this view that belong to one domain."""
        episodes = self.domain_episodes(domain)
        first, end = np.searchsorted(self.rows, [self.episode_starts[episodes[0]], self.episode_ends[episodes[-1]]])
        return self.rows[first:end]

    def select(self, rows: np.ndarray, augment: bool | None = None) -> Self:
        """A view of some rising `rows`, which are counted over everything that was read. It shares the arrays."""
        view = copy.copy(self)
        view.rows = rows
        view.augment = self.augment if augment is None else augment
        return view

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {name: values[0] for name, values in self.__getitems__([index]).items()}

    def __getitems__(self, indices: Sequence[int] | np.ndarray) -> dict[str, torch.Tensor]:
        rows = self.rows[np.asarray(indices)]
        episodes = self.row_episodes[rows]
        first, last = self.episode_starts[episodes, None], self.episode_ends[episodes, None] - 1
        observed = np.maximum(rows[:, None] + np.arange(1 - self.history, 1), first)
        chunk = rows[:, None] + np.arange(self.horizon)
        batch = {"domain_ids": self.episode_domains[episodes], "actions": self.actions[np.minimum(chunk, last)]}
        if self.horizon > 1:
            batch["action_is_real"] = chunk <= last
        if self.states.width:
            batch["state"] = self.states[observed]
        if self.goal:
            ahead = 1 + (self._goal_draws[rows, None] * (last - rows[:, None])).astype(np.int64)
            observed = np.hstack([observed, np.minimum(rows[:, None] + ahead, last)])
        if self.features is not None:
            batch["image_features"] = self.features[observed]
        elif self.frames is not None:
            batch["pixel_values"] = self.frames.read(observed)
            if self.augment:
                # Seeded by the batch itself: new at each draw of a step, and the same after a resume or in a worker.
                rng = np.random.default_rng([self.seed, *rows.tolist()])
                batch["augmentation"] = rng.random((len(rows), AUGMENTATION_NUMBERS), np.float32)
        return {name: torch.from_numpy(values) for name, values in batch.items()}
