"""The settings of `policy train`."""

from dataclasses import dataclass
from typing import Literal

from lilymix.imitation.named_weights import WEIGHTS_HELP
from lilymix.imitation.selection import EPISODES_HELP
from lilymix.options import option
from lilymix.training import RunConfig


@dataclass
class PolicyTrainingConfig(RunConfig):
    """What the final policy is trained on, what it observes and how large it is, besides every Trainer argument.

    ```python
    from lilymix import PolicyTrainingConfig

    args = PolicyTrainingConfig(output_dir="policy", weights="mix", denoiser="unet")
    ```
    """

    weights: str | None = option(None, f"{WEIGHTS_HELP} By default those that a subset carries, or else by size.")
    episodes: str | None = option(None, f"{EPISODES_HELP} By default those that the weights carry.")
    cotrain: str | None = option(None, "A robot dataset of the target task, to train on beside the mixture.")
    cotrain_share: float = option(0.05, "The share of each batch that comes from --cotrain.")

    observe: Literal["all", "state", "images"] = option("all", "What the policy sees, of what the data has.")
    history: int = option(1, "How many steps the policy sees, the present one last.")
    goal: bool = option(False, "Show the policy a later frame as its goal. Rollouts must then supply one.")
    augment: bool = option(True, "Crop frames and vary their brightness and contrast.")
    domain_embedding: bool = option(False, "Tell the policy the domain, so that it imitates the one it is asked to.")
    backbone: str | None = option(None, "`small` or a timm model. By default resnet18.a1_in1k on a GPU, else small.")
    image_size: int | None = option(None, "The side of the frames. By default the data's, at most 224, or 96 on CPU.")

    denoiser: Literal["mlp", "unet"] = option("mlp", "A residual MLP, or a 1-D U-Net for long chunks.")
    horizon: int | None = option(None, "Actions in a chunk. By default 4 for the MLP and 16 for the U-Net.")
    hidden_size: int | None = option(None, "The denoiser's width. By default 256, or 64 for a U-Net on CPU.")
    num_layers: int = option(3, "The MLP's blocks, or the U-Net's levels.")
    diffusion_steps: int = option(100, "Noise levels in training.")
    inference_steps: int = option(10, "DDIM steps with which the saved policy samples.")

    output_dir: str = option("policy", "Where to write the policy.")
    per_device_train_batch_size: int = option(128, "Steps in a batch, for each process.")
    per_device_eval_batch_size: int = option(128, "Steps in a batch of validation.")
    num_train_epochs: float = option(
        0.0, "Passes over the domains of positive weight. By default 100, kept within 2,000 to 400,000 updates, "
        "or to 20,000 on CPU."
    )  # fmt: skip
    learning_rate: float | None = option(None, "By default 0.002, or 0.0002 with a U-Net or a timm backbone.")
    lr_scheduler_type: str = option("cosine", "How the learning rate falls.")
    logging_nan_inf_filter: bool = option(False, "Hide non-finite losses in logs. Each step then waits for the GPU.")
    warmup_steps: float = option(0.03, "Updates of warm-up, or below 1 their share of all updates.")

    def __post_init__(self) -> None:
        if not 0 < self.cotrain_share < 1:
            raise ValueError(f"cotrain_share is {self.cotrain_share:g}. It must lie between 0 and 1: 5% is 0.05.")
        for name in ("history", "horizon", "image_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} is {value}. It must be at least 1.")
        if self.observe not in ("all", "state", "images"):
            raise ValueError(f"observe is {self.observe!r}. It must be all, state or images.")
        super().__post_init__()
