"""Synthetic examples for the inverse action model: a frame warped by a known camera rotation and translation."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from lilymix.tours.motion.geometry import focal_length

_GRID = (30, 40)


def random_camera_warp(
    image: np.ndarray, background: np.ndarray, field_of_view: float, rng: np.random.Generator
) -> tuple[np.ndarray, float, float]:
    """Warp an RGB frame (H, W, 3) by a random rotation and translation of the camera, over a random depth map.

    What the frame did not show is taken from `background`, since a black margin would reveal the label.

    Returns:
        The new view, the turn in degrees (right positive), and the share of the view that came from `image`.
    """
    height, width = image.shape[:2]
    focal = focal_length(image.shape, field_of_view * rng.uniform(0.9, 1.1))
    horizontal_view = np.degrees(2 * np.arctan(width / 2 / focal))
    turn = float(rng.normal(0, 5) if rng.random() < 0.3 else rng.uniform(-0.8, 0.8) * horizontal_view)
    pitch = Rotation.from_euler("x", -rng.normal(8, 10), degrees=True)
    jitter = Rotation.from_euler("xz", rng.normal(0, [3, 1.5]), degrees=True)
    rotation = (pitch.inv() * Rotation.from_euler("y", turn, degrees=True) * pitch * jitter).as_matrix()

    # Mostly ahead, along the curve; but people also back away, and circle furniture while they look at it.
    bearing = np.radians(turn / 2 + rng.choice([0, 0, 180, -90 * np.sign(turn)]) + rng.normal(0, 30))
    translation = pitch.inv().apply(np.array([np.sin(bearing), rng.normal(0, 0.1), np.cos(bearing)]))
    translation *= rng.uniform(0, 1.1) if rng.random() < 0.8 else 0

    y, x = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in _GRID), indexing="ij")
    rays = np.stack([x * width / focal, y * height / focal, np.ones(_GRID)], axis=2)
    points = (rays / _random_inverse_depth(rays @ pitch.as_matrix().T, rng)[..., None]) @ rotation.T + translation
    source = points[..., :2] / np.maximum(points[..., 2:], 1e-3) * focal + (np.array([width, height]) - 1) / 2
    source = cv2.resize(source.clip(-4 * width, 4 * width).astype(np.float32), (width, height))
    view = cv2.resize(background, (width, height))
    cv2.remap(image, source, None, cv2.INTER_LINEAR, dst=view, borderMode=cv2.BORDER_TRANSPARENT)
    seen = ((source >= 0) & (source < [width, height])).all(axis=2)[::4, ::4].mean()
    return augment_exposure(view, rng), turn, float(seen)


def _random_inverse_depth(rays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """1 / depth (h, w) along level rays (h, w, 3), in metres, of a floor, three walls and some furniture."""
    floor = rays[..., 1] / rng.uniform(0.7, 1.6)
    walls = [
        (rays[..., 0] * np.sin(facing) + rays[..., 2] * np.cos(facing)) / rng.uniform(*distance)
        for facing, distance in zip(
            np.radians(rng.uniform(-45, 45) + np.array([-90, 0, 90])), ((1, 4), (2, 7), (1, 4)), strict=True
        )
    ]
    furniture = cv2.resize(rng.exponential(0.06, (3, 5)), _GRID[::-1])
    return np.maximum.reduce([floor, *walls, np.full(_GRID, 0.1)]) + furniture


def augment_exposure(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random gamma, gain and motion blur, so that matches are no better than between real frames."""
    view = cv2.blur(view, (int(rng.choice([1, 1, 3, 5, 9])), int(rng.choice([1, 3]))))
    curve = 255 * (np.arange(256) / 255) ** rng.uniform(0.7, 1.4) * rng.uniform(0.8, 1.2)
    return cv2.LUT(view, curve.clip(0, 255).astype(np.uint8))
