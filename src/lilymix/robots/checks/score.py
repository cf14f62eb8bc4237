"""How skilfully an episode was done, against the others of its task. It decides no verdict.

Skill shows in a short time, a short way, few separate movements, few tries with the gripper, and in actions that
follow from the state. The last is DemInf's measure (Hejna et al., 2025): the episode's share of the mutual
information between states and action chunks, which is low for dawdling and for erratic actions.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import find_peaks
from scipy.special import digamma

from lilymix.robots.checks.episodes import group_by
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.signals import spread

FEWEST_SCORED = 10
WEIGHTS = {"duration": 1.0, "path": 0.5, "movements": 1.0, "grasps": 0.5, "erratic": 1.5}
CHUNK = 4
NEIGHBOURS = 6
_LEAST_SPREAD = 0.1  # so that a part in which all episodes are alike does not decide
_VELOCITY_WEIGHT = 0.7
_BATCH = 1024
_FEWEST_DRAWS = 32
_MOST_DRAWS = 256
_TOTAL_DRAWS = 50_000


def score_episodes(peers: Peers) -> np.ndarray:
    """(N,) in deviations from the median episode; higher is better. A task with enough episodes is its own measure,
    so that a hard one does not rank low as a whole."""
    costs = np.column_stack([_effort(peers), -mutual_information(peers)])
    scores = _standard_scores(costs)
    for task in group_by(range(len(peers)), lambda position: peers.episodes[position].task):
        if len(task) >= FEWEST_SCORED:
            scores[task] = _standard_scores(costs[task])
    return scores


def _standard_scores(costs: np.ndarray) -> np.ndarray:
    def standard(values: np.ndarray) -> np.ndarray:
        centred = values - np.median(values, axis=0)
        return centred / np.maximum(1.25 * abs(centred).mean(0), _LEAST_SPREAD)

    return -standard(standard(costs) @ np.array(list(WEIGHTS.values())))


def _effort(peers: Peers) -> np.ndarray:
    """(N, 4) the logarithms of the duration, the path's length, the peaks of speed, and the gripper's strokes."""
    window = max(3, peers.layout.steps(0.3))
    efforts = []
    for action, velocity in zip(peers.actions, peers.velocities, strict=True):
        speed = np.linalg.norm(uniform_filter1d(velocity, window, axis=0), axis=1)
        movements = len(find_peaks(speed, prominence=0.2 * speed.mean())[0])
        grips = action[:, peers.grippers] / peers.action_scale[peers.grippers]
        strokes = abs(np.diff(uniform_filter1d(grips, window, axis=0), axis=0)).sum() / (2 * max(1, grips.shape[1]))
        efforts.append((len(speed), speed.sum() + 0.01, 1 + movements, 1 + strokes))
    return np.log(efforts)


def mutual_information(peers: Peers) -> np.ndarray:
    """(N,) each episode's mean share. Steps are compared within random batches, so that the time is linear."""
    rng = np.random.default_rng(0)
    states, actions = [], []
    draws = int(np.clip(_TOTAL_DRAWS // len(peers), _FEWEST_DRAWS, _MOST_DRAWS))
    targets, origins = peers.targets
    observed = peers.moving[:64]
    for action, state, velocity in zip(peers.actions, peers.states, peers.velocities, strict=True):
        steps = ((np.arange(draws) + rng.random()) * len(action) / draws).astype(int)
        chunks = action[np.minimum(steps[:, None] + np.arange(CHUNK), len(action) - 1)]
        chunks[..., targets] -= state[steps][:, None, origins]
        states.append(np.hstack([state[steps][:, observed], velocity[np.maximum(steps - 1, 0)]], dtype=np.float32))
        actions.append(chunks.reshape(draws, -1))
    state = _standardise(np.concatenate(states))
    action = _standardise(np.concatenate(actions))
    state[:, len(observed) :] *= _VELOCITY_WEIGHT
    shares = np.zeros(len(state))
    for batch in np.array_split(rng.permutation(len(state)), max(1, len(state) // _BATCH)):
        # A step's own episode is no neighbour: it would reward dawdling.
        same_episode = (batch // draws)[:, None] == batch // draws
        distances = [np.where(same_episode, np.inf, _squared_distances(values[batch])) for values in (state, action)]
        shares[batch] = pointwise_information(*distances)
    return shares.clip(*np.quantile(shares, [0.01, 0.99])).reshape(len(peers), draws).mean(1)


def pointwise_information(by_state: np.ndarray, by_action: np.ndarray) -> np.ndarray:
    """(B,) each step's term of Kraskov's estimate, less a constant, from the distances (B, B) between steps."""
    radius = np.partition(np.maximum(by_state, by_action), NEIGHBOURS - 1, axis=1)[:, NEIGHBOURS - 1, None]
    return -digamma((by_state <= radius).sum(1)) - digamma((by_action <= radius).sum(1))


def _squared_distances(values: np.ndarray) -> np.ndarray:
    squares = (values**2).sum(1)
    return squares[:, None] + squares - 2 * values @ values.T


def _standardise(values: np.ndarray) -> np.ndarray:
    """All columns on one scale, and all together of unit variance."""
    scale = spread([values])
    standard = ((values - np.median(values, axis=0)) / scale.astype(np.float32)).clip(-10, 10)
    return standard / np.float32(max(1, np.isfinite(scale).sum()) ** 0.5)
