import cv2
import numpy as np
import pytest

from lilymix.tours.motion.geometry import Lens
from lilymix.tours.motion.tracking import TrackingFrame, track
from tests.support.motion import views


def turn_between(first, second, field_of_view=70):
    motion = track(TrackingFrame(first), TrackingFrame(second), Lens(field_of_view))
    return None if motion is None else motion.rotation[1]


def with_logo(image):
    return cv2.putText(image.copy(), "ACME HOMES", (150, 225), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)


@pytest.mark.parametrize("turn", [0, 2, -9, 20])
def test_a_turn_is_measured_and_a_mirror_reverses_it(turn):
    first, second = views(0, [0, turn], elevation=0)
    assert turn_between(first, second) == pytest.approx(turn, abs=0.5)
    assert turn_between(first[:, ::-1].copy(), second[:, ::-1].copy()) == pytest.approx(-turn, abs=0.5)


def test_a_slow_pan_is_not_underrated():
    images = views(0, np.arange(10) * 2.0)
    assert sum(map(turn_between, images, images[1:])) == pytest.approx(18, abs=1)


def test_a_sidestep_is_no_turn():
    first, second = views(0, [0, 0], moves=[(0, 0), (0.25, 0)])
    assert abs(track(TrackingFrame(first), TrackingFrame(second), Lens(70)).inliers.shift[0]) > 12  # 3 degrees
    assert turn_between(first, second) == pytest.approx(0, abs=1)


def test_size_exposure_and_a_logo_change_nothing():
    first, second = views(0, [0, 8], elevation=0)
    large = [cv2.resize(image, None, fx=3, fy=3) for image in (first, second)]
    assert turn_between(*large) == pytest.approx(8, abs=0.5)
    assert turn_between(first, (second * 0.8).astype(np.uint8)) == pytest.approx(8, abs=0.5)
    assert turn_between(with_logo(first), with_logo(second)) == pytest.approx(8, abs=0.5)


def test_a_portrait_frame_has_its_field_of_view_from_top_to_bottom():
    first, second = (image[:, 70:250].copy() for image in views(0, [0, 6], elevation=0))
    top_to_bottom = np.degrees(2 * np.arctan(0.75 * np.tan(np.radians(35))))
    assert turn_between(first, second, top_to_bottom) == pytest.approx(6, abs=0.5)


def test_tracks_do_not_hold_on_other_rooms_blank_frames_or_another_shape():
    (first,), (other,) = views(0, [0]), views(1, [90])
    blank = np.full_like(first, 90)
    assert turn_between(first, other) is None
    assert turn_between(with_logo(first), with_logo(other)) is None
    assert turn_between(blank, first) is None
    assert turn_between(first, blank) is None
    assert turn_between(first, first[:200]) is None


def test_a_compressed_copy_repeats_a_picture_and_a_slow_turn_does_not():
    first, second = views(0, [0, 0.5])
    copy = cv2.imdecode(cv2.imencode(".jpg", first, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], cv2.IMREAD_COLOR)
    assert TrackingFrame(copy).repeats(TrackingFrame(first))
    assert not TrackingFrame(second).repeats(TrackingFrame(first))
