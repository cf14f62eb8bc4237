"""Episodes for the audit's tests, and short ways to read its results."""

import numpy as np
from scipy.signal import lfilter

from benchmarks.planted_faults import Robot
from lilymix.robots.audit import audit_robots
from tests.support.operators import pick_and_place

ROBOT = Robot(pick_and_place(30), absolute=True, gripper=[2], driven=[0, 1])


def as_dicts(pairs, fps=10, **more):
    return [{"action": action, "state": state, "task": "lift", "fps": fps, **more} for action, state in pairs]


def audit(episodes, **options):
    """Of one source, given as dicts or as pairs of actions and states."""
    return audit_robots({"lab": episodes if isinstance(episodes[0], dict) else as_dicts(episodes)}, **options)


def with_verdict(result, verdict):
    return [row.episode_index for row in result.episodes.rows if row.verdict == verdict]


def found(result, check):
    """The episodes of each of a check's findings."""
    return [[index for _, index in each.episodes] for each in result.findings if each.check == check]


def slow_arm(count, seed=0, steps=240, time_constant=8, noise=0.003):
    """Its joints creep towards their targets, and its encoders' noise is a tenth of a step's motion."""
    rng = np.random.default_rng(seed)
    episodes = []
    for action, _ in pick_and_place(count, seed, steps):
        gain = 1 / time_constant
        state = action[0] + lfilter([0, gain], [1, gain - 1], action - action[0], axis=0)
        episodes.append((action, np.float32(state + rng.normal(0, noise, state.shape))))
    return episodes


def waiting(pair, at, steps):
    """The episode with `steps` more copies of one row."""
    repeats = np.ones(len(pair[0]), int)
    repeats[at] += steps
    return tuple(np.repeat(values, repeats, axis=0) for values in pair)


def film(places, seed=0):
    """(T, 32, 32, 3) a bright spot that goes to `places` (T, 2), from 0 to 4, over a textured table."""
    table = np.random.default_rng(seed).uniform(40, 120, (4, 4)).repeat(8, 0).repeat(8, 1)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 5, 32)] * 2), -1)
    spot = 130 * np.exp(-((grid - places[:, None, None, :2]) ** 2).sum(-1))
    return (table + spot).astype(np.uint8)[..., None].repeat(3, -1)


def filmed(pairs, cameras=("top",)):
    episodes = as_dicts(pairs)
    for episode in episodes:
        episode["images"] = {camera: film(episode["state"], seed) for seed, camera in enumerate(cameras)}
    return episodes
