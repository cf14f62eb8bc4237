"""The Trainer of Lily's pre-training, which logs each loss and accuracy."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import datasets
import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor, nn
from transformers import EvalPrediction, set_seed

from lilymix.base_trainer import check_arguments
from lilymix.devices import leaving_cores
from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.loaded import is_loaded, with_held_out
from lilymix.mixing.mixture_trainer import MixtureTrainer
from lilymix.mixing.sampler import global_batch_size
from lilymix.mixing.weights import MixtureWeights
from lilymix.models.lily import LilyForPreTraining, LilyProcessor
from lilymix.models.lily.losses_lily import IGNORE
from lilymix.models.lily.modeling_pretraining import PRETRAINING_TASKS
from lilymix.textfiles import StrPath
from lilymix.training import changed_settings
from lilymix.vln.agents.tour_walks import WalkingCollator
from lilymix.vln.checkpoints.for_pretraining import init_for_pretraining, starting_point
from lilymix.vln.checkpoints.initialization import load_processor, size_of
from lilymix.vln.domains import describe_domains, domain_weights, frame_counts, open_domains
from lilymix.vln.features.tour_captions import CaptionedTours
from lilymix.vln.optimizer import SmallLilyOptimizer
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix.vln.samples.collator import PretrainingCollator
from lilymix.vln.samples.dataset import INDICES_PER_PATH, PretrainingDataset
from lilymix.vln.samples.negatives import JUDGMENT_NEGATIVES, PairKind

logger = logging.getLogger(__name__)


class LilyTrainer(MixtureTrainer, SmallLilyOptimizer):
    """Pre-trains Lily with the paper's four losses, and to walk. Arguments not listed are `Trainer`'s.

    ```python
    from datasets import load_dataset
    from lilymix import LilyTrainer, PretrainingConfig

    frames = load_dataset("youtube-vln", "frames")
    trainer = LilyTrainer("lily", PretrainingConfig("my-lily", max_steps=2), frames)
    trainer.train()
    trainer.save_model()
    ```

    Args:
        model: An object, or a folder or Hub id, which is fitted to the data's features as `init_from` is. None
            makes the model that `args` describe.
        train_dataset: The `frames` config as a `Dataset` or a `DatasetDict`, a dict of those by name, or the tour
            datasets' folders or Hub ids. They are mixed by `args.weights`, and evaluated on their test split or else
            on videos that are held out for it. A `PretrainingDataset` is used as it is.
        eval_dataset: Frames to use as the test split, or one or several `PretrainingDataset`s.
        processing_class: By default the processor that is stored with the model.
        compute_metrics: Adds to the built-in metrics. Its `predictions` are `task_scores` (S, 5, 3), judgment
            logits (S, 8) by `PairKind`, and (S,) the true pair's lead over its flipped turn, NaN if it has no turn.
            Its `label_ids` (S, 8) are the judgment logits' labels, -100 where there is none.
    """

    loss_is_scaled_for_ga = False

    def __init__(
        self,
        model: LilyForPreTraining | StrPath | None,
        args: PretrainingConfig,
        train_dataset: Any,
        eval_dataset: Any = None,
        processing_class: LilyProcessor | None = None,
        compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None = None,
        record: RunRecord | None = None,
        **kwargs: Any,
    ) -> None:
        check_arguments(args, PretrainingConfig)
        record = record or RunRecord(settings=changed_settings(args))
        if not isinstance(train_dataset, PretrainingDataset):
            train_dataset, eval_dataset = _open_tours(train_dataset, eval_dataset, args)
        domains = train_dataset.domains
        if args.caption_model and not isinstance(domains[0].dataset, CaptionedTours):
            raise LilymixError("A PretrainingDataset is used as it is. Give caption_model to its `from_tours` too.")
        if not isinstance(model, nn.Module):
            start = args if model is None else args.replace(init_from=str(model))
            set_seed(args.seed)
            model, stored, notes = init_for_pretraining(start, domains)
            processing_class = processing_class or stored
            record = replace(record, data=starting_point(start), notes=notes)
        _check_model(model, domains[0].dataset.feature_size)
        size = size_of(model.config)
        steps = args.steps_for(frame_counts(domains, train_dataset.weights), size)
        if train_dataset.num_paths is None and steps * global_batch_size(args) * INDICES_PER_PATH > len(train_dataset):
            train_dataset = replace(train_dataset, num_paths=steps * global_batch_size(args))
        args = args.replace(**args.schedule(steps, size), **(args.without_evaluation if eval_dataset is None else {}))
        if model.config.use_map and not args.walking:
            args = args.replace(ddp_find_unused_parameters=True)
        processor = processing_class or load_processor(model.name_or_path)
        data = {**record.data, **describe_domains(domains), "image encoder": model.config.encoder_name}
        if isinstance(eval_dataset, PretrainingDataset):
            data["held-out paths"] = len(eval_dataset)
        settings = {"model_size": size, **record.settings, "learning_rate": args.learning_rate}
        notes = [*record.notes, *(domain.note for domain in domains if domain.note)]
        if args.walking and not model.config.use_map:
            notes.append("The model has no head that walks, so none was trained. Give its folder or Hub id to add one.")
            logger.warning("%s", notes[-1])
        super().__init__(
            model,
            args,
            train_dataset,
            eval_dataset=eval_dataset,
            processing_class=processor,
            compute_metrics=lambda found: _eval_metrics(found) | (compute_metrics(found) if compute_metrics else {}),
            record=RunRecord(data, settings, notes=notes),
            **{"data_collator": pretraining_collator(model, processor, args), **train_dataset.mixture, **kwargs},
        )
        self._task_sums = torch.zeros(len(PRETRAINING_TASKS), 3, device=args.device)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        with leaving_cores(self.args.dataloader_num_workers):
            return super().train(*args, **kwargs)

    def examples_to_score(self, rows: datasets.Dataset) -> PretrainingDataset:
        (domain,) = open_domains(rows, self.args.caption_model)
        videos = domain.train + domain.held_out
        whole = replace(domain, train=videos, held_out=videos)
        return PretrainingDataset([whole], np.ones(1), held_out=True, num_paths=self.args.eval_samples)

    def results(self) -> dict[str, Any]:
        first = [entry["eval_loss"] for entry in self.state.log_history if entry["step"] == 0 and "eval_loss" in entry]
        return {
            "steps": self.state.global_step,
            **({"first held-out loss": first[0]} if first else {}),
        } | super().results()

    def compute_loss(
        self,
        model: nn.Module,
        inputs: Mapping[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        outputs = _forward(model, inputs)
        if model.training:
            self._task_sums += outputs.task_scores.detach().sum(0)
        return (outputs.loss, outputs) if return_outputs else outputs.loss

    def prediction_step(
        self, model: nn.Module, inputs: Mapping[str, Tensor], prediction_loss_only: bool, ignore_keys: Any = None
    ) -> tuple[None, tuple[Tensor, Tensor, Tensor], Tensor]:
        """One row per sample, not per pair, so that processes can gather them."""
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad():
            _, outputs = self.compute_loss(model, inputs, return_outputs=True)
        judged = inputs["judgment_labels"] != IGNORE
        cells = inputs["sample_ids"][judged], inputs["kinds"][judged]
        labels = inputs["kinds"].new_full((len(outputs.task_scores), len(PairKind)), IGNORE)
        logits = torch.zeros_like(labels, dtype=torch.float32)
        labels[cells] = inputs["judgment_labels"][judged]
        logits[cells] = outputs.judgment_logits[judged].float()
        ranked = torch.full_like(logits, torch.nan)
        for kind in (PairKind.TRUE, PairKind.FLIPPED_TURN):
            of_kind = inputs["kinds"] == kind
            ranked[inputs["sample_ids"][of_kind], kind] = outputs.ranking_logits[of_kind].float()
        leads = ranked[:, PairKind.TRUE] - ranked[:, PairKind.FLIPPED_TURN]
        return None, (outputs.task_scores, logits, leads), labels

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs = logs | task_metrics(self.accelerator.reduce(self._task_sums, "sum").cpu().numpy())
            self._task_sums.zero_()
        super().log(logs, start_time)


def pretraining_collator(
    model: LilyForPreTraining, processor: LilyProcessor, args: PretrainingConfig
) -> PretrainingCollator | WalkingCollator:
    pairs = PretrainingCollator(processor, args.tasks)
    if args.walking and model.config.use_map:
        # Mixed precision rounds the features anyway, and at half the size they reach a GPU in time.
        dtype = torch.float16 if args.bf16 or args.fp16 else torch.float32
        return WalkingCollator(pairs, model.lily.visual_embeddings.feature_mean.detach().to("cpu", dtype, copy=True))
    return pairs


def _open_tours(train: Any, held_out: Any, args: PretrainingConfig) -> tuple[PretrainingDataset, Any]:
    if args.learn_weights:
        raise LilymixError("learn_weights trains three models in turn, which `pretrain` does. Call that instead.")
    if is_loaded(train) and is_loaded(held_out):
        train = with_held_out(train, held_out, "test")
        held_out = None
    domains = open_domains(train, args.caption_model)
    shares = domain_weights(domains, MixtureWeights.from_pretrained(args.weights) if args.weights else None)
    if held_out is None:
        held_out = PretrainingDataset(domains, shares, held_out=True, num_paths=args.eval_samples)
    elif is_loaded(held_out):
        raise LilymixError("Give eval_dataset as loaded rows only when train_dataset is given that way too.")
    return PretrainingDataset(domains, shares, seed=args.seed if args.data_seed is None else args.data_seed), held_out


def _check_model(model: Any, feature_size: int) -> None:
    if not isinstance(model, LilyForPreTraining):
        raise LilymixError(
            f"A {type(model).__name__} has no pre-training heads. Give the model's folder or Hub id, or load it with "
            "AutoModelForPreTraining."
        )
    if model.config.feature_size != feature_size:
        raise LilymixError(
            f"The model takes features of width {model.config.feature_size}, and the tours' are {feature_size} wide. "
            "Give its folder or Hub id instead, and it is fitted to them."
        )


def _forward(model: nn.Module, inputs: Mapping[str, Tensor]) -> Any:
    return model(**{name: tensor for name, tensor in inputs.items() if name != "kinds"}, return_dict=True)


def sample_losses(model: nn.Module, inputs: Mapping[str, Tensor]) -> Tensor:
    """(S,) each sample's summed losses, less turn prediction, whose ease would favour a source that has no turns."""
    inputs = {name: tensor for name, tensor in inputs.items() if name != "turn_labels"}
    return _forward(model, inputs).task_scores[:, :, 0].sum(1)


def task_metrics(sums: np.ndarray) -> dict[str, float]:
    """Each task's mean loss and accuracy over the samples that had it, from (5, 3) sums of `task_scores`."""
    return {
        f"{task}_{name}": float(total / count)
        for task, (loss, accuracy, count) in zip(PRETRAINING_TASKS, sums, strict=True)
        for name, total in (("loss", loss), ("accuracy", accuracy))
        if count
    }


def roc_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive scores above a negative, with ties counted as half."""
    ranks = rankdata(np.concatenate([positives, negatives]))[: len(positives)]
    return float((ranks.mean() - (len(positives) + 1) / 2) / len(negatives))


def _eval_metrics(prediction: EvalPrediction) -> dict[str, float]:
    scores, logits, leads = prediction.predictions
    metrics = {"loss": float(scores[:, :, 0].sum(1).mean()), **task_metrics(scores.sum(0))}
    if len(leads := leads[np.isfinite(leads)]):
        metrics["turn_accuracy"] = float((leads > 0).mean())
    for kind in JUDGMENT_NEGATIVES:
        # Only paths that allow this negative count as positives, so that the length of a path is no clue.
        if len(both := logits[prediction.label_ids[:, kind] == 0]):
            metrics[f"judgment_auc_{kind.name.lower()}"] = roc_auc(both[:, PairKind.TRUE], both[:, kind])
    return metrics
