"""Draw batches from several domains at fixed probabilities."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader
from transformers import TrainingArguments

from lilymix.errors import LilymixError


class DomainSampler:
    """The examples of each optimiser step, as a pure function of the seed and the step.

    Domains are drawn systematically: one with probability p fills floor(p B) or ceil(p B) of the B slots.
    Within a domain, examples are drawn with replacement, uniformly or by their `example_weights` (N,).
    """

    def __init__(
        self,
        domains: ArrayLike,
        probabilities: ArrayLike,
        batch_size: int,
        seed: int = 0,
        example_weights: ArrayLike | None = None,
    ) -> None:
        """`domains` (N,) is each example's domain, an index into `probabilities` (D,)."""
        self.domains = np.asarray(domains)
        shares = np.asarray(probabilities, dtype=np.float64)
        if not np.isfinite(shares).all() or (shares < 0).any() or not shares.any():
            raise LilymixError(f"Sampling probabilities must be finite, at least 0 and not all 0: {shares.tolist()}.")
        if not len(self.domains) or self.domains.min() < 0 or self.domains.max() >= len(shares):
            raise LilymixError(f"Every example needs a domain from 0 to {len(shares) - 1}, and one example must exist.")
        self.sizes = np.bincount(self.domains, minlength=len(shares))
        if len(empty := np.flatnonzero((self.sizes == 0) & (shares > 0))):
            raise LilymixError(f"Domain {empty[0]} has no example to draw. Give it probability 0.")
        self.probabilities = shares / shares.sum()
        self.batch_size = batch_size
        self.seed = seed
        self._members = np.argsort(self.domains, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._drawn = np.flatnonzero(shares)
        self._edges = np.cumsum(self.probabilities[self._drawn])[:-1]
        self._totals = None  # the weight of all members before each
        if example_weights is not None:
            weights = np.asarray(example_weights, dtype=np.float64)
            if weights.shape != self.domains.shape or not (np.isfinite(weights) & (weights > 0)).all():
                raise LilymixError(f"`example_weights` needs a finite number above 0 for each of {len(self.domains)}.")
            if np.ptp(weights):
                self._totals = np.append(0, np.cumsum(weights[self._members]))

    @property
    def presence(self) -> np.ndarray:
        """(D,) the chance that a batch holds at least one example of each domain."""
        return np.minimum(1.0, self.probabilities * self.batch_size)

    def batch(self, step: int) -> np.ndarray:
        """(B,) the indices of the examples of one optimiser step, over all processes."""
        rng = np.random.default_rng([self.seed, step])
        points = (rng.permutation(self.batch_size) + rng.random()) / self.batch_size
        domains = self._drawn[np.searchsorted(self._edges, points, side="right")]
        starts, sizes = self._starts[domains], self.sizes[domains]
        if self._totals is None:
            return self._members[starts + rng.integers(sizes)]
        draws = rng.uniform(self._totals[starts], self._totals[starts + sizes])
        return self._members[np.minimum(np.searchsorted(self._totals, draws, side="right"), starts + sizes) - 1]


def global_batch_size(args: TrainingArguments) -> int:
    return args.train_batch_size * args.gradient_accumulation_steps * args.world_size


def training_sampler(
    domains: ArrayLike, probabilities: ArrayLike, args: TrainingArguments, example_weights: ArrayLike | None = None
) -> DomainSampler:
    """The sampler of a run with these arguments, which tells in advance what the run will draw."""
    seed = args.seed if args.data_seed is None else args.data_seed
    return DomainSampler(domains, probabilities, global_batch_size(args), seed, example_weights)


class ProcessBatches:
    """One process's part of a sampler's batches, cut into accumulation steps: a `batch_sampler` for a DataLoader."""

    def __init__(
        self, sampler: DomainSampler, steps_per_epoch: int, accumulation: int = 1, processes: int = 1, rank: int = 0
    ) -> None:
        self.sampler = sampler
        self.steps_per_epoch = steps_per_epoch
        self.accumulation = accumulation
        self.processes = processes
        self.rank = rank
        self.epoch = 0
        self.skipped_steps = 0
        # Where set, it receives the indices of each batch as it is issued, which is the order in which they arrive.
        self.issued: deque[np.ndarray] | None = None

    def parts(self, step: int) -> np.ndarray:
        """(accumulation, batch size per device) this process's examples in one optimiser step."""
        return self.sampler.batch(step).reshape(self.accumulation, self.processes, -1)[:, self.rank]

    def __len__(self) -> int:
        return (self.steps_per_epoch - self.skipped_steps) * self.accumulation

    def __iter__(self) -> Iterator[list[int]]:
        if self.issued is not None:
            self.issued.clear()
        for step in range(self.skipped_steps, self.steps_per_epoch):
            for indices in self.parts(self.epoch * self.steps_per_epoch + step):
                if self.issued is not None:
                    self.issued.append(indices)
                yield indices.tolist()


class MixtureLoader(DataLoader):
    """A loader of `ProcessBatches`, which are already sharded and must not be sharded again by Accelerate."""

    def __init__(self, dataset: Any, batches: ProcessBatches, collate: Callable, args: TrainingArguments) -> None:
        super().__init__(dataset, batch_sampler=batches, collate_fn=collate, **loader_options(args))
        self.batches = batches

    def set_epoch(self, epoch: int) -> None:
        self.batches.epoch = epoch


def loader_options(args: TrainingArguments) -> dict[str, Any]:
    """The DataLoader arguments that `args` ask for."""
    return {
        "num_workers": args.dataloader_num_workers,
        "pin_memory": args.dataloader_pin_memory and args.device.type == "cuda",
        "prefetch_factor": args.dataloader_prefetch_factor if args.dataloader_num_workers else None,
        "multiprocessing_context": args.dataloader_multiprocessing_context if args.dataloader_num_workers else None,
        # Starting a loader draws a seed. Drawn from the global generator, it would shift dropout after a resume.
        "generator": torch.Generator().manual_seed(args.seed),
    }


def keep_batch(batch: Any) -> Any:
    """The collator for a dataset whose `__getitems__` already returns a whole batch."""
    return batch
