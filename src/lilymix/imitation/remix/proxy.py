"""Train the proxy policy against the reference, which gives the weights."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import nn

from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.remix.reference import Reference
from lilymix.imitation.remix.scoring import Batch, map_batches, training_precision
from lilymix.mixing.group_dro_trainer import GroupDROTrainer
from lilymix.mixing.sampler import DomainSampler, keep_batch, training_sampler
from lilymix.models.policy import DiscretePolicy
from lilymix.policy_data.steps import RobotSteps


@dataclass(frozen=True)
class ProxyResult:
    """By domain (D,): Group DRO's mean `weights` and mean losses. `history` (T, D) holds the weights at `steps`."""

    weights: np.ndarray
    losses: np.ndarray
    excess_losses: np.ndarray
    steps: list[int]
    history: np.ndarray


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
    reference: Reference, checkpoints: np.ndarray, prior: np.ndarray, lag_scales: np.ndarray, steps: int
) -> ProxyResult:
    """Run Group DRO for `steps` from `prior` (D,), against each domain's checkpoint (D,) of the reference.

    `lag_scales` (D,) multiply the excess losses. A domain keeps its prior where that is NaN.
    """
    trial = reference.trial
    args = trial.arguments("proxy", max_steps=steps)
    domains = trial.training.domains
    shares = trial.shares * (prior > 0)

    def train() -> bytes:
        trainer = GroupDROTrainer(
            trial.new_policy(args.seed + 1),
            args,  # type: ignore[arg-type]
            trial.training,
            domains=domains,
            domain_names=trial.config.domains,
            probabilities=shares,
            prior=prior,
            score_scales=lag_scales,
            reference=DomainReferences(reference, checkpoints) if args.live_reference else stored_losses(),
            data_collator=keep_batch,
        )
        trial.train(trainer, "proxy")
        return json.dumps(asdict(trainer.mixture_weights())).encode()

    def stored_losses() -> np.ndarray:
        sampler, file = training_sampler(domains, shares, args), trial.run.scratch / trial.name / "reference-losses.bin"
        stored = trial.run.compute_once(
            file, lambda: _reference_losses(reference, checkpoints, sampler, args).tobytes()
        )
        return np.frombuffer(stored, np.float32)

    result = json.loads(trial.run.compute_once(trial.run.scratch / trial.name / "dro.json", train))
    about = result["domains"].values()
    return ProxyResult(
        weights=np.array(list(result["weights"].values())),
        losses=np.array([domain["proxy_loss"] for domain in about], float),
        excess_losses=np.array([domain["excess_loss"] for domain in about], float),
        steps=result["history"]["steps"],
        history=np.array(list(result["history"]["weights"].values())).T,
    )


def _reference_losses(
    reference: Reference, checkpoints: np.ndarray, sampler: DomainSampler, args: LearnConfig
) -> np.ndarray:
    """(N,) the reference's loss on each training step that the proxy will draw, and 0 on those that it will not."""
    training = reference.trial.training
    domains, drawn = training.domains, np.zeros(len(training), bool)
    for step in range(args.max_steps):
        drawn[sampler.batch(step)] = True
    losses = np.zeros(len(domains), np.float32)
    for checkpoint in np.unique(checkpoints[domains[drawn]]):
        wanted = np.flatnonzero(drawn & (checkpoints == checkpoint)[domains])
        losses[wanted] = _losses(reference.policy(checkpoint), training.select(training.rows[wanted]), args)
    return losses


def _losses(policy: DiscretePolicy, steps: RobotSteps, args: LearnConfig) -> np.ndarray:
    # The frames are augmented as the proxy's are. Otherwise the augmentation would count as excess loss.
    policy.to(args.device)
    with training_precision(args):
        losses = map_batches(lambda batch, _: policy(**batch).losses[:, None], steps, len(steps), 1, args, "Scoring")
    return losses[:, 0]
