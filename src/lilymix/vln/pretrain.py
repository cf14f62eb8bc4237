"""`vln pretrain`: tour datasets in, Lily with its processor and card out."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from transformers import set_seed

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import model_revision
from lilymix.hub.weights_file import WEIGHTS_FILE
from lilymix.mixing.sampler import global_batch_size
from lilymix.mixing.weights import MixtureWeights, weights_folder
from lilymix.models.lily import LilyForPreTraining
from lilymix.progress import show_progress
from lilymix.textfiles import StrPath
from lilymix.training import MODEL_FILES, TrainingRun
from lilymix.vln.checkpoints.for_pretraining import init_for_pretraining, starting_model, starting_point
from lilymix.vln.checkpoints.initialization import size_of
from lilymix.vln.domains import TourDomain, domain_weights, frame_counts, open_domains
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix.vln.pretraining_trainer import LilyTrainer, pretraining_collator
from lilymix.vln.samples.dataset import PretrainingDataset
from lilymix.vln.tour_weights import learn_tour_weights

logger = logging.getLogger(__name__)

PROCESSOR_FILES = ("processor_config.json", "tokenizer.json", "tokenizer_config.json")


@dataclass(frozen=True)
class PretrainingResult:
    """`metrics` are those of the saved model on the frozen held-out paths; `weights` are by dataset."""

    output_dir: Path
    steps: int
    first_loss: float
    best_loss: float
    metrics: Mapping[str, float]
    weights: Mapping[str, float]
    notes: Sequence[str]


def pretrain(datasets: StrPath | Sequence[StrPath], args: PretrainingConfig) -> PretrainingResult:
    """Pre-train Lily on `[NAME=]SOURCE` tour datasets. A rerun resumes, or reuses the finished result.

    ```python
    from lilymix import PretrainingConfig, pretrain

    print(pretrain("youtube-vln", PretrainingConfig("my-lily", init_from="lily", max_steps=2)).metrics)
    ```
    """
    domains = open_domains(datasets, args.caption_model)
    if args.learn_weights and len(domains) < 2:
        raise LilymixError("--learn_weights weighs datasets against each other. Give at least two.")
    shares = domain_weights(domains, MixtureWeights.from_pretrained(args.weights) if args.weights else None)
    origin = starting_model(args)
    revision = model_revision(origin)
    inputs = {"datasets": {d.name: d.dataset.digest for d in domains}, "model": [args.size, revision], "shares": shares}
    reads: list[StrPath] = [*(domain.source for domain in domains), origin]
    if args.weights:  # an earlier run's weights.json would be deleted with the rest of that run
        reads.append(weights_folder(args.weights))
    writes = [*MODEL_FILES, *PROCESSOR_FILES, *([WEIGHTS_FILE] if args.learn_weights else [])]
    with TrainingRun(args, "lily", inputs, reads, writes) as run:
        if not run.finished:
            _train_and_save(run, domains, shares)
        record = RunRecord.load(run.output.path)
    results = record.results
    metrics = {name.removeprefix("held-out "): value for name, value in results.items() if name.startswith("held-out ")}
    losses = results["first held-out loss"], metrics["loss"]
    return PretrainingResult(run.output.path, results["steps"], *losses, metrics, results["weights"], record.notes)


def _train_and_save(run: TrainingRun[PretrainingConfig], domains: list[TourDomain], shares: np.ndarray) -> None:
    args = run.args
    set_seed(args.seed)
    model, processor, notes = init_for_pretraining(args, domains)
    size = size_of(model.config) if args.init_from else args.size
    steps = args.steps_for(frame_counts(domains, shares), size)
    weight_steps = args.weight_steps or math.ceil(steps / 4)
    dataset = PretrainingDataset(
        domains,
        shares,
        num_paths=max(steps, weight_steps) * global_batch_size(args),
        seed=args.seed if args.data_seed is None else args.data_seed,
    )
    eval_dataset = PretrainingDataset(domains, shares, held_out=True, num_paths=args.eval_samples)

    def train(phase: str, model: LilyForPreTraining, steps: int, shares: np.ndarray) -> RunRecord:
        checkpoint = run.last_checkpoint(phase)
        # Not evaluate() before train(): Accelerate would take the model as prepared, and never share its gradients.
        arguments = run.arguments(phase, **args.schedule(steps, size), eval_on_start=checkpoint is None)
        trainer = LilyTrainer(
            model,
            arguments,
            replace(dataset, weights=shares),
            replace(eval_dataset, weights=shares),
            processor,
            record=RunRecord(starting_point(args), run.settings, notes=notes),
        )
        show_progress(trainer, "Pre-training" if phase == "main" else f"Training the {phase}")
        return _fit(trainer, checkpoint)

    if args.learn_weights:
        by_size = partial(train, steps=weight_steps, shares=shares)
        collator = pretraining_collator(model, processor, args)
        learned = learn_tour_weights(run, model, dataset, collator, args.schedule(weight_steps, size), by_size)
        shares = domain_weights(domains, learned)
        if run.is_main:
            learned.write_weights(run.stage)

    logger.info("Pre-training the %s Lily for %d steps of %d paths", size, steps, global_batch_size(args))
    run.save_model(model, train("main", model, steps, shares), processor)
    run.commit()


def _fit(trainer: LilyTrainer, checkpoint: str | None) -> RunRecord:
    """Train, and measure the model that is kept."""
    trainer.train(resume_from_checkpoint=checkpoint)
    if not math.isfinite(trainer.evaluate()["eval_loss"]):
        raise LilymixError("Training diverged: the held-out loss is not finite. Lower --learning_rate.")
    return trainer.run_record()
