"""A score that is written for no fault: how well an episode's actions go with what others do in the same states.

It has two parts. DemInf's (Hejna et al., 2025) is the episode's share of the mutual information between states and
action chunks, which is low for dawdling and for erratic actions. Agreement is the nearness of each chunk to those
that other episodes took in the nearest states, which also shows a small tremor.
"""

import numpy as np
from scipy.special import digamma

from lilymix.robots.checks.peers import Peers, robust_z, spread

CHUNK = 4
NEIGHBOURS = 6
_VELOCITY_WEIGHT = 0.7
_BATCH = 1024
_FEWEST_DRAWS, _MOST_DRAWS, _TOTAL_DRAWS = 32, 256, 50_000


def measure_episodes(peers: Peers) -> np.ndarray:
    """(N, 2) both parts. Steps are compared within random batches, so that the time is linear in their number."""
    rng, states, actions = np.random.default_rng(0), [], []
    draws = int(np.clip(_TOTAL_DRAWS // len(peers), _FEWEST_DRAWS, _MOST_DRAWS))
    targets, origins = np.flatnonzero(peers.is_target), [state for state in peers.repeats_state if state is not None]
    for action, state, velocity in zip(peers.raw_actions, peers.raw_states, peers.velocities, strict=True):
        steps = ((np.arange(draws) + rng.random()) * len(action) / draws).astype(int)
        chunks = action[np.minimum(steps[:, None] + np.arange(CHUNK), len(action) - 1)]
        chunks[..., targets] -= state[steps][:, None, origins]
        states.append(np.hstack([state[steps][:, peers.moving], velocity[np.maximum(steps - 1, 0)]], dtype=np.float32))
        actions.append(chunks.reshape(draws, -1))
    state, action = _standardise(np.concatenate(states)), _standardise(np.concatenate(actions))
    state[:, len(peers.moving) :] *= _VELOCITY_WEIGHT
    parts = np.zeros((len(state), 2))
    for batch in np.array_split(rng.permutation(len(state)), max(1, len(state) // _BATCH)):
        # A step's own episode is no neighbour: it would reward dawdling.
        own = (batch // draws)[:, None] == batch // draws
        distances = [np.where(own, np.inf, _squared_distances(values[batch])) for values in (state, action)]
        parts[batch] = np.column_stack([pointwise_information(*distances), agreement(*distances)])
    return parts.clip(*np.quantile(parts, [0.01, 0.99], axis=0)).reshape(len(peers), draws, 2).mean(1)


def score_episodes(parts: np.ndarray) -> np.ndarray:
    """(N,) the lower of the two parts (N, 2), in robust deviations from what is usual among these episodes."""
    return np.minimum(*(-robust_z(-part, 0.02) for part in parts.T))


def pointwise_information(by_state: np.ndarray, by_action: np.ndarray) -> np.ndarray:
    """(B,) each step's term of Kraskov's estimate, less a constant, from the distances (B, B) between steps."""
    radius = np.partition(np.maximum(by_state, by_action), NEIGHBOURS - 1, axis=1)[:, NEIGHBOURS - 1, None]
    return -digamma((by_state <= radius).sum(1)) - digamma((by_action <= radius).sum(1))


def agreement(by_state: np.ndarray, by_action: np.ndarray) -> np.ndarray:
    """(B,) by the two likest actions among those in the eight nearest states, since a task may have several ways."""
    nearby = np.take_along_axis(by_action, np.argpartition(by_state, 8, axis=1)[:, :8], axis=1)
    return -np.log(np.sort(nearby, axis=1)[:, :2].mean(1).clip(0) + 0.01)


def _squared_distances(values: np.ndarray) -> np.ndarray:
    squares = (values**2).sum(1)
    return squares[:, None] + squares - 2 * values @ values.T


def _standardise(values: np.ndarray) -> np.ndarray:
    """All columns on one scale, and all together of unit variance."""
    scale = spread([values])
    standard = ((values - np.median(values, axis=0)) / scale.astype(np.float32)).clip(-10, 10)
    return standard / np.float32(max(1, np.isfinite(scale).sum()) ** 0.5)
