"""Learning how large the forecast's errors and luck are: docs/retraining.md, "The scales"."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats

# A fixed count, and no test of convergence, so that every machine takes the same steps.
_STEPS: Final = 30


def learn_scales(
    covariances: Floats, residuals: Floats, expected: Floats, weight: float, jitter: float
) -> Floats:
    """Return the variance of each process that best explains the residuals.

    `covariances` is processes x trainings x trainings, each at a scale of 1. This is MacKay's
    (1992) fixed point for the marginal likelihood, with the `expected` variances counting as
    `weight` more observations each. `jitter` is a variance that every residual has besides.
    """
    scales = expected
    for _ in range(_STEPS):
        precision = np.linalg.inv(
            np.tensordot(scales, covariances, 1) + jitter * np.eye(len(residuals))
        )
        whitened = precision @ residuals
        # For each process: how many of the residuals it accounts for, and their sum of squares.
        counts = scales * np.tensordot(covariances, precision, 2)
        squares = scales**2 * (covariances @ whitened @ whitened)
        scales = (weight * expected + squares) / (weight + counts)
    return scales
