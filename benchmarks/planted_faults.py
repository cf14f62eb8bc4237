"""Faults to plant in real demonstrations. Each takes an episode's actions (T, A) and states (T, S), and gives both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import gaussian_filter1d

Steps = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Robot:
    """What a fault needs to know of the dataset."""

    episodes: Sequence[Steps]
    absolute: bool
    gripper: Sequence[int]
    """The action dimensions that get stuck or flipped."""
    driven: Sequence[int]
    """The state dimensions that the first action dimensions drive, in their order."""

    angles: Sequence[int] = field(default_factory=list)
    """The state dimensions that wrap round at a full turn."""

    def spread(self, part: int) -> np.ndarray:
        return np.concatenate([episode[part] for episode in self.episodes]).std(0)


Fault = Callable[[np.ndarray, np.ndarray, Robot, np.random.Generator], Steps]


def pauses(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    """Five of them, together as long as the episode."""
    repeats = np.ones(len(action), int)
    repeats[rng.choice(len(action), 5, replace=False)] += len(action) // 5
    rows = np.repeat(np.arange(len(action)), repeats)
    action, waiting = action[rows], np.append(rows[1:] == rows[:-1], False)
    if not robot.absolute:
        action[waiting, : len(robot.driven)] = 0
    return action, state[rows]


def waits(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    """Of 20 to 50 steps before the motion and after it, in which the robot is told to stay where it is."""
    before, after = rng.integers(20, 51, 2)
    rows = np.arange(-before, len(action) + after).clip(0, len(action) - 1)
    action, state = action[rows], state[rows]
    for wait in slice(before), slice(-after, None):
        action[wait, : len(robot.driven)] = state[wait][:, robot.driven] if robot.absolute else 0
    return action, state


def shifted(steps: int) -> Fault:
    return lambda action, state, robot, rng: (action[(np.arange(len(action)) - steps).clip(0, len(action) - 1)], state)


def cut(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    """To 25-40% of its length."""
    steps = round(rng.uniform(0.25, 0.4) * len(action))
    return action[:steps], state[:steps]


def near_copy(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    """With noise of 0.1% of each dimension's deviation."""
    noisy = [part + rng.normal(0, 0.001, part.shape) * robot.spread(n) for n, part in enumerate((action, state))]
    return noisy[0], noisy[1]


def stuck(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    action = action.copy()
    action[:, robot.gripper] = action[0, robot.gripper]
    return action, state


def flipped(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    every, action = np.concatenate([recorded for recorded, _ in robot.episodes])[:, robot.gripper], action.copy()
    action[:, robot.gripper] = every.min(0) + every.max(0) - action[:, robot.gripper]
    return action, state


def wandering(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    """Half the speed, and a smooth drift of a fifth of each dimension's deviation that the actions follow."""
    times, arm = np.arange(2 * len(action) - 1) / 2, len(robot.driven)
    state = state.copy()
    state[:, robot.angles] = np.unwrap(state[:, robot.angles], axis=0)
    slow, state = (np.column_stack([np.interp(times, times[::2], x) for x in part.T]) for part in (action, state))
    slow[:, arm:] = action[times.astype(int), arm:]
    drift = gaussian_filter1d(rng.normal(size=(len(times), arm)), len(action) / 15, axis=0)
    drift *= 0.2 * robot.spread(1)[robot.driven] / drift.std(0)
    if robot.absolute:
        lead = slow[:, :arm] - state[:, robot.driven]  # it goes with the speed
        slow[:, :arm] += (
            drift
            - lead / 2
            + lead.std() / np.diff(state[:, robot.driven], axis=0).std() / 2 * np.gradient(drift, axis=0)
        )
    else:
        gain = np.abs(action[:, :arm]).sum() / np.abs(np.diff(state[:, robot.driven], axis=0)).sum()
        slow[:, :arm] = slow[:, :arm] / 2 + gain * np.gradient(drift, axis=0)
    state[:, robot.driven] += drift
    state[:, robot.angles] %= 2 * np.pi
    return slow, state


def tremor(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    """White noise on the actions, as large as a target's usual lead or half a relative action."""
    arm = len(robot.driven)
    size = (action[:, :arm] - state[:, robot.driven]).std(0) if robot.absolute else robot.spread(0)[:arm] / 2
    return np.hstack([action[:, :arm] + rng.normal(size=(len(action), arm)) * size, action[:, arm:]]), state


def backwards(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    """The task undone: the states in reverse, with actions that lead to them."""
    arm, action, state = len(robot.driven), action[::-1].copy(), state[::-1]
    action[:, :arm] = 2 * state[:, robot.driven] - action[:, :arm] if robot.absolute else -action[:, :arm]
    return action, state


def doubled(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    """Every other frame was lost."""
    return action[::2], state[::2]


def shuffled(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    return rng.permutation(action), state


# The audit has a check for each of these.
FAULTS: dict[str, Fault] = {
    "pauses": pauses,
    "late": shifted(5),
    "early": shifted(-5),
    "cut": cut,
    "copy": near_copy,
    "stuck": stuck,
    "flipped": flipped,
    "wandering": wandering,
}
# And was not written for these.
UNFORESEEN: dict[str, Fault] = {"tremor": tremor, "backwards": backwards, "lost frames": doubled}


def plant(robot: Robot, faults: dict[str, Fault], share: float, seed: int) -> tuple[list[Steps], list[str | None]]:
    """The episodes with one fault each in a `share` of them, and which that is. A copy is of an untouched episode."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(robot.episodes))
    chosen, untouched = np.split(order, [round(share * len(order))])
    episodes, planted = list(robot.episodes), [None] * len(order)
    for place, name in zip(chosen, np.resize(rng.permutation(list(faults)), len(chosen)).tolist(), strict=True):
        original = robot.episodes[rng.choice(untouched) if name == "copy" else place]
        action, state = faults[name](*original, robot, rng)
        episodes[place], planted[place] = (action.astype(np.float32), state.astype(np.float32)), name
    return episodes, planted
