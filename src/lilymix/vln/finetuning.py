"""Fine-tune either of Lily's decision heads on R2R or REVERIE."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from transformers import set_seed

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import model_revision, public_name
from lilymix.models.lily import LilyConfig
from lilymix.progress import show_progress
from lilymix.textfiles import check_names, read_all
from lilymix.training import TrainingRun, refuse_diverged
from lilymix.vln.agents.collator import PathCollator
from lilymix.vln.agents.dataset import NavigationDataset, without_held_out
from lilymix.vln.agents.ranking import ranked_queries
from lilymix.vln.checkpoints.for_finetuning import init_for_finetuning, masked_model
from lilymix.vln.evaluation.walk_metrics import MAIN_METRICS, METRICS
from lilymix.vln.finetuning_config import FinetuningConfig
from lilymix.vln.finetuning_trainer import NavigationTrainer
from lilymix.vln.matterport.annotations import read_annotations
from lilymix.vln.task_data import FinetuningData, environment_digest


@dataclass(frozen=True)
class FinetuningResult:
    output_dir: Path
    metrics: dict[str, float]  # of the saved model on the evaluation split; empty if nothing was evaluated


def _check_candidate_flags(data: FinetuningData, args: FinetuningConfig) -> None:
    if args.head == "navigation":
        if data.candidates or data.eval_candidates or data.augmented_candidates:
            raise LilymixError("Candidate files are for the ranking head. Add --head ranking, or leave them out.")
    elif data.candidates is None or (data.eval_candidates is None and args.eval_strategy != "no"):
        raise LilymixError(
            "The ranking head needs --candidates and --eval_candidates. `lilymix vln predict --num_beams 30` with a "
            "navigation model writes them."
        )
    elif len(data.augmented_candidates or ()) != len(data.augmented or ()):
        raise LilymixError("Give one file in --augmented_candidates for each file in --augmented, in the same order.")


def _load_datasets(data: FinetuningData, args: FinetuningConfig) -> tuple[NavigationDataset, NavigationDataset | None]:
    """The training and the evaluation set. Every input is checked before anything is written."""
    _check_candidate_flags(data, args)
    check_names([args.best_metric], METRICS[data.task], "metric", "metric_for_best_model")
    training, held_out, *augmented = read_all(
        (data.load_split, data.train_split),
        (data.load_split, None if args.eval_strategy == "no" else data.eval_split),
        *((lambda file: data.select(read_annotations(file, data.task), file), path) for path in data.augmented or ()),
    )
    unseen = {episode.scan for episode in held_out or ()} - {episode.scan for episode in training}
    if data.max_train_instructions is not None:
        if data.max_train_instructions < 1:
            raise LilymixError(f"max_train_instructions is {data.max_train_instructions}; it must be above 0.")
        kept = np.random.default_rng(args.seed).permutation(len(training))[: data.max_train_instructions]
        training = [training[index] for index in sorted(kept)]
    files = [(f"{data.annotations} ({data.train_split})", training, data.candidates)]
    files += zip_longest(data.augmented or (), augmented, data.augmented_candidates or ())

    boxes = data.open_boxes()
    env = data.open_environment(navigates=args.head == "navigation")
    env.graphs.check(episode.scan for episodes in (training, held_out or [], *augmented) for episode in episodes)
    parts = []
    for source, episodes, file in files:
        episodes = without_held_out(episodes, held_out or [], unseen, source, data.eval_split)
        parts.append(NavigationDataset.from_episodes(episodes, env, boxes, file, source))
    examples = [example for part in parts for example in part.examples]
    episodes = [episode for part in parts for episode in part.episodes]
    train = replace(parts[0], examples=examples, episodes=episodes, augmented=len(examples) - len(parts[0]))
    if held_out is None:
        return train, None
    file = data.eval_candidates
    source = f"{data.annotations} ({data.eval_split})"
    evaluation = NavigationDataset.from_episodes(held_out, env, boxes, file, source)
    if file:
        ranked_queries(held_out, evaluation.candidates, env.graphs, LilyConfig(), file)
    return train, evaluation


def _train_and_save(
    run: TrainingRun[FinetuningConfig],
    data: FinetuningData,
    train: NavigationDataset,
    evaluation: NavigationDataset | None,
    used: dict[str, Any],
) -> None:
    """Run the masked stage and the main one. `used` describes the inputs, for the card."""
    args = run.args
    set_seed(args.seed)
    model, processor, notes = init_for_finetuning(args, train)
    steps = args.step_count(len(train))
    masked_share = (0.25 if args.head == "ranking" else 0.0) if args.masked_share is None else args.masked_share
    if masked_steps := round(masked_share * steps):
        collator = PathCollator(train.env, processor, model.config.views_per_node).masked
        stage = run.arguments("masked", max_steps=masked_steps)
        trainer = NavigationTrainer(
            masked_model(model, args, train.env), stage, train, None, processor, data_collator=collator
        )
        show_progress(trainer, "Training the masked losses")
        trainer.train(resume_from_checkpoint=run.last_checkpoint("masked"))

    best = args.best_metric if args.metric_was_given else MAIN_METRICS[data.task]
    stage = run.arguments(args.head, metric_for_best_model=best)
    if evaluation:
        used["evaluation split"] = data.eval_split
    record = RunRecord(used, run.settings | {"masked_steps": masked_steps}, notes=notes)
    trainer = NavigationTrainer(model, stage, train, evaluation, processor, record=record)
    show_progress(trainer, f"Training the {args.head} head")
    trainer.train(resume_from_checkpoint=run.last_checkpoint(args.head))
    refuse_diverged(model, "model", trainer.args.learning_rate)
    if evaluation:
        trainer.evaluate()
    run.save_model(model, trainer.run_record(), processor)
    run.commit()


def finetune(data: FinetuningData, args: FinetuningConfig) -> FinetuningResult:
    """Train `args.head` and save it, with its processor and card, in `args.output_dir`. A rerun resumes.

    ```python
    from lilymix import FinetuningConfig, FinetuningData, finetune

    data = FinetuningData("r2r", "annotations", "connectivity", "views.hdf5")
    print(finetune(data, FinetuningConfig("my-agent", model_name_or_path="lily", max_steps=2)).metrics)
    ```
    """
    train, evaluation = _load_datasets(data, args)
    start = args.model_name_or_path or args.text_model
    scored = (evaluation.episodes, evaluation.candidates) if evaluation else ([], {})
    data_digest = digest(environment_digest(train.env, train.boxes), list(map(digest, train.examples)), *scored)
    inputs = {"data": data_digest, "start": start and model_revision(start)}
    with TrainingRun(args, f"{data.task}-{args.head}", inputs, reads=[start] if start else []) as run:
        if not run.finished:
            used = data.describe(train.env)
            if data.augmented:
                used["augmented annotations"] = [public_name(path) for path in data.augmented]
            if start:
                role = "text model" if args.text_model else "starting model"
                used[role] = f"{public_name(start)} ({inputs['start']})"
            _train_and_save(run, data, train, evaluation, used)
        return FinetuningResult(run.output.path, dict(RunRecord.load(run.output.path).results))
