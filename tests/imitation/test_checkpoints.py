import numpy as np

from lilymix.imitation.checkpoints import best_checkpoints, last_before_overfitting

# Still improving, overfitting after the second checkpoint, a bump that passes, and no validation at all.
CURVES = np.array([[9, 7, 5, 3], [6, 5, 5.5, 6], [5, 5.5, 4, 4.05], [np.nan] * 4]).T
SHARES = np.array([0.5, 0.1, 0.3, 0.1])


def test_the_papers_reference_stops_before_any_domain_overfits():
    common, checkpoints = last_before_overfitting(CURVES, SHARES)
    assert (common, checkpoints.tolist()) == (1, [1, 1, 1, 1])


def test_a_domain_that_overfits_early_does_not_stop_the_others():
    common, checkpoints = best_checkpoints(CURVES, SHARES)
    assert (common, checkpoints.tolist()) == (3, [3, 1, 3, 3])
