"""Settings of `mix export --format lerobot --output_dir DIR`."""

import math
from dataclasses import dataclass

from lilymix.errors import LilymixError
from lilymix.options import option
from lilymix.robots.writer.settings import WriterSettings


@dataclass
class LeRobotSettings(WriterSettings):
    """What goes into a LeRobot dataset.

    ```python
    from lilymix import LeRobotSettings

    settings = LeRobotSettings(fraction=2, cameras=["primary"], image_size="240x320")
    ```
    """

    fraction: float | None = option(
        None,
        "For lerobot, the size as a share of the training steps. By default a written dataset has as many steps as are "
        "kept, and may have more than 1; a list has the most whose shares are the weights.",
    )
    seed: int = option(0, "For lerobot, decides which episodes are drawn.")
    domains: list[str] | None = option(None, "Write only these domains, in the proportions of their weights.")
    sources: list[str] | None = option(
        None, "[NAME=]SOURCE for a source that has moved, or `none` for only what `robots build` stored."
    )
    source_fps: float | None = option(None, "The frame rate of domains that do not record theirs.")
    shift_actions: bool = option(True, "Where actions only copy the state, give each step the next one's.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("fraction", "source_fps"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise LilymixError(f"--{name} is {value:g}. It must be above 0.")
