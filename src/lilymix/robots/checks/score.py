"""How skilfully an episode was done, against the others of its task. It decides no verdict.

Skill is economy: a short time, a short way, few separate movements, steady commands, and few tries with the gripper.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import find_peaks

from lilymix.robots.checks.episodes import group_by
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.signals import norms

FEWEST_SCORED = 10
WEIGHTS = {"duration": 3, "path": 1, "movements": 4, "shake": 1, "grasps": 1}
_SMOOTHED_SECONDS = 0.3
_LEAST_SPREAD = 0.1  # so that episodes which are all alike all score about 0


def score_episodes(peers: Peers) -> np.ndarray:
    """(N,) in deviations from the median episode; higher is better. A task with enough episodes is its own measure,
    so that a hard one does not rank low as a whole."""
    weights = np.array(list(WEIGHTS.values()))
    economy = -np.log([_costs(peers, position) for position in range(len(peers))]) @ weights / weights.sum()
    scores = _standard(economy)
    for task in group_by(range(len(peers)), lambda position: peers.episodes[position].task):
        if len(task) >= FEWEST_SCORED:
            scores[task] = _standard(economy[task])
    return scores


def _costs(peers: Peers, position: int) -> list[float]:
    """In the order of `WEIGHTS`. Ways are measured in deviations of each dimension."""
    window = max(3, peers.layout.steps(_SMOOTHED_SECONDS))
    speed = norms(uniform_filter1d(peers.velocities[position].T, window).T)
    movements = len(find_peaks(speed, prominence=0.2 * speed.mean())[0])
    changes = np.diff(peers.actions[position], axis=0) / peers.action_scale
    shake = norms(np.diff(changes[:, ~peers.grippers], axis=0)).sum()
    strokes = abs(changes[:, peers.grippers]).sum() / (2 * max(1, peers.grippers.sum()))
    return [len(speed), 0.01 + speed.sum(), 1 + movements, 0.01 + shake, 1 + strokes]


def _standard(values: np.ndarray) -> np.ndarray:
    centred = values - np.median(values)
    return centred / max(1.48 * np.median(abs(centred)), _LEAST_SPREAD)
