"""Settings of `mix export --format lerobot --output_dir DIR`."""

import math
import re
from dataclasses import dataclass

from lilymix.errors import LilymixError
from lilymix.options import option


@dataclass
class LeRobotSettings:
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
    cameras: list[str] | None = option(None, "The image columns to write, `primary` or `none`. By default all.")
    image_size: str | None = option(None, "Resize every frame to HEIGHTxWIDTH. By default frames keep their size.")
    sources: list[str] | None = option(
        None, "[NAME=]SOURCE for frames as recorded, or `none`. By default, where `robots build` found them."
    )
    source_fps: float | None = option(None, "The frame rate of domains that do not record theirs.")
    num_proc: int | None = option(None, "Processes. By default every core, when there is enough work.")

    def __post_init__(self) -> None:
        for name in ("fraction", "source_fps", "num_proc"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise LilymixError(f"--{name} is {value:g}. It must be above 0.")
        if self.image_size and not re.fullmatch(r"[1-9]\d{1,3}x[1-9]\d{1,3}", self.image_size):
            raise LilymixError(f"--image_size is {self.image_size!r}. Give the height and the width, as in 240x320.")

    @property
    def size(self) -> tuple[int, int] | None:
        height, _, width = (self.image_size or "").partition("x")
        return (int(height), int(width)) if self.image_size else None
