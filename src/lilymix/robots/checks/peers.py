"""Episodes that can be compared, and the measures of their motion that several checks share."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from lilymix.robots.action_kinds import VELOCITY_NAME
from lilymix.robots.checks.episodes import AuditedEpisode
from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.footage import Footage
from lilymix.robots.checks.rotations import Rotations
from lilymix.robots.checks.signals import changes, norms, pooled, rows_at, spread
from lilymix.robots.relevance import NARROW, relevant_states
from lilymix.robots.statistics import GRIPPER_NAME

T = TypeVar("T")

_MOST_DIMENSIONS = 64
_HAND = re.compile(rf"{GRIPPER_NAME.pattern}|hand|thumb", re.IGNORECASE)
_OBJECT = re.compile(
    r"(?<![a-z])(obj|objects?|cube|block|box|ball|peg|nut|can|goal|target|obstacle|env|environment|scene)(?![a-z])",
    re.IGNORECASE,
)
_EFFORT = re.compile(rf"{VELOCITY_NAME.pattern}|effort|torque|force|wrench|accel|tactile|_vel", re.IGNORECASE)


def is_robot_pose(state_name: str) -> bool:
    """False for what is named as an object's, or as a velocity or force."""
    return not (_OBJECT.search(state_name) or _EFFORT.search(state_name))


class Peers:
    """The episodes that a check compares. Each list has an item for each of `episodes`, without its steps to skip.

    Attributes:
        episodes: The episodes as they were recorded.
        actions, states: (T, A) and (T, S), with rotations made continuous.
        raw_actions, raw_states: The same as recorded.
        layout: The names of the dimensions, and the rate.
    """

    def __init__(
        self, episodes: Sequence[AuditedEpisode], kept_steps: Mapping[AuditedEpisode, np.ndarray] | None = None
    ) -> None:
        self.episodes = list(episodes)
        self.layout = episodes[0].layout
        self._kept = [(kept_steps or {}).get(episode) for episode in episodes]
        self._shared: dict[Callable, Any] = {}
        pairs = list(zip(episodes, self._kept, strict=True))
        self.raw_actions = [
            episode.action if kept is None else rows_at(episode.action, kept) for episode, kept in pairs
        ]
        self.raw_states = [episode.state if kept is None else rows_at(episode.state, kept) for episode, kept in pairs]

    def __len__(self) -> int:
        return len(self.episodes)

    def once(self, measure: Callable[["Peers"], T]) -> T:
        """`measure` of these peers, which is worked out only for the first check that asks."""
        if measure not in self._shared:
            self._shared[measure] = measure(self)
        return self._shared[measure]

    def recorded_step(self, position: int, step: int) -> int:
        kept = self._kept[position]
        return int(step if kept is None else kept[step])

    def finding(self, position: int, reason: str, steps: tuple[int, int] | None = None, **more: Any) -> Finding:
        """About the episode at `position`. `steps` are a start and a stop in the arrays of these peers."""
        if steps is not None:
            steps = self.recorded_step(position, steps[0]), self.recorded_step(position, steps[1] - 1) + 1
        return Finding([self.episodes[position]], reason, steps=steps, **more)

    def group_finding(self, members: np.ndarray, reason: str, **more: Any) -> Finding:
        """About the episodes that `members` (N,) marks."""
        return Finding([self.episodes[position] for position in np.flatnonzero(members)], reason, **more)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(action) for action in self.raw_actions])

    @cached_property
    def cameras(self) -> dict[str, dict[int, Footage]]:
        """Each camera's footage, by the position of its episode."""
        cameras: dict[str, dict[int, Footage]] = {}
        for position, (episode, kept) in enumerate(zip(self.episodes, self._kept, strict=True)):
            for camera, footage in episode.cameras.items():
                cameras.setdefault(camera, {})[position] = footage if kept is None else footage.at(kept)
        return cameras

    @cached_property
    def action_rotations(self) -> Rotations:
        return Rotations(self.raw_actions)

    @cached_property
    def state_rotations(self) -> Rotations:
        return Rotations(self.raw_states)

    @property
    def actions(self) -> list[np.ndarray]:
        return self.action_rotations.values

    @property
    def states(self) -> list[np.ndarray]:
        return self.state_rotations.values

    @cached_property
    def action_scale(self) -> np.ndarray:
        return _scale(self.action_rotations)

    @cached_property
    def state_scale(self) -> np.ndarray:
        return _scale(self.state_rotations)

    @cached_property
    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The action dimensions that are targets, and the state dimension of each."""
        pairs = [(action, state) for action, state in enumerate(self.layout.repeats_state) if state is not None]
        actions, states = np.array(pairs, int).reshape(-1, 2).T
        return actions, states

    @cached_property
    def grippers(self) -> np.ndarray:
        """(A,) true for an action that is named as a gripper's, or that takes two values."""
        return _grippers(self.raw_actions, self.layout.action_names)

    @cached_property
    def moving(self) -> np.ndarray:
        """The state dimensions that show motion: not those that are constant, irrelevant or mostly sensor noise."""
        varies = np.isfinite(self.state_scale)
        if len(varies) > NARROW:
            varies &= relevant_states(list(zip(self.actions, self.states, strict=True)))
        smooth = varies & ~self.state_rotations.is_noise
        in_some_episode = self.state_rotations.ranges.any(0)
        return np.flatnonzero(smooth if smooth.any() else varies & in_some_episode)

    @cached_property
    def pose(self) -> np.ndarray:
        """Those of `moving` that are the robot's own position, as far as its targets or the names tell."""
        named = [dimension for dimension in self.moving if is_robot_pose(self.layout.state_names[dimension])]
        choices = (np.intersect1d(self.targets[1], self.moving), np.array(named, int))
        return next((choice for choice in choices if len(choice)), self.moving)[:_MOST_DIMENSIONS]

    @cached_property
    def arm(self) -> np.ndarray:
        """(pose,) false for the grippers among `pose`."""
        return ~_grippers(self.raw_states, self.layout.state_names)[self.pose]

    @cached_property
    def velocities(self) -> list[np.ndarray]:
        """(T, pose) the change to the next step, in deviations of the state; 0 at the last."""
        scale = self.state_scale[self.pose].astype(np.float32)
        return [changes(state[:, self.pose]) / scale for state in self.states]

    @cached_property
    def speeds(self) -> list[np.ndarray]:
        return [norms(velocity) for velocity in self.velocities]

    @cached_property
    def usual_speed(self) -> float:
        """Of a robot that is under way."""
        return float(np.quantile(np.concatenate(self.speeds), 0.75))


def _grippers(episodes: Sequence[np.ndarray], names: Sequence[str]) -> np.ndarray:
    sample = np.nan_to_num(pooled(episodes, 20_000), posinf=0, neginf=0)
    low, high = sample.min(0), sample.max(0)
    switches = (low < high) & (np.minimum(sample - low, high - sample) <= 1e-4 * (high - low)).all(0)
    return switches | np.array([bool(_HAND.search(name)) for name in names], bool)


def _scale(rotations: Rotations) -> np.ndarray:
    """(W,) each dimension's deviation. The numbers of one rotation share theirs, so that a change is an angle."""
    scale = spread(rotations.values)
    for block in rotations.blocks:
        if (live := np.isfinite(scale[block])).any():
            scale[block] = np.linalg.norm(scale[block][live]) / np.sqrt(3)
    return scale
