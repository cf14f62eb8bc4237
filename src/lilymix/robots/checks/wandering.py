"""An operator who is slow, or who takes a long way round."""

import numpy as np

from lilymix.robots.checks.idle import idle_steps
from lilymix.robots.checks.peers import EpisodeFault, Flagged, Peers, robust_z

_LEAST_DURATION = 1.45  # times the usual


def find_wandering(peers: Peers) -> Flagged:
    """Long alone may be a hard start. Long and slow, or long and far, is the operator."""
    active = [
        speed[~idle] if not idle.all() else speed for speed, idle in zip(peers.speeds, idle_steps(peers), strict=True)
    ]
    measures = np.log(np.array([(len(speed), np.quantile(speed, 0.9), speed.sum()) for speed in active]) + 1e-9)
    time, pace, distance = (measures - np.median(measures, axis=0)).T
    slow, far = robust_z(time - pace, 0.2), robust_z(time + distance, 0.25)
    for episode in np.flatnonzero((time > np.log(_LEAST_DURATION)) & ((slow > 2.5) | (far > 3))).tolist():
        reason = (
            f"The robot moves for {np.exp(time[episode]):.1f} times as long as usual, at {np.exp(pace[episode]):.0%} "
            f"of the usual speed and over {np.exp(distance[episode]):.1f} times the usual distance."
        )
        yield episode, EpisodeFault("slow", reason)
