"""What every reader provides."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from lilymix.errors import Faults, LilymixError
from lilymix.fingerprints import stable_seed
from lilymix.robots.readers.frames import Frames


@dataclass(frozen=True)
class Field:
    """One thing that a source records at every step, or once for each episode."""

    kind: Literal["number", "text", "image", "other"]
    """`other` cannot be stored, as a depth map or a ragged list."""
    shape: tuple[int, ...] = ()
    """Of one step's numbers."""
    names: tuple[str, ...] = field(default=(), compare=False)
    shared: bool = True
    """False where some episodes lack it or give it another shape."""
    per_step: bool = field(default=True, compare=False)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_scalar(self) -> bool:
        """One number or one text a step."""
        return self.kind in ("number", "text") and self.width == 1


@dataclass(frozen=True, slots=True)
class EpisodeRef:
    """Where an episode lies. Making one reads next to none of its data."""

    number: int
    """The source's own number for it."""
    file: str
    """Relative to the source."""
    name: str
    """What it is called in that file, if the file holds others too."""
    location: Any
    """Meaningful to its reader alone."""
    steps: int | None = None
    held_out: bool = False
    """In the source's own validation or test split."""
    filter_keys: tuple[str, ...] = ()
    split: str = ""
    """The name of its split, where the source has one for it."""
    notes: tuple[tuple[str, Any], ...] = ()
    """What the source's index of episodes says about it."""

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.file, self.name)))


@dataclass
class Record:
    """The requested fields of one episode as they were recorded: columns of T rows, and frames not yet decoded."""

    steps: int
    columns: dict[str, pa.Array] = field(default_factory=dict)
    frames: dict[str, Frames] = field(default_factory=dict)


class EmptySourceError(LilymixError):
    """A source in which nothing was recorded. In a folder of others, it is named and passed over."""


class Reader(ABC):
    """An opened source. It holds no open file, so that it can be sent to other processes."""

    format: str

    def __init__(self, root: Path) -> None:
        self.root = root
        self.fields: dict[str, Field] = {}
        self.episodes: list[EpisodeRef] = []
        self.files: list[Path] = []
        """Every file on which the rows depend. Any other file is reported as not read."""
        self.faults = Faults()
        """Of the files that could not be opened. The others are still checked, and then the build stops."""
        self.chosen: dict[str, str] = {}
        """The keys that the reader itself went by, under what they decided."""
        self.findings: list[str] = []
        self.jpeg_finding: str | None = None
        """What to say of the order of its images' channels, unless the user gives that."""
        self.fps: float | None = None
        self.dataset_name: str | None = None
        """The name that the source gives itself."""
        self.robot_type: str | None = None
        self.declared: dict[str, dict[str, Any]] = {}
        """The `features` of a LeRobot dataset, as it describes them."""
        self.tasks: dict[int, str] = {}
        """The table of tasks, where columns refer to them by number."""

    @property
    def column_keys(self) -> list[str]:
        """The fields that `read` can give as columns."""
        return [key for key, field in self.fields.items() if field.kind in ("number", "text") and field.width]

    @abstractmethod
    def read(self, episodes: Iterable[EpisodeRef], keys: Sequence[str]) -> Iterator[Record]:
        """One record for each episode. Its frames must be used before the next record is taken."""

    def fetch(self, episodes: Iterable[EpisodeRef], cameras: Sequence[str]) -> None:  # noqa: B027 (most have nothing to do)
        """Download whatever these episodes' frames need, before they are decoded."""

    def where(self, episode: EpisodeRef) -> str:
        return os.path.join(self.root, episode.label).removeprefix("./")  # noqa: PTH118 (ten times as fast)


def frame_rate(value: Any) -> float | None:
    """A frame rate from metadata, unless it is absent or nonsense."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return float(value) if is_number and 0 < value < math.inf else None


def draw(refs: Sequence[EpisodeRef], count: int, *seed: object) -> set[int]:
    """The positions of `count` episodes. An episode's lot depends on its own number alone, so adding episodes to a
    source moves few of the others between splits."""
    if count >= len(refs):
        return set(range(len(refs)))
    return set(sorted(range(len(refs)), key=lambda position: stable_seed(*seed, refs[position].number))[:count])
