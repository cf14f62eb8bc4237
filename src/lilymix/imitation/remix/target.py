"""Weights for one target task: favour the domains whose demonstrators would have acted as the target's did.

A reference is trained on the domains of the target's robot, in the target's units and told apart by its domain
embedding. The target's steps, which it never trains on, are then scored once under each domain's embedding.
"""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from lilymix.errors import LilymixError, many_faults
from lilymix.imitation.checkpoints import best_checkpoints
from lilymix.imitation.remix.phases import Trial
from lilymix.imitation.remix.reference import train_reference
from lilymix.imitation.remix.scoring import Batch, map_batches, training_precision
from lilymix.imitation.remix.signals import Estimate, estimate
from lilymix.models.policy import DiscretePolicyConfig
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import Domain
from lilymix.robots.likeness import Profile, differences
from lilymix.robots.statistics import evenly_spaced

PREFIX = "target/"
SCORED_STEPS = 4000
# Nats. Another seed moves a gap by about the first, and each further second costs a factor of e.
TOLERANCE, TEMPERATURE = 0.15, 0.15


@dataclass(frozen=True)
class TargetFit:
    """The `loss` of the target's steps under one domain, and its `gap` to the best domain's."""

    loss: float
    gap: Estimate

    @property
    def factor(self) -> float:
        """On the domain's weight. Only the part of the gap that is sure counts."""
        return round(math.exp(-max(self.gap.low - TOLERANCE, 0) / TEMPERATURE), 6)


OTHER_ROBOT = TargetFit(math.nan, Estimate(math.inf, math.inf, math.inf))


def open_target(source: str, dataset: RobotDataset) -> RobotDataset:
    target = RobotDataset(source)
    first, *others = widths = {_widths(domain) for domain in target.domains.values()}
    if others:
        raise LilymixError(f"{source} holds several robots. Build the target task's demonstrations on their own.")
    if widths.isdisjoint(map(_widths, dataset.domains.values())):
        raise LilymixError(
            f"{source} has {first[0]} action and {first[1]} state dimensions, and no domain of {dataset.name} has. "
            "Build both with the same --action and --state, or drop --target."
        )
    unlike = [
        difference
        for domain in dataset.domains.values()
        if _widths(domain) == first
        for demonstrations in target.domains.values()
        for difference in differences(Profile.of(domain), Profile.of(demonstrations))
    ]
    if unlike:
        raise many_faults(
            f"{source} cannot be compared with {dataset.name}. Build with the flags below, or drop --target.",
            list(dict.fromkeys(unlike)),
        )
    return target


def fit_target(trial: Trial, candidates: np.ndarray) -> list[TargetFit]:
    """`trial` is of the mixture's D domains and then the target's. The best is one of the `candidates` (D,)."""
    count, records = len(candidates), trial.training.records
    same_robot = np.array([_widths(record) == _widths(records[count]) for record in records])
    if not (candidates := candidates & same_robot[:count]).any():
        raise LilymixError("No domain of the target's robot has kept episodes, a prior and signal. Drop --target.")
    shares = trial.shares * same_robot * (np.arange(len(records)) < count)
    config = _in_units(trial.config, np.flatnonzero(same_robot).tolist(), count)
    trial = replace(trial, name=f"{trial.name}-target", config=config, shares=shares / shares.sum())
    reference = train_reference(trial)
    policy = reference.policy(best_checkpoints(reference.by_domain(reference.losses), trial.shares)[0])
    policy.to(trial.args.device).eval()

    def score(batch: Batch, _: np.ndarray) -> torch.Tensor:
        as_each = ({**batch, "domain_ids": torch.full_like(batch["domain_ids"], domain)} for domain in compared)
        return torch.stack([policy(**inputs).losses for inputs in as_each], 1)

    steps, compared = trial.held_out, np.flatnonzero(same_robot[:count]).tolist()
    rows = evenly_spaced(np.flatnonzero(steps.episode_domains[steps.row_episodes] >= count), SCORED_STEPS)
    with training_precision(trial.args):
        losses = map_batches(score, steps.select(rows), len(rows), len(compared), trial.args, "Scoring the target")
    best = losses[:, np.where(candidates[compared], losses.mean(0), np.inf).argmin()]
    fits = {
        domain: TargetFit(float(loss.mean()), estimate(loss - best, steps.row_episodes[rows]))
        for domain, loss in zip(compared, losses.T, strict=True)
    }
    return [fits.get(domain, OTHER_ROBOT) for domain in range(count)]


def _widths(domain: Domain) -> tuple[int, int]:
    return domain.action_width, domain.state_width


def _in_units(config: DiscretePolicyConfig, domains: list[int], of: int) -> DiscretePolicyConfig:
    """A copy in which `domains` are encoded as the domain `of` is."""
    config = copy.deepcopy(config)
    statistics = (config.action_statistics, config.state_statistics, config.feature_statistics)
    for rows in [config.action_origins or [], *(rows for table in statistics for rows in (table or {}).values())]:
        for domain in domains if rows else ():
            rows[domain] = rows[of]
    return config
