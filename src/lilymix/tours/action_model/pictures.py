"""Generated pictures that are about as hard to match as a photograph of a room, from a bare wall to a full kitchen."""

import cv2
import numpy as np

_SHAPES = ((240, 320), (180, 320), (264, 320), (320, 180))


def random_picture(rng: np.random.Generator) -> np.ndarray:
    """(H, W, 3) uint8: upright panels of all sizes that recede to a horizon, in muted colours and uneven light."""
    height, width = _SHAPES[rng.integers(len(_SHAPES))]
    wall = rng.uniform(110, 220) + rng.normal(0, 8, 3)
    image = np.full((height, width, 3), wall, np.float32)
    horizon = rng.uniform(0.2, 0.55) * height
    for size in np.geomspace(220, rng.uniform(8, 60), round(np.exp(rng.uniform(np.log(5), np.log(120))))):
        colour = wall + rng.normal(0, 18) if rng.random() < 0.5 else rng.uniform(20, 240) + rng.normal(0, 14, 3)
        corners = _random_panel(rng.uniform(0, [width, height]), size, horizon, rng)
        cv2.fillConvexPoly(image, corners, colour.tolist())
        if rng.random() < 0.3:  # the frame of a door or a picture
            cv2.polylines(image, [corners], True, [rng.uniform(30, 250)] * 3, int(rng.integers(1, 5)))
    light = cv2.resize(rng.normal(1, 0.12, (3, 4)), (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.GaussianBlur(image * light[..., None], (0, 0), rng.uniform(0.5, 1.2)).clip(0, 255).astype(np.uint8)


def _random_panel(centre: np.ndarray, size: float, horizon: float, rng: np.random.Generator) -> np.ndarray:
    """(4, 2) the corners of an upright rectangle, one side of which is nearer than the other."""
    half_width, half_height = rng.uniform(0.1, 0.6, 2) * size
    x = centre[0] + half_width * np.array([-1, 1, 1, -1])
    y = centre[1] + half_height * np.array([-1, -1, 1, 1])
    nearness = 1 + rng.normal(0, 0.15) * np.array([-1, 1, 1, -1])
    return np.column_stack([x, horizon + (y - horizon) * nearness]).astype(np.int32)
