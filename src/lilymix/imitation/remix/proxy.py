"""Train the proxy policy against the reference, which gives the weights."""

import json
from dataclasses import asdict

import numpy as np
import torch
from torch import nn

from lilymix.imitation.data.steps import RobotSteps
from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.remix.reference import Reference
from lilymix.imitation.remix.scoring import Batch, map_batches, training_precision
from lilymix.mixing.group_dro_trainer import GroupDROTrainer
from lilymix.mixing.sampler import keep_batch, training_sampler
from lilymix.mixing.weights import MixtureWeights
from lilymix.models.policy import DiscretePolicy


class DomainReferences(nn.Module):
    """A live reference that scores each example with its domain's checkpoint."""

    def __init__(self, reference: Reference, checkpoints: np.ndarray) -> None:
        super().__init__()
        used, places = np.unique(checkpoints, return_inverse=True)
        self.policies = nn.ModuleList(reference.policy(checkpoint) for checkpoint in used)
        self.places = nn.Buffer(torch.from_numpy(places))

    def forward(self, **batch: torch.Tensor) -> Batch:
        losses = torch.stack([policy(**batch).losses for policy in self.policies])
        return {"losses": losses.gather(0, self.places[batch["domain_ids"]][None])[0]}


def train_proxy(
    reference: Reference, checkpoints: np.ndarray, prior: np.ndarray, scales: np.ndarray, steps: int, step_size: float
) -> MixtureWeights:
    """Run Group DRO for `steps` from `prior` (D,), against each domain's checkpoint (D,) of the reference.

    `scales` (D,) are the trainer's `score_scales`.
    """
    trial, shares = reference.trial, reference.trial.shares * (prior > 0)
    args = trial.arguments("proxy", max_steps=steps, dro_step_size=step_size)

    def train() -> bytes:
        trainer = GroupDROTrainer(
            trial.new_policy(args.seed + 1),
            args,  # type: ignore[arg-type]
            trial.training,
            domains=trial.training.domains,
            domain_names=trial.config.domains,
            probabilities=shares,
            prior=prior,
            score_scales=scales,
            reference=DomainReferences(reference, checkpoints) if args.live_reference else stored_losses(),
            data_collator=keep_batch,
        )
        trial.train(trainer, "proxy")
        return json.dumps(asdict(trainer.mixture_weights())).encode()

    def stored_losses() -> np.ndarray:
        file = trial.run.scratch / trial.name / "reference-losses.float32"
        stored = trial.run.compute_once(file, lambda: reference_losses(reference, checkpoints, shares, args).tobytes())
        return np.frombuffer(stored, np.float32)

    return MixtureWeights(**json.loads(trial.run.compute_once(trial.run.scratch / trial.name / "dro.json", train)))


def reference_losses(
    reference: Reference, checkpoints: np.ndarray, shares: np.ndarray, args: LearnConfig
) -> np.ndarray:
    """(N,) the reference's loss on each training step that the proxy will draw, and 0 on those that it will not."""
    training = reference.trial.training
    domains = training.domains
    sampler, drawn = training_sampler(domains, shares, args), np.zeros(len(domains), bool)
    for step in range(args.max_steps):
        drawn[sampler.batch(step)] = True
    losses = np.zeros(len(domains), np.float32)
    for checkpoint in np.unique(checkpoints[shares > 0]):
        wanted = np.flatnonzero(drawn & (checkpoints == checkpoint)[domains])
        losses[wanted] = _losses(reference.policy(checkpoint), training.select(training.rows[wanted]), args)
    return losses


def _losses(policy: DiscretePolicy, steps: RobotSteps, args: LearnConfig) -> np.ndarray:
    # The frames are augmented as the proxy's are. Otherwise the augmentation would count as excess loss.
    policy.to(args.device)
    with training_precision(args):
        losses = map_batches(lambda batch, _: policy(**batch).losses[:, None], steps, len(steps), 1, args, "Scoring")
    return losses[:, 0]
