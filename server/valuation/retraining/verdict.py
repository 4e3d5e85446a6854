"""Testing the forecast by the real trainings: docs/retraining.md, "Did the forecast hold?"."""

from typing import Final

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri

from fedtally.server.valuation.method import MethodResult
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.measured import MeasuredVariance

LEVEL: Final = 0.05
"""A forecast has failed if its p-value is below this."""
# The forecast's intervals claim nine shares in ten.
_CLAIMED_REACH: Final = float(ndtri(0.95))


def forecast_p_value(
    estimator: Estimator, measured: MethodResult, round_one: MethodResult
) -> float:
    """Return how often a sound forecast would miss the scores or the shares by this much."""
    # Bonferroni's correction, for two tests.
    return min(1.0, 2 * min(_of_scores(estimator), _of_shares(measured, round_one)))


def _of_scores(estimator: Estimator) -> float:
    """Compare the errors with a usual forecast's, whose own size is known only roughly."""
    mean_square, count = estimator.surprise()
    return float(fdtrc(count, estimator.constants.prior_weight, mean_square)) if count else 1.0


def _of_shares(measured: MethodResult, round_one: MethodResult) -> float:
    """Compare the shares' moves with what round one's intervals and the new errors allow."""
    variance = measured.uncertainty
    assert isinstance(variance, MeasuredVariance)
    shares = round_one.valuation.shares
    if round_one.uncertainty is None or len(shares) == 1:
        return 1.0
    # One side of an interval may have been cut off, at 0 or at 1.
    half_widths = np.abs(round_one.uncertainty.intervals() - shares[:, None]).max(axis=1)
    # Both were judged on the same data, so its noise is counted once, in the forecast's interval.
    allowed = (half_widths / _CLAIMED_REACH) ** 2
    allowed += variance.forecast + variance.training + variance.sampling
    moves = variance.unshrunk - shares
    statistic = (moves**2 / np.where(allowed > 0, allowed, np.inf)).sum()
    # Shares sum to 1, so they have one degree of freedom fewer.
    freedom = len(shares) - 1
    return float(chdtrc(freedom, statistic * freedom / len(shares)))
