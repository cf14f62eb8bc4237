"""The settings of `lilymix vln finetune`."""

import math
from dataclasses import dataclass
from typing import Any

from lilymix.mixing.sampler import global_batch_size
from lilymix.options import option
from lilymix.training import RunConfig
from lilymix.vln.evaluation.walk_metrics import LOWER_IS_BETTER

HEADS = ("navigation", "ranking")
GPU_EPOCHS = 30
CPU_STEPS = {"navigation": 4000, "ranking": 3000}
BASE_LEARNING_RATE = 1e-5
SMALL_LEARNING_RATES = {"navigation": 3e-3, "ranking": 1e-3}
WEIGHT_DECAYS = {"navigation": 0.1, "ranking": 0.01}


@dataclass
class FinetuningConfig(RunConfig):
    """`TrainingArguments` for fine-tuning. A default of None depends on the machine, the head or the model's size.

    ```python
    from lilymix import FinetuningConfig

    args = FinetuningConfig("my-ranker", model_name_or_path="lily", head="ranking", views_per_node=12)
    ```
    """

    head: str = option(
        "navigation",
        "`navigation` walks one step at a time, and `ranking` chooses among candidate paths.",
        choices=HEADS,
    )
    model_name_or_path: str | None = option(None, "The Lily to start from. By default a new one, not pre-trained.")
    model_size: str | None = option(
        None, "The size of a new model. By default base on a GPU, else small.", choices=("small", "base")
    )
    text_model: str | None = option(None, "The BERT that a new model takes its words from.")
    use_map: bool = option(True, "The agent attends to whole panoramas, keeps a map, and goes back where that helps.")
    rollout_share: float = option(0.5, "The share of batches in which the agent also learns from its own walks.")
    max_augmented_share: float = option(
        0.5, "The largest share of a batch that comes from the `--augmented` files. With 1, they count by their size."
    )
    feature_dropout: float = option(
        0.4, "The share of the features' channels that are hidden from the agent in a training episode."
    )
    max_walk_steps: int = option(15, "The most moves that the agent makes in one walk.")
    masked_share: float | None = option(
        None,
        "First train on masked words and views, for this share of the main steps. By default 0.25 for ranking, else 0.",
    )
    views_per_node: int | None = option(
        None, "How many views or regions of a viewpoint the ranker sees. By default 100 on a GPU, else 3."
    )
    num_train_epochs: float | None = option(
        None, "Passes over the instructions. By default 30, which a CPU cuts to 4,000 steps, or to 3,000 for ranking."
    )
    learning_rate: float | None = option(
        None, "By default 1e-5. A model narrower than 256 gets 3e-3 for navigation and 1e-3 for ranking."
    )
    per_device_train_batch_size: int | None = option(
        None, "Instructions in a batch. By default 32 for navigation. Ranking takes 4 on a GPU, else 16."
    )
    per_device_eval_batch_size: int = option(64, "Instructions evaluated together.")
    warmup_steps: float = option(0.05, "Steps of warm-up, or their share if under 1.")
    weight_decay: float | None = option(None, "AdamW's weight decay. By default 0.1, or 0.01 for ranking.")
    eval_strategy: str = option("steps", "With `steps`, the best checkpoint is kept; with `no`, the last.")
    eval_steps: float = option(0.2, "Steps between evaluations, or their share if under 1.")
    save_steps: float = option(0.2, "Steps between checkpoints, or their share if under 1.")
    logging_steps: float = option(0.05, "Steps between log lines, or their share if under 1.")

    def __post_init__(self) -> None:
        if self.head not in HEADS:
            raise ValueError(f"head is {self.head!r}; choose from {', '.join(HEADS)}.")
        for name in ("rollout_share", "max_augmented_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be from 0 to 1.")
        if not 0 <= self.feature_dropout < 1:
            raise ValueError(f"feature_dropout is {self.feature_dropout}; it must be at least 0 and below 1.")
        if self.masked_share is not None and not 0 <= self.masked_share < math.inf:
            raise ValueError(f"masked_share is {self.masked_share}; it must be 0 or more.")
        for name in ("max_walk_steps", "views_per_node", "num_train_epochs"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be above 0.")
        if "epoch" in (self.eval_strategy, self.save_strategy):
            raise ValueError("Fine-tuning counts in steps: use --eval_steps and --save_steps instead of `epoch`.")
        if self.model_name_or_path and (self.model_size or self.text_model):
            raise ValueError("model_size and text_model describe a new model; leave them out with model_name_or_path.")
        if self.eval_strategy == "no" and self.eval_on_start:
            raise ValueError("eval_on_start needs the evaluation split. Leave out `--eval_strategy no`.")
        self.metric_was_given = self.metric_for_best_model is not None
        # TrainingArguments would fall back on a loss, which the official metrics lack, and would maximise an error.
        if self.load_best_model_at_end or self.lr_scheduler_type == "reduce_lr_on_plateau":
            self.metric_for_best_model: str | None = self.best_metric
        if self.best_metric in LOWER_IS_BETTER:
            self.greater_is_better: bool | None = self.greater_is_better or False
        super().__post_init__()
        if self.per_device_train_batch_size is None:
            self.per_device_train_batch_size = 32 if self.head == "navigation" else 16 if self.use_cpu else 4

    @property
    def best_metric(self) -> str:
        return (self.metric_for_best_model or "spl").removeprefix("eval_")

    def step_count(self, instructions: int) -> int:
        if self.max_steps > 0:
            return self.max_steps
        steps = math.ceil((self.num_train_epochs or GPU_EPOCHS) * instructions / global_batch_size(self))
        return min(steps, CPU_STEPS[self.head]) if self.use_cpu and self.num_train_epochs is None else steps

    def schedule(self, instructions: int, size: str) -> dict[str, Any]:
        """Values for the fields that were left to the data and the model's size, and that keep the best checkpoint."""
        default_rate = SMALL_LEARNING_RATES[self.head] if size == "small" else BASE_LEARNING_RATE
        rate = default_rate if self.learning_rate is None else self.learning_rate
        decay = WEIGHT_DECAYS[self.head] if self.weight_decay is None else self.weight_decay
        values = {
            "max_steps": self.step_count(instructions),
            "num_train_epochs": 1,
            "learning_rate": rate,
            "weight_decay": decay,
        }
        keep_best = {"load_best_model_at_end": True, "save_strategy": "steps", "save_steps": self.eval_steps}
        return values | ({} if self.eval_strategy == "no" else keep_best)
