"""Allowing for how little a few repeats tell of luck: docs/retraining.md, "Intervals"."""

from typing import Final

import numpy as np
from scipy.special import ndtr, stdtrit

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.retraining.estimator import Estimator

_FEWEST_DEGREES: Final = 2


def luck_margin(estimator: Estimator) -> float:
    """Return the factor, 1 or more, by which the shares' variance from luck is raised.

    The estimator's size of luck leans on a usual one, and an erratic recipe is far above that. So
    the size is at least what the repeats alone show, widened by Student's t since they are few.
    """
    ratios = _variance_ratios(estimator)
    reach = estimator.constants.reach
    student = stdtrit(max(_FEWEST_DEGREES, len(ratios) + 1), ndtr(reach))
    shown = ratios.mean() if len(ratios) else 1.0
    return max(1.0, float(shown * (student / reach) ** 2))


def _variance_ratios(estimator: Estimator) -> Floats:
    """Return each repeat's squared gap to its first training, over what the estimator expects."""
    trained = estimator.trained
    scores = trained.scores
    if estimator.has_floor:
        scores = np.maximum(scores, estimator.baseline)
    keys = [coalition.tobytes() for coalition in trained.coalitions]
    first_of = {keys[row]: row for row in np.flatnonzero(trained.repeats == 0)}
    repeats = [row for row in np.flatnonzero(trained.repeats) if keys[row] in first_of]
    if not repeats:
        return np.empty(0)
    gaps = scores[repeats] - scores[[first_of[keys[row]] for row in repeats]]
    # Part of a gap is the judging data's noise, which the intervals count apart.
    noise = gaps[:, 1:].var(axis=1) if gaps.shape[1] > 1 else 0
    expected = 2 * estimator.luck(trained.coalitions[repeats]) ** 2
    ratios: Floats = (gaps[:, 0] ** 2 - noise) / expected
    return ratios
