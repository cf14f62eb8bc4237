import numpy as np
import pytest

from lilymix.tours.motion.cuts import Contrast, contrast_gain, find_dissolves
from lilymix.tours.motion.tracking import Matches, TrackingFrame
from tests.support.motion import views


def dissolves(*levels, fps=5, sweep=0.0):
    return find_dissolves(np.arange(len(levels)) / fps, np.diff(levels), np.full(len(levels) - 1, sweep))


def test_a_dissolve_runs_from_the_last_clear_frame_to_the_next():
    assert dissolves(0, 0, -0.3, -0.7, -0.3, 0, 0) == [(1, 5)]
    assert dissolves(0, 0, -0.7, 0, 0, fps=1) == [(1, 3)]


@pytest.mark.parametrize(
    "levels",
    [(0, -0.1, 0, -0.2, 0), (0, -0.5, -1, -1.5), (0, 0.5, 1, 0.5, 0), -0.7 + np.abs(np.linspace(-0.7, 0.7, 41))],
    ids=["noise", "into the dark", "past a window", "a long dim corridor"],
)
def test_other_changes_of_contrast_are_none(levels):
    assert dissolves(*levels) == []


def test_the_blur_of_a_whip_round_is_none():
    assert dissolves(0, 0, -0.2, -0.45, -0.2, 0, 0, sweep=0.1) == [(1, 5)]
    assert dissolves(0, 0, -0.2, -0.45, -0.2, 0, 0, sweep=0.4) == []


def test_mixing_in_another_shot_takes_more_contrast_than_exposure_does():
    (image,), (other,) = views(0, [0]), views(1, [90])
    corners = TrackingFrame(image).corners
    matches = Matches(corners, corners, image.shape, 0.4)
    mixed, darker = (
        contrast_gain(Contrast.of(image), Contrast.of(changed), matches)
        for changed in (image // 2 + other // 2, (image * 0.8).astype(np.uint8))
    )
    assert mixed < -0.3 < -0.15 < darker
