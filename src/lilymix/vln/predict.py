"""Write a leaderboard file with a fine-tuned model, and the candidates or scores behind it."""

import json
import logging
import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig

from lilymix.devices import autocast, fast_dtype
from lilymix.errors import LilymixError, format_list
from lilymix.fingerprints import digest, to_plain
from lilymix.hub.cards import RECORD_FILE, RunRecord
from lilymix.hub.locations import load_pretrained, model_revision, public_name
from lilymix.hub.output import OutputFolder
from lilymix.models.lily import LilyConfig, LilyForNavigation, LilyForPathRanking, LilyProcessor
from lilymix.models.lily.navigator_lily import can_walk
from lilymix.options import option
from lilymix.processes import Processes
from lilymix.textfiles import read_json
from lilymix.vln.agents.fusion import SCORES, other_scores, paths_digest
from lilymix.vln.agents.ranking import Ranker, best_candidate, ranked_queries, with_exploration
from lilymix.vln.agents.search import Agent
from lilymix.vln.checkpoints.initialization import load_lily, size_of
from lilymix.vln.environment import Environment
from lilymix.vln.evaluation.scoring import score_predictions
from lilymix.vln.matterport.annotations import Query, VLNEpisode
from lilymix.vln.matterport.predictions import (
    PREDICTIONS,
    Candidates,
    Prediction,
    candidates_json,
    predictions_json,
    read_candidates,
    rxr_submission,
)
from lilymix.vln.task_data import TaskData, environment_digest

logger = logging.getLogger(__name__)

CANDIDATES = "candidates.json"
SUBMISSION = "submission.jsonl"
# Not a number of batches, so that finished pieces outlast a change of --batch_size.
INSTRUCTIONS_PER_PIECE = 512


@dataclass
class PredictionSettings:
    """The settings of `predict`.

    ```python
    from lilymix import PredictionSettings

    settings = PredictionSettings("agent", output_dir="search", split="train", num_beams=30)
    ```
    """

    model_name_or_path: str = field(metadata={"help": "A fine-tuned or pre-trained Lily: its folder or Hub id."})
    output_dir: str = field(metadata={"help": "The files go in its subfolder SPLIT."})
    split: str = option("val_unseen", "The split to predict.")
    num_beams: int = option(1, "Navigation: above 1, search for this many paths and write them as candidates.")
    max_walk_steps: int | None = option(None, "Navigation: the most moves in a walk. By default as in training.")
    stop_threshold: float | None = option(None, "Map agent: stop once stopping is this likely. By default the model's.")
    travel_cost: float | None = option(None, "Map agent: the cost of a metre of going back. By default the model's.")
    candidates: str | None = option(None, "Ranking: the split's candidate file.")
    search_weight: float = option(0.0, "Ranking: the weight of the scores in the candidate file.")
    fuse: list[str] | None = option(None, "Ranking: other models' scores.json files, which are added to this one's.")
    fuse_weights: list[float] | None = option(None, "A weight for each file of --fuse. By default 1.")
    count_exploration: bool = option(False, "Count the search for candidates as walked, as R2R's leaderboard asks.")
    batch_size: int = option(64, "Instructions handled together.")

    def __post_init__(self) -> None:
        for name in ("num_beams", "max_walk_steps", "batch_size"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise LilymixError(f"{name} is {getattr(self, name)}; it must be 1 or more.")
        if not (0 <= (self.stop_threshold or 0) <= 1 and 0 <= (self.travel_cost or 0) < math.inf):
            raise LilymixError("stop_threshold must be from 0 to 1, and travel_cost 0 or more.")
        if self.fuse_weights is not None and len(self.fuse_weights) != len(self.fuse or ()):
            raise LilymixError("Give one number in --fuse_weights for each file in --fuse.")
        if not all(map(math.isfinite, [self.search_weight, *(self.fuse_weights or ())])):
            raise LilymixError("The weights of fused scores must be finite numbers.")

    @property
    def exploration(self) -> dict[str, float]:
        """What replaces the settings in a map agent's config."""
        given = {"stop_threshold": self.stop_threshold, "travel_cost": self.travel_cost}
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class PredictionResult:
    files: list[Path]
    protocol: str
    metrics: dict[str, float]  # empty for a test split


def _model_class(config: LilyConfig, settings: PredictionSettings) -> Any:
    source, saved_as = settings.model_name_or_path, (config.architectures or ["LilyModel"])[0]
    # A pre-trained model has both heads, and ranks if it is given candidates.
    walks = can_walk(config) and (saved_as == LilyForNavigation.__name__ or settings.candidates is None)
    if settings.exploration and not (walks and config.use_map and settings.num_beams == 1):
        raise LilymixError("--stop_threshold and --travel_cost steer the single run of a map agent. Leave them out.")
    if walks:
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


def _check_features(config: LilyConfig, env: Environment, source: str) -> None:
    expected = [(env.views, config.encoder_name, config.feature_size, "--feature_size")]
    if env.objects is not None:
        expected.append((env.objects, config.object_encoder_name, config.object_feature_size, "--object_feature_size"))
    for store, encoder, size, flag in expected:
        if (store.encoder, store.feature_size) != (encoder, size):
            cut = f" If class logits follow the features, add {flag} {size}." if store.encoder == encoder else ""
            raise LilymixError(
                f"{source} takes {size}-wide features from {encoder or 'no named encoder'}, but {store.source} holds "
                f"{store.feature_size}-wide ones from {store.encoder}. Give its own, or fine-tune it on these.{cut}"
            )


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _from_json(cls: Any, rows: Sequence[dict[str, Any]]) -> list[Any]:
    return [cls(**{name: _as_tuples(value) for name, value in row.items()}) for row in rows]


def _output_folder(settings: PredictionSettings, task: str, names: Sequence[str]) -> OutputFolder:
    writes = [*names, RECORD_FILE]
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
class _Predictor:
    """One split and one model, checked against each other."""

    settings: PredictionSettings
    model: Any
    processor: LilyProcessor
    env: Environment
    queries: list[Query]
    candidates: dict[str, Candidates]
    other_scores: list[np.ndarray]

    @property
    def extra_file(self) -> str | None:
        """The file that is written beside the predictions."""
        if isinstance(self.model, LilyForPathRanking):
            return SCORES
        return CANDIDATES if self.settings.num_beams > 1 else None

    def run(self, queries: Sequence[Query]) -> str:
        """Each query's scores, candidates or prediction, as JSON."""
        agent = Agent(self.model, self.processor, self.env, self.settings.max_walk_steps)
        work: Any = {
            SCORES: partial(Ranker(self.model, self.processor, self.env).score, candidates=self.candidates),
            CANDIDATES: partial(agent.beam_search, num_beams=self.settings.num_beams),
            None: agent.navigate,
        }[self.extra_file]
        # A small model is no faster in bfloat16, and an original checkpoint was scored in float32.
        exact = size_of(self.model.config) == "small" or self.model.config.original_inputs
        dtype = torch.float32 if exact else fast_dtype(self.model.device)
        size = self.settings.batch_size
        with autocast(self.model.device, dtype):
            results = [result for at in range(0, len(queries), size) for result in work(queries[at : at + size])]
        return json.dumps(results, default=to_plain)

    def finish(self, results: list[Any]) -> tuple[list[Prediction], dict[str, str]]:
        """From the stored results of `run`: the predictions, and the text of the extra file."""
        if self.extra_file is None:
            return _from_json(Prediction, results), {}
        if self.extra_file == SCORES:
            entries = [self.candidates[query.instr_id] for query in self.queries]
            scores = [np.add(logits, others) for logits, others in zip(results, self.other_scores, strict=True)]
            text = json.dumps([[entry.instr_id, logits] for entry, logits in zip(entries, results, strict=True)])
        else:
            entries = _from_json(Candidates, results)
            scores = [row["scores"] for row in results]
            text = candidates_json(entries, self.queries, self.env.graphs)
        chosen = [best_candidate(entry, values) for entry, values in zip(entries, scores, strict=True)]
        if self.settings.count_exploration:
            chosen = [
                with_exploration(best, entry, self.env.graphs[query.scan], self.settings.candidates or "The search")
                for best, entry, query in zip(chosen, entries, self.queries, strict=True)
            ]
        return chosen, {self.extra_file: text}


def _prepare(data: TaskData, settings: PredictionSettings, episodes: Sequence[VLNEpisode]) -> _Predictor:
    source = settings.model_name_or_path
    cls = _model_class(load_pretrained(AutoConfig, source, trust_remote_code=False), settings)
    model, processor = load_lily(source, cls, **settings.exploration)
    navigates = cls is LilyForNavigation
    if not navigates and not model.ranking_head.weight.any():
        raise LilymixError(f"{source} has never learned to rank paths. Train it with `vln finetune --head ranking`.")
    if navigates and bool(model.config.object_feature_size) != (data.task == "reverie"):
        raise LilymixError(f"{source} was not trained for this task. Fine-tune it with --task {data.task}.")
    env = data.open_environment(navigates)
    _check_features(model.config, env, source)
    env.check_covers(episode.scan for episode in episodes)
    queries, candidates, others = [episode.query for episode in episodes], {}, []
    if settings.candidates:
        candidates = read_candidates(settings.candidates)
        queries = ranked_queries(episodes, candidates, env.graphs, model.config, settings.candidates)
        files = list(zip(settings.fuse or (), settings.fuse_weights or repeat(1.0), strict=False))
        entries = [candidates[query.instr_id] for query in queries]
        others = other_scores(entries, settings.candidates, settings.search_weight, files)
    return _Predictor(settings, model, processor, env, queries, candidates, others)


def predict(data: TaskData, settings: PredictionSettings) -> PredictionResult:
    """Predict one split into `output_dir/SPLIT`, and score it unless it is a test split. A rerun resumes.

    ```python
    from lilymix import PredictionSettings, TaskData, predict

    data = TaskData("r2r", "annotations", "connectivity", "views.hdf5")
    print(predict(data, PredictionSettings("agent", output_dir="walks")).metrics)
    ```
    """
    episodes = data.load_split(settings.split)
    without_goal = [episode.query.instr_id for episode in episodes if not episode.has_goal]
    if 0 < len(without_goal) < len(episodes):
        logger.warning("%s will not be scored: %s has no goal.", settings.split, format_list(without_goal))
    can_score = not without_goal
    boxes = data.open_boxes() if can_score else None
    predictor = _prepare(data, settings, episodes)
    queries, env = predictor.queries, predictor.env
    names = [PREDICTIONS, *filter(None, [predictor.extra_file, SUBMISSION if data.task == "rxr" else None])]
    output = _output_folder(settings, data.task, names)

    processes = Processes()
    predictor.model.to(processes.device).eval()
    search = (settings.num_beams, settings.max_walk_steps, settings.exploration, processes.device.type)
    inputs = (model_revision(settings.model_name_or_path), environment_digest(env), queries, predictor.candidates)
    folder, size = output.private / "pieces" / digest(inputs, search), INSTRUCTIONS_PER_PIECE
    pieces = {folder / f"{at}.json": queries[at : at + size] for at in range(0, len(queries), size)}
    selection = f"path selection, exploration {'counted' if settings.count_exploration else 'not counted'}"
    protocol = selection if predictor.extra_file else "single run"

    def publish(texts: dict[str, str]) -> None:
        for name, text in texts.items():
            (output.stage / name).write_text(text, encoding="utf-8")
        about = {"model": public_name(settings.model_name_or_path), "split": settings.split, "protocol": protocol}
        if predictor.extra_file == SCORES:
            about["paths"] = paths_digest([predictor.candidates[query.instr_id] for query in queries])
        RunRecord(about).save(output.stage, output.kind)
        output.commit()
        shutil.rmtree(folder)

    with ExitStack() as stack:
        processes.on_main(lambda: stack.enter_context(output).name)
        processes.write_missing(pieces, predictor.run, "Predicting")
        results = processes.on_main(lambda: [result for file in pieces for result in read_json(file)])
        predictions, texts = predictor.finish(results)
        texts[PREDICTIONS] = predictions_json(predictions, queries, env.graphs)
        if SUBMISSION in names:
            texts[SUBMISSION] = rxr_submission(predictions)
        processes.on_main(lambda: publish(texts))

    by_id = {prediction.instr_id: prediction for prediction in predictions}
    metrics = score_predictions(by_id, episodes, env.graphs, boxes).metrics if can_score else {}
    return PredictionResult([output.path / name for name in names], protocol, metrics)
