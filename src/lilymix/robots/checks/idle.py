"""Long spells in which the robot stands still. A policy that imitates them learns to wait for ever."""

import numpy as np
from scipy.ndimage import binary_opening, uniform_filter1d

from lilymix.robots.checks.peers import EpisodeFault, Flagged, Peers, longest_run, robust_z

_STILL = 0.06  # of the usual speed
_SHORTEST_SPELL = 5
_LEAST_DELAY = 1.4


def idle_steps(peers: Peers) -> list[np.ndarray]:
    """For each episode, (T,) whether the step lies in a spell of stillness. Jitter about one place is still."""
    drift = (np.linalg.norm(uniform_filter1d(velocity, 3, axis=0), axis=1) for velocity in peers.velocities)
    return [binary_opening(speed <= _STILL * peers.usual_speed, np.ones(_SHORTEST_SPELL)) for speed in drift]


def find_idling(peers: Peers) -> Flagged:
    idle = idle_steps(peers)
    shares = np.array([steps.mean() for steps in idle])
    delays = -np.log(np.maximum(1 - shares, 0.01))  # how many times longer the episode is than its motion
    for episode in np.flatnonzero(robust_z(delays, np.log(_LEAST_DELAY) / 4) > 4).tolist():
        start, stop = longest_run(idle[episode])
        reason = (
            f"The robot stands still for {shares[episode]:.0%} of the episode, once for {stop - start} steps; "
            f"{np.median(shares):.0%} is usual."
        )
        yield episode, EpisodeFault("idle", reason, start, stop)
