"""The settings of `GroupDROTrainer`."""

import math
from dataclasses import dataclass

from transformers import TrainingArguments

from lilymix.errors import LilymixError
from lilymix.options import option


@dataclass
class GroupDROConfig(TrainingArguments):
    """`TrainingArguments` with the two constants of the weight update.

    ```python
    from lilymix import GroupDROConfig

    args = GroupDROConfig(output_dir="proxy", max_steps=10_000, dro_step_size=0.1)
    ```
    """

    dro_step_size: float = option(0.2, "Each step multiplies a domain's weight by exp(this x its excess loss).")
    dro_smoothing: float = option(0.05, "The share of the prior that is mixed back into the weights at each step.")

    def __post_init__(self) -> None:
        check_update_settings(self.dro_step_size, self.dro_smoothing)
        super().__post_init__()


def check_update_settings(step_size: float, smoothing: float) -> None:
    if not 0 <= step_size < math.inf:
        raise LilymixError(f"dro_step_size must be a finite number of at least 0, not {step_size}.")
    if not 0 <= smoothing < 1:
        raise LilymixError(f"dro_smoothing must be at least 0 and below 1, not {smoothing}.")
