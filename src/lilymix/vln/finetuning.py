"""Fine-tune either of Lily's decision heads on R2R or REVERIE."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from transformers import set_seed

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import model_revision, public_name
from lilymix.models.lily import LilyConfig, LilyForNavigation, LilyForPathRanking
from lilymix.progress import show_progress
from lilymix.textfiles import check_names, read_all
from lilymix.training import TrainingRun, refuse_diverged
from lilymix.vln.agents.examples import Draws, Lesson, make_lessons
from lilymix.vln.agents.ranking import Ranker, best_candidate, check_candidates
from lilymix.vln.agents.ranking_batches import PathBatches
from lilymix.vln.agents.search import Agent
from lilymix.vln.agents.world import World
from lilymix.vln.checkpoints.for_finetuning import masked_model, starting_model
from lilymix.vln.finetuning_config import FinetuningConfig
from lilymix.vln.finetuning_trainers import Exam, NavigationTrainer, PathTrainer
from lilymix.vln.matterport.annotations import Episode, Query, check_task, load_split, read_annotations
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.predictions import Candidates, Prediction, read_candidates
from lilymix.vln.metrics import METRICS
from lilymix.vln.scoring import is_optional
from lilymix.vln.task_data import FinetuningData, world_digest

logger = logging.getLogger(__name__)

PROTOCOLS = {
    "navigation": "one walk for each instruction, without search",
    "ranking": "path selection among candidates; the exploration that found them is not counted as walked",
}


@dataclass(frozen=True)
class FinetuningResult:
    output_dir: Path
    metrics: dict[str, float]  # of the saved model on the evaluation split; empty if nothing was evaluated


@dataclass(frozen=True)
class _Material:
    world: World
    boxes: BoundingBoxes | None
    lessons: list[Lesson]
    held_out: list[Episode]
    held_out_candidates: dict[str, Candidates]

    @property
    def digest(self) -> str:
        lessons = [digest(lesson) for lesson in self.lessons]
        return digest(world_digest(self.world, self.boxes), lessons, self.held_out, self.held_out_candidates)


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


def _without_held_out(episodes: list[Episode], held_out: list[Episode], source: str, split: str) -> list[Episode]:
    scored = {(episode.scan, episode.path, episode.instruction) for episode in held_out}
    kept = [episode for episode in episodes if (episode.scan, episode.path, episode.instruction) not in scored]
    if not kept:
        raise LilymixError(
            f"Every instruction of {source} is in {split}, which is scored. To train on it, add `--eval_strategy no`."
        )
    if len(kept) < len(episodes):
        logger.warning(
            "%s: %d instructions are also in %s, and are left out.", source, len(episodes) - len(kept), split
        )
    return kept


def _gather(data: FinetuningData, args: FinetuningConfig) -> _Material:
    """Read and check every input before anything is written."""
    _check_candidate_flags(data, args)
    check_names([args.best_metric], METRICS[data.task], "metric", "metric_for_best_model")
    split = partial(load_split, data.annotations, data.task)
    training, held_out, *augmented = read_all(
        (split, data.train_split),
        (split, None if args.eval_strategy == "no" else data.eval_split),
        *((read_annotations, path) for path in data.augmented or ()),
    )
    held_out = held_out or []
    if data.max_train_instructions is not None:
        if data.max_train_instructions < 1:
            raise LilymixError(f"max_train_instructions is {data.max_train_instructions}; it must be above 0.")
        kept = np.random.default_rng(args.seed).permutation(len(training))[: data.max_train_instructions]
        training = [training[index] for index in sorted(kept)]
    files = [(f"{data.annotations} ({data.train_split})", training, data.candidates)]
    files += zip_longest(data.augmented or (), augmented, data.augmented_candidates or ())

    boxes = data.open_boxes()
    world = data.open_world(with_objects=data.task == "reverie" and args.head == "navigation")
    scans = {episode.scan for episodes in (training, held_out, *augmented) for episode in episodes}
    world.graphs.check(scans)
    if boxes is not None:
        boxes.check((scan, name) for scan in scans for name in world.graphs[scan].viewpoints)
    lessons: list[Lesson] = []
    for source, episodes, candidate_file in files:
        check_task(episodes, data.task, source)
        episodes = _without_held_out(episodes, held_out, source, data.eval_split)
        candidates = read_candidates(candidate_file) if candidate_file else None
        own = make_lessons(episodes, world.graphs, boxes, candidates, LilyConfig.max_nodes, source)
        if len(own) < len(episodes):
            logger.warning("%s: %d instructions have no candidates and are left out.", source, len(episodes) - len(own))
        lessons += own
    held_out_candidates = {}
    if held_out:
        source = f"{data.annotations} ({data.eval_split})"
        check_task(held_out, data.task, source)
        make_lessons(held_out, world.graphs, boxes, None, LilyConfig.max_nodes, source)
        if data.eval_candidates:
            held_out_candidates = read_candidates(data.eval_candidates)
            held_out = [e for e in held_out if e.instr_id in held_out_candidates or not is_optional(e)]
            queries = [episode.query for episode in held_out]
            check_candidates(queries, held_out_candidates, world.graphs, LilyConfig.max_nodes, data.eval_candidates)
    world.check_covers([*(lesson.query.scan for lesson in lessons), *(episode.scan for episode in held_out)])
    return _Material(world, boxes, lessons, held_out, held_out_candidates)


def _train(
    run: TrainingRun[FinetuningConfig], model: Any, processor: Any, material: _Material
) -> tuple[dict[str, Any], dict[str, float]]:
    """Run the masked stage and the main one. Returns the settings that were worked out, and the metrics."""
    args, world = run.args, material.world
    steps = args.step_count(len(material.lessons))
    masked_share = (0.25 if args.head == "ranking" else 0.0) if args.masked_share is None else args.masked_share
    masked_steps = round(masked_share * steps)
    rate = (1e-3 if model.config.hidden_size < 256 else 1e-5) if args.learning_rate is None else args.learning_rate
    batches = PathBatches(world, processor, model.config.views_per_node)

    def stage(name: str, count: int, **overrides: Any) -> dict[str, Any]:
        # Walking leaves the text stream's half of co-attention unused.
        overrides |= {"ddp_find_unused_parameters": name == "navigation", "num_train_epochs": 1}
        seed = args.seed if args.data_seed is None else args.data_seed
        draws = Draws(material.lessons, count * args.instructions_per_step, seed)
        return {"args": run.arguments(name, max_steps=count, learning_rate=rate, **overrides), "train_dataset": draws}

    if masked_steps:
        settings = stage("masked", masked_steps, **args.without_evaluation)
        trainer = PathTrainer(masked_model(model, args, world), data_collator=batches.masked, **settings)
        show_progress(trainer, "Learning masked paths")
        trainer.train(resume_from_checkpoint=run.last_checkpoint("masked"))

    keep_best = {"load_best_model_at_end": True, "save_strategy": "steps", "save_steps": args.eval_steps}
    keep_best |= {"metric_for_best_model": args.best_metric}
    settings = stage(args.head, steps, **(keep_best if material.held_out else {}))
    if args.head == "navigation":
        agent = Agent(model, processor, world, args.max_walk_steps)
        exam = Exam(material.held_out, agent.navigate, world.graphs, material.boxes)
        trainer = NavigationTrainer(agent, eval_dataset=exam, **settings)
    else:
        select = _selector(Ranker(model, processor, world), material.held_out_candidates)
        exam = Exam(material.held_out, select, world.graphs, material.boxes)
        trainer = PathTrainer(model, data_collator=batches.ranking, eval_dataset=exam, **settings)
    show_progress(trainer, f"Training the {args.head} head")
    trainer.train(resume_from_checkpoint=run.last_checkpoint(args.head))
    refuse_diverged(model, "model", rate)
    metrics = trainer.evaluate() if material.held_out else {}
    worked_out = {"head": args.head, "max_steps": steps, "masked_steps": masked_steps, "learning_rate": rate}
    return worked_out, {name.removeprefix("eval_"): value for name, value in metrics.items()}


def _selector(ranker: Ranker, candidates: Mapping[str, Candidates]) -> Callable[[Sequence[Query]], list[Prediction]]:
    def select(queries: Sequence[Query]) -> list[Prediction]:
        scores = ranker.score(queries, candidates)
        return [best_candidate(candidates[query.instr_id], own) for query, own in zip(queries, scores, strict=True)]

    return select


def finetune(data: FinetuningData, args: FinetuningConfig) -> FinetuningResult:
    """Train `args.head` and save it, with its processor and card, in `args.output_dir`. A rerun resumes."""
    material = _gather(data, args)
    start = args.model_name_or_path
    inputs = {"data": material.digest, "start": start and model_revision(start)}
    with TrainingRun(args, f"{data.task}-{args.head}", inputs, reads=[start] if start else []) as run:
        if run.finished:
            return FinetuningResult(run.output.path, dict(RunRecord.load(run.output.path).results))
        set_seed(args.seed)
        cls = LilyForNavigation if args.head == "navigation" else LilyForPathRanking
        model, processor, notes = starting_model(cls, args, material.world, material.lessons)
        worked_out, metrics = _train(run, model, processor, material)

        used = data.describe(material.world) | {"training instructions": len(material.lessons)}
        if data.augmented:
            used["augmented annotations"] = [public_name(path) for path in data.augmented]
        if start:
            used["starting model"] = f"{public_name(start)} ({inputs['start']})"
        if metrics:
            notes.append(
                f"The results are on the {len(material.held_out):,} instructions of {data.eval_split}, which also "
                f"chose the checkpoint, in metres and per cent. Protocol: {PROTOCOLS[args.head]}."
            )
        run.save_model(model, RunRecord(used, run.settings | worked_out, metrics, notes), processor)
        run.commit()
    return FinetuningResult(run.output.path, metrics)
