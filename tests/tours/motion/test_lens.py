import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lilymix.tours.motion.geometry import focal_length
from lilymix.tours.motion.lens import downward, estimate_field_of_view, vertical_vanishing_point
from lilymix.tours.motion.tracking import Matches, TrackingFrame
from lilymix.tours.motion.travel import level
from tests.support.motion import views

SHAPE = (240, 320, 3)


def turning_step(field_of_view, rng):
    focal, centre = focal_length(SHAPE, field_of_view), np.array([159.5, 119.5])
    before = rng.uniform((40, 0), (319, 239), (80, 2))
    points = np.column_stack([(before - centre) / focal, np.ones(80)]) * rng.uniform(1.5, 6, (80, 1))
    moved = Rotation.from_euler("y", -8, degrees=True).apply(points - (0, 0, 0.1))
    return Matches(before, moved[:, :2] / moved[:, 2:] * focal + centre + rng.normal(0, 0.2, (80, 2)), SHAPE, 0.4)


@pytest.mark.parametrize("field_of_view", [55, 70, 100])
def test_the_lens_is_measured_in_turns_and_too_few_leave_the_default(field_of_view):
    rng = np.random.default_rng(0)
    steps = [turning_step(field_of_view, rng) for _ in range(8)]
    assert estimate_field_of_view(steps) == pytest.approx(field_of_view, abs=5)
    assert estimate_field_of_view(steps[:3]) == 70


def test_a_camera_that_looks_down_is_not_taken_to_climb():
    frames = map(TrackingFrame, views(0, [0, 60, 120, 180], elevation=-20))
    points = [point for point in map(vertical_vanishing_point, frames) if point is not None]
    ahead = np.array([0, -np.sin(np.radians(20)), np.cos(np.radians(20))])
    assert points
    for point in points:
        assert level(ahead, downward(point, focal_length(SHAPE, 70))) == pytest.approx([0, 1, 0], abs=0.1)
