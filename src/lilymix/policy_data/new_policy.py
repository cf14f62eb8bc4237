"""A policy that has learned nothing yet, in the units of the steps that it will learn from."""

import numpy as np
import torch

from lilymix.models.policy import DiscretePolicy
from lilymix.policy_data.deltas import sample_runs
from lilymix.policy_data.steps import RobotSteps

PSEUDO_COUNT = 0.1


def count_histograms(policy: DiscretePolicy, steps: RobotSteps) -> None:
    """Give the policy each domain's histogram of actions, which is its blind guess. Its domains are the steps'."""
    for domain in range(len(policy.config.domains)):
        bins = action_bins(policy, steps, sample_runs(steps.domain_rows(domain)))
        counts = torch.full(policy.log_histograms.shape[1:], PSEUDO_COUNT)
        counts.scatter_add_(1, bins.T, torch.ones(bins.T.shape))
        policy.log_histograms[domain] = (counts / counts.sum(1, keepdim=True)).log()


def action_bins(
    policy: DiscretePolicy, steps: RobotSteps, rows: np.ndarray, action_rows: np.ndarray | None = None
) -> torch.Tensor:
    """(N, A) the bins of the actions at `rows`, or of those at `action_rows` had they been taken at `rows`."""
    actions = steps.actions[rows if action_rows is None else action_rows]
    origins = max(map(max, policy.config.action_origins or [[-1]])) + 1  # no other state matters
    states = np.concatenate([steps.states[part][:, :origins] for part in np.array_split(rows, 1 + len(rows) // 1024)])
    arrays = actions, steps.episode_domains[steps.row_episodes[rows]], states[:, None]
    return policy.action_bins(*(torch.from_numpy(array).to(policy.device) for array in arrays))
