import numpy as np
import pytest

from lilymix.tours.motion.cuts import Step, colour_histogram, histogram_distance, is_cut, is_dissolve
from lilymix.tours.motion.tracking import TrackingFrame
from tests.support.motion import dissolve, views

RED, BLUE = (
    colour_histogram(TrackingFrame(np.full((24, 32, 3), colour, np.uint8))) for colour in ((200, 30, 30), (30, 30, 200))
)


def tracked(interval, colours=RED):
    return Step(0, interval, 2.0, "tracking", interval, 1.0, 15.0, (colours, colours))


def predicted(interval, turn):
    return Step(0, interval, turn, "model", interval, 0.9, 50.0, (RED, RED))


def unknown(interval, colours=RED, overlap=0.0, change=50.0, faded=False):
    return Step(0, interval, 0.0, "unknown", interval, overlap, change, (RED, colours), faded)


@pytest.mark.parametrize(
    ("steps", "cut"),
    [
        pytest.param([tracked(0.2), unknown(0.2), tracked(0.2)], True, id="hard cut"),
        pytest.param([tracked(0.2), unknown(0.2)], True, id="cut to the last frame"),
        pytest.param([tracked(0.2), unknown(4.0), tracked(0.2)], True, id="cut from a still"),
        pytest.param([tracked(0.2), unknown(0.2), unknown(3.0)], True, id="cut to a title card"),
        pytest.param([unknown(0.2), unknown(3.0), tracked(0.2)], True, id="cut from a title card"),
        pytest.param([tracked(0.2), predicted(0.2, 55), tracked(0.2)], True, id="lookalike rooms"),
        pytest.param([tracked(0.2), predicted(0.2, 20), tracked(0.2)], False, id="quick turn"),
        pytest.param([tracked(1.0), predicted(1.0, 55), tracked(1.0)], False, id="wide turn in a slide show"),
        pytest.param([tracked(1.0), unknown(1.0, faded=True), tracked(1.0)], True, id="through black"),
        pytest.param([tracked(1.0), unknown(1.0, BLUE), tracked(1.0, BLUE)], True, id="slide show into other colours"),
        pytest.param([tracked(1.0), unknown(1.0), tracked(1.0)], False, id="quick turn in a slide show"),
        pytest.param([unknown(1.0), unknown(1.0, BLUE), unknown(1.0, BLUE)], False, id="a photo of each room"),
        pytest.param([unknown(0.2), unknown(0.2), unknown(0.2)], False, id="whip pan"),
        pytest.param([tracked(0.2), unknown(0.2, change=4.0), tracked(0.2)], False, id="bare wall"),
        pytest.param([tracked(0.2), unknown(0.2, overlap=0.9), tracked(0.2)], False, id="same place, unsure turn"),
    ],
)
def test_the_cut_rule(steps, cut):
    assert is_cut(steps, 1) is cut


def test_histogram_distance_runs_from_0_to_1():
    assert histogram_distance(RED, RED) == pytest.approx(0, abs=0.02)
    assert histogram_distance(RED, BLUE) == pytest.approx(1, abs=0.02)


def test_a_dissolve_is_detected_and_a_turn_is_none():
    mixed = dissolve(views(0, [0, 2]), views(1, [90, 88]), 1)
    assert is_dissolve(*map(TrackingFrame, mixed), strict=True)
    assert not is_dissolve(*map(TrackingFrame, views(0, [0, 30, 60])), strict=False)
