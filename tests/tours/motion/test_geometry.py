import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lilymix.tours.motion.geometry import Lens, PitchEstimator, fit_motion, pose_headings


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_the_field_of_view_spans_the_longer_side():
    for shape, edge in (((240, 320), [319.5, 119.5]), ((320, 240), [119.5, 319.5])):
        (direction,) = Lens(70).directions(np.array([edge]), shape)
        assert np.degrees(np.arccos(direction[2])) == pytest.approx(35)


@pytest.mark.parametrize(
    ("turn", "step"),
    [(8, (0, 0, 0)), (-5, (0, 0, 0.3)), (0, (0.25, 0, 0)), (6, (-0.25, 0, 0)), (3, (0, 0, -0.3))],
    ids=["on the spot", "walking", "sidestep", "circling", "backing away"],
)
def test_the_turn_is_told_from_the_step_despite_bad_tracks(turn, step):
    random = np.random.default_rng(0)
    points = np.column_stack([random.uniform(-0.6, 0.6, (120, 2)), np.ones(120)]) * random.uniform(1.5, 6, (120, 1))
    after = unit(Rotation.from_euler("y", turn, degrees=True).inv().apply(points - step))
    after += random.normal(0, 5e-4, after.shape)
    after[:18] += random.normal(0, 0.05, (18, 3))
    rotation, translation, errors = fit_motion(unit(points), unit(after), noise=1.5e-3)
    assert np.degrees(rotation) == pytest.approx([0, turn, 0], abs=0.5)
    if any(step):
        assert translation @ step / np.linalg.norm(translation) / np.linalg.norm(step) > 0.98
    else:
        assert np.linalg.norm(translation) < 0.005
    assert errors[18:].max() < 5e-3 < np.median(errors[:18])


@pytest.mark.parametrize("seed", range(3))
def test_pose_headings_are_right_positive_and_unwrapped_whichever_way_the_world_lies(seed):
    headings = np.concatenate([np.linspace(0, 400, 60), np.linspace(400, 350, 10)])
    cameras = Rotation.from_euler("YX", [[heading, -25] for heading in headings], degrees=True)
    poses = np.tile(np.eye(4), (len(headings), 1, 1))
    poses[:, :3, :3] = (Rotation.random(rng=seed) * cameras).as_matrix()
    assert pose_headings(poses) == pytest.approx(headings, abs=0.1)


def test_a_camera_that_looks_down_still_turns_a_full_circle():
    pitch, rotation = PitchEstimator(), 10 * np.array([0, np.cos(np.radians(35)), np.sin(np.radians(35))])
    assert sum(pitch.yaw(rotation) for _ in range(36)) == pytest.approx(360, abs=1)
    assert PitchEstimator().yaw(np.array([0, 0, 10.0])) == 0
