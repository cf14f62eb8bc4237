"""`vln pretrain`: tour datasets in, Lily with its processor and card out."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from transformers import set_seed

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import model_revision, public_name
from lilymix.hub.weights_file import WEIGHTS_FILE
from lilymix.mixing.weights import MixtureWeights, weights_folder
from lilymix.models.lily import LilyForPreTraining
from lilymix.progress import show_progress
from lilymix.textfiles import StrPath
from lilymix.training import MODEL_FILES, TrainingRun
from lilymix.vln.checkpoints.for_pretraining import size_of, starting_model
from lilymix.vln.checkpoints.initialization import TEXT_MODELS
from lilymix.vln.domains import TourDomain, open_domains
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix.vln.pretraining_trainer import LilyTrainer
from lilymix.vln.samples.batches import PretrainingSamples, held_out_samples
from lilymix.vln.tour_weights import learn_tour_weights

logger = logging.getLogger(__name__)

PROCESSOR_FILES = ("processor_config.json", "tokenizer.json", "tokenizer_config.json")
# The sampler draws indices with replacement. From this many times the run's samples, it seldom draws one twice.
SPARE_SAMPLES, MAX_SAMPLES = 16, 2**23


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
    """Pre-train Lily on `[NAME=]SOURCE` tour datasets. A rerun resumes, or reuses the finished result."""
    domains = open_domains(datasets)
    if args.learn_weights and len(domains) < 2:
        raise LilymixError("--learn_weights weighs datasets against each other. Give at least two.")
    shares = _shares(domains, MixtureWeights.from_pretrained(args.weights) if args.weights else None)
    size = args.model_size or ("base" if args.device.type == "cuda" else "small")
    origin = args.init_from or args.text_model or TEXT_MODELS[size]
    revision = model_revision(origin)
    inputs = {"datasets": {d.name: d.dataset.digest for d in domains}, "model": [size, revision], "shares": shares}
    reads: list[StrPath] = [*(domain.source for domain in domains), origin]
    if args.weights:  # an earlier run's weights.json would be deleted with the rest of that run
        reads.append(weights_folder(args.weights))
    writes = [*MODEL_FILES, *PROCESSOR_FILES, *([WEIGHTS_FILE] if args.learn_weights else [])]
    with TrainingRun(args, "lily", inputs, reads, writes) as run:
        if not run.finished:
            started_from = {"started from": f"{public_name(origin)} (revision {revision})"}
            _train_and_save(run, domains, shares, size, started_from)
        return _result(run.output.path, RunRecord.load(run.output.path))


def _train_and_save(
    run: TrainingRun[PretrainingConfig], domains: list[TourDomain], shares: np.ndarray, size: str, data: dict[str, Any]
) -> None:
    args = run.args
    set_seed(args.seed)
    model, processor, notes = starting_model(args, size, domains)
    size = size_of(model.config) if args.init_from else size
    used = [domain for domain, share in zip(domains, shares, strict=True) if share]
    frames = [domain.dataset.frame_count(video) for domain in used for video in domain.train]
    steps = args.steps_for(len(frames), sum(frames), size)
    weight_steps = args.weight_steps or math.ceil(steps / 4)
    per_domain = min(SPARE_SAMPLES * max(steps, weight_steps) * args.paths_per_step, MAX_SAMPLES // len(domains))
    domain_ids = np.repeat(np.arange(len(domains)), [per_domain if domain.train else 0 for domain in domains])
    seed = args.seed if args.data_seed is None else args.data_seed
    samples = PretrainingSamples(domains, domain_ids, processor, args.tasks, seed)
    held_out_count = args.eval_samples or min(max(16 * sum(len(domain.held_out) for domain in domains), 64), 1024)

    def train(phase: str, model: LilyForPreTraining, steps: int, shares: np.ndarray) -> dict[str, Any]:
        checkpoint = run.last_checkpoint(phase)
        trainer = LilyTrainer(
            model,
            # Not evaluate() before train(): Accelerate would take the model as prepared, and never share its gradients.
            run.arguments(phase, **args.schedule(steps, size), eval_on_start=checkpoint is None),
            samples,
            probabilities=shares,
            eval_dataset=held_out_samples(domains, shares, held_out_count, processor, args.tasks),
        )
        show_progress(trainer, "Pre-training" if phase == "main" else f"Training the {phase}")
        return _fit(trainer, checkpoint)

    if args.learn_weights:
        by_size = partial(train, steps=weight_steps, shares=shares)
        learned = learn_tour_weights(run, model, samples, args.schedule(weight_steps, size), by_size)
        shares = _shares(domains, learned)
        if run.is_main:
            (run.stage / WEIGHTS_FILE).write_text(json.dumps(learned.to_dict(), indent=2) + "\n", encoding="utf-8")

    logger.info("Pre-training the %s Lily for %d steps of %d paths", size, steps, args.paths_per_step)
    results = train("main", model, steps, shares)
    results["weights"] = {domain.name: float(share) for domain, share in zip(domains, shares, strict=True)}
    for domain in domains:
        data[f"dataset {domain.name}"] = {
            "source": domain.dataset.name,
            "digest": domain.dataset.digest,
            "training videos": len(domain.train),
            "held-out videos": len(domain.held_out),
        }
    data |= {"image encoder": model.config.encoder_name, "held-out paths": held_out_count}
    settings = {"model_size": size, **run.settings, "learning_rate": args.schedule(steps, size)["learning_rate"]}
    notes += [domain.note for domain in domains if domain.note]
    run.save_model(model, RunRecord(data, settings, results, notes), processor)
    run.commit()


def _fit(trainer: LilyTrainer, checkpoint: str | None) -> dict[str, Any]:
    """Train, and measure the model that is kept against the one that training began with."""
    trainer.train(resume_from_checkpoint=checkpoint)
    kept = trainer.evaluate()
    first = next(entry for entry in trainer.state.log_history if "eval_loss" in entry)
    if not math.isfinite(kept["eval_loss"]):
        raise LilymixError("Training diverged: the held-out loss is not finite. Lower --learning_rate.")
    metrics = {
        name.removeprefix("eval_"): value
        for name, value in kept.items()
        if name.endswith(("loss", "accuracy")) or "_auc_" in name
    }
    return {
        "steps": trainer.state.global_step,
        "first held-out loss": first["eval_loss"],
        **{f"held-out {name}": value for name, value in metrics.items()},
    }


def _shares(domains: Sequence[TourDomain], weights: MixtureWeights | None) -> np.ndarray:
    """(D,) the chance of drawing a path from each domain: by its weight, or else by its training videos."""
    sizes = np.array([len(domain.train) for domain in domains], dtype=float)
    shares = sizes if weights is None else weights.probabilities([domain.name for domain in domains]) * (sizes > 0)
    if not shares.any():
        raise LilymixError("The weights give nothing to any dataset that holds a path. Raise one of them.")
    return shares / shares.sum()


def _result(folder: Path, record: RunRecord) -> PretrainingResult:
    results = record.results
    metrics = {name.removeprefix("held-out "): value for name, value in results.items() if name.startswith("held-out ")}
    return PretrainingResult(
        folder,
        results["steps"],
        results["first held-out loss"],
        metrics["loss"],
        metrics,
        results["weights"],
        record.notes,
    )
