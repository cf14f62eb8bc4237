"""An episode as the audit holds it, whichever source or built dataset it came from."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from lilymix.robots.checks.footage import Footage

T = TypeVar("T")

ASSUMED_FPS = 10.0


@dataclass(frozen=True)
class Layout:
    """What the numbers of one source's episodes are."""

    source: str
    action_names: tuple[str, ...]
    state_names: tuple[str, ...]
    repeats_state: tuple[int | None, ...]
    """For each action dimension, the state dimension of which it is a target."""
    fps: float | None = None
    robot: str | None = None
    """The name under which the user declared several sources to be one robot's."""
    success_from: str | None = None
    """The key or folder by which the source says whether an episode succeeded."""
    pads_cameras: bool = False
    """Its format fills in black frames for a camera that an episode was recorded without, as RLDS does."""

    @property
    def robot_key(self) -> Hashable:
        """Equal for episodes that may be compared. The checks count in steps, so the rates must agree too."""
        owner = ("robot", self.robot) if self.robot else ("source", self.source)
        return owner, len(self.action_names), len(self.state_names), round(self.fps or 0)

    def steps(self, seconds: float) -> int:
        """At least one."""
        return max(1, round(seconds * (self.fps or ASSUMED_FPS)))


@dataclass(eq=False, slots=True)
class AuditedEpisode:
    """`action` (T, A) and `state` (T, S) are as recorded."""

    layout: Layout
    domain: str
    index: int
    source_episode: int
    source_file: str
    task: str
    action: np.ndarray
    state: np.ndarray
    held_out: bool = False
    success: bool | None = None
    cameras: dict[str, Footage] = field(default_factory=dict)
    standing: int = 0
    """Of two copies, the one with the lower number survives."""

    def __post_init__(self) -> None:
        # The checks reduce over time, which is several times faster where a dimension's steps lie side by side.
        self.action = np.asfortranarray(self.action)
        self.state = np.asfortranarray(self.state)

    def __len__(self) -> int:
        return len(self.action)

    @property
    def numbers(self) -> np.ndarray:
        """(T, A + S) the action and the state, side by side."""
        return np.concatenate([self.action.T, self.state.T]).T


def group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
