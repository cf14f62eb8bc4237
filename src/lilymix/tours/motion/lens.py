"""What the pictures tell of the camera itself: its lens, and which way is down."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.interpolate import make_interp_spline

from lilymix.tours.motion.geometry import Lens, fit_motion, fit_rotation, focal_length
from lilymix.tours.motion.tracking import DEFAULT_LENS, FIELD_OF_VIEW, Matches, TrackingFrame

TURNING_DEGREES = 2.5  # a smaller step fits any lens
CALIBRATION_STEPS = 30

_MIN_CALIBRATION_STEPS = 5
_FIELDS_OF_VIEW = np.array([40.0, 55.0, 70.0, 85.0, 100.0, 115.0])
_FISHEYE_FIELDS_OF_VIEW = np.array([100.0, 125.0, 150.0, 175.0, 200.0])
_MIN_GAIN = 2.0  # nats a step, by which another lens must beat the default, and a fisheye every pinhole
_MIDDLING_FISHEYE = Lens(125.0, fisheye=True)
_FISHEYE_SUSPICION = 1.25  # fisheyes are tried only if that one fits nearly as well as the best pinhole
_FINE_DEGREES = 2.0
_DEPTH_COST = 0.7  # nats a point
_BLOCK = 8  # pixels
_MIN_VERTICAL_BLOCKS = 40
_MIN_SPREAD = 0.12  # radians; edges at one side of the frame alone do not converge measurably


def estimate_lens(turning: Sequence[Matches]) -> Lens:
    """The lens that explains these turning steps best, or a pinhole of 70 degrees unless another is clearly better.

    In a turn, a wide pinhole stretches what nears the frame's edge and a narrow one hardly does. A fisheye moves the
    top and the bottom of the picture along arcs that bend the other way.
    """
    if len(turning) < _MIN_CALIBRATION_STEPS:
        return DEFAULT_LENS
    angles, costs = _misfits(turning, _FIELDS_OF_VIEW, fisheye=False)
    if _moving_misfits(turning, _MIDDLING_FISHEYE).mean() < _FISHEYE_SUSPICION * costs.min():
        fisheye_angles, fisheye_costs = _misfits(turning, _FISHEYE_FIELDS_OF_VIEW, fisheye=True)
        if costs.min() - fisheye_costs.min() > _MIN_GAIN:
            return Lens(float(fisheye_angles[fisheye_costs.argmin()]), fisheye=True)
    if np.interp(FIELD_OF_VIEW, angles, costs) - costs.min() < _MIN_GAIN:
        return DEFAULT_LENS
    return Lens(float(angles[costs.argmin()]))


def _misfits(steps: Sequence[Matches], coarse: np.ndarray, fisheye: bool) -> tuple[np.ndarray, np.ndarray]:
    """Fields of view, and for each the nats a step, by a turn on the spot or with a move, whichever fits better.

    A move is slow to fit and its cost changes gently, so it is fitted at the `coarse` angles only.
    """
    angles = np.arange(coarse[0], coarse[-1] + 1, _FINE_DEGREES)
    moving = make_interp_spline(coarse, [_moving_misfits(steps, Lens(angle, fisheye)) for angle in coarse], k=2)(angles)
    standing = [[_misfit(matches, Lens(angle, fisheye), moves=False) for matches in steps] for angle in angles]
    return angles, np.minimum(moving, standing).mean(axis=1)


def _moving_misfits(steps: Sequence[Matches], lens: Lens) -> np.ndarray:
    """A move gives each point a free depth, by which a wrong lens can explain a turn on the spot. So it has a price."""
    return np.array([_misfit(matches, lens, moves=True) + _DEPTH_COST * len(matches.before) for matches in steps])


def _misfit(matches: Matches, lens: Lens, moves: bool) -> float:
    before, after = (lens.directions(points, matches.shape) for points in (matches.before, matches.after))
    noise = matches.noise / lens.focal_length(matches.shape)
    errors = fit_motion(before, after, noise, may_stand=False)[2] if moves else fit_rotation(before, after, noise)[1]
    if not lens.fisheye:
        errors = errors / before[:, 2] ** 1.5  # an angle spans more pixels off the axis
    return float(np.log1p((errors / noise) ** 2).sum())


def vertical_vanishing_point(frame: TrackingFrame) -> np.ndarray | None:
    """Where door frames and wall corners meet, as homogeneous (x, y, w) pixels from the centre; None without enough."""
    grey = cv2.GaussianBlur(frame.grey.astype(np.float32), (5, 5), 0)
    dx, dy = cv2.Scharr(grey, -1, 1, 0, scale=1 / 32), cv2.Scharr(grey, -1, 0, 1, scale=1 / 32)
    size = max(grey.shape[1] // _BLOCK, 1), max(grey.shape[0] // _BLOCK, 1)
    xx, xy, yy = (cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in (dx * dx, dx * dy, dy * dy))
    angle = np.arctan2(2 * xy, xx - yy) / 2
    straight = (xx + yy > 1) & (np.hypot(2 * xy, xx - yy) > 0.9 * (xx + yy)) & (np.abs(angle) < np.radians(30))
    rows, columns = np.nonzero(straight)
    if len(rows) < _MIN_VERTICAL_BLOCKS:
        return None
    focal = focal_length(grey.shape, FIELD_OF_VIEW)
    x, y = ((columns + 0.5) / size[0] - 0.5) * grey.shape[1], ((rows + 0.5) / size[1] - 0.5) * grey.shape[0]
    cosine, sine = np.cos(angle[straight]), np.sin(angle[straight])
    # Each edge and the camera span a plane that holds the vertical.
    normals = np.column_stack([cosine, sine, -(x * cosine + y * sine) / focal])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    down, weights = np.array([0.0, 1.0, 0.0]), np.ones(len(normals))
    for scale in np.geomspace(0.2, 0.015, 8):
        weights = 1 / (1 + (normals @ down / scale) ** 2) ** 2
        values, vectors = np.linalg.eigh((normals * weights[:, None]).T @ normals / weights.sum())
        down = vectors[:, 0] * np.sign(vectors[1, 0])
    if weights.sum() < _MIN_VERTICAL_BLOCKS / 2 or values[1] < _MIN_SPREAD**2:
        return None
    return down * [focal, focal, 1]


def downward(vanishing_point: np.ndarray, focal: float) -> np.ndarray:
    """The unit vector (3,) of gravity in the camera's axes."""
    down = vanishing_point / [focal, focal, 1]
    return down / np.linalg.norm(down)
