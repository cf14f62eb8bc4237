"""The Trainer of Lily's pre-training, which logs each loss and accuracy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor, nn
from transformers import EvalPrediction, TrainingArguments

from lilymix.mixing.mixture_trainer import MixtureTrainer
from lilymix.mixing.sampler import keep_batch
from lilymix.models.lily.modeling_pretraining import TASKS, LilyForPreTrainingOutput
from lilymix.vln.samples.batches import PretrainingSamples
from lilymix.vln.samples.examples import JUDGMENT_NEGATIVES, Kind


class LilyTrainer(MixtureTrainer):
    """Trains `LilyForPreTraining` on `PretrainingSamples`. Other arguments are `MixtureTrainer`'s."""

    loss_is_scaled_for_ga = False

    def __init__(
        self, model: nn.Module, args: TrainingArguments, train_dataset: PretrainingSamples, **kwargs: Any
    ) -> None:
        super().__init__(
            model, args, train_dataset, compute_metrics=_held_out_metrics, **mixing(train_dataset), **kwargs
        )
        self._task_sums = torch.zeros(len(TASKS), 3, device=args.device)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: Mapping[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        outputs = run_batch(model, inputs)
        assert outputs.task_scores is not None
        self._task_sums += outputs.task_scores.detach().sum(0)
        loss = outputs.task_scores[:, :, 0].sum(1).mean()
        return (loss, outputs) if return_outputs else loss

    def prediction_step(
        self, model: nn.Module, inputs: Mapping[str, Tensor], prediction_loss_only: bool, ignore_keys: Any = None
    ) -> tuple[None, Tensor, Tensor]:
        """One row per sample, so that processes can pool them: task scores, and judgment logits by kind of pair."""
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad():
            outputs = run_batch(model, inputs)
        assert outputs.task_scores is not None and outputs.judgment_logits is not None
        judged = inputs["judgment_labels"] >= 0
        logits = outputs.task_scores.new_full((len(outputs.task_scores), len(Kind)), torch.nan)
        logits[inputs["sample_ids"][judged], inputs["kinds"][judged]] = outputs.judgment_logits[judged].float()
        return None, outputs.task_scores, logits

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs = logs | task_metrics(self.accelerator.reduce(self._task_sums, "sum").cpu().numpy())
            self._task_sums.zero_()
        super().log(logs, start_time)


def mixing(samples: PretrainingSamples) -> dict[str, Any]:
    """The arguments that tell any `MixtureTrainer` how to read these samples."""
    names = [domain.name for domain in samples.domains]
    return {"domains": samples.domain_ids, "domain_names": names, "data_collator": keep_batch}


def run_batch(model: nn.Module, inputs: Mapping[str, Tensor]) -> LilyForPreTrainingOutput:
    return model(**{name: tensor for name, tensor in inputs.items() if name != "kinds"})


def sample_losses(model: nn.Module, inputs: Mapping[str, Tensor]) -> Tensor:
    """(S,) the sum of each sample's losses."""
    scores = run_batch(model, inputs).task_scores
    assert scores is not None
    return scores[:, :, 0].sum(1)


def task_metrics(sums: np.ndarray) -> dict[str, float]:
    """Each task's mean loss and accuracy over the samples that had it, from (4, 3) sums of `task_scores`."""
    return {
        f"{task}_{name}": float(total / count)
        for task, (loss, accuracy, count) in zip(TASKS, sums, strict=True)
        for name, total in (("loss", loss), ("accuracy", accuracy))
        if count
    }


def area_under_curve(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive scores above a negative, with ties counted as half."""
    ranks = rankdata(np.concatenate([positives, negatives]))[: len(positives)]
    return float((ranks.mean() - (len(positives) + 1) / 2) / len(negatives))


def _held_out_metrics(prediction: EvalPrediction) -> dict[str, float]:
    scores, logits = prediction.predictions, prediction.label_ids
    metrics = {"loss": float(scores[:, :, 0].sum(1).mean()), **task_metrics(scores.sum(0))}
    for kind in JUDGMENT_NEGATIVES:
        # Only paths that allow this negative count as positives, so that the length of a path is no clue.
        both = logits[~np.isnan(logits[:, kind])]
        if len(both):
            metrics[f"judgment_auc_{kind.name.lower()}"] = area_under_curve(both[:, Kind.TRUE], both[:, kind])
    return metrics
