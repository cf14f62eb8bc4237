"""The Trainer of Lily's two decision heads. Evaluation runs the whole task and reports its official metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import datasets
import numpy as np
from accelerate.utils import gather_object
from torch import nn
from torch.utils.data import DataLoader, SequentialSampler
from transformers import EvalPrediction, set_seed
from transformers.trainer_utils import EvalLoopOutput

from lilymix.base_trainer import BaseTrainer, check_arguments
from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.loaded import is_loaded
from lilymix.hub.locations import public_name
from lilymix.mixing.sampler import global_batch_size
from lilymix.models.lily import LilyForNavigation, LilyForPathRanking, LilyPreTrainedModel, LilyProcessor
from lilymix.textfiles import StrPath
from lilymix.training import changed_settings
from lilymix.vln.agents.collator import PathCollator
from lilymix.vln.agents.dataset import NavigationDataset, NavigationExample, ShuffledEpochs
from lilymix.vln.agents.imitation import training_inputs
from lilymix.vln.agents.ranking import Ranker, ranked_queries
from lilymix.vln.agents.search import Agent
from lilymix.vln.checkpoints.for_finetuning import init_for_finetuning
from lilymix.vln.checkpoints.initialization import load_processor, size_of
from lilymix.vln.evaluation.scoring import score_predictions
from lilymix.vln.evaluation.walk_metrics import METRICS
from lilymix.vln.finetuning_config import FinetuningConfig
from lilymix.vln.loaded import TASK_FILES, loaded_episodes, navigation_datasets
from lilymix.vln.optimizer import SmallLilyOptimizer

PROTOCOLS = {
    "navigation": "one walk for each instruction, without search",
    "ranking": "path selection among candidates; the exploration that found them is not counted as walked",
}


class NavigationTrainer(BaseTrainer, SmallLilyOptimizer):
    """Fine-tunes Lily's navigation or ranking head on R2R or REVERIE. Arguments not listed are `Trainer`'s.

    ```python
    from datasets import load_dataset
    from lilymix import FinetuningConfig, NavigationTrainer

    args = FinetuningConfig("my-agent", max_steps=2)
    trainer = NavigationTrainer("lily", args, load_dataset("r2r"), connectivity="connectivity", features="views.hdf5")
    trainer.train()
    trainer.save_model()
    ```

    Args:
        model: An object, or a folder or Hub id, which gets `args.head` and is fitted to the data's features. None
            makes the model that `args` describe.
        train_dataset: A `NavigationDataset`. Or the output of `vln annotations` as a `Dataset`, a `DatasetDict` or a
            dict of those, with the task's files as the keyword arguments that `FinetuningData` names: `connectivity`
            and `features`, for REVERIE `object_features` and `bboxes`, and for ranking `candidates` and
            `eval_candidates`.
        eval_dataset: Given as `train_dataset` is. By default, the split `val_unseen` of a `DatasetDict`.
        processing_class: By default the processor that is stored with the model.
        compute_metrics: Adds to the official metrics. Its `predictions` are a list of `Prediction`s, and its
            `label_ids` their `VLNEpisode`s.
    """

    loss_is_scaled_for_ga = False

    def __init__(
        self,
        model: LilyPreTrainedModel | StrPath | None,
        args: FinetuningConfig,
        train_dataset: Any,
        eval_dataset: Any = None,
        processing_class: LilyProcessor | None = None,
        record: RunRecord | None = None,
        **kwargs: Any,
    ) -> None:
        check_arguments(args, FinetuningConfig)
        record = record or RunRecord(settings=changed_settings(args))
        data = dict(record.data)
        notes = list(record.notes)
        files = {name: value for name in TASK_FILES if (value := kwargs.pop(name, None)) is not None}
        if is_loaded(train_dataset):
            train_dataset, eval_dataset, data = navigation_datasets(train_dataset, eval_dataset, files)
        elif not isinstance(train_dataset, NavigationDataset):
            raise LilymixError("Give train_dataset as a NavigationDataset, or as what `load_dataset` returns.")
        self._boxes = train_dataset.boxes
        self._eval_candidates = files.get("eval_candidates")
        if not isinstance(model, nn.Module):
            start = args if model is None else args.replace(model_name_or_path=str(model))
            set_seed(args.seed)
            model, stored, notes = init_for_finetuning(start, train_dataset)
            processing_class = processing_class or stored
            if start.model_name_or_path:
                data["starting model"] = public_name(start.model_name_or_path)
        processor = processing_class or load_processor(model.name_or_path)
        self.env = train_dataset.env
        self.navigates = isinstance(model, LilyForNavigation)
        if self.navigates:
            kwargs.setdefault("data_collator", _keep_items)
        elif isinstance(model, LilyForPathRanking) and train_dataset.candidates:
            kwargs.setdefault("data_collator", PathCollator(self.env, processor, model.config.views_per_node).ranking)
        elif "data_collator" not in kwargs:
            raise LilymixError(
                "Give a LilyForNavigation, or a LilyForPathRanking and datasets that have candidates. A model that is "
                "given by its folder or Hub id gets the head that `args` name."
            )
        if eval_dataset is None:
            args = args.replace(**args.without_evaluation)
        # Navigation leaves the text stream's half of co-attention unused.
        args = args.replace(
            **args.schedule(len(train_dataset), size_of(model.config)), ddp_find_unused_parameters=self.navigates
        )
        seed = args.seed if args.data_seed is None else args.data_seed
        count = args.max_steps * global_batch_size(args)
        epochs = ShuffledEpochs(train_dataset.examples, count, seed, train_dataset.augmented, args.max_augmented_share)
        self._head = "navigation" if self.navigates else "ranking"
        derived = {"head": self._head, "max_steps": args.max_steps, "learning_rate": args.learning_rate}
        data["training instructions"] = len(train_dataset)
        super().__init__(
            model,
            args,
            train_dataset=epochs,
            eval_dataset=eval_dataset,
            processing_class=processor,
            record=RunRecord(data, {**record.settings, **derived}, notes=notes),
            **kwargs,
        )

    def examples_to_score(self, rows: datasets.Dataset) -> NavigationDataset:
        episodes = loaded_episodes([rows], "these rows")
        return NavigationDataset.from_episodes(episodes, self.env, self._boxes, self._eval_candidates, "these rows")

    def results(self) -> dict[str, Any]:
        metrics = self.kept_metrics()
        official = METRICS["r2r" if self._boxes is None else "reverie"]
        return {name: metrics[name] for name in official if name in metrics} | metrics

    def run_record(self) -> RunRecord:
        record = super().run_record()
        if not record.results:
            return record
        sets = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset or ()]
        split = record.data.get("evaluation split", "the evaluation set")
        chose = f", which also chose the checkpoint by {self.args.best_metric}" * self.args.load_best_model_at_end
        note = (
            f"The results are on the {sum(map(len, sets)):,} instructions of {split}{chose}, in metres and per cent. "
            f"Protocol: {PROTOCOLS[self._head]}."
        )
        return replace(record, notes=[*record.notes, note])

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self.model.config.original_inputs = False  # from here on it knows this trainer's
        self.model.config.max_walk_steps = self.args.max_walk_steps
        return super().train(*args, **kwargs)

    def _get_train_sampler(self, train_dataset: Any = None) -> SequentialSampler:
        return SequentialSampler(self.train_dataset)

    def compute_loss(
        self, model: nn.Module, inputs: Mapping[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        outputs = model(**(self._decisions(inputs["items"]) if self.navigates else inputs), return_dict=True)
        return (outputs.loss, outputs) if return_outputs else outputs.loss

    def _decisions(self, items: Sequence[tuple[NavigationExample, int]]) -> dict[str, Any]:
        """The navigation head's inputs and labels: teacher forcing, and DAgger too in `rollout_share` of batches."""
        agent = Agent(self.model, self.processing_class, self.env, self.args.max_walk_steps)
        roll_out = np.random.default_rng(items[0][1]).random() < self.args.rollout_share
        with self.accelerator.autocast():
            return training_inputs(agent, items, roll_out, self.args.feature_dropout, self._prepare_inputs)

    def evaluation_loop(
        self, dataloader: DataLoader, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any
    ) -> EvalLoopOutput:
        """Predict every instruction from its query alone, and score the predictions."""
        dataset: Any = dataloader.dataset
        model = self.model.eval()
        env = dataset.env
        candidates = dataset.candidates
        if self.navigates:
            queries = [episode.query for episode in dataset.episodes]
            predict: Any = Agent(model, self.processing_class, env, self.args.max_walk_steps).navigate
        else:
            queries = ranked_queries(dataset.episodes, candidates, env.graphs, model.config, "eval_dataset")
            predict = partial(Ranker(model, self.processing_class, env).select, candidates=candidates)
        size = self.args.per_device_eval_batch_size
        starts = range(0, len(queries), size)[self.args.process_index :: self.args.world_size]
        with self.accelerator.autocast():
            share = [prediction for start in starts for prediction in predict(queries[start : start + size])]
        by_id = {prediction.instr_id: prediction for prediction in gather_object(share)}
        metrics = score_predictions(by_id, dataset.episodes, env.graphs, dataset.boxes).metrics
        episodes = [episode for episode in dataset.episodes if episode.instr_id in by_id]
        predictions = [by_id[episode.instr_id] for episode in episodes]
        if self.compute_metrics is not None:
            metrics |= self.compute_metrics(EvalPrediction(predictions, episodes))
        prefixed = {f"{metric_key_prefix}_{name}": value for name, value in metrics.items()}
        return EvalLoopOutput(predictions, episodes, prefixed, len(episodes))

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        # To Trainer, `ShuffledEpochs` is one long epoch.
        seen = self.state.global_step * global_batch_size(self.args)
        progress = self.state.epoch
        self.state.epoch = round(seen / len(self.train_dataset.examples), 2)
        super().log(logs, *args, **kwargs)
        self.state.epoch = progress


def _keep_items(items: list[tuple[NavigationExample, int]]) -> dict[str, Any]:
    return {"items": items}
