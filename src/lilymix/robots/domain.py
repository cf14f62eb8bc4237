"""The stored record of one domain, and the columns of its rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, Self

import datasets
import numpy as np

from lilymix.robots.statistics import Statistics

SPLITS = ("train", "validation")
VIEW_SIDE = 8


@dataclass(frozen=True)
class EpisodeList:
    """The episodes of one split, in row order."""

    index: tuple[int, ...] = ()
    """The `episode_index` of each: unique in the domain, and unchanged in a subset."""
    steps: tuple[int, ...] = ()
    source: tuple[int, ...] = ()
    """The source's own number for each."""

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def positions(self) -> dict[int, int]:
        """The place in this list of each `episode_index`."""
        return {index: position for position, index in enumerate(self.index)}

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each episode."""
        steps = np.array(self.steps, dtype=np.int64)
        return np.cumsum(steps) - steps

    def at(self, positions: Sequence[int]) -> "EpisodeList":
        return EpisodeList(*(tuple(column[p] for p in positions) for column in (self.index, self.steps, self.source)))

    def only(self, wanted: set[int]) -> "EpisodeList":
        """The episodes whose `episode_index` is in `wanted`."""
        kept = [row for row in zip(self.index, self.steps, self.source, strict=True) if row[0] in wanted]
        return EpisodeList(*zip(*kept, strict=True))


def unbroken_runs(steps: np.ndarray) -> list[slice]:
    """The parts of an episode's rising `frame_index` (T,) in which no step is missing."""
    starts = [0, *(np.flatnonzero(np.diff(steps) != 1) + 1).tolist()]
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(steps)], strict=True)]


@dataclass(frozen=True, eq=False)
class Domain:
    """Everything known about a domain besides its rows."""

    name: str
    label: str
    """The text that the name was made from, such as a task's sentence."""
    source: str
    """The name of its source. Domains cut from one source share statistics."""
    source_id: str
    """The source's Hub id, or the name of its folder or file."""
    source_revision: str | None
    source_format: str
    source_dataset: str | None
    """The name that an RLDS source gives itself."""
    source_steps: int
    """Every step that the source recorded, in all its domains and splits, before any filter or resampling."""
    preset: str | None
    fps: float | None
    cameras: dict[str, tuple[int, int]]
    """Stored height and width, by image column."""
    primary_camera: str | None
    cameras_left_out: tuple[str, ...]
    """Cameras that the demonstrator's robot had and the rows lack."""
    action_names: tuple[str, ...]
    state_names: tuple[str, ...]
    action_kind: str
    """`absolute` targets, `relative` motion, or `unknown`."""
    repeats_state: tuple[int | None, ...]
    """For each action dimension, the state dimension of which it is a target."""
    action_statistics: Statistics
    state_statistics: Statistics
    episodes: dict[str, EpisodeList]
    """By split. Both splits are present; `validation` may be empty."""
    full_size: int
    """Training steps of the whole domain, of which `--max_episodes` stores a sample."""
    full_episodes: int
    findings: tuple[str, ...]
    robot: str | None = None
    """What the user called the robot, to declare that several sources were recorded on it."""
    robot_type: str | None = None
    """What the source calls it."""
    source_files: tuple[str, ...] = ()
    """By `episode_index`, each episode's file in the source. This and `successes` are empty in older datasets."""
    successes: tuple[bool | None, ...] = ()
    """By `episode_index`, what the source says of each episode's outcome."""
    success_from: str | None = None
    """The key or folder that says it."""
    same_calibration: bool = False
    """The user said that its joints have the zeros of the other sources', whatever ranges they cover."""
    views: tuple[list[int], ...] = ()
    """For each camera, one frame in 8x8 levels of grey, which is enough to tell which way up it is."""

    @property
    def statistics_key(self) -> tuple[str, str]:
        """Equal for domains that share statistics."""
        return ("robot", self.robot) if self.robot else ("source", self.source)

    @property
    def action_width(self) -> int:
        return len(self.action_names)

    @property
    def state_width(self) -> int:
        return len(self.state_names)

    def size(self, split: str = "train") -> int:
        """Stored steps."""
        return sum(self.episodes[split].steps)

    @property
    def features(self) -> datasets.Features:
        number = datasets.Value("float32")
        return datasets.Features(
            episode_index=datasets.Value("int64"),
            frame_index=datasets.Value("int64"),
            action=datasets.List(number, length=self.action_width),
            # Parquet cannot hold fixed-size lists of no items.
            state=datasets.List(number, length=self.state_width or -1),
            task=datasets.Value("string"),
            source_episode=datasets.Value("int64"),
            **{camera: datasets.Image() for camera in self.cameras},
        )

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "action_statistics": self.action_statistics.to_dict(),
            "state_statistics": self.state_statistics.to_dict(),
            "episodes": {split: asdict(episodes) for split, episodes in self.episodes.items()},
            # A list keeps the order of the columns even where a writer sorts keys.
            "cameras": [{"column": column, "size": size} for column, size in self.cameras.items()],
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        values: dict[str, Any] = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        values = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
        values["cameras"] = {camera["column"]: tuple(camera["size"]) for camera in stored["cameras"]}
        values["action_statistics"] = Statistics.from_dict(stored["action_statistics"])
        values["state_statistics"] = Statistics.from_dict(stored["state_statistics"])
        values["episodes"] = {
            split: EpisodeList(**{key: tuple(column) for key, column in stored["episodes"][split].items()})
            for split in SPLITS
        }
        return cls(**values)
