import numpy as np
import pytest

from lilymix.tours.motion.cuts import Step, colour_histogram, histogram_distance, is_cut, is_dissolve
from lilymix.tours.motion.tracking import TrackingFrame
from tests.support.motion import dissolve, views

RED, BLUE = (
    colour_histogram(TrackingFrame(np.full((24, 32, 3), colour, np.uint8))) for colour in ((200, 30, 30), (30, 30, 200))
)


def seen(interval, colours=RED):
    return Step(0, interval, interval, 2.0, "tracking", 1.0, 15.0, (colours, colours))


def guessed(interval, turn):
    return Step(0, interval, interval, turn, "model", 0.9, 50.0, (RED, RED))


def lost(interval, colours=RED, overlap=0.0, change=50.0, faded=False):
    return Step(0, interval, interval, 0.0, "unknown", overlap, change, (RED, colours), faded)


@pytest.mark.parametrize(
    ("steps", "cut"),
    [
        pytest.param([seen(0.2), lost(0.2), seen(0.2)], True, id="hard cut"),
        pytest.param([seen(0.2), lost(0.2)], True, id="cut to the last frame"),
        pytest.param([seen(0.2), lost(4.0), seen(0.2)], True, id="cut from a still"),
        pytest.param([seen(0.2), lost(0.2), lost(3.0)], True, id="cut to a title card"),
        pytest.param([lost(0.2), lost(3.0), seen(0.2)], True, id="cut from a title card"),
        pytest.param([seen(0.2), guessed(0.2, 55), seen(0.2)], True, id="lookalike rooms"),
        pytest.param([seen(0.2), guessed(0.2, 20), seen(0.2)], False, id="quick turn"),
        pytest.param([seen(1.0), guessed(1.0, 55), seen(1.0)], False, id="wide turn in a slide show"),
        pytest.param([seen(1.0), lost(1.0, faded=True), seen(1.0)], True, id="through black"),
        pytest.param([seen(1.0), lost(1.0, BLUE), seen(1.0, BLUE)], True, id="slide show into other colours"),
        pytest.param([seen(1.0), lost(1.0), seen(1.0)], False, id="quick turn in a slide show"),
        pytest.param([lost(1.0), lost(1.0, BLUE), lost(1.0, BLUE)], False, id="a photo of each room"),
        pytest.param([lost(0.2), lost(0.2), lost(0.2)], False, id="whip pan"),
        pytest.param([seen(0.2), lost(0.2, change=4.0), seen(0.2)], False, id="bare wall"),
        pytest.param([seen(0.2), lost(0.2, overlap=0.9), seen(0.2)], False, id="same place, unsure turn"),
    ],
)
def test_the_cut_rule(steps, cut):
    assert is_cut(steps, 1) is cut


def test_palette_distance_runs_from_0_to_1():
    assert histogram_distance(RED, RED) == pytest.approx(0, abs=0.02)
    assert histogram_distance(RED, BLUE) == pytest.approx(1, abs=0.02)


def test_a_dissolve_is_a_blend_and_a_turn_is_not():
    mixed = dissolve(views(0, [0, 2]), views(1, [90, 88]), 1)
    assert is_dissolve(*map(TrackingFrame, mixed), strict=True)
    assert not is_dissolve(*map(TrackingFrame, views(0, [0, 30, 60])), strict=False)
