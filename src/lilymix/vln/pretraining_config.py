"""The settings of `vln pretrain`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import torch

from lilymix.devices import fast_dtype
from lilymix.errors import LilymixError
from lilymix.mixing.group_dro_config import GroupDROConfig
from lilymix.mixing.sampler import global_batch_size
from lilymix.models.lily.modeling_pretraining import PRETRAINING_TASKS
from lilymix.options import option
from lilymix.textfiles import check_names
from lilymix.training import RunConfig
from lilymix.vln.features.captions import DEFAULT_CAPTION_MODEL
from lilymix.vln.samples.dataset import PAPER_PATHS_PER_VIDEO
from lilymix.vln.samples.negatives import JUDGMENT_NEGATIVES
from lilymix.workers import cores_per_process

# A new model needs this many paths however few the videos are; the small one converges long before the paper's count.
MIN_PATHS, MAX_SMALL_PATHS = 4_800, 400_000
# The paper draws about three. Far beyond that, a few short clips are memorised before the first evaluation.
MAX_PATHS_PER_FRAME = 8
MAX_WORKERS = 14  # a core draws a batch far more slowly than a large GPU trains on it
LEARNING_RATES = {"base": 2e-5, "small": 3e-3}


@dataclass
class PretrainingConfig(RunConfig, GroupDROConfig):
    """`TrainingArguments` for pre-training. A batch counts paths; each path gives up to eleven pairs and eight walks.

    ```python
    from lilymix import PretrainingConfig

    args = PretrainingConfig("my-lily", model_size="small", masked_vision=False)
    ```
    """

    model_size: str | None = option(
        None, "base is the paper's model. By default base on a CUDA GPU, else small.", choices=("base", "small")
    )
    init_from: str | None = option(None, "Start from this Lily: an earlier run's or `vln convert`'s folder or Hub id.")
    text_model: str | None = option(None, "The BERT that a new model takes its words from. By default the size's own.")
    masked_language: bool = option(True, "Train on masked words.")
    masked_vision: bool = option(True, "Train on masked views.")
    ranking: bool = option(True, "Train on path ranking.")
    judgment: bool = option(True, "Train on trajectory judgment.")
    walking: bool = option(True, "Train the head that walks, on graphs made from the tours' paths.")
    caption_model: str | None = option(
        None,
        "Learn from each frame's room and objects as text, for a task whose views are captions. Name the model that "
        f"`vln features` uses for them, which by default is {DEFAULT_CAPTION_MODEL}.",
    )
    weights: str | None = option(None, "Mix the datasets by this weights file or Hub id. By default, by their videos.")
    learn_weights: bool = option(False, "Learn the datasets' weights first, by group DRO.")
    weight_steps: int | None = option(
        None, "Steps of the reference and of the proxy. By default a quarter of the run's."
    )
    eval_samples: int | None = option(
        None, "How many frozen held-out paths to score. By default 16 a video, 64 to 1,024."
    )

    num_train_epochs: float | None = option(
        None, "Fresh paths per video. By default 500, but at most 8 for each frame, and 400,000 in all if small."
    )
    learning_rate: float | None = option(None, "By default 2e-5 for base and 3e-3 for small.")
    warmup_steps: float = option(0.05, "Warm-up steps, or below 1 their share of the run.")
    weight_decay: float = option(0.01, "AdamW's weight decay.")
    eval_strategy: str = option("steps", "When to score the held-out paths: steps or no.")
    eval_steps: float = option(0.1, "By default a tenth of the run, up to 2,000 steps.")
    save_steps: float = option(0.1, "By default at every evaluation.")
    logging_steps: float = option(0.05, "Steps between logs, or their share of the run.")
    load_best_model_at_end: bool = option(True, "Keep the best checkpoint, not the last.")
    dataloader_num_workers: int = option(
        -1, "Processes that draw batches. -1 is up to 14 for each GPU, and on a CPU 1 if a core can be spared."
    )

    def __post_init__(self) -> None:
        self._check()
        # TrainingArguments wants the two to agree, and someone who sets one of them means both.
        given = {self.eval_steps, self.save_steps} - {PretrainingConfig.eval_steps}
        if len(given) == 1:
            self.eval_steps = self.save_steps = given.pop()
        if self.eval_strategy == "no":
            self.load_best_model_at_end = False
        super().__post_init__()

    def _check(self) -> None:
        if not self.tasks:
            raise LilymixError("All losses are switched off. Leave at least one on.")
        if self.weights and self.learn_weights:
            raise LilymixError("Give --weights or --learn_weights, not both.")
        if self.init_from and (self.model_size or self.text_model):
            raise LilymixError("--init_from brings its own size and words. Leave out --model_size and --text_model.")
        if "epoch" in (self.eval_strategy, self.save_strategy):
            raise LilymixError("Paths are drawn afresh, with no end of an epoch. Use --eval_steps and --save_steps.")
        if self.bf16_full_eval or self.fp16_full_eval:
            raise LilymixError("A full evaluation in half precision would round the saved model. Use --bf16 or --fp16.")
        if self.metric_for_best_model is not None:
            metrics = ["loss", *(f"{task}_{name}" for task in self.tasks for name in ("loss", "accuracy"))]
            metrics += ["turn_accuracy"] * self.ranking
            metrics += [f"judgment_auc_{kind.name.lower()}" for kind in JUDGMENT_NEGATIVES if self.judgment]
            check_names([self.metric_for_best_model.removeprefix("eval_")], metrics, "metric", "metric_for_best_model")
        for name in ("weight_steps", "eval_samples", "num_train_epochs", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise LilymixError(f"{name} must be above 0, not {value}.")

    @property
    def tasks(self) -> tuple[str, ...]:
        switches = (self.masked_language, self.masked_vision, self.ranking, self.judgment, self.walking)
        return tuple(compress(PRETRAINING_TASKS, switches))

    @property
    def size(self) -> str:
        """Of a new model."""
        return self.model_size or ("base" if self.device.type == "cuda" else "small")

    def steps_for(self, frame_counts: Sequence[int], size: str) -> int:
        """The run's length, from the frames of each video. The paper's 3,874 give its 240,000 steps of 8 paths."""
        if self.max_steps > 0:
            return self.max_steps
        paths = (self.num_train_epochs or PAPER_PATHS_PER_VIDEO) * len(frame_counts)
        if self.num_train_epochs is None:
            paths = min(max(paths, MIN_PATHS), MAX_SMALL_PATHS if size == "small" else math.inf)
            paths = min(paths, MAX_PATHS_PER_FRAME * sum(frame_counts))
        return math.ceil(paths / global_batch_size(self))

    def schedule(self, steps: int, size: str) -> dict[str, float]:
        """Values for the fields that were left to the model's size, the run's length and the machine."""
        cores = cores_per_process()
        workers = min(MAX_WORKERS, max(cores - 1, 0))
        if self.device.type == "cpu":
            # Drawing a batch takes almost as long as the small model's step, which a second thread hardly shortens.
            workers = int(cores >= 4 or (size == "small" and min(cores, torch.get_num_threads()) > 1))
        values = {
            "max_steps": steps,
            "num_train_epochs": 1.0,
            "learning_rate": self.learning_rate or LEARNING_RATES[size],
            "dataloader_num_workers": workers if self.dataloader_num_workers < 0 else self.dataloader_num_workers,
        }
        # On a CPU that computes in bfloat16, base is several times faster in it. The small model is slower.
        if size == "base" and self.device.type == "cpu" and not {"bf16", "fp16"} & set(self._changed):
            values["bf16"] = fast_dtype(self.device) == torch.bfloat16
        if self.eval_steps == self.save_steps == PretrainingConfig.eval_steps:
            values["eval_steps"] = values["save_steps"] = min(math.ceil(steps / 10), 2000)
        return values
