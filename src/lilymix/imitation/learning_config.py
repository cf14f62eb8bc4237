"""The settings of `mix learn`, and how their defaults follow from the data and the machine."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lilymix.errors import LilymixError
from lilymix.hub.weights_file import read_shares
from lilymix.imitation.methods import METHODS
from lilymix.imitation.selection import EPISODES_HELP
from lilymix.mixing.bounds import bound_weights
from lilymix.mixing.group_dro_config import check_update_settings
from lilymix.mixing.sampler import global_batch_size
from lilymix.options import option
from lilymix.policy_data.frames import decoding_workers
from lilymix.robots.dataset import RobotDataset
from lilymix.textfiles import check_names
from lilymix.training import RunConfig

# Below this many steps a backbone that is trained learns the episodes by heart, whatever the machine.
LARGE_DATASET = 200_000


@dataclass
class LearnConfig(RunConfig):
    """`TrainingArguments` for both the reference and the proxy, with the method's own settings.

    ```python
    from lilymix import LearnConfig

    args = LearnConfig(output_dir="mix", seeds=3, floor=["1%"])
    ```
    """

    method: str = option(
        "default",
        "`paper` is Re-Mix as published. `default` adds the audit, a guard against junk, and weights for episodes.",
        choices=tuple(METHODS),
    )
    episodes: str | None = option(None, f"{EPISODES_HELP} By default the dataset is audited, unless --method paper.")
    target: str | None = option(None, "A robot dataset with a few demonstrations of the task to find weights for.")
    seeds: int = option(1, "Repeat everything with this many seeds, and report the mean and the spread.")
    prior: str = option("size", "Where the weights start: `size`, `equal`, or a weights file.")
    floor: list[str] | None = option(None, "The least weight: SHARE for all, or NAME=SHARE.")
    cap: list[str] | None = option(None, "The most weight: SHARE for all, or NAME=SHARE.")
    signal_power: float = option(3.0, "How steeply a domain with less signal than its peers is lowered. 0: not at all.")
    weigh_episodes: bool = option(True, "Within a domain, draw slow episodes less often and rare states more often.")
    review_weight: float = option(0.25, "The factor on an episode that the audit marked for review.")
    dro_step_size: float | None = option(None, "The weight update's step. By default 0.03, or the paper's 0.2.")
    dro_smoothing: float = option(0.05, "The share of the prior that is mixed back into the weights at each step.")

    state: bool = option(True, "Show the policies the state.")
    images: bool = option(True, "Show the policies the primary camera, where there is one.")
    goal: bool = option(True, "Add a frame from later in the episode.")
    history: int = option(2, "How many steps the policies see, the present one included.")
    backbone: str | None = option(
        None, "A convolutional timm model, or `small`. By default ResNet-18, or ResNet-50 if it is trained."
    )
    train_backbone: bool | None = option(
        None, "Train the backbone. By default on a GPU, if the data have 200,000 steps or more."
    )
    augment: bool | None = option(
        None, "Crop and recolour frames at random. By default when the backbone is trained, which it needs."
    )
    image_size: int | None = option(None, "The side of a frame. By default 96, or 224 for a trained timm backbone.")
    hidden_size: int | None = option(
        None,
        "The width of the policies. By default 128. Data of 200,000 steps or more get 256, or 512 with a trained "
        "backbone.",
    )
    num_bins: int = option(100, "The bins into which each action dimension is cut. The paper has 128 for Bridge.")
    live_reference: bool = option(False, "Run the reference at each proxy step, instead of storing its losses.")

    output_dir: str = option("mix", "The folder for weights.json, report.html and the reference model.")
    per_device_train_batch_size: int = option(256, "Steps of the data in each device's batch.")
    per_device_eval_batch_size: int = option(256, "Steps of the data that each device scores at once.")
    learning_rate: float | None = option(None, "By default 3e-3, or 3e-4 for a trained timm backbone.")
    num_train_epochs: float = option(0.0, "The reference's length in epochs. By default it grows with the data.")
    warmup_steps: float = option(0.05, "Warm-up steps, or below 1 their share of the run.")
    logging_nan_inf_filter: bool = option(False, "Hide non-finite losses in logs; each step then waits for the GPU.")

    def __post_init__(self) -> None:
        check_names([self.method], METHODS, "method", "--method")
        check_update_settings(self.dro_step_size or 0.0, self.dro_smoothing)
        if self.gradient_checkpointing:
            raise LilymixError("A Re-Mix policy cannot recompute its activations. Drop --gradient_checkpointing.")
        if self.target and self.method == "paper":
            raise LilymixError("Re-Mix as published has no target task. Drop --target or `--method paper`.")
        for name in ("seeds", "history", "image_size", "hidden_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise LilymixError(f"--{name} is {value}; it must be at least 1.")
        if self.num_bins < 2:
            raise LilymixError(f"--num_bins is {self.num_bins}; it must be at least 2.")
        if not 0 <= self.signal_power < math.inf:
            raise LilymixError(f"--signal_power is {self.signal_power}; it must be a finite number of at least 0.")
        if not 0 < self.review_weight <= 1:
            raise LilymixError(
                f"--review_weight is {self.review_weight}; it must be above 0 and at most 1. To leave those episodes "
                "out, audit with --drop."
            )
        if self.train_backbone is False and (self.augment or self.backbone == "small"):
            raise LilymixError(
                "--augment and `--backbone small` need a trained backbone. Drop `--train_backbone false`."
            )
        if (
            self.eval_strategy != "no"
            or self.eval_on_start
            or self.load_best_model_at_end
            or self.save_strategy == "best"
        ):
            raise LilymixError(
                "`mix learn` validates and chooses checkpoints by itself. "
                "Drop --eval_strategy, --eval_on_start, --load_best_model_at_end and `--save_strategy best`."
            )
        super().__post_init__()

    def resolved(self, dataset: RobotDataset) -> "LearnConfig":
        """A copy in which every default is a value."""
        size = sum(domain.size() for domain in dataset.domains.values())
        images = self.images and any(domain.primary_camera for domain in dataset.domains.values())
        if not images and not (self.state and dataset.state_width):
            raise LilymixError(
                f"The policies would see nothing of {dataset.name}: it has no state or camera that was not left out. "
                "Drop --no_state or --no_images, or build the dataset with a state or a camera."
            )
        large, accelerated = size >= LARGE_DATASET, self.device.type != "cpu"
        wanted = bool(self.augment) or self.backbone == "small" or (large and accelerated)
        trained = images and _given(self.train_backbone, wanted)
        heavy = trained and self.backbone != "small"
        workers = decoding_workers() if trained and accelerated else 0
        return self.replace(
            images=images,
            train_backbone=trained,
            augment=trained and _given(self.augment, True),
            backbone=_given(self.backbone, "resnet50.a1_in1k" if trained else "resnet18.a1_in1k") if images else None,
            image_size=_given(self.image_size, 224 if heavy else 96),
            hidden_size=_given(self.hidden_size, (512 if trained else 256) if large else 128),
            dro_step_size=_given(self.dro_step_size, METHODS[self.method].step_size),
            learning_rate=_given(self.learning_rate, 3e-4 if heavy else 3e-3),
            max_steps=self.max_steps if self.max_steps > 0 else self._default_steps(size, trained),
            dataloader_num_workers=self.dataloader_num_workers or workers,
        )

    def _default_steps(self, size: int, trained: bool) -> int:
        epoch = size / global_batch_size(self)
        if self.num_train_epochs > 0:
            return math.ceil(self.num_train_epochs * epoch)
        # Small datasets need many epochs and large ones few. A backbone learns more slowly.
        if trained:
            return round(2 * max(400, 4 * math.sqrt(size), 2 * epoch))
        return round(METHODS[self.method].length * max(400, 4 * math.sqrt(size), epoch))


def read_bounds(args: LearnConfig, names: list[str], prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The floors and caps, each (D,), after checking that they can be met."""
    floors, caps = _read_bound(args.floor, names, 0.0, "--floor"), _read_bound(args.cap, names, 1.0, "--cap")
    bound_weights(prior, floors, caps)
    return floors, caps


def _read_bound(entries: list[str] | None, names: list[str], default: float, flag: str) -> np.ndarray:
    general, named = default, {}
    for entry in entries or ():
        name, equals, text = (part.strip() for part in str(entry).rpartition("="))
        (share,) = read_shares({name or flag: text}, flag).values()
        if share > 1:
            raise LilymixError(f"{flag} {entry} is more than the whole. Write a share such as 0.05 or 5%.")
        if equals:
            check_names([name], names, "domain", flag)
            named[name] = share
        else:
            general = share
    return np.array([named.get(name, general) for name in names])


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value
