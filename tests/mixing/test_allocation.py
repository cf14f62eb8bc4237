import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lilymix.mixing.allocation import allocate, draw_episodes
from lilymix.mixing.published import PUBLISHED

seeded = settings(derandomize=True, deadline=None, database=None)


@st.composite
def mixtures(draw):
    sizes = draw(st.lists(st.integers(1, 10**7), min_size=1, max_size=12))
    raw = draw(st.lists(st.just(0) | st.integers(1, 1000), min_size=len(sizes), max_size=len(sizes)).filter(any))
    names = [f"domain{index}" for index in range(len(sizes))]
    weights = {name: weight / sum(raw) for name, weight in zip(names, raw, strict=True)}
    return weights, dict(zip(names, sizes, strict=True)), draw(st.floats(1e-3, 1)) * sum(sizes)


def shared_round_by_round(weights, sizes, budget):
    quotas = {name: min(sizes[name], weights[name] * budget) for name in sizes}
    for _ in sizes:
        with_room = [name for name in sizes if weights[name] > 0 and quotas[name] < sizes[name]]
        remainder = budget - sum(quotas.values())
        for name in with_room:
            quotas[name] = min(sizes[name], quotas[name] + remainder / len(with_room))
    return quotas


def test_a_quarter_of_rtx_is_the_published_subset():
    mixture = PUBLISHED["rtx-remix"]
    quotas = allocate(mixture.weights, mixture.sizes, 0.25 * sum(mixture.sizes.values()))
    kept = {name: round(100 * quotas[name] / size, 1) for name, size in mixture.sizes.items()}
    assert kept["berkeley_autolab_ur5"] == 72.4
    assert kept["kuka"] == 12.7
    assert kept["fractal20220817_data"] == 24.4
    assert kept["toto"] == 100


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_weights_are_probabilities(name):
    assert sum(PUBLISHED[name].weights.values()) == pytest.approx(1)
    assert sum(PUBLISHED[name].sizes.values()) == (8_577_605 if name.startswith("rtx") else 0)


def test_the_remainder_is_shared_equally_and_again():
    # `a` leaves 60 over; `b` has room for 5 of its 20, and the rest goes to `c` and `d` alike.
    quotas = allocate({"a": 0.7, "b": 0.15, "c": 0.1, "d": 0.05}, {"a": 10, "b": 20, "c": 500, "d": 500}, 100)
    assert quotas == pytest.approx({"a": 10, "b": 20, "c": 37.5, "d": 32.5})


def test_a_domain_of_weight_zero_gets_none_of_the_remainder():
    assert allocate({"good": 1.0, "junk": 0.0}, {"good": 10, "junk": 1000}, 500) == {"good": 10, "junk": 0}


@seeded
@given(mixtures())
def test_allocation_is_the_repeated_sharing_and_spends_what_it_can(mixture):
    weights, sizes, budget = mixture
    quotas = allocate(weights, sizes, budget)
    assert quotas == pytest.approx(shared_round_by_round(weights, sizes, budget), abs=1e-4)
    assert sum(quotas.values()) == pytest.approx(min(budget, sum(sizes[name] for name in sizes if weights[name])))
    for name, size in sizes.items():
        assert min(size, weights[name] * budget) <= quotas[name] <= (size if weights[name] else 0)


@seeded
@given(st.lists(st.integers(1, 500), min_size=1, max_size=60), st.floats(1e-3, 1), st.floats(0, 1), st.integers(0, 99))
def test_drawn_episodes_fill_the_quota_and_grow_with_it(lengths, fraction, shrink, seed):
    quota = fraction * sum(lengths)
    chosen = draw_episodes(lengths, quota, np.random.default_rng(seed))
    assert list(chosen) == sorted(set(chosen)) and len(chosen) >= 1
    steps = sum(lengths[index] for index in chosen)
    assert abs(steps - quota) <= max(lengths) / 2 or (len(chosen) == 1 and steps > quota)
    assert set(draw_episodes(lengths, shrink * quota, np.random.default_rng(seed))) <= set(chosen)


def test_episodes_are_drawn_from_the_whole_domain_not_its_start():
    counts = np.zeros(20)
    for seed in range(400):
        counts[draw_episodes([10] * 20, 50, np.random.default_rng(seed))] += 1
    np.testing.assert_allclose(counts / 400, 0.25, atol=0.08)


def test_no_quota_draws_nothing_and_a_full_one_everything():
    rng = np.random.default_rng(0)
    assert list(draw_episodes([3, 4, 5], 0, rng)) == []
    assert list(draw_episodes([3, 4, 5], 12, rng)) == [0, 1, 2]
