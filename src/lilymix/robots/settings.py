"""Settings of a robot build, and of each source in it."""

import math
from dataclasses import dataclass, field
from typing import Any

from lilymix.errors import LilymixError
from lilymix.robots.limits import MAX_IMAGE_SIDE
from lilymix.robots.statistics import NORMALIZATIONS
from lilymix.textfiles import check_names


def _help(text: str, per_source: bool = False) -> dict[str, str]:
    """A per-source flag may be repeated, once for each source."""
    return {"help": text} | ({"action": "extend"} if per_source else {})


@dataclass(frozen=True)
class SourceOptions:
    """How to read one source. `None` means: find it by its usual name."""

    action: tuple[str, ...] | None = None
    state: tuple[str, ...] | None = None
    cameras: tuple[str, ...] | None = None
    task: str | None = None
    episode: str | None = None
    dataset_config: str | None = None
    split_by: str | None = None
    preset: str | None = None
    source_fps: float | None = None
    action_kind: str | None = None
    jpeg_channels: str | None = None


@dataclass
class RobotsSettings:
    """Those that `SourceOptions` has too apply to every source, or to one when written `NAME=VALUE`."""

    action: list[str] | None = field(
        default=None,
        metadata=_help(
            "Keys of the action, in order. Write NAME=KEY,KEY for one source, here and below.", per_source=True
        ),
    )
    state: list[str] | None = field(
        default=None,
        metadata=_help("Keys of the state, or 'none'. By default, every low-dimensional observation.", per_source=True),
    )
    cameras: list[str] | None = field(
        default=None,
        metadata=_help(
            "Cameras to store, the primary one first, or 'none'. By default, all in colour.", per_source=True
        ),
    )
    task: list[str] | None = field(default=None, metadata=_help("Key of the task's text.", per_source=True))
    episode: list[str] | None = field(
        default=None,
        metadata=_help("In a plain `datasets` dataset, the column that tells episodes apart.", per_source=True),
    )
    dataset_config: list[str] | None = field(
        default=None, metadata=_help("In a plain `datasets` dataset, the config to read.", per_source=True)
    )
    split_by: list[str] | None = field(
        default=None,
        metadata=_help(
            "Cut a source into domains by: task, a column, path:REGEX or filter_keys[:A,B].", per_source=True
        ),
    )
    preset: list[str] | None = field(
        default=None,
        metadata=_help(
            "Apply the Re-Mix paper's preprocessing of an RT-X dataset: its name, or 'auto'.", per_source=True
        ),
    )
    source_fps: list[str] | None = field(
        default=None, metadata=_help("The frame rate of a source that does not record it.", per_source=True)
    )
    action_kind: list[str] | None = field(
        default=None,
        metadata=_help("'absolute' or 'relative', where it is not to be judged from the data.", per_source=True),
    )

    jpeg_channels: list[str] | None = field(
        default=None,
        metadata=_help("'bgr' if red and blue are swapped in a source's JPEG or PNG images, else 'rgb'.", True),
    )
    overwrite: bool = field(default=False, metadata=_help("Remove the output's domains that this build does not make."))
    no_images: bool = field(default=False, metadata=_help("Store no camera."))
    image_size: int = field(default=224, metadata=_help("Shrink each side of an image to at most this many pixels."))
    fps: float | None = field(default=None, metadata=_help("Resample faster sources to this many steps a second."))
    max_episodes: int | None = field(
        default=None, metadata=_help("Store a random sample of each domain, and record its full size.")
    )
    validation_fraction: float = field(
        default=0.1, metadata=_help("Share of episodes held out where a source has no usable split.")
    )
    normalization: str = field(
        default="gaussian", metadata=_help("How training scales actions: gaussian, bounds or none.")
    )
    seed: int = field(default=0, metadata=_help("Seed of the validation split and of the sample."))
    num_proc: int | None = field(
        default=None, metadata=_help("Processes. By default every core, when there is enough work.")
    )

    def __post_init__(self) -> None:
        check_names([self.normalization], NORMALIZATIONS, "normalization", "--normalization")
        rules = {
            "image_size": (8 <= self.image_size <= MAX_IMAGE_SIDE, f"between 8 and {MAX_IMAGE_SIDE}"),
            "fps": (self.fps is None or 0 < self.fps < math.inf, "positive"),
            "max_episodes": (self.max_episodes is None or self.max_episodes > 0, "at least 1"),
            "validation_fraction": (0 <= self.validation_fraction < 1, "at least 0 and under 1"),
            "num_proc": (self.num_proc is None or self.num_proc > 0, "at least 1"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise LilymixError(f"--{name} must be {rule}, not {getattr(self, name)}.")

    def shared(self) -> dict[str, Any]:
        """The settings that decide every domain's rows."""
        names = ("no_images", "image_size", "fps", "max_episodes", "validation_fraction", "normalization", "seed")
        return {name: getattr(self, name) for name in names}
