"""Flights of stairs: where the camera rises or falls steadily."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lilymix.tours.motion.turns import CameraTrack

_STEEP_DEGREES = 16.0  # a flight rises by 30 to 40, but a second of it often includes a landing
_LANDING_SECONDS = 2.5  # of walking that is measured and is not steep, which ends a flight
_MAX_GAP_SECONDS = 8.0
# The fewest steep steps, and the least rise in rough metres. A level camera does not see the stairs that it goes down.
_WITH_SIGHT, _WITHOUT_SIGHT = (2, 0.6), (3, 1.2)
_SIGHT_SECONDS = 3.0  # the stairs show before one steps on them, and no longer near the top


@dataclass(frozen=True)
class Flight:
    rows: tuple[int, ...]  # those to which a steep step leads
    direction: str  # up or down


def find_flights(track: CameraTrack, stretch_ids: np.ndarray, shows_stairs: np.ndarray) -> Iterator[Flight]:
    """The flights of a video, given (T,) its stretches and (T,) whether each frame shows stairs."""
    times = track.timestamps
    level = np.cumsum(track.walked * np.isfinite(track.climbs))
    steep = np.flatnonzero(np.abs(track.climbs) > _STEEP_DEGREES)
    apart = (
        (np.diff(np.sign(track.climbs[steep])) != 0)
        | (np.diff(stretch_ids[steep]) != 0)
        | (level[steep[1:] - 1] - level[steep[:-1]] > _LANDING_SECONDS)
        | (np.diff(times[steep]) > _MAX_GAP_SECONDS)
    )
    for rows in np.split(steep, np.flatnonzero(apart) + 1) if len(steep) else ():
        first, last = rows[0], rows[-1]
        # The steps on either side count too: where the vertical is misjudged, the camera seems to bob up and down.
        rise = track.rises[first - 1 : last + 2].sum()
        in_sight = shows_stairs[np.searchsorted(times, times[first] - _SIGHT_SECONDS) : last + 1].any()
        least_steps, least_rise = _WITH_SIGHT if in_sight else _WITHOUT_SIGHT
        if len(rows) >= least_steps and rise * np.sign(track.climbs[first]) >= least_rise:
            yield Flight(tuple(rows.tolist()), "up" if rise > 0 else "down")
