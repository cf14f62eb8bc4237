"""Choose reference checkpoints from validation curves (C, D), in which a domain with no validation is NaN."""

import numpy as np

# A curve has risen once it is this many nats above its lowest point.
TOLERANCE = 0.1


def last_before_overfitting(curves: np.ndarray, shares: np.ndarray) -> tuple[int, np.ndarray]:
    """Re-Mix's choice, and (D,) the same for each domain: the last checkpoint before any loss has risen for good."""
    curves = np.nan_to_num(curves)
    near_best = curves <= curves.min(0) + TOLERANCE
    last = int((len(curves) - 1 - near_best[::-1].argmax(0)).min())
    return last, np.full(len(shares), last)


def best_checkpoints(curves: np.ndarray, shares: np.ndarray) -> tuple[int, np.ndarray]:
    """The checkpoint that is best for the mixture `shares` (D,), and (D,) the one that scores each domain.

    A domain takes its own best only where the common one is clearly worse. So a small domain that overfits at once
    does not stop the reference for all, and like domains are not told apart by the noise in their curves.
    """
    curves = np.nan_to_num(curves)
    common = int((curves @ shares).argmin())
    return common, np.where(curves[common] <= curves.min(0) + TOLERANCE, common, curves.argmin(0))
