"""Write a leaderboard file with a fine-tuned model, and the candidates or scores behind it."""

import json
import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers import AutoConfig

from lilymix.devices import autocast, fast_dtype
from lilymix.errors import LilymixError
from lilymix.fingerprints import digest, to_plain
from lilymix.hub.cards import RECORD_FILE
from lilymix.hub.locations import load_pretrained, model_revision
from lilymix.hub.output import OutputFolder, replace_file
from lilymix.models.lily import LilyConfig, LilyForNavigation, LilyForPathRanking, LilyProcessor
from lilymix.options import option
from lilymix.processes import Processes
from lilymix.textfiles import read_json
from lilymix.vln.agents.fusion import SCORES, Weighted, other_scores, scoring_record
from lilymix.vln.agents.ranking import Ranker, best_candidate, check_candidates, fuse_scores, with_exploration
from lilymix.vln.agents.search import MAX_STEPS, Agent
from lilymix.vln.agents.world import World
from lilymix.vln.checkpoints.initialization import load_lily
from lilymix.vln.matterport.annotations import Episode, Query, check_task, load_split
from lilymix.vln.matterport.predictions import (
    Candidates,
    Prediction,
    candidates_json,
    predictions_json,
    read_candidates,
)
from lilymix.vln.scoring import is_optional, score_predictions
from lilymix.vln.task_data import TaskData, world_digest

PREDICTIONS, CANDIDATES = "predictions.json", "candidates.json"
# Not a number of batches, so that finished pieces outlast a change of --batch_size.
INSTRUCTIONS_PER_PIECE = 512


@dataclass
class PredictionSettings:
    model_name_or_path: str = field(metadata={"help": "A fine-tuned Lily: its folder or Hub id."})
    output_dir: str = field(metadata={"help": "The files go in its subfolder SPLIT."})
    split: str = option("val_unseen", "The split to predict.")
    num_beams: int = option(1, "Navigation: above 1, search for this many paths and write them as candidates.")
    max_walk_steps: int = option(MAX_STEPS, "Navigation: the most steps in a walk.")
    candidates: str | None = option(None, "Ranking: the split's candidate file.")
    search_weight: float = option(0.0, "Ranking: the weight of the scores in the candidate file.")
    fuse: list[str] | None = field(default=None, metadata={"help": "Ranking: other models' scores of the candidates."})
    fuse_weights: list[float] | None = field(default=None, metadata={"help": "A weight for each. By default 1."})
    count_exploration: bool = option(False, "Put the search's whole walk before each path, as the leaderboard asks.")
    batch_size: int = option(64, "Instructions handled together.")

    def __post_init__(self) -> None:
        for name in ("num_beams", "max_walk_steps", "batch_size"):
            if getattr(self, name) < 1:
                raise LilymixError(f"{name} is {getattr(self, name)}; it must be 1 or more.")
        if self.fuse_weights is not None and len(self.fuse_weights) != len(self.fuse or ()):
            raise LilymixError("Give one number in --fuse_weights for each file in --fuse.")
        if not all(map(math.isfinite, [self.search_weight, *(self.fuse_weights or ())])):
            raise LilymixError("The weights of fused scores must be finite numbers.")


@dataclass(frozen=True)
class PredictionResult:
    files: list[Path]
    protocol: str
    metrics: dict[str, float]  # empty for a test split


def _head(config: LilyConfig, settings: PredictionSettings) -> Any:
    source, saved_as = settings.model_name_or_path, (config.architectures or ["LilyModel"])[0]
    if saved_as == LilyForNavigation.__name__:
        if settings.candidates or settings.fuse or settings.search_weight:
            raise LilymixError(f"{source} is a navigation model. Only a ranking model takes candidates and scores.")
        if settings.count_exploration and settings.num_beams == 1:
            raise LilymixError("A single walk explores nothing else. Leave out --count_exploration.")
        return LilyForNavigation
    if saved_as not in (LilyForPathRanking.__name__, "LilyForPreTraining"):
        raise LilymixError(f"{source} is a {saved_as}, with no decision head. Train one with `lilymix vln finetune`.")
    if settings.candidates is None or settings.num_beams > 1:
        raise LilymixError(
            f"{source} ranks paths and cannot search. Give --candidates, which a navigation model's search writes."
        )
    return LilyForPathRanking


def _check_features(config: LilyConfig, world: World, source: str) -> None:
    expected = [(world.views, config.encoder_name, config.feature_size, "--feature_size")]
    if world.objects is not None:
        expected.append(
            (world.objects, config.object_encoder_name, config.object_feature_size, "--object_feature_size")
        )
    for store, encoder, size, flag in expected:
        if (store.encoder, store.feature_size) != (encoder, size):
            cut = f" If class logits follow the features, add {flag} {size}." if store.encoder == encoder else ""
            raise LilymixError(
                f"{source} takes {size}-wide features from {encoder or 'no named encoder'}, but {store.source} holds "
                f"{store.feature_size}-wide ones from {store.encoder}. Give its own, or fine-tune it on these.{cut}"
            )


def _run_in_pieces(
    work: Callable[[Sequence[Query]], list[Any]],
    queries: Sequence[Query],
    size: int,
    folder: Path,
    processes: Processes,
) -> list[Any]:
    """`work` on every batch, in JSON types. Finished pieces are kept in `folder`, for a rerun and for other ranks."""
    starts = range(0, len(queries), INSTRUCTIONS_PER_PIECE)

    def run_own_share() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        own = starts[processes.rank :: processes.count]
        for start in tqdm(own, desc="Predicting", disable=None if processes.is_main else True):
            if not (folder / f"{start}.json").exists():
                piece = queries[start : start + starts.step]
                results = [result for at in range(0, len(piece), size) for result in work(piece[at : at + size])]
                replace_file(folder / f"{start}.json", json.dumps(results, default=to_plain))

    processes.each(run_own_share)
    return processes.on_main(lambda: [result for start in starts for result in read_json(folder / f"{start}.json")])


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _restore(cls: Any, rows: Sequence[dict[str, Any]]) -> list[Any]:
    return [cls(**{name: _frozen(value) for name, value in row.items()}) for row in rows]


def _output_folder(settings: PredictionSettings, task: str, names: Sequence[str]) -> OutputFolder:
    writes = [*names, RECORD_FILE] if SCORES in names else names
    output = OutputFolder(settings.output_dir, f"{task}-predictions", writes, subfolder=settings.split)
    for path in filter(None, [settings.candidates, *(settings.fuse or ())]):
        if Path(path).resolve().parent == output.path.resolve():
            raise LilymixError(f"{path} is an input, and would be replaced. Choose another --output_dir.")
    for name in (CANDIDATES, SCORES):
        if name not in names and (output.path / name).exists():
            raise LilymixError(
                f"{output.path} holds {name}, which this run would not write again. Choose another --output_dir."
            )
    return output


@dataclass(frozen=True)
class _Job:
    """One split and one model, checked against each other."""

    settings: PredictionSettings
    model: Any
    processor: LilyProcessor
    world: World
    queries: list[Query]
    candidates: dict[str, Candidates]
    other_scores: list[Weighted]

    @property
    def by_product(self) -> str | None:
        """The file that is written beside the predictions."""
        if isinstance(self.model, LilyForPathRanking):
            return SCORES
        return CANDIDATES if self.settings.num_beams > 1 else None

    def run(self, batch: Sequence[Query]) -> list[Any]:
        # A small model is no faster in bfloat16.
        dtype = fast_dtype(self.model.device) if self.model.config.hidden_size >= 256 else torch.float32
        with autocast(self.model.device, dtype):
            if self.by_product == SCORES:
                return Ranker(self.model, self.processor, self.world).score(batch, self.candidates)
            agent = Agent(self.model, self.processor, self.world, self.settings.max_walk_steps)
            return agent.beam_search(batch, self.settings.num_beams) if self.by_product else agent.navigate(batch)

    def conclude(self, results: list[Any]) -> tuple[list[Prediction], dict[str, str]]:
        """From the stored results of `run`: the predictions, and the text of the by-product."""
        if self.by_product is None:
            return _restore(Prediction, results), {}
        if self.by_product == SCORES:
            entries = [self.candidates[query.instr_id] for query in self.queries]
            scores = [fuse_scores(own, others) for own, others in zip(results, self.other_scores, strict=True)]
            text = json.dumps([[entry.instr_id, own] for entry, own in zip(entries, results, strict=True)])
        else:
            entries = _restore(Candidates, results)
            scores = [row["scores"] for row in results]
            text = candidates_json(entries, self.queries, self.world.graphs)
        chosen = [best_candidate(entry, own) for entry, own in zip(entries, scores, strict=True)]
        if self.settings.count_exploration:
            chosen = [
                with_exploration(best, entry, self.world.graphs[query.scan], self.settings.candidates or "The search")
                for best, entry, query in zip(chosen, entries, self.queries, strict=True)
            ]
        return chosen, {self.by_product: text}


def _prepare(data: TaskData, settings: PredictionSettings, episodes: Sequence[Episode]) -> _Job:
    source = settings.model_name_or_path
    cls = _head(load_pretrained(AutoConfig, source, trust_remote_code=False), settings)
    model, processor = load_lily(source, cls)
    walks = cls is LilyForNavigation
    if not walks and not model.ranking_head.weight.any():
        raise LilymixError(f"{source} has never learned to rank paths. Train it with `vln finetune --head ranking`.")
    if walks and bool(model.config.object_feature_size) != (data.task == "reverie"):
        raise LilymixError(f"{source} was fine-tuned for the other task. Fine-tune it with --task {data.task}.")
    world = data.open_world(with_objects=walks and data.task == "reverie")
    _check_features(model.config, world, source)
    candidates = read_candidates(settings.candidates) if settings.candidates else {}
    queries = [e.query for e in episodes if walks or e.instr_id in candidates or not is_optional(e)]
    world.check_covers(query.scan for query in queries)
    others = []
    if settings.candidates:
        check_candidates(queries, candidates, world.graphs, model.config.max_nodes, settings.candidates)
        files = list(zip(settings.fuse or (), settings.fuse_weights or repeat(1.0), strict=False))
        entries = [candidates[query.instr_id] for query in queries]
        others = other_scores(entries, settings.candidates, settings.search_weight, files)
    return _Job(settings, model, processor, world, queries, candidates, others)


def predict(data: TaskData, settings: PredictionSettings) -> PredictionResult:
    """Predict one split into `output_dir/SPLIT`, and score it unless it is a test split. A rerun resumes."""
    episodes = load_split(data.annotations, data.task, settings.split)
    check_task(episodes, data.task, data.annotations)
    can_score = all(episode.has_goal for episode in episodes)
    boxes = data.open_boxes() if can_score else None
    job = _prepare(data, settings, episodes)
    names = [PREDICTIONS, *filter(None, [job.by_product])]
    output = _output_folder(settings, data.task, names)

    processes = Processes()
    job.model.to(processes.device).eval()
    search = (settings.num_beams, settings.max_walk_steps, processes.device.type)
    inputs = (model_revision(settings.model_name_or_path), world_digest(job.world), job.queries, job.candidates)
    pieces = output.private / "pieces" / digest(inputs, search)

    def publish(texts: dict[str, str]) -> None:
        for name, text in texts.items():
            (output.stage / name).write_text(text, encoding="utf-8")
        if job.by_product == SCORES:
            scoring_record([job.candidates[query.instr_id] for query in job.queries]).save(output.stage, output.kind)
        output.commit()
        shutil.rmtree(pieces)

    with ExitStack() as stack:
        processes.on_main(lambda: stack.enter_context(output).name)
        predictions, texts = job.conclude(_run_in_pieces(job.run, job.queries, settings.batch_size, pieces, processes))
        texts[PREDICTIONS] = predictions_json(predictions, job.queries, job.world.graphs)
        processes.on_main(lambda: publish(texts))

    by_id = {prediction.instr_id: prediction for prediction in predictions}
    metrics = score_predictions(by_id, episodes, job.world.graphs, boxes).metrics if can_score else {}
    selection = f"path selection, exploration {'counted' if settings.count_exploration else 'not counted'}"
    return PredictionResult(
        [output.path / name for name in names], selection if job.by_product else "single run", metrics
    )
