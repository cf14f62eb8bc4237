"""The settings that every command which writes a LeRobot dataset shares."""

import re
from dataclasses import dataclass

from lilymix.errors import LilymixError
from lilymix.options import option
from lilymix.robots.readers.frames import Size

VERSIONS = {"lerobot": "v3.0", "lerobot-v2.1": "v2.1"}
ENVIRONMENT_STATE_HELP = (
    "Write the state as observation.environment_state too, which LeRobot's policies need without a camera. "
    "A source that has no camera and is not LeRobot's always gets it."
)


@dataclass(kw_only=True)
class WriterSettings:
    cameras: list[str] | None = option(None, "The cameras to write, `primary` or `none`. By default all.")
    no_images: bool = option(False, "Write no camera.")
    image_size: str | None = option(None, "Resize every frame to HEIGHTxWIDTH. By default frames keep their size.")
    drop_columns: list[str] | None = option(None, "Keys or patterns of columns to leave out.")
    environment_state: bool = option(False, ENVIRONMENT_STATE_HELP)
    same_calibration: bool = option(False, "The sources' joints cover other ranges, but have the same zeros.")
    num_proc: int | None = option(None, "Processes. By default every core, when there is enough work.")

    def __post_init__(self) -> None:
        if self.num_proc is not None and self.num_proc < 1:
            raise LilymixError(f"--num_proc is {self.num_proc}. It must be above 0.")
        if self.image_size and not re.fullmatch(r"[1-9]\d{1,3}x[1-9]\d{1,3}", self.image_size):
            raise LilymixError(f"--image_size is {self.image_size!r}. Give the height and the width, as in 240x320.")

    @property
    def size(self) -> Size | None:
        height, _, width = (self.image_size or "").partition("x")
        return (int(height), int(width)) if self.image_size else None
