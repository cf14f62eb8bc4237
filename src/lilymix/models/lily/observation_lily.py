"""What an agent is given at one viewpoint. Headings are atan2(dx, dy) in radians, right positive, and z is up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

# A detected region belongs to a direction if it lies within this angle of it.
REGION_ANGLE = math.radians(45)
_STEP = math.radians(30)
PANORAMA_HEADINGS, PANORAMA_ELEVATIONS = _STEP * (np.arange(36) % 12), _STEP * (np.arange(36) // 12 - 1)


def nearest_view(heading: float, elevation: float) -> int:
    """Which of a panorama's 36 views looks most nearly that way."""
    return round(heading / _STEP) % 12 + 12 * (1 + max(-1, min(1, round(elevation / _STEP))))


def angle_between(headings: np.ndarray, heading: float) -> np.ndarray:
    return np.abs((headings - heading + math.pi) % math.tau - math.pi)


@dataclass(frozen=True)
class Views:
    """K views, regions or objects."""

    features: np.ndarray  # (K, F)
    headings: np.ndarray  # (K,), in the building's frame
    elevations: np.ndarray  # (K,)
    boxes: np.ndarray  # (K, 4): x1, y1, x2 and y2 as shares of the image
    object_ids: tuple[str, ...] = ()

    def mirrored(self) -> "Views":
        return replace(self, headings=-self.headings, boxes=self.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0))


@dataclass(frozen=True, eq=False)
class Observation:
    """A viewpoint and its D neighbours. Row 0 of each array is the viewpoint itself, and row 1 + i is neighbour i."""

    viewpoints: tuple[str, ...]
    positions: np.ndarray  # (1 + D, 3) in metres
    features: np.ndarray  # (1 + D, F) float16: the whole panorama's mean, then what lies towards each neighbour
    panorama: Views
    objects: Views | None = None

    @classmethod
    def of(
        cls, positions: Mapping[str, np.ndarray], panorama: Views, objects: Views | None = None, regions: bool = False
    ) -> "Observation":
        """`positions` has the viewpoint first. The panorama is the 36 views, or else detected `regions`."""
        points = np.array(list(positions.values()), dtype=np.float64)
        features = [panorama.features.mean(0, dtype=np.float32)]
        for heading, elevation in _steps(points)[1:, :2]:
            if regions:
                angles = angle_between(panorama.headings, heading)
                features.append(panorama.features[angles <= max(REGION_ANGLE, angles.min())].mean(0, dtype=np.float32))
            else:
                features.append(panorama.features[nearest_view(heading, elevation)])
        return cls(tuple(positions), points, np.array(features, dtype=np.float16), panorama, objects)

    @cached_property
    def steps(self) -> np.ndarray:
        """(1 + D, 4): the heading, elevation, length and rise of the step to each."""
        return _steps(self.positions)

    @cached_property
    def edges(self) -> dict[str, float]:
        """Metres to each neighbour."""
        return dict(zip(self.viewpoints[1:], self.steps[1:, 2].tolist(), strict=True))

    @cached_property
    def mirrored(self) -> "Observation":
        """The same place in a building with left and right swapped."""
        objects = None if self.objects is None else self.objects.mirrored()
        return replace(self, positions=self.positions * (-1, 1, 1), panorama=self.panorama.mirrored(), objects=objects)


def _steps(positions: np.ndarray) -> np.ndarray:
    dx, dy, dz = (positions - positions[0]).T
    level = np.hypot(dx, dy)
    return np.column_stack([np.arctan2(dx, dy) % math.tau, np.arctan2(dz, level), np.hypot(level, dz), dz])
