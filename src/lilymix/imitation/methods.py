"""The two methods of `mix learn`, as settings of the same steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lilymix.imitation.checkpoints import best_checkpoints, last_before_overfitting
from lilymix.policy_data.deltas import delta_encoding
from lilymix.policy_data.encoding import published_encoding
from lilymix.policy_data.steps import RobotSteps


@dataclass(frozen=True)
class Method:
    """
    Args:
        title: Its name in the report.
        audits: Whether broken episodes and waits are left out, unless the user lists the episodes.
        shifts_copies: Whether an action that only copies the state is replaced by the next step's.
        encoding: The units and the head of both policies, as fields of their configuration.
        size_power: Batches draw a domain by this power of its size. The root lets a small one be learned too.
        length: A factor on the reference's default number of updates.
        checkpoints: From held-out curves (C, D) and weights (D,), the checkpoint that is saved and each domain's.
        guards: Whether a domain's signal may lower its weight.
        step_size: The default step of Group DRO's update.
        weighs_episodes: Whether the episodes within a domain get weights too.
    """

    title: str
    audits: bool
    shifts_copies: bool
    encoding: Callable[[RobotSteps], dict[str, Any]]
    size_power: float
    length: int
    checkpoints: Callable[[np.ndarray, np.ndarray], tuple[int, np.ndarray]]
    guards: bool
    step_size: float
    weighs_episodes: bool


METHODS = {
    "default": Method(
        title="lilymix's default method",
        audits=True,
        shifts_copies=True,
        encoding=delta_encoding,
        size_power=0.5,
        length=1,
        checkpoints=best_checkpoints,
        guards=True,
        step_size=0.03,  # these policies learn more than the paper's, so they also lag by more
        weighs_episodes=True,
    ),
    "paper": Method(
        title="Re-Mix as published",
        audits=False,
        shifts_copies=False,
        encoding=published_encoding,
        size_power=1.0,
        length=2,  # a free logit for each bin learns more slowly
        checkpoints=last_before_overfitting,
        guards=False,
        step_size=0.2,
        weighs_episodes=False,
    ),
}
