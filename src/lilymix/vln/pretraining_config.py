"""The settings of `vln pretrain`."""

import math
from dataclasses import dataclass, field

import torch

from lilymix.devices import cores_per_process, fast_dtype
from lilymix.errors import LilymixError
from lilymix.mixing.group_dro_config import GroupDROConfig
from lilymix.textfiles import check_names
from lilymix.training import RunConfig
from lilymix.vln.samples.examples import JUDGMENT_NEGATIVES

PAPER_PATHS_PER_VIDEO = 500
# A new model needs this many paths however few the videos are, and the small one is full long before the paper's count.
MIN_PATHS, MAX_SMALL_PATHS = 4_800, 400_000
# The paper draws about three. Far beyond that, a few short clips are learned by heart before the first evaluation.
MAX_PATHS_PER_FRAME = 8
LEARNING_RATES = {"base": 2e-5, "small": 2e-3}


@dataclass
class PretrainingConfig(RunConfig, GroupDROConfig):
    """`TrainingArguments` for Lily. A batch counts paths; each path brings about ten pairs."""

    model_size: str | None = field(
        default=None,
        metadata={
            "help": "base is the paper's model. By default base on a CUDA GPU, else small.",
            "choices": ["base", "small"],
        },
    )
    init_from: str | None = field(
        default=None, metadata={"help": "Start from this Lily: an earlier run's or `vln convert`'s folder or Hub id."}
    )
    text_model: str | None = field(
        default=None, metadata={"help": "The BERT that a new model takes its words from. By default the size's own."}
    )
    masked_language: bool = field(default=True, metadata={"help": "Train on masked words."})
    masked_vision: bool = field(default=True, metadata={"help": "Train on masked views."})
    ranking: bool = field(default=True, metadata={"help": "Train on path ranking."})
    judgment: bool = field(default=True, metadata={"help": "Train on trajectory judgment."})
    weights: str | None = field(
        default=None, metadata={"help": "Mix the datasets by this weights file or Hub id. By default, by their videos."}
    )
    learn_weights: bool = field(default=False, metadata={"help": "Learn the datasets' weights first, by group DRO."})
    weight_steps: int | None = field(
        default=None, metadata={"help": "Steps of the reference and of the proxy. By default a quarter of the run's."}
    )
    eval_samples: int | None = field(
        default=None, metadata={"help": "How many frozen held-out paths to score. By default 16 a video, 64 to 1,024."}
    )

    num_train_epochs: float | None = field(
        default=None, metadata={"help": "Fresh paths per video. By default the paper's 500, within the size's limits."}
    )
    learning_rate: float | None = field(default=None, metadata={"help": "By default 2e-5 for base and 2e-3 for small."})
    warmup_steps: float = field(default=0.05, metadata={"help": "Warm-up steps, or below 1 their share of the run."})
    weight_decay: float = field(default=0.01, metadata={"help": "AdamW's weight decay."})
    eval_strategy: str = field(default="steps", metadata={"help": "When to score the held-out paths: steps or no."})
    eval_steps: float = field(default=0.1, metadata={"help": "By default a tenth of the run, up to 2,000 steps."})
    save_steps: float = field(default=0.1, metadata={"help": "By default at every evaluation."})
    logging_steps: float = field(default=0.05, metadata={"help": "Steps between logs, or their share of the run."})
    load_best_model_at_end: bool = field(default=True, metadata={"help": "Keep the best checkpoint, not the last."})
    dataloader_num_workers: int = field(
        default=-1, metadata={"help": "Processes that draw batches. -1 is up to 6 per GPU, or 1 from 4 CPU cores."}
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
            raise LilymixError("All four losses are switched off. Leave at least one on.")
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
            metrics += [f"judgment_auc_{kind.name.lower()}" for kind in JUDGMENT_NEGATIVES if self.judgment]
            check_names([self.metric_for_best_model.removeprefix("eval_")], metrics, "metric", "metric_for_best_model")
        for name in ("weight_steps", "eval_samples", "num_train_epochs", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise LilymixError(f"{name} must be above 0, not {value}.")

    @property
    def tasks(self) -> tuple[str, ...]:
        switches = {
            "language": self.masked_language,
            "vision": self.masked_vision,
            "ranking": self.ranking,
            "judgment": self.judgment,
        }
        return tuple(task for task, is_on in switches.items() if is_on)

    @property
    def paths_per_step(self) -> int:
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    def steps_for(self, videos: int, frames: int, size: str) -> int:
        """The run's length. The paper's 3,874 videos give its 240,000 steps of 8 paths."""
        if self.max_steps > 0:
            return self.max_steps
        paths = (self.num_train_epochs or PAPER_PATHS_PER_VIDEO) * videos
        if self.num_train_epochs is None:
            paths = min(max(paths, MIN_PATHS), MAX_SMALL_PATHS if size == "small" else math.inf)
            paths = min(paths, MAX_PATHS_PER_FRAME * frames)
        return math.ceil(paths / self.paths_per_step)

    def schedule(self, steps: int, size: str) -> dict[str, float]:
        """Values for the fields that were left to the model's size, the run's length and the machine."""
        cores = cores_per_process()
        workers = int(cores >= 4) if self.device.type == "cpu" else min(6, max(cores - 1, 0))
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
