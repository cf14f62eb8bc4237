"""What the pictures tell of the camera itself: its field of view, and which way is down."""

from collections.abc import Sequence

import cv2
import numpy as np

from lilymix.tours.motion.geometry import fit_motion, focal_length, viewing_directions
from lilymix.tours.motion.tracking import FIELD_OF_VIEW, Matches, TrackingFrame

TURNING_DEGREES = 2.5  # a smaller step fits any lens
CALIBRATION_STEPS = 30

_MIN_CALIBRATION_STEPS = 8
_FIELDS_OF_VIEW = np.array([40.0, 55.0, 70.0, 85.0, 100.0, 115.0])
_MIN_GAIN = 2.0  # nats a step, over the default lens
_BLOCK = 8  # pixels
_MIN_VERTICAL_BLOCKS = 40
_MIN_SPREAD = 0.12  # radians; edges at one side of the frame alone do not converge measurably


def estimate_field_of_view(turning: Sequence[Matches]) -> float:
    """The lens that explains these turning steps best, or 70 degrees unless another is clearly better.

    In a turn, a wide lens stretches what nears the frame's edge and a narrow one hardly does.
    """
    if len(turning) < _MIN_CALIBRATION_STEPS:
        return FIELD_OF_VIEW
    costs = np.array([np.mean([_misfit(matches, angle) for matches in turning]) for angle in _FIELDS_OF_VIEW])
    if np.interp(FIELD_OF_VIEW, _FIELDS_OF_VIEW, costs) - costs.min() < _MIN_GAIN:
        return FIELD_OF_VIEW
    middle = int(np.clip(costs.argmin(), 1, len(costs) - 2))
    around = slice(middle - 1, middle + 2)
    angles = np.arange(_FIELDS_OF_VIEW[middle - 1], _FIELDS_OF_VIEW[middle + 1] + 1)
    return float(angles[np.polyval(np.polyfit(_FIELDS_OF_VIEW[around], costs[around], 2), angles).argmin()])


def _misfit(matches: Matches, field_of_view: float) -> float:
    focal = focal_length(matches.shape, field_of_view)
    before, after = (viewing_directions(points, matches.shape, focal) for points in (matches.before, matches.after))
    errors = fit_motion(before, after, matches.noise / focal, may_stand=False)[2]
    pixels = errors * focal / before[:, 2] ** 1.5  # an angle spans more pixels off the axis
    return float(np.log1p((pixels / matches.noise) ** 2).sum())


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
