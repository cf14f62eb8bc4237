import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lilymix.tours.motion.geometry import Lens, focal_length
from lilymix.tours.motion.lens import downward, estimate_lens, vertical_vanishing_point
from lilymix.tours.motion.tracking import Matches, TrackingFrame
from lilymix.tours.motion.travel import level
from tests.support.motion import views

SHAPE = (240, 320, 3)


def turning_step(lens, rng):
    """Matches of a step forward with a turn of 8 degrees to the right."""
    before = rng.uniform((40, 0), (319, 239), (80, 2))
    points = lens.directions(before, SHAPE) * rng.uniform(1.5, 6, (80, 1))
    moved = Rotation.from_euler("y", -8, degrees=True).apply(points - (0, 0, 0.1))
    aside = np.linalg.norm(moved[:, :2], axis=1)
    radii = np.arctan2(aside, moved[:, 2]) if lens.fisheye else aside / moved[:, 2]
    after = moved[:, :2] * (radii / aside)[:, None] * lens.focal_length(SHAPE) + (159.5, 119.5)
    return Matches(before, after + rng.normal(0, 0.2, (80, 2)), SHAPE, 0.4)


@pytest.mark.parametrize("lens", [Lens(55), Lens(70), Lens(100), Lens(150, fisheye=True)], ids=str)
def test_the_lens_is_measured_in_turns_and_too_few_leave_the_default(lens):
    rng = np.random.default_rng(0)
    steps = [turning_step(lens, rng) for _ in range(8)]
    found = estimate_lens(steps)
    assert found.fisheye == lens.fisheye
    assert found.field_of_view == pytest.approx(lens.field_of_view, abs=5)
    assert estimate_lens(steps[:3]) == Lens(70)


def test_a_camera_that_looks_down_is_not_taken_to_climb():
    frames = map(TrackingFrame, views(0, [0, 60, 120, 180], elevation=-20))
    points = [point for point in map(vertical_vanishing_point, frames) if point is not None]
    ahead = np.array([0, -np.sin(np.radians(20)), np.cos(np.radians(20))])
    assert points
    for point in points:
        assert level(ahead, downward(point, focal_length(SHAPE, 70))) == pytest.approx([0, 1, 0], abs=0.1)
