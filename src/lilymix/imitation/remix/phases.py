"""What the reference run and the proxy run share: their data, their fresh policy and their progress bar."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import PrinterCallback, Trainer, set_seed

from lilymix.imitation.learning_config import LearnConfig
from lilymix.models.policy import DiscretePolicy, DiscretePolicyConfig
from lilymix.policy_data.new_policy import count_histograms
from lilymix.policy_data.steps import RobotSteps
from lilymix.progress import show_progress
from lilymix.training import TrainingRun


@dataclass(frozen=True)
class Trial:
    """One seed's policies. `args` are resolved, and `shares` (D,) is how batches are drawn."""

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
        count_histograms(policy, self.training)
        return policy

    def train(self, trainer: Trainer, phase: str) -> None:
        """Train one phase from its last checkpoint, with a progress bar in place of Trainer's printed logs."""
        trainer.remove_callback(PrinterCallback)
        show_progress(trainer, f"Training the {phase}")
        trainer.train(resume_from_checkpoint=self.run.last_checkpoint(f"{self.name}/{phase}"))
