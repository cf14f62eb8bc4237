"""Settings of `mix export --format lerobot --output_dir DIR`."""

import math
from dataclasses import dataclass

from lilymix.errors import LilymixError
from lilymix.options import option
from lilymix.robots.episode_row import TRIMS
from lilymix.robots.writer.settings import WriterSettings
from lilymix.textfiles import check_names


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
        "The size of a LeRobot export, as a share of the training steps. With --output_dir, a share above 1 repeats "
        "episodes, and the default is as many steps as are kept. Without it, the export is a list of episodes, by "
        "default the longest that has the weights' proportions.",
    )
    seed: int = option(0, "Decides which episodes a LeRobot export draws.")
    domains: list[str] | None = option(None, "Write only these domains, in the proportions of their weights.")
    sources: list[str] | None = option(
        None, "Where a source is now, as [NAME=]PATH, if it has moved. `none` writes only what `robots build` stored."
    )
    source_fps: float | None = option(None, "The frame rate of domains that do not record theirs.")
    shift_actions: bool = option(True, "Where actions only copy the state, give each step the next one's.")
    trim: str = option(
        "pauses",
        "Which of the audit's waits a written dataset leaves out: `none`, those at the `ends` of an episode, or the "
        "`pauses` in between as well, as `policy train` does.",
        choices=TRIMS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_names([self.trim], TRIMS, "trim", "--trim")
        for name in ("fraction", "source_fps"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise LilymixError(f"--{name} is {value:g}. It must be above 0.")
