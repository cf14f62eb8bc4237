"""Camera geometry: pixels to viewing directions, and the rotation and translation that explain a set of tracks.

Cameras have x right, y down and z forward, so a positive rotation about y is a turn to the right.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

# Translations that the fit starts from: eight directions around the horizon.
_BEARINGS = np.arange(8) * np.pi / 4
_INITIAL_TRANSLATIONS = np.stack([np.sin(_BEARINGS), np.zeros(8), np.cos(_BEARINGS)], axis=1)
# A turn and a sidestep look much alike through a narrow lens. This weak pull toward "no parallax" settles a tie.
_PARALLAX_WEIGHT = 3e-4
_TRACK_DRIFT = 0.012  # of a track's length; its patch is distorted as it crosses the frame
_ITERATIONS = 9
_EYE = np.eye(3)
_CROSS = np.cross(_EYE[:, None], _EYE).mT.reshape(3, 9)


def focal_length(shape: tuple[int, ...], field_of_view: float) -> float:
    """The focal length in pixels of an image of `shape` whose longer side spans `field_of_view` degrees."""
    return max(shape[:2]) / 2 / math.tan(math.radians(field_of_view) / 2)


@dataclass(frozen=True)
class Lens:
    """A pinhole keeps straight lines straight. A fisheye gives every degree the same number of pixels."""

    field_of_view: float  # degrees across the frame's longer side
    fisheye: bool = False

    def focal_length(self, shape: tuple[int, ...]) -> float:
        """Pixels to a radian, at the centre of an image of `shape`."""
        return focal_length(shape, self.pinhole_field_of_view)

    @property
    def pinhole_field_of_view(self) -> float:
        """That of the pinhole which shows the centre of the frame alike."""
        half = math.radians(self.field_of_view) / 2
        return 2 * math.degrees(math.atan(half)) if self.fisheye else self.field_of_view

    def angle_at(self, offset: float) -> float:
        """Degrees off the axis, of a point that lies `offset` halves of the frame's longer side from the centre."""
        radians = offset * math.tan(math.radians(self.pinhole_field_of_view) / 2)
        return math.degrees(radians if self.fisheye else math.atan(radians))

    def directions(self, points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Unit vectors (N, 3) toward the pixels `points` (N, 2), given as x and y."""
        centre = (np.array([shape[1], shape[0]]) - 1) / 2
        offsets = (points - centre) / self.focal_length(shape)
        if not self.fisheye:
            return _unit(np.column_stack([offsets, np.ones(len(points))]))
        angles = np.linalg.norm(offsets, axis=1)
        return np.column_stack([offsets * np.sinc(angles / np.pi)[:, None], np.cos(angles)])


def fit_rotation(before: np.ndarray, after: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The rotation (3, 3) that aligns `after` with `before`, by reweighted least squares, and the errors (N,) left."""
    weight = np.ones(len(before))
    for _ in range(4):
        left, _, right = np.linalg.svd((before * weight[:, None]).T @ after)
        rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        errors = np.linalg.norm(after @ rotation.T - before, axis=1)
        weight = 1 / (errors + noise)
    return rotation, errors


def fit_motion(
    before: np.ndarray, after: np.ndarray, noise: float, may_stand: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How the camera rotated and moved between two views of the same points.

    The mean shift of the points would call a sidestep a turn, and would miss the turn of someone who circles a
    table. So this fits the rotation together with the direction of translation: with the rotation undone, each
    point must have moved straight away from that epipole. The fit draws no random numbers.

    Args:
        before, after: (N, 3) viewing directions of the points.
        noise: the error of a good track, in radians.
        may_stand: Whether a rotation alone may be the answer. Its errors are larger for being in two dimensions.

    Returns:
        The rotation vector (3,) in radians; the translation (3,) in the first view's axes, in units of the points'
        median depth; and each track's error (N,) in radians.
    """
    start, residuals = fit_rotation(before, after, noise)
    drift = _TRACK_DRIFT * np.median(np.linalg.norm(after - before, axis=1))
    if may_stand and np.median(residuals) < 0.6 * noise + drift:
        # A pure rotation explains the tracks. A free translation would only fit their outliers as parallax.
        return Rotation.from_matrix(start).as_rotvec(), np.zeros(3), residuals
    rotations = np.repeat(start[None], len(_INITIAL_TRANSLATIONS), axis=0)
    translations = _INITIAL_TRANSLATIONS.copy()
    widest = max(float(np.median(residuals)), noise)
    before, after = np.ascontiguousarray(before.T), np.ascontiguousarray(after.T)
    for scale in np.geomspace(widest, noise, _ITERATIONS):
        across, along, normal, tangent, sine = _parallax(before, after, rotations, translations)
        weight = 1 / (1 + _squared_errors(across, along) / scale**2)
        # Gauss-Newton on `across`, by the rotation (3) and the translation (3); then on `along`, by the rotation.
        jacobian = np.concatenate([tangent, normal * (along / sine)], axis=1)
        weighted = jacobian * weight
        system, gradient = weighted @ jacobian.mT + np.diag([1e-6] * 3 + [10 * scale**2] * 3), weighted @ across.mT
        weighted = normal * (weight * np.where(along < 0, 1.0, _PARALLAX_WEIGHT))
        system[:, :3, :3] += weighted @ normal.mT
        gradient[:, :3] -= weighted @ along.mT
        change = -np.linalg.solve(system, gradient)[..., 0]
        half = _cross_matrices(change[:, :3] / 2)
        rotations = np.linalg.solve(_EYE - half, (_EYE + half) @ rotations)  # Cayley's form of a small rotation
        translations = _unit(translations + change[:, 3:])
    across, along, _, _, sine = _parallax(before, after, rotations, translations)
    errors = _squared_errors(across, along)
    best = np.log1p((errors + _PARALLAX_WEIGHT * along**2) / noise**2).sum(axis=(1, 2)).argmin()
    length = max(float(np.median(along[best] / sine[best])), 0.0)
    return Rotation.from_matrix(rotations[best]).as_rotvec(), length * translations[best], np.sqrt(errors[best, 0])


class PitchEstimator:
    """Estimates how far the camera looks down, since a turn about the vertical then shows partly as a roll."""

    def __init__(self) -> None:
        self._sums = np.zeros(2)

    def yaw(self, rotation: np.ndarray) -> float:
        """The part of a rotation vector (3,) that is about the vertical, in degrees."""
        self._sums = 0.95 * self._sums + rotation[1] * rotation[1:]
        # The constant keeps camera shake, or a camera that only rolls, from passing for pitch.
        pitch = math.atan(np.clip(self._sums[1] / (self._sums[0] + 20), -1, 1))
        return float(rotation[1] * math.cos(pitch) + rotation[2] * math.sin(pitch))


def pose_headings(poses: np.ndarray) -> np.ndarray:
    """Unwrapped headings (N,) in degrees, right positive and from 0, of camera-to-world matrices (N, 4, 4).

    The world's axes may lie any way. The vertical is the direction that the camera's x axis stays square to, since
    people tilt a camera but hold it level; where the camera barely turns, it is the camera's own mean y axis.
    """
    right, down = poses[:, :3, 0], _unit(poses[:, :3, 1].mean(axis=0))
    vertical = np.linalg.eigh(right.T @ right / len(right) - 0.01 * np.outer(down, down))[1][:, 0]
    vertical *= np.sign(vertical @ down)
    level = right - np.outer(right @ vertical, vertical)
    turns = np.arctan2(np.cross(level[:-1], level[1:]) @ vertical, (level[:-1] * level[1:]).sum(axis=1))
    return np.degrees(np.concatenate([[0.0], np.cumsum(turns)]))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _parallax(
    before: np.ndarray, after: np.ndarray, rotations: np.ndarray, translations: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For K guesses, how directions (3, N) moved across and along their epipolar lines (K, 1, N).

    Also gives those lines' axes (K, 3, N), and the sine of each point's angle from the epipole (K, 1, N).
    """
    cosine = translations[:, None] @ before
    sine = np.sqrt(np.maximum(1 - cosine**2, 1e-4))
    tangent = (before * cosine - translations[..., None]) / sine
    normal = _cross_matrices(-translations) @ before / sine
    turned = rotations @ after
    across, along = ((turned * axis).sum(axis=1, keepdims=True) for axis in (normal, tangent))
    return across, along, normal, tangent, sine


def _squared_errors(across: np.ndarray, along: np.ndarray) -> np.ndarray:
    """A point may move any distance away from where the camera is going, but not toward it, nor aside."""
    return across**2 + np.minimum(along, 0) ** 2


def _cross_matrices(vectors: np.ndarray) -> np.ndarray:
    """(K, 3) -> the matrices (K, 3, 3) that take the cross product with each. `np.cross` is slow on small arrays."""
    return (vectors @ _CROSS).reshape(-1, 3, 3)
