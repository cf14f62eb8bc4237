import numpy as np
import pytest

from lilymix.imitation.remix.cuts import cut_domains, sure_moves

OWNERS, PRIOR = np.repeat([0, 1], 6), np.full(12, 1 / 12)


def test_each_domain_is_cut_into_consecutive_parts():
    parts, owners = cut_domains(np.repeat([0, 1], [12, 2]), 2, batch_size=256)
    assert parts.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7] and owners.tolist() == [0] * 6 + [1] * 2


def test_a_move_counts_as_far_as_all_parts_agree():
    agreed = np.repeat([1.5, 0.5], 6) / 12
    assert np.exp(sure_moves(PRIOR, agreed, OWNERS)) == pytest.approx([1.5 / 1.1, 0.5 * 1.1])
    by_one_part = np.array([4, 1, 1, 1, 1, 1, 0.1, 0.1, 0.1, 0.9, 0.9, 0.9]) / 12
    assert sure_moves(PRIOR, by_one_part, OWNERS).tolist() == [0, 0]
