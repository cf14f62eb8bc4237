"""The Re-Mix paper's preprocessing of the eleven RT-X datasets.

Each becomes a change of position (3), a change of Euler angles (3) and a gripper that is 0 open and 1 closed, with one
third-person camera. As in the paper's code, an episode's last step, whose action is padding, is dropped, and so are
episodes of under three steps.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

ACTION_NAMES = ("delta_x", "delta_y", "delta_z", "delta_roll", "delta_pitch", "delta_yaw", "gripper")
MIN_STEPS = 3

_MOVE, _TURN = "action/world_vector", "action/rotation_delta"
_CLOSE, _OPEN = "action/gripper_closedness_action", "action/open_gripper"


@dataclass(frozen=True)
class Preset:
    name: str
    """The dataset's own name, which is also its folder's."""
    fps: float
    camera: str
    inputs: Mapping[str, int]
    """The keys that `convert` takes, in order, with their widths."""
    convert: Callable[..., np.ndarray]
    success: str | None = None
    """The flag without which an episode is left out."""


def absolute_gripper(commands: np.ndarray, threshold: float = 0.1) -> np.ndarray:
    """Turn close (+), open (-) and keep (0) commands (T,) into a state. The first command is taken to change it."""
    moves = np.flatnonzero(np.abs(commands) > threshold)
    if not len(moves):
        return np.zeros(len(commands))
    closed = commands[moves] > 0
    latest = np.searchsorted(moves, np.arange(len(commands)), "right")
    return np.concatenate([~closed[:1], closed])[latest].astype(float)


def binary_gripper(closedness: np.ndarray) -> np.ndarray:
    """Replace values on the way between open and closed (T,) by the state that they lead to."""
    settled = np.flatnonzero((closedness < 0.05) | (closedness > 0.95))
    upcoming = np.searchsorted(settled, np.arange(len(closedness)))
    return np.append(closedness[settled] > 0.95, False)[upcoming].astype(float)


def _commanded(move: np.ndarray, turn: np.ndarray, close: np.ndarray) -> np.ndarray:
    return np.column_stack([move, turn, absolute_gripper(close[:, 0])])


def _clipped(move: np.ndarray, turn: np.ndarray, close: np.ndarray) -> np.ndarray:
    return np.column_stack([move, turn, close.clip(0, 1)])


def _opened(move: np.ndarray, turn: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    return np.column_stack([move, turn, 1 - is_open.clip(0, 1)])


def _always_closed(move: np.ndarray, turn: np.ndarray) -> np.ndarray:
    return np.column_stack([move, turn, np.ones(len(move))])


def _without_turns(move: np.ndarray, close: np.ndarray) -> np.ndarray:
    return _commanded(move, np.zeros_like(move), close)


def _taco(action: np.ndarray) -> np.ndarray:
    return _opened(action[:, :3], action[:, 3:6], (action[:, 6] + 1) / 2)


def _achieved(state: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Bridge: the motion that happened, in place of the one commanded."""
    motion = np.diff(state[:, :6], axis=0, append=state[-1:, :6])
    return np.column_stack([motion, binary_gripper(1 - action[:, -1].clip(0, 1))])


_USUAL = {_MOVE: 3, _TURN: 3, _CLOSE: 1}
_TACO = Preset("taco_play", 15, "observation/rgb_static", {"action/rel_actions_world": 7}, _taco)
PRESETS = {
    preset.name: preset
    for preset in (
        Preset("berkeley_autolab_ur5", 5, "observation/image", _USUAL, _commanded),
        Preset("berkeley_cable_routing", 10, "observation/image", {_MOVE: 3, _TURN: 3}, _always_closed),
        Preset("bridge_dataset", 5, "observation/image_0", {"observation/state": 7, "action": 7}, _achieved),
        Preset("fractal20220817_data", 3, "observation/image", _USUAL, _commanded),
        Preset("jaco_play", 10, "observation/image", {_MOVE: 3, _CLOSE: 1}, _without_turns),
        Preset("kuka", 10, "observation/image", _USUAL, _commanded, success="success"),
        Preset("roboturk", 10, "observation/front_rgb", _USUAL, _clipped),
        replace(_TACO, name="taco_extra"),
        _TACO,
        Preset("toto", 30, "observation/image", {_MOVE: 3, _TURN: 3, _OPEN: 1}, _opened),
        Preset("viola", 20, "observation/agentview_rgb", _USUAL, _clipped),
    )
}
