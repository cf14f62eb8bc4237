"""Settings of a robot build, and of each source in it."""

import math
from dataclasses import dataclass
from typing import Any

from lilymix.errors import LilymixError
from lilymix.options import option, per_source
from lilymix.robots.limits import MAX_IMAGE_SIDE
from lilymix.robots.statistics import NORMALIZATIONS
from lilymix.textfiles import check_names


@dataclass(frozen=True)
class SourceSettings:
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
    robot: str | None = None
    units: tuple[str, ...] | None = None
    joints: tuple[str, ...] | None = None
    rename_cameras: tuple[str, ...] | None = None
    rename_tasks: tuple[str, ...] | None = None


@dataclass
class ReadingSettings:
    """How to read sources. The lists apply to every source, or to one when written `NAME=VALUE`."""

    action: list[str] | None = per_source("The action's keys or patterns, in order. NAME=KEY,KEY is for one source.")
    state: list[str] | None = per_source(
        "The keys of the state, or 'none'. By default, all observations of at most 256 numbers."
    )
    cameras: list[str] | None = per_source(
        "The cameras to read, with the primary one first, or 'none'. By default, every colour camera."
    )
    task: list[str] | None = per_source("The key of the task's text, if it has no usual name.")
    episode: list[str] | None = per_source("In a table, the column that tells episodes apart.")
    dataset_config: list[str] | None = per_source("In a plain `datasets` dataset, the config to read.")
    split_by: list[str] | None = per_source(
        "Cut a source into domains by `task`, a column's name, `path:REGEX`, `filter_keys[:A,B]` or `bridge_scene`."
    )
    preset: list[str] | None = per_source("The Re-Mix paper's preprocessing of an RT-X dataset: its name, or 'auto'.")
    source_fps: list[str] | None = per_source("The frame rate of a source that does not record it.")
    action_kind: list[str] | None = per_source(
        "'absolute' if actions are targets, 'relative' if they are changes. By default it is inferred from the data."
    )
    jpeg_channels: list[str] | None = per_source("'bgr' if red and blue are swapped in encoded images, else 'rgb'.")

    robot: list[str] | None = per_source(
        "A name for the robot. Its sources share statistics and are compared as peers."
    )
    units: list[str] | None = per_source(
        "Convert actions and states by degrees_to_radians, radians_to_degrees, mm_to_m or m_to_mm. "
        "Add :NAME,NAME to convert only those dimensions."
    )
    joints: list[str] | None = per_source("The joints' names in the order to read them in, whatever their suffixes.")
    rename_cameras: list[str] | None = per_source("Give a camera another name, as OLD:NEW.")
    rename_tasks: list[str] | None = per_source("Give a task another text, as OLD:NEW, or every task, as `*:NEW`.")
    same_calibration: bool = option(
        False, "Declare that the sources' joints have the same zeros, although they cover different ranges."
    )
    no_images: bool = option(
        False, "Read no camera. The audit then takes a step for still even if only a camera shows motion."
    )
    fps: float | None = option(None, "Resample faster sources to this many steps a second.")
    num_proc: int | None = option(
        None, "How many processes to use. By default one for each core, when there is enough work."
    )

    def __post_init__(self) -> None:
        rules = {
            "fps": (self.fps is None or 0 < self.fps < math.inf, "positive"),
            "num_proc": (self.num_proc is None or self.num_proc > 0, "at least 1"),
        }
        self._enforce(rules)

    def _enforce(self, rules: dict[str, tuple[bool, str]]) -> None:
        for name, (holds, rule) in rules.items():
            if not holds:
                raise LilymixError(f"--{name} must be {rule}, not {getattr(self, name)}.")


@dataclass
class RobotsSettings(ReadingSettings):
    """The flags of `robots build`. The lists apply to every source, or to one when written `NAME=VALUE`.

    ```python
    from lilymix import RobotsSettings

    settings = RobotsSettings(cameras=["sim=agentview"], fps=10)
    ```
    """

    keep_non_finite: bool = option(False, "Store episodes with NaN or infinite values, for the audit to leave out.")
    overwrite: bool = option(False, "Remove the output's domains that this build does not make.")
    image_size: int = option(224, "Shrink each side of an image to at most this many pixels.")
    max_episodes: int | None = option(None, "Store a random sample of each domain, and record its full size.")
    validation_fraction: float = option(0.1, "The share of episodes to hold out where a source has no usable split.")
    normalization: str = option("gaussian", "How training scales actions: gaussian, bounds or none.")
    seed: int = option(0, "Seeds the validation split and the sample.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_names([self.normalization], NORMALIZATIONS, "normalization", "--normalization")
        rules = {
            "image_size": (8 <= self.image_size <= MAX_IMAGE_SIDE, f"between 8 and {MAX_IMAGE_SIDE}"),
            "max_episodes": (self.max_episodes is None or self.max_episodes > 0, "at least 1"),
            "validation_fraction": (0 <= self.validation_fraction < 1, "at least 0 and under 1"),
        }
        self._enforce(rules)

    def shared(self) -> dict[str, Any]:
        """The settings that decide every domain's rows."""
        names = ("no_images", "image_size", "fps", "max_episodes", "validation_fraction", "normalization", "seed")
        return {name: getattr(self, name) for name in (*names, "keep_non_finite", "same_calibration")}
