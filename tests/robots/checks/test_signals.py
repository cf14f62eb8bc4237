"""The audit's quick measures give what NumPy's and SciPy's general ones do."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from lilymix.robots.checks.signals import LagCurve, aligned, deviations, moving_median, moving_range
from lilymix.robots.statistics import quantiles


def series(steps, seed=0):
    return np.asfortranarray(np.random.default_rng(seed).normal(size=(steps, 3)).round(1), np.float32)


@pytest.mark.parametrize("steps", [1, 2, 4, 5, 60])
def test_the_moving_median_is_scipys(steps):
    values = series(steps)
    assert np.array_equal(moving_median(values), median_filter(values, (5, 1), mode="nearest"))


@pytest.mark.parametrize("window", [1, 2, 3, 8, 13, 40])
def test_the_moving_range_is_that_of_each_window(window):
    values = series(40)
    assert np.array_equal(moving_range(values, window), np.ptp(sliding_window_view(values, window, axis=0), axis=2))


def test_deviations_and_quantiles_are_numpys():
    values = series(50) + 1000
    np.testing.assert_allclose(deviations(values), values.astype(float).std(0), rtol=1e-4)
    np.testing.assert_allclose(quantiles(values, [0, 0.33, 1]), np.quantile(values, [0, 0.33, 1], axis=0), rtol=1e-6)


def test_the_lag_curve_is_the_correlation_over_each_overlap():
    leading = series(50) + 2
    following = np.roll(leading, 4, axis=0) + 0.3 * series(50, seed=1)
    curve = LagCurve(leading, following, reach=10)
    for lag, fit in zip(curve.lags, curve.fits, strict=True):
        first, second = ((values - values.mean(0)).ravel() for values in aligned(leading, following, lag))
        assert fit == pytest.approx(np.corrcoef(first, second)[0, 1], abs=1e-4)
    assert curve.lag == pytest.approx(4, abs=0.2)
