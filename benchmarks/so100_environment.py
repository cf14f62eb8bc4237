"""The simulator in which `so100/` was recorded: a cube is carried past a wall into a bin. Needs `pip install mujoco`.

    python -m benchmarks.so100_environment b_demos c_demos

replays those files' actions from their own first states, which shows that the environment is theirs.
"""

import sys
from typing import Any

import gymnasium
import h5py
import mujoco
import numpy as np

from benchmarks.folders import DATA

FOLDER = (DATA / "so100").resolve()  # MuJoCo loses the meshes of a scene whose path is relative
STATE_KEYS = ("ee_pos", "gripper", "cube_pos", "obstacle_pos")
MAX_STEPS = 600
STEP_SECONDS = 0.1
# In metres.
CUBE_NOISE = 0.006
WALL_X = -0.22
WALL_NOISE = 0.01
WIDE_SHIFT = 0.08
WIDE_NOISE = 0.005
WIDE_SHARE = 0.8
BIN = np.array([-0.2, 0.7])
BIN_REACH = 0.05
BIN_HEIGHT = 0.04


class CubeTransfer(gymnasium.Env):
    """An action moves the hand by three numbers and sets the jaw. With `wide`, the wall mostly stands aside."""

    def __init__(self, wide: bool = False) -> None:
        self.wide = wide
        self.model = mujoco.MjModel.from_xml_path(str(FOLDER / "scene" / "so100_transfer_cube_obstacle_ee.xml"))
        self.data = mujoco.MjData(self.model)
        low, high = self.model.actuator("Jaw").ctrlrange
        self.action_space = gymnasium.spaces.Box(np.float32([-1, -1, -1, low]), np.float32([1, 1, 1, high]))
        self.spec = gymnasium.envs.registration.EnvSpec("CubeTransfer", max_episode_steps=MAX_STEPS)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options` may give the `cube`'s x and y and the `wall`'s x, which are otherwise drawn."""
        super().reset(seed=seed)
        rng = self.np_random
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.model.key("student_start").id)
        cube = self.data.joint("red_box_joint").qpos
        cube[:2] += rng.normal(0, CUBE_NOISE, 2)
        wall = rng.normal(WALL_X, WALL_NOISE)
        if self.wide and rng.random() < WIDE_SHARE:
            wall = rng.normal(WALL_X + rng.choice([-1, 1]) * WIDE_SHIFT, WIDE_NOISE)
        if options:
            cube[:2] = options["cube"]
            wall = options["wall"]
        for name in ("obstacle", "upper_obstacle"):
            self.model.body(name).pos[0] = wall
        self.data.ctrl[:] = self.data.qpos[: self.model.nu]
        mujoco.mj_forward(self.model, self.data)
        hand = self.data.site("ee_site")
        self.data.mocap_pos[0] = hand.xpos
        mujoco.mju_mat2Quat(self.data.mocap_quat[0], hand.xmat)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.clip(action, self.action_space.low, self.action_space.high)
        self.data.mocap_pos[0] += action[:3]
        self.data.actuator("Jaw").ctrl[:] = action[3]
        mujoco.mj_step(self.model, self.data, round(STEP_SECONDS / self.model.opt.timestep))
        observation = self._observe()
        cube = observation["cube_pos"]
        success = bool((np.abs(cube[:2] - BIN) < BIN_REACH).all() and cube[2] < BIN_HEIGHT)
        return observation, float(success), success, False, {"success": success}

    def _observe(self) -> dict[str, np.ndarray]:
        parts = (
            self.data.site("ee_site").xpos,
            self.data.joint("Jaw").qpos,
            self.data.joint("red_box_joint").qpos[:3],
            self.data.body("obstacle").xpos,
        )
        return {key: np.array(values, np.float32) for key, values in zip(STATE_KEYS, parts, strict=True)}


def replay(name: str) -> list[bool]:
    """Whether each demonstration of a file succeeds when its actions are played again."""
    env = CubeTransfer()
    outcomes = []
    with h5py.File(FOLDER / f"{name}.hdf5") as file:
        for episode in file["data"].values():
            env.reset(options={"cube": episode["obs/cube_pos"][0, :2], "wall": episode["obs/obstacle_pos"][0, 0]})
            outcomes.append(any(env.step(action)[2] for action in episode["actions"][:]))
    return outcomes


if __name__ == "__main__":
    for name in sys.argv[1:]:
        outcomes = replay(name)
        print(f"{name}: {sum(outcomes)} of {len(outcomes)} replays succeed")
