"""The direction of travel at each sampled frame, from the camera's translation in each tracked step.

One camera cannot tell metres. A translation is measured in units of the distance to what is in view, so walking
through a room makes about 0.2 a second.
"""

from dataclasses import dataclass

import numpy as np

from lilymix.tours.schema import MOVING, STANDING, UNKNOWN

WINDOW_SECONDS = 1.0  # samples that lie closer together share steps, since a single one has little parallax
MIN_SPEED = 0.04
WALKING_SPEED = 0.15  # slower moves count for less, by the square of their speed
_MAX_STEP_SECONDS = 2.0
_TURN_ERROR = 0.05  # the translation that the fit may wrongly find in a radian of turn
_ARM_SWING = 0.3  # someone who pans holds the camera ahead of them, which moves it up to this far a radian
_MIN_MEASURED_SHARE = 0.6
_MIN_CLIMB_STEPS = 2.5  # in a window
_MIN_CLIMB_LENGTH = 0.15  # or else; the climb of one short step is often 20 degrees off
_MIN_STRAIGHTNESS = 0.5  # the distance covered, over the length of the way


@dataclass(frozen=True)
class Travel:
    """One entry for each sampled frame, for the way from the previous one. Angles are NaN unless it is MOVING."""

    motions: list[str]
    bearings: np.ndarray  # (N,) degrees from where the camera looks, right positive
    climbs: np.ndarray  # (N,) degrees above the horizontal; NaN also where the vertical is not known
    walked: np.ndarray  # (N,) seconds of walking, in which creeping counts for less; 0 if STANDING, NaN if UNKNOWN

    def without(self, unknown: np.ndarray) -> "Travel":
        """The same, with nothing said of the (N,) frames that are marked."""
        numbers = (np.where(unknown, np.nan, values) for values in (self.bearings, self.climbs, self.walked))
        return Travel(np.where(unknown, UNKNOWN, self.motions).tolist(), *numbers)


def level(translation: np.ndarray, down: np.ndarray) -> np.ndarray:
    """A translation (3,) in the camera's axes as right, ahead and up, given the unit vector of gravity."""
    right = np.array([1.0, 0, 0]) - down * down[0]
    right /= max(float(np.linalg.norm(right)), 1e-6)
    return np.array([right, np.cross(right, down), -down]) @ translation


def measure_travel(
    spans: np.ndarray, turns: np.ndarray, moves: np.ndarray, upright: np.ndarray, samples: np.ndarray
) -> Travel:
    """Add up the steps that lead to each sample.

    Args:
        spans: (S, 2) the start and end of each step in seconds, in order. Between steps, a frame is held.
        turns: (S,) degrees.
        moves: (S, 3) right, ahead and up from where each step starts; NaN if not measured.
        upright: (S,) whether the vertical was measured shortly before.
        samples: (N,) seconds.
    """
    measured, moves = np.isfinite(moves).all(axis=1), np.nan_to_num(moves)
    radians = np.radians(turns)
    facing = np.exp(1j * (np.cumsum(radians) - radians))
    swing = moves[:, 0].clip(np.minimum(_ARM_SWING * radians, 0), np.maximum(_ARM_SWING * radians, 0))
    lengths = np.linalg.norm(moves - np.outer(swing, [1, 0, 0]), axis=1)
    # A turn on the spot adds nothing to the way, however little is walked beside it.
    walks = lengths > _TURN_ERROR * np.abs(radians)
    moves, swing = moves * walks[:, None], swing * walks
    durations = np.diff(spans[:, 1], prepend=spans[:1, 0]).clip(max=_MAX_STEP_SECONDS)
    under_way = durations * walks * (lengths > MIN_SPEED * durations)
    # On the ground, ahead is real and right is imaginary, so that an angle is a heading.
    way = (moves[:, 1] + 1j * moves[:, 0]) * facing

    previous = np.append(samples[:1], samples[:-1])
    margin = np.maximum(WINDOW_SECONDS - (samples - previous), 0) / 2
    starts, ends = previous - margin, samples + margin

    def until(values: np.ndarray, times: np.ndarray) -> np.ndarray:
        totals = np.cumsum(np.append(0, values))
        return np.interp(times, np.append(-1, spans), np.repeat(totals, 2)[:-1])

    def total(values: np.ndarray) -> np.ndarray:
        return until(values, ends) - until(values, starts)

    covered, steps = total(way), total(np.ones(len(way)))
    rise = total(moves[:, 2])
    length = np.hypot(np.abs(total(way - 1j * swing * facing)), rise)
    least = MIN_SPEED * (ends - starts) + _TURN_ERROR * total(np.abs(radians) * walks)
    known = (total(measured) >= _MIN_MEASURED_SHARE * steps - 1e-6) & (samples > previous)
    standing = known & (length < least)
    moving = known & ~standing & (np.abs(covered) >= _MIN_STRAIGHTNESS * total(np.abs(way)))
    bearings = np.angle(covered * np.exp(-1j * until(radians, samples)), deg=True)
    climbs = np.degrees(np.arctan2(rise, np.abs(covered)))
    long_and_upright = (length >= _MIN_CLIMB_LENGTH) & (total(upright) >= _MIN_MEASURED_SHARE * steps)
    climb_known = long_and_upright | (total(upright) >= _MIN_CLIMB_STEPS)
    pace = np.minimum(length / np.maximum(total(under_way), 1e-6) / WALKING_SPEED, 1) ** 2
    walked = pace * np.minimum(np.diff(until(under_way, samples), prepend=0), samples - previous)
    return Travel(
        np.where(moving, MOVING, np.where(standing, STANDING, UNKNOWN)).tolist(),
        np.where(moving, bearings, np.nan),
        np.where(moving & climb_known, climbs, np.nan),
        np.where(moving, walked, np.where(standing, 0.0, np.nan)),
    )
