"""What the reference run and the proxy run share: their data, their fresh policy and their progress bar."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import PrinterCallback, Trainer, set_seed

from lilymix.imitation.learning_config import LearnConfig
from lilymix.models.policy import DiscretePolicy, DiscretePolicyConfig
from lilymix.policy_data.deltas import sample_runs
from lilymix.policy_data.steps import RobotSteps
from lilymix.progress import show_progress
from lilymix.training import TrainingRun

PSEUDO_COUNT = 0.1


@dataclass(frozen=True)
class Trial:
    """One seed's policies on one fold. `args` are resolved, and `shares` (D,) is how batches are drawn."""

    run: TrainingRun
    args: LearnConfig
    name: str
    config: DiscretePolicyConfig
    training: RobotSteps
    held_out: RobotSteps
    shares: np.ndarray

    def arguments(self, phase: str, **overrides: Any) -> LearnConfig:
        """One phase's arguments, with its checkpoints in the run's private state."""
        return self.run.arguments(f"{self.name}/{phase}", self.args, **overrides)

    def new_policy(self, seed: int) -> DiscretePolicy:
        """An untrained policy that knows each domain's histogram of training actions."""
        set_seed(seed)
        policy = DiscretePolicy.with_pretrained_backbone(self.config)
        for domain in range(len(self.config.domains)):
            bins = action_bins(policy, self.training, sample_runs(self.training.domain_rows(domain)))
            counts = torch.full(policy.log_histograms.shape[1:], PSEUDO_COUNT)
            counts.scatter_add_(1, bins.T, torch.ones(bins.T.shape))
            policy.log_histograms[domain] = (counts / counts.sum(1, keepdim=True)).log()
        return policy

    def train(self, trainer: Trainer, phase: str) -> None:
        """Train one phase from its last checkpoint, with a progress bar in place of Trainer's printed logs."""
        trainer.remove_callback(PrinterCallback)
        show_progress(trainer, f"Training the {phase}")
        trainer.train(resume_from_checkpoint=self.run.last_checkpoint(f"{self.name}/{phase}"))


def action_bins(
    policy: DiscretePolicy, steps: RobotSteps, rows: np.ndarray, action_rows: np.ndarray | None = None
) -> torch.Tensor:
    """(N, A) the bins of the actions at `rows`, or of those at `action_rows` had they been taken at `rows`."""
    actions = steps.actions[rows if action_rows is None else action_rows]
    origins = max(map(max, policy.config.action_origins or [[-1]])) + 1  # no other state matters
    states = np.concatenate([steps.states[part][:, :origins] for part in np.array_split(rows, 1 + len(rows) // 1024)])
    arrays = actions, steps.episode_domains[steps.row_episodes[rows]], states[:, None]
    return policy.action_bins(*(torch.from_numpy(array).to(policy.device) for array in arrays))
