import dataclasses

import numpy as np
import pytest

from lilymix.imitation.remix.checkpoints import best_checkpoints, last_before_overfitting
from lilymix.imitation.remix.signals import Estimate, Signal, estimate
from lilymix.imitation.remix.verdicts import Evidence, Finding, judge

# Still improving, overfitting after the second checkpoint, a bump that passes, and no validation at all.
CURVES = np.array([[9, 7, 5, 3], [6, 5, 5.5, 6], [5, 5.5, 4, 4.05], [np.nan] * 4]).T


def signal(nats, margin=0.0, episodes=6, timing=0.0):
    return Signal(Estimate(nats, nats - margin, nats + margin), Estimate(timing, timing, timing), episodes)


CAREFUL = Evidence("careful", signal(5), size=5000, robot=(7,), tasks=frozenset({"lift"}), roughness=0.05)


def test_the_papers_reference_stops_before_any_domain_overfits():
    assert last_before_overfitting(CURVES) == 1


def test_a_domain_that_overfits_early_does_not_stop_the_others():
    common, checkpoints = best_checkpoints(CURVES, np.array([0.5, 0.1, 0.3, 0.1]))
    assert (common, checkpoints.tolist()) == (3, [3, 1, 3, 3])


def test_the_interval_counts_episodes_and_not_steps():
    result = estimate(np.repeat([1.0, 2, 3, 4], 500), np.repeat(np.arange(4), 500))
    # Student's t with 3 degrees of freedom is 3.182, and the standard error of the four means is 0.6455.
    assert dataclasses.astuple(result) == pytest.approx((2.5, 0.446, 4.554), abs=1e-3)


@pytest.mark.parametrize(
    ("change", "finding", "factor"),
    [
        ({"signal": signal(0, 0.05)}, Finding.NO_SIGNAL, 0),
        ({"constant": True}, Finding.CONSTANT, 0),
        ({"signal": signal(0, 0.05, episodes=2)}, Finding.TOO_LITTLE_DATA, 1),
        ({"signal": signal(0, 0.05), "size": 300}, Finding.TOO_LITTLE_DATA, 1),
        ({"signal": signal(0, 3)}, Finding.UNCERTAIN, 1),
        ({"signal": signal(0, 0.05), "camera_left_out": True}, Finding.CAMERA_LEFT_OUT, 1),
        ({"signal": signal(0, 0.05), "frozen_features_only": True}, Finding.CAMERA_LEFT_OUT, 1),
        ({"signal": signal(0), "camera_left_out": True, "roughness": 1}, Finding.WEAK_SIGNAL, 0.01),
        ({"signal": signal(-0.1, timing=0.5), "robot": (6,)}, Finding.SIGNAL, 1),
        ({"signal": signal(2), "roughness": 0.3}, Finding.SIGNAL, 1),  # noisier, and competent
        ({"signal": signal(2.5)}, Finding.SIGNAL, 1),
        ({"signal": signal(1)}, Finding.WEAK_SIGNAL, 0.125),
        ({"signal": signal(1), "tasks": frozenset({"fold"})}, Finding.SIGNAL, 1),
        ({"signal": signal(1), "robot": (6,), "roughness": 1}, Finding.SIGNAL, 1),
    ],
)
def test_verdicts_beside_a_careful_operator(change, finding, factor):
    domain = dataclasses.replace(CAREFUL, name="other", **change)
    verdict = judge(domain, [CAREFUL, domain], power=3)
    assert (verdict.finding, verdict.factor) == (finding, pytest.approx(factor))
    assert judge(CAREFUL, [CAREFUL, domain], power=3).factor == 1
