"""The Trainer of Lily's two decision heads. Evaluation runs the whole task and reports its official metrics."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from accelerate.utils import gather_object
from torch import nn
from torch.utils.data import DataLoader, SequentialSampler
from transformers import EvalPrediction, Trainer, set_seed
from transformers.trainer_utils import EvalLoopOutput

from lilymix.errors import LilymixError
from lilymix.mixing.sampler import global_batch_size
from lilymix.models.lily import LilyForNavigation, LilyForPathRanking, LilyPreTrainedModel, LilyProcessor
from lilymix.textfiles import StrPath
from lilymix.vln.agents.collator import PathCollator
from lilymix.vln.agents.dataset import NavigationDataset, NavigationExample, ShuffledEpochs
from lilymix.vln.agents.imitation import training_inputs
from lilymix.vln.agents.ranking import Ranker, ranked_queries
from lilymix.vln.agents.search import Agent
from lilymix.vln.checkpoints.for_finetuning import init_for_finetuning
from lilymix.vln.checkpoints.initialization import load_processor, size_of
from lilymix.vln.evaluation.scoring import score_predictions
from lilymix.vln.finetuning_config import FinetuningConfig


class NavigationTrainer(Trainer):
    """Fine-tunes Lily's navigation or ranking head on R2R or REVERIE. Arguments not listed are `Trainer`'s.

    ```python
    from lilymix import FinetuningConfig, NavigationDataset, NavigationTrainer, TaskData

    data = TaskData("r2r", "annotations", "connectivity", "views.hdf5")
    train, unseen = (NavigationDataset.from_task(data, split) for split in ("train", "val_unseen"))
    NavigationTrainer("lily", FinetuningConfig("my-agent", max_steps=2), train, eval_dataset=unseen).train()
    ```

    Args:
        model: An object, or a folder or Hub id, which gets `args.head` and is fitted to the data's features.
        processing_class: By default the processor that is stored with the model.
        compute_metrics: Adds to the official metrics. Its `predictions` are a list of `Prediction`s, and its
            `label_ids` their `VLNEpisode`s.
    """

    loss_is_scaled_for_ga = False

    def __init__(
        self,
        model: LilyPreTrainedModel | StrPath,
        args: FinetuningConfig,
        train_dataset: NavigationDataset,
        eval_dataset: NavigationDataset | dict[str, NavigationDataset] | None = None,
        processing_class: LilyProcessor | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(model, nn.Module):
            set_seed(args.seed)
            model, stored, _ = init_for_finetuning(args.replace(model_name_or_path=str(model)), train_dataset)
            processing_class = processing_class or stored
        processor = processing_class or load_processor(model.name_or_path)
        self.env, self.navigates = train_dataset.env, isinstance(model, LilyForNavigation)
        if self.navigates:
            kwargs.setdefault("data_collator", _keep_items)
        elif isinstance(model, LilyForPathRanking) and train_dataset.candidates:
            kwargs.setdefault("data_collator", PathCollator(self.env, processor, model.config.views_per_node).ranking)
        elif "data_collator" not in kwargs:
            raise LilymixError("Give a LilyForNavigation, or a LilyForPathRanking and datasets that have candidates.")
        if eval_dataset is None:
            args = args.replace(**args.without_evaluation)
        # Navigation leaves the text stream's half of co-attention unused.
        args = args.replace(
            **args.schedule(len(train_dataset), size_of(model.config)), ddp_find_unused_parameters=self.navigates
        )
        seed = args.seed if args.data_seed is None else args.data_seed
        epochs = ShuffledEpochs(train_dataset.examples, args.max_steps * global_batch_size(args), seed)
        super().__init__(
            model, args, train_dataset=epochs, eval_dataset=eval_dataset, processing_class=processor, **kwargs
        )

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
        model, env, candidates = self.model.eval(), dataset.env, dataset.candidates
        if self.navigates:
            queries = [episode.query for episode in dataset.episodes]
            predict: Any = Agent(model, self.processing_class, env, self.args.max_walk_steps).navigate
        else:
            queries = ranked_queries(dataset.episodes, candidates, env.graphs, model.config, "eval_dataset")
            predict = partial(Ranker(model, self.processing_class, env).select, candidates=candidates)
        size = self.args.per_device_eval_batch_size
        starts = range(0, len(queries), size)[self.args.process_index :: self.args.world_size]
        with self.accelerator.autocast():
            own = [prediction for start in starts for prediction in predict(queries[start : start + size])]
        by_id = {prediction.instr_id: prediction for prediction in gather_object(own)}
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
        progress, self.state.epoch = self.state.epoch, round(seen / len(self.train_dataset.examples), 2)
        super().log(logs, *args, **kwargs)
        self.state.epoch = progress


def _keep_items(items: list[tuple[NavigationExample, int]]) -> dict[str, Any]:
    return {"items": items}
