from dataclasses import astuple, replace

import numpy as np
import pytest

from lilymix.imitation.remix.signals import Estimate, Finding, Signal, estimate, guard_against_junk


def nats(value, margin=0.0):
    return Estimate(value, value - margin, value + margin)


CAREFUL = Signal("careful", nats(10), 6, is_measured=True, sees_all=True, robot=(7,), tasks=frozenset({"lift"}))


def test_the_interval_counts_episodes_and_not_steps():
    result = estimate(np.repeat([1.0, 2, 3, 4], 500), np.repeat(np.arange(4), 500))
    # Student's t with 3 degrees of freedom is 3.182, and the standard error of the four means is 0.6455.
    assert astuple(result) == pytest.approx((2.5, 0.446, 4.554), abs=1e-3)


@pytest.mark.parametrize(
    ("change", "finding", "factor"),
    [
        ({"nats": nats(0, 0.3)}, Finding.NO_SIGNAL, 0),
        ({"nats": nats(0, 0.3), "robot": (6,)}, Finding.NO_SIGNAL, 0),
        ({"nats": nats(0, 0.3), "is_measured": False}, Finding.NOT_JUDGED, 1),
        ({"nats": nats(0, 6)}, Finding.NOT_JUDGED, 1),
        ({"nats": nats(0, 0.3), "sees_all": False, "robot": (6,)}, Finding.NOT_JUDGED, 1),
        ({"nats": nats(0, 0.3), "sees_all": False}, Finding.NO_SIGNAL, 0),  # its peer shows that this sight suffices
        ({"nats": nats(5)}, Finding.SIGNAL, 1),  # noisier, and competent
        ({"nats": nats(2.5)}, Finding.WEAK_SIGNAL, 0.125),
        ({"nats": nats(0.2)}, Finding.WEAK_SIGNAL, 0.01),
        ({"nats": nats(2), "tasks": frozenset({"fold"})}, Finding.SIGNAL, 1),
        ({"nats": nats(0.5), "robot": (6,)}, Finding.SIGNAL, 1),
    ],
)
def test_verdicts_beside_a_careful_operator(change, finding, factor):
    domain = replace(CAREFUL, name="other", **change)
    verdict = guard_against_junk(domain, [CAREFUL, domain], power=3)
    assert (verdict.finding, verdict.factor) == (finding, pytest.approx(factor))
    assert guard_against_junk(CAREFUL, [CAREFUL, domain], power=3).factor == 1


def test_a_power_of_zero_lowers_only_what_has_no_signal():
    domains = [CAREFUL, replace(CAREFUL, nats=nats(0.5)), replace(CAREFUL, nats=nats(0))]
    assert [guard_against_junk(domain, domains, power=0).factor for domain in domains] == [1, 1, 0]
