"""A simulated arm that carries a block to a target, and three operators of very different skill.

Importing this module registers the arm with Gymnasium; `gymnasium.make(ENVIRONMENT)` does the import itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import gymnasium
import numpy as np

from lilymix.demo.writers import SimulatedEpisode, write_lerobot

ENVIRONMENT = "lilymix.demo.arm:lilymix/Arm-v0"
OPERATORS = ("careful", "sloppy", "random")
FAULTS = ("idle", "out of step", "cut short", "frozen video")
TASK = "carry the block to the target"
STATE_NAMES = ("hand_x", "hand_y", "holding", "block_x", "block_y", "target_x", "target_y")
ACTION_NAMES = ("velocity_x", "velocity_y", "gripper")

FPS = 10
MAX_STEPS = 60
IMAGE_SIZE = 64
# Metres and seconds, with the shoulder at the origin.
TABLE = np.array([[-0.3, 0.1], [0.3, 0.6]])
LINK = 0.35
TOP_SPEED = 0.25
REACH = 0.04

# The standard deviation of each operator's velocity as a share of the top speed, and its rate of gripper errors.
_NOISE = {"careful": (0.05, 0.0), "sloppy": (0.7, 0.1)}


class ArmEnv(gymnasium.Env):
    """A two-link arm seen from above. Actions are the hand's velocity in m/s and the gripper (0 open, 1 closed).

    The observation is the state vector, or with `camera=True` a dict of `state` and `image`. An episode ends with
    `info["success"]` once the block is on the target.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": FPS}

    def __init__(self, camera: bool = False, render_mode: str | None = None) -> None:
        self.camera, self.render_mode = camera, render_mode
        box = gymnasium.spaces.Box
        limit = np.array([TOP_SPEED, TOP_SPEED, 1], np.float32)
        self.action_space = box(limit * np.array([-1, -1, 0], np.float32), limit)
        state = box(-1, 1, (len(STATE_NAMES),), np.float32)
        image = box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        self.observation_space = gymnasium.spaces.Dict({"state": state, "image": image}) if camera else state

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.hand = self.np_random.uniform(*TABLE)
        self.block = self.np_random.uniform([-0.25, 0.15], [-0.1, 0.55])
        self.target = self.np_random.uniform([0.1, 0.15], [0.25, 0.55])
        self.holding = False
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.holding = bool(action[2] > 0.5 and np.linalg.norm(self.block - self.hand) < REACH)
        self.hand = np.clip(self.hand + np.clip(action[:2], -TOP_SPEED, TOP_SPEED) / FPS, *TABLE)
        if self.holding:
            self.block = self.hand.copy()
        success = bool(np.linalg.norm(self.target - self.block) < REACH)
        return self._observation(), float(success), success, False, {"success": success}

    @property
    def state(self) -> np.ndarray:
        return np.concatenate([self.hand, [self.holding], self.block, self.target]).astype(np.float32)

    def render(self) -> np.ndarray:
        """The view from above, (IMAGE_SIZE, IMAGE_SIZE, 3) RGB."""
        size = 4 * IMAGE_SIZE

        def pixel(point: np.ndarray) -> tuple[int, int]:
            return round(size * (point[0] + 0.35) / 0.7), round(size * (0.65 - point[1]) / 0.7)

        image = np.full((size, size, 3), (225, 215, 195), np.uint8)
        cv2.circle(image, pixel(self.target), size // 16, (40, 160, 70), size // 50)
        cv2.rectangle(image, pixel(self.block - 0.03), pixel(self.block + 0.03), (205, 45, 40), -1)
        joints = np.array([pixel(point) for point in (np.zeros(2), _elbow(self.hand), self.hand)], np.int32)
        cv2.polylines(image, [joints], False, (110, 115, 125), size // 40)
        cv2.circle(image, pixel(self.hand), size // 32, (20, 30, 90) if self.holding else (70, 140, 240), -1)
        return cv2.resize(image, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)

    def _observation(self) -> Any:
        return {"state": self.state, "image": self.render()} if self.camera else self.state


def _elbow(hand: np.ndarray) -> np.ndarray:
    angle = np.arctan2(hand[1], hand[0]) - np.arccos(np.linalg.norm(hand) / (2 * LINK))
    return LINK * np.array([np.cos(angle), np.sin(angle)])


def operator_action(operator: str, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The action that one of `OPERATORS` takes in `state`."""
    if operator == "random":
        return np.append(rng.uniform(-TOP_SPEED, TOP_SPEED, 2), rng.integers(2)).astype(np.float32)
    velocity_noise, gripper_error_rate = _NOISE[operator]
    hand, holding, block, target = state[:2], state[2] > 0.5, state[3:5], state[5:]
    offset = (target if holding else block) - hand
    # A straight line at a steady pace, slowing over the last few centimetres.
    velocity = 0.8 * TOP_SPEED * offset / max(float(np.linalg.norm(offset)), REACH)
    velocity = np.clip(velocity + rng.normal(0, velocity_noise * TOP_SPEED, 2), -TOP_SPEED, TOP_SPEED)
    close = bool(np.linalg.norm(block - hand) < 1.5 * REACH) != (rng.random() < gripper_error_rate)
    return np.append(velocity, close).astype(np.float32)


def demonstrate(operator: str, rng: np.random.Generator, camera: bool = True) -> SimulatedEpisode:
    """One episode, until the block arrives or time runs out."""
    arm = ArmEnv()
    arm.reset(seed=int(rng.integers(2**31)))
    states: list[np.ndarray] = []
    actions, frames, success = [], [], False
    while not success and len(states) < MAX_STEPS:
        states.append(arm.state)
        if camera:
            frames.append(arm.render())
        actions.append(operator_action(operator, states[-1], rng))
        success = arm.step(actions[-1])[2]
    return SimulatedEpisode(
        operator, np.stack(states), np.stack(actions), success, np.stack(frames) if camera else None
    )


def with_fault(episode: SimulatedEpisode, fault: str | None) -> SimulatedEpisode:
    """The episode as a faulty recording would hold it."""
    steps, actions = np.arange(len(episode.actions)), episode.actions
    if fault == "idle":
        steps = np.sort(np.append(steps, [len(steps) // 2] * 3 * FPS))
        actions = actions[steps]
        actions[:-1, :2] *= np.diff(steps)[:, None]
    elif fault == "out of step":
        actions = actions[np.maximum(steps - FPS // 2, 0)]
    elif fault == "cut short":
        steps = steps[: len(steps) // 4]
    frames = episode.frames if episode.frames is None else episode.frames[steps]
    if fault == "frozen video" and frames is not None:
        frames[len(steps) // 3 :] = frames[len(steps) // 3]
    return replace(episode, states=episode.states[steps], actions=actions[: len(steps)], frames=frames)


def write_demonstrations(
    folder: str | Path,
    seed: int = 0,
    episodes: int = 40,
    camera: bool = True,
    operators: Sequence[str] = OPERATORS,
    faults: Sequence[str] = (),
) -> Path:
    """Write `episodes` episodes by each operator, taking turns, as one LeRobot dataset to split by `operator`.

    The first operator's first episodes get one of the `faults` each.
    """
    rng, planted = np.random.default_rng(seed), {(number, operators[0]): fault for number, fault in enumerate(faults)}
    demonstrations = (
        with_fault(demonstrate(operator, rng, camera), planted.get((number, operator)))
        for number in range(episodes)
        for operator in operators
    )
    write_lerobot(Path(folder), demonstrations, task=TASK, fps=FPS, state_names=STATE_NAMES, action_names=ACTION_NAMES)
    return Path(folder)


gymnasium.register(ENVIRONMENT.partition(":")[2], entry_point=f"{__name__}:ArmEnv", max_episode_steps=MAX_STEPS)
