"""Train the reference policy, scoring held-out steps at checkpoints along the way."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from transformers import TrainerCallback

from lilymix.errors import LilymixError
from lilymix.hub.output import replace_file
from lilymix.imitation.remix.phases import Trial
from lilymix.imitation.remix.scoring import Batch, map_batches, training_precision
from lilymix.mixing.losses import evaluating
from lilymix.mixing.mixture_trainer import MixtureTrainer
from lilymix.mixing.sampler import keep_batch
from lilymix.models.policy import DiscretePolicy
from lilymix.policy_data.new_policy import action_bins

CHECKPOINTS = 12
SWAPS = 2
HELD_OUT = "held_out_losses"


@dataclass(frozen=True)
class Reference:
    """A finished reference run: C checkpoints, scored on N held-out steps.

    Args:
        losses: (C, N).
        swapped: (2, N) the last checkpoint's losses of actions from other steps of the same episode. The first row
            swaps actions as they were recorded, and the second as they are scored, which differs for absolute targets.
        blind: (N,) the losses of a guess from the domain's action histogram.
        moved: (N,) the share of live dimensions whose bin a swap changes.
        histograms: (D, A, bins) probabilities.
    """

    trial: Trial
    steps: list[int]
    losses: np.ndarray
    swapped: np.ndarray
    blind: np.ndarray
    moved: np.ndarray
    histograms: np.ndarray

    def by_domain(self, losses: np.ndarray) -> np.ndarray:
        """Average (..., N) over each domain's held-out steps, giving (..., D). A domain with none gets NaN."""
        domains = self.trial.held_out.domains
        means = np.full((*losses.shape[:-1], len(self.trial.config.domains)), np.nan)
        for domain in np.unique(domains):
            means[..., domain] = losses[..., domains == domain].mean(-1)
        return means

    def policy(self, checkpoint: int) -> DiscretePolicy:
        tensors = safetensors.torch.load_file(_snapshot(self.trial, self.steps[checkpoint]))
        del tensors[HELD_OUT]
        policy = DiscretePolicy(self.trial.config)
        policy.load_state_dict(tensors)
        return policy.eval()


def checkpoint_steps(max_steps: int) -> list[int]:
    """Closer together at the start, where a small domain is already at its best."""
    return sorted({max(1, round(max_steps * (index / CHECKPOINTS) ** 1.5)) for index in range(1, CHECKPOINTS + 1)})


def train_reference(trial: Trial) -> Reference:
    args, held = trial.arguments("reference"), trial.held_out
    policy = trial.new_policy(args.seed)
    steps = checkpoint_steps(args.max_steps)
    labels = _held_out_labels(policy, trial)
    domains = torch.from_numpy(held.domains)
    live = policy.action_normalizer.mask[domains]
    histograms = policy.log_histograms.clone()
    log_chances = histograms[domains[:, None], torch.arange(live.shape[1]), labels[0]]
    blind = -(log_chances * live).sum(1) / live.sum(1).clamp(min=1) * policy.config.loss_dimensions
    moved = ((labels[-1] != labels[0]) & live).sum(1) / live.sum(1).clamp(min=1)

    def train() -> bytes:
        trainer = MixtureTrainer(
            policy,
            args,
            trial.training,
            domains=trial.training.domains,
            domain_names=trial.config.domains,
            probabilities=trial.shares,
            data_collator=keep_batch,
            callbacks=[_Snapshots(trial, policy, steps, labels.to(args.device))],
        )
        trial.train(trainer, "reference")
        trial.run.wait_for_everyone()
        return b""  # its result is the snapshots

    trial.run.compute_once(trial.run.scratch / trial.name / "reference-finished", train)
    scores = []
    for step in steps:
        with safetensors.safe_open(_snapshot(trial, step), "numpy") as file:
            scores.append(file.get_tensor(HELD_OUT))
    losses = np.stack(scores)[..., 0]
    swapped = scores[-1][:, 1:].reshape(-1, 2, SWAPS).mean(2).T
    return Reference(trial, steps, losses, swapped, blind.numpy(), moved.numpy(), histograms.exp().numpy())


class _Snapshots(TrainerCallback):
    """Saves the policy with its held-out losses, before Trainer writes any checkpoint of that step."""

    def __init__(self, trial: Trial, policy: DiscretePolicy, steps: list[int], labels: torch.Tensor) -> None:
        self.trial, self.policy, self.steps, self.labels = trial, policy, steps, labels

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step not in self.steps:
            return
        held = self.trial.held_out
        with evaluating(self.policy), training_precision(args):
            losses = map_batches(self._score, held, len(held), len(self.labels), args)
        if not np.isfinite(losses).all():
            raise LilymixError(
                f"The reference's loss is not finite at step {state.global_step}. Lower --learning_rate."
            )
        if self.trial.run.is_main:
            tensors = {name: tensor.cpu().contiguous() for name, tensor in self.policy.state_dict().items()}
            file = _snapshot(self.trial, state.global_step)
            file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(file, safetensors.torch.save(tensors | {HELD_OUT: torch.from_numpy(losses)}))

    def _score(self, batch: Batch, indices: np.ndarray) -> torch.Tensor:
        logits = self.policy(**batch | {"actions": None}).logits
        return torch.stack(
            [self.policy.bin_losses(logits, bins, batch["domain_ids"]) for bins in self.labels[:, indices]], 1
        )


def _held_out_labels(policy: DiscretePolicy, trial: Trial) -> torch.Tensor:
    """(1 + 2 SWAPS, N, A) the true bins, and then those of actions from random steps of the same episode."""
    held, rng = trial.held_out, np.random.default_rng(trial.args.seed)
    episodes = held.row_episodes[held.rows]
    orders = rng.integers(held.episode_starts[episodes], held.episode_ends[episodes], (SWAPS, len(held)))
    as_recorded = [action_bins(policy, held, held.rows, rows) for rows in (held.rows, *orders)]
    return torch.stack(as_recorded + [action_bins(policy, held, rows) for rows in orders])


def _snapshot(trial: Trial, step: int) -> Path:
    return trial.run.scratch / trial.name / "snapshots" / f"{step}.safetensors"
