import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.mixing.inputs import number_domains
from lilymix.mixing.sampler import DomainSampler, ProcessBatches


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=30).filter(any), st.integers(1, 64), st.integers(0, 10**6))
def test_each_domain_fills_its_share_of_a_batch_to_within_one_slot(shares, batch_size, step):
    domains = np.tile(np.arange(len(shares)), 3)
    counts = np.bincount(domains[DomainSampler(domains, shares, batch_size).batch(step)], minlength=len(shares))
    assert (abs(counts - batch_size * np.array(shares) / sum(shares)) < 1).all()


def test_examples_and_rare_domains_are_drawn_at_their_probabilities():
    sampler = DomainSampler([0, 1, 0, 0, 2], [0.9, 0.08, 0.02], batch_size=5)
    batches = np.array([sampler.batch(step) for step in range(3000)])
    assert np.bincount(batches.ravel()) / batches.size == pytest.approx([0.3, 0.08, 0.3, 0.3, 0.02], abs=0.012)
    assert sampler.presence[2] == pytest.approx((batches == 4).any(1).mean(), abs=0.015)


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    first, second, other = (DomainSampler(np.arange(100) % 2, [1, 1], 16, seed) for seed in (1, 1, 2))
    first.batch(3)
    assert first.batch(7).tolist() == second.batch(7).tolist() != other.batch(7).tolist()
    assert first.batch(7).tolist() != first.batch(8).tolist()


def test_processes_and_accumulation_steps_partition_the_global_batch():
    sampler = DomainSampler(np.arange(100) % 3, [1, 2, 3], 12)
    parts = [list(ProcessBatches(sampler, 1, accumulation=2, processes=3, rank=rank)) for rank in range(3)]
    assert np.shape(parts) == (3, 2, 2)
    assert sorted(np.ravel(parts)) == sorted(sampler.batch(0))


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [([1, -1], "at least 0"), ([0, 0], "not all 0"), ([1, np.nan], "finite"), ([1, 1, 1], "Domain 2 has no example")],
)
def test_impossible_probabilities_are_refused(probabilities, message):
    with pytest.raises(LilymixError, match=message):
        DomainSampler([0, 1], probabilities, 4)


def test_domains_are_numbered_in_the_order_of_their_names():
    assert number_domains(np.array(["b", "a", "b"]), ["b", "c", "a"])[1].tolist() == [0, 2, 0]
    with pytest.raises(LilymixError, match="unknown domain 'd'"):
        number_domains(np.array(["d"]), ["b"])


def test_examples_are_drawn_by_their_weights_within_their_domain():
    sampler = DomainSampler([1, 0, 1, 0], [0.5, 0.5], 100, example_weights=[30, 1, 10, 1])
    drawn = np.concatenate([sampler.batch(step) for step in range(200)])
    assert np.bincount(drawn) / len(drawn) == pytest.approx([0.375, 0.25, 0.125, 0.25], abs=0.01)


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, np.nan]])
def test_bad_example_weights_are_refused(weights):
    with pytest.raises(LilymixError, match="example_weights"):
        DomainSampler([0, 1], [1, 1], 4, example_weights=weights)
