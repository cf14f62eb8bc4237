"""A recording that stops before the task is done."""

import numpy as np
from scipy.spatial.distance import cdist

from lilymix.robots.checks.peers import EpisodeFault, Flagged, Peers, robust_z

_MOST_COMPARED = 500
_MOST_FOLLOWED = 60
_NEIGHBOUR = 3
_UNFINISHED = 0.3


def find_cut_short(peers: Peers) -> Flagged:
    """Short alone may be an easy start, so the shorter an episode is, the less oddly it needs to end."""
    usual = np.median(peers.lengths)
    short = -robust_z(np.log(peers.lengths), 0.12)
    ends = np.array([state[-1, peers.moving] for state in peers.raw_states]) / peers.state_scale[peers.moving]
    complete = np.flatnonzero(peers.lengths >= np.quantile(peers.lengths, 0.4))
    complete = complete[:: 1 + len(complete) // _MOST_COMPARED]
    # A dimension counts for more where the task's goal pins it down, whichever of several goals that is.
    gaps = np.sort(ends[complete], axis=0)
    span = max(1, len(complete) // 5)
    tightness = np.maximum(np.median(gaps[span:] - gaps[:-span], axis=0), 0.02)
    distances = np.partition(cdist(ends / tightness, ends[complete] / tightness), _NEIGHBOUR, axis=1)[:, _NEIGHBOUR]
    ratios = (distances + 1) / (np.median(distances[complete]) + 1)
    odd = robust_z(np.log(ratios), 0.2)
    for episode in np.flatnonzero((peers.lengths < 0.8 * usual) & (short + odd.clip(0) > 6)).tolist():
        steps = peers.lengths[episode]
        if (remaining := _remaining_steps(peers, episode, tightness)) < _UNFINISHED * steps:
            continue  # a quick operator among slow ones
        farthest = abs((ends[episode] - np.median(ends[complete], axis=0)) / tightness).argmax()
        reason = (
            f"It stops after {steps} steps where {usual:.0f} are usual, in a state from which other episodes go on "
            f"for {remaining:.0f} more."
        )
        last = max(0, steps - max(2, steps // 10))
        yield episode, EpisodeFault("cut short", reason, last, shown_by=("state", int(peers.moving[farthest])))


def _remaining_steps(peers: Peers, episode: int, tightness: np.ndarray) -> float:
    """How long the episodes that come nearest to this one's last state go on from there."""
    scale, end, nearest = peers.state_scale[peers.moving] * tightness, peers.raw_states[episode][-1, peers.moving], []
    for other in np.linspace(0, len(peers) - 1, min(len(peers), _MOST_FOLLOWED)).astype(int):
        if other != episode:
            distances = np.linalg.norm((peers.raw_states[other][:, peers.moving] - end) / scale, axis=1)
            nearest.append((distances.min(), distances[::-1].argmin()))
    return float(np.median([steps for _, steps in sorted(nearest)[: max(3, len(nearest) // 5)]]))
