"""Pre-training samples, drawn from tours as they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from lilymix.hub.loaded import Loaded
from lilymix.textfiles import StrPath, check_names
from lilymix.tours.instructions import DescribedInstruction, draw_instruction
from lilymix.tours.trajectories import sample_trajectory
from lilymix.vln.domains import TourDomain, domain_weights, open_domains
from lilymix.vln.samples.negatives import node_contents
from lilymix.vln.samples.pairs import Sample

PAPER_PATHS_PER_VIDEO = 500
# The sampler draws indices with replacement. From this many times the run's paths, it seldom draws one twice.
INDICES_PER_PATH, MAX_INDICES = 16, 2**23
DESCRIBED_RATE = 0.5  # of the paths for which `pairs` holds a describer's text


@dataclass(frozen=True, eq=False)
class PretrainingDataset:
    """Paths with instructions for `LilyTrainer`, each a pure function of the seed and its index.

    ```python
    from lilymix import PretrainingDataset

    print(PretrainingDataset.from_tours("youtube-vln", split="test")[0].instruction.text)
    ```

    Training reads ever new indices, for fresh paths. Evaluation reads the same ones, for frozen negatives.

    Attributes:
        weights: (D,) each domain's share of the paths.
        held_out: Whether paths come from the held-out videos.
        num_paths: How many will be read. By default 500 for a training video; 16 for a held-out one, 64 to 1,024.
    """

    domains: Sequence[TourDomain]
    weights: np.ndarray
    held_out: bool = False
    num_paths: int | None = None
    seed: int = 0

    @classmethod
    def from_tours(
        cls, datasets: "StrPath | Sequence[StrPath] | Loaded", split: str = "train", caption_model: str | None = None
    ) -> Self:
        """The "train" or "test" videos of `[NAME=]SOURCE` tour datasets. Give both splits the same datasets.

        With a `caption_model`, their features are those of captions, as in `PretrainingConfig`.
        """
        check_names([split], ("train", "test"), "split", cls.__name__)
        domains = open_domains(datasets, caption_model)
        return cls(domains, domain_weights(domains), held_out=split == "test")

    @cached_property
    def domain_ids(self) -> np.ndarray:
        """(len,) the domain of each sample."""
        if self.held_out:
            count = self.num_paths or min(max(16 * sum(len(domain.held_out) for domain in self.domains), 64), 1024)
            return np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count)
        paths = self.num_paths or PAPER_PATHS_PER_VIDEO * sum(len(domain.train) for domain in self.domains)
        count = min(INDICES_PER_PATH * paths, MAX_INDICES // len(self.domains))
        return np.repeat(np.arange(len(self.domains)), [count if domain.train else 0 for domain in self.domains])

    @property
    def mixture(self) -> dict[str, Any]:
        """The arguments with which a `MixtureTrainer` draws from this dataset."""
        names = [domain.name for domain in self.domains]
        return {"domains": self.domain_ids, "domain_names": names, "probabilities": self.weights}

    def __len__(self) -> int:
        return len(self.domain_ids)

    def __getitem__(self, index: int) -> Sample:
        domain, rng = self.domains[self.domain_ids[index]], np.random.default_rng([self.seed, self.held_out, index])
        videos = (self.held_out and domain.held_out) or domain.train
        chosen = int(rng.integers(len(videos)))
        if len(videos) > 1:
            other = videos[(chosen + rng.integers(1, len(videos))) % len(videos)]
        else:
            other = domain.train[rng.integers(len(domain.train))]
        tours = {video: domain.dataset.tour(video) for video in (videos[chosen], other)}
        trajectory = sample_trajectory(tours[videos[chosen]], rng)
        foreign = node_contents(sample_trajectory(tours[other], rng)) if len(tours) > 1 else ()
        unchanged = (False,) * len(trajectory.nodes)
        if (text := domain.dataset.described(videos[chosen], trajectory.visits)) and rng.random() < DESCRIBED_RATE:
            return Sample(
                trajectory, DescribedInstruction(text, trajectory.rooms), foreign, tours, rng, unchanged, domain.dataset
            )
        # Training mirrors each node at random, so that a turn must be read from the angles and cannot be recalled.
        mirrored = unchanged if self.held_out else tuple((rng.random(len(unchanged)) < 0.5).tolist())
        # An event belongs to the node that it follows. What follows the last node shows in the turn to it.
        times = tours[videos[chosen]].timestamps[[node.key for node in trajectory.nodes[1:-1]]]
        instruction = draw_instruction(trajectory, domain.dataset.templates, rng)
        instruction = instruction.mirrored(lambda event: mirrored[np.searchsorted(times, event.time, side="right")])
        return Sample(trajectory, instruction, foreign, tours, rng, mirrored, domain.dataset)
