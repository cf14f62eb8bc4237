"""A path from above, by dead reckoning. One camera tells no distances, so every second of walking is as long."""

from dataclasses import dataclass

import numpy as np

from lilymix.tours.schema import UNKNOWN
from lilymix.tours.tour import Tour
from lilymix.tours.trajectories import Trajectory

SIZE, _MARGIN = 100, 13
_MAX_SECOND = 16  # so that a short walk is not blown up
_LOOK_LENGTH = 6
_MAX_MARKS = 40


@dataclass(frozen=True)
class Sketch:
    """SVG path data in a box of SIZE x SIZE. The first frame looks upwards."""

    rooms: list[tuple[str, str]]  # each visit's room and way
    looks: str  # a tick for where the camera faces
    doubts: str  # a dot where it is not known whether or where it moved
    start: tuple[int, int]
    end: tuple[int, int]


def sketch_walk(tour: Tour, trajectory: Trajectory) -> Sketch:
    track, rows = tour.track, np.array(trajectory.rows)
    up = track.headings[rows[0]]

    def towards(degrees: np.ndarray) -> np.ndarray:
        return np.column_stack([np.sin(np.radians(degrees - up)), -np.cos(np.radians(degrees - up))])

    way = np.append(0, np.cumsum(track.steps[rows[1:]])) * np.exp(-1j * np.radians(up))
    points = np.column_stack([way.imag, -way.real])
    scale = min((SIZE - 2 * _MARGIN) / max(np.ptp(points, axis=0).max(), 1e-6), _MAX_SECOND)
    points = SIZE / 2 + (points - (points.min(axis=0) + points.max(axis=0)) / 2) * scale
    at = [f"{x:.0f} {y:.0f}" for x, y in points]

    starts = [visit.frames[0] - rows[0] for visit in trajectory.visits]
    ways = (
        "M" + "L".join(at[max(start - 1, 0) : stop]) for start, stop in zip(starts, [*starts[1:], None], strict=True)
    )
    ticks = _LOOK_LENGTH * towards(track.headings[rows])
    marked = range(0, len(rows), -(-len(rows) // _MAX_MARKS))
    return Sketch(
        list(zip(trajectory.rooms, ways, strict=True)),
        "".join(f"M{at[index]}l{ticks[index, 0]:.0f} {ticks[index, 1]:.0f}" for index in marked),
        "".join(dict.fromkeys(f"M{at[index + 1]}h0" for index in np.flatnonzero(track.motions[rows[1:]] == UNKNOWN))),
        *((round(x), round(y)) for x, y in points[[0, -1]]),
    )
