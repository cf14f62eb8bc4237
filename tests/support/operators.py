"""A point that operators steer to a target, as episodes for `tests.support.robots.built_dataset`."""

import numpy as np
from scipy.interpolate import CubicSpline

from lilymix.imitation.learning import learn_mixture
from lilymix.imitation.learning_config import LearnConfig

QUICK = {"max_steps": 120, "per_device_train_batch_size": 64, "hidden_size": 32, "learning_rate": 1e-2}


def steer(count, noise, seed, steps=40, absolute=False, task="reach"):
    """The point circles its target. `noise` is the tremor beside a pace of 1; None acts at random."""
    rng, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        place, states, actions = rng.normal(0, 1, 2), [], []
        for _ in range(steps):
            way = np.array([-place[1], place[0]]) / np.linalg.norm(place)
            move = 0.1 * (rng.normal(size=2) if noise is None else way + rng.normal(0, noise, 2))
            states.append(place)
            actions.append(place + move if absolute else move)
            place = place + move
        episodes.append({"action": np.float32(actions), "state": np.float32(states), "task": task})
    return episodes


def follow_dot(count, seed, steps=40):
    """Only the camera shows what to do: the action is where a dot is, and the state is noise."""
    rng, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        angles = rng.uniform(0, 7) + rng.choice([-0.25, 0.25]) * np.arange(steps)
        dots = np.stack([np.cos(angles), np.sin(angles)], 1)
        grid = np.stack(np.meshgrid(*[np.linspace(-1.4, 1.4, 32)] * 2), -1)
        frames = 255 * (np.linalg.norm(grid - dots[:, None, None], axis=-1) < 0.4)
        images = {"top": frames.astype(np.uint8)[..., None].repeat(3, -1)}
        state = rng.normal(size=(steps, 2))
        episodes.append({"action": np.float32(dots), "state": np.float32(state), "images": images, "task": "reach"})
    return episodes


def learn(dataset, output_dir, **settings):
    return learn_mixture(dataset, LearnConfig(output_dir=str(output_dir), disable_tqdm=True, **QUICK | settings))


def pick_and_place(count, seed=0, steps=100):
    """Pairs of actions and states, each x, y and a gripper. The state follows its targets two steps behind."""
    rng, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        times = np.linspace(0, 1, round(steps * rng.uniform(0.9, 1.1)))
        places = [[0, 0], [2, 1], [1, 3], [3, 2], [4, 4]] + rng.normal(0, 0.3, (5, 2)) * [[1], [1], [1], [1], [0.1]]
        grip = np.clip(np.minimum(times - rng.uniform(0.25, 0.3), rng.uniform(0.75, 0.8) - times) * 20, 0, 1)
        action = np.column_stack([CubicSpline(np.linspace(0, 1, 5), places)(times), grip])
        episodes.append((np.float32(action), np.float32(action[np.maximum(np.arange(len(times)) - 2, 0)])))
    return episodes


def as_episodes(pairs, task="lift"):
    return [{"action": action, "state": state, "task": task} for action, state in pairs]
