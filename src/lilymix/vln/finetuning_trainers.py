"""Trainers for Lily's two decision heads. Evaluation runs the whole task and reports its official metrics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch.utils.data import SequentialSampler
from transformers import Trainer, TrainerControl

from lilymix.vln.agents.examples import Lesson
from lilymix.vln.agents.search import Agent
from lilymix.vln.agents.teacher import correct_walk, follow_true_path, object_label
from lilymix.vln.agents.walks import Walk, observe
from lilymix.vln.matterport.annotations import Episode, Query
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.predictions import Prediction
from lilymix.vln.scoring import score_predictions

# A training walk may be this much longer than the true path: enough for a wrong turn and the way back.
SPARE_STEPS = 3


@dataclass(frozen=True)
class Exam:
    """Held-out episodes. `predict` is shown only their queries."""

    episodes: Sequence[Episode]
    predict: Callable[[Sequence[Query]], list[Prediction]]
    graphs: Graphs
    boxes: BoundingBoxes | None = None

    def __len__(self) -> int:
        return len(self.episodes)


class PathTrainer(Trainer):
    """Trains on `Draws` with the model's own loss, as ranking and the masked stage do. `eval_dataset` is an `Exam`."""

    control: TrainerControl
    loss_is_scaled_for_ga = False

    def _get_train_sampler(self, train_dataset: Any = None) -> SequentialSampler:
        return SequentialSampler(self.train_dataset)

    def compute_loss(self, model: Any, inputs: Mapping[str, Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        return model(**inputs).loss

    def evaluate(
        self, eval_dataset: Exam | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        exam = eval_dataset or self.eval_dataset
        queries = [episode.query for episode in exam.episodes]
        size = self.args.per_device_eval_batch_size
        starts = range(0, len(queries), size)[self.args.process_index :: self.args.world_size]
        self.model.eval()
        with self.accelerator.autocast():
            own = [prediction for start in starts for prediction in exam.predict(queries[start : start + size])]
        predictions = {prediction.instr_id: prediction for prediction in gather_object(own)}
        scores = score_predictions(predictions, exam.episodes, exam.graphs, exam.boxes)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in scores.metrics.items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        # To Trainer, a run's draws are one long epoch.
        seen = self.state.global_step * self.args.instructions_per_step
        progress, self.state.epoch = self.state.epoch, round(seen / len(self.train_dataset.lessons), 2)
        super().log(logs, *args, **kwargs)
        self.state.epoch = progress


def keep_draws(draws: list[tuple[Lesson, int]]) -> dict[str, Any]:
    return {"draws": draws}


class NavigationTrainer(PathTrainer):
    """Each batch is learned either by imitating its true paths or by correcting walks that the agent samples."""

    def __init__(self, agent: Agent, **kwargs: Any) -> None:
        super().__init__(model=agent.model, data_collator=keep_draws, **kwargs)
        self.agent = agent

    def compute_loss(self, model: Any, inputs: Mapping[str, Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        agent = self.agent
        lessons, seeds = zip(*inputs["draws"], strict=True)
        starts = [
            Walk.start(agent.world, lesson.query, min(agent.max_steps, len(lesson.path) - 1 + SPARE_STEPS))
            for lesson in lessons
        ]
        with self.accelerator.autocast():
            memory = agent.read([lesson.query for lesson in lessons])
        if np.random.default_rng(seeds[0]).random() < self.args.rollout_share:
            # Projections cache their padded forms, so the rollout, which has no gradient, gets copies of its own.
            detached = [replace(words, packed=words.packed.detach()) for words in memory]
            ends = agent.roll_out(starts, detached, sample=True)
            taught = [correct_walk(end, lesson) for (end, _), lesson in zip(ends, lessons, strict=True)]
        else:
            taught = [follow_true_path(start, lesson) for start, lesson in zip(starts, lessons, strict=True)]

        rows, walks, actions, objects = [], [], [], []
        for row, (lesson, decisions) in enumerate(zip(lessons, taught, strict=True)):
            for walk, action in decisions:
                rows.append(row)
                walks.append(walk)
                actions.append(action)
                objects.append(object_label(walk, lesson))
        labels, object_labels = torch.tensor([actions, objects], device=self.args.device)
        batch = observe(walks, rows, self.args.device)
        return model(**batch, memory=memory, labels=labels, object_labels=object_labels).loss
