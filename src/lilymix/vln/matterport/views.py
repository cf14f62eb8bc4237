"""The geometry of a panorama's 36 views: 12 headings at each of 3 elevations, 640 x 480 with a 60 degree height."""

import math

import numpy as np

VIEW_COUNT = 36
VIEW_WIDTH, VIEW_HEIGHT = 640, 480
VIEW_STEP = math.radians(30)
FOCAL_LENGTH = VIEW_HEIGHT / 2 / math.tan(math.radians(60) / 2)
VIEW_HEADINGS = VIEW_STEP * (np.arange(VIEW_COUNT) % 12)
VIEW_ELEVATIONS = VIEW_STEP * (np.arange(VIEW_COUNT) // 12 - 1)


def view_rays(view: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """World directions (..., 3) through the points (x, y) of a view, given in pixels from its top left corner."""
    heading, elevation = VIEW_HEADINGS[view], VIEW_ELEVATIONS[view]
    level = np.array([math.sin(heading), math.cos(heading), 0.0])
    right = np.array([level[1], -level[0], 0.0])
    forward = math.cos(elevation) * level + [0.0, 0.0, math.sin(elevation)]
    up = np.cross(right, forward)
    return FOCAL_LENGTH * forward + (x - VIEW_WIDTH / 2)[..., None] * right + (VIEW_HEIGHT / 2 - y)[..., None] * up


def box_direction(view: int, box: tuple[float, ...]) -> tuple[float, float]:
    """The heading and elevation of the centre of a box (x, y, width, height) in a view."""
    x, y, width, height = box
    dx, dy, dz = view_rays(view, np.array(x + width / 2), np.array(y + height / 2))
    return math.atan2(dx, dy) % math.tau, math.atan2(dz, math.hypot(dx, dy))
