"""Allowing for what averaging the teachers loses."""

import numpy as np
import pytest

from fedtally.server.valuation.holdouts.averaging import AveragingLoss


@pytest.mark.parametrize(
    ("average", "best", "expected"),
    [
        (0.5, 1, [0, 0.1, 0.4, 0.7, 0.85, 1]),
        (0.5, np.inf, [0, 0.1, 0.4, 0.7, 0.95, 1.2]),
        (0.8, 1, [0, 0.1, 0.3, 0.5, 0.75, 1]),
    ],
)
def test_a_score_like_the_validation_sets_gains_the_whole_loss(average, best, expected):
    own = np.array([0, 0.1, 0.3, 0.5, 0.75, 1])[:, None]
    loss = AveragingLoss(baseline=0.1, average=average, forecast=0.7, best=best)
    scores = loss.made_good(own + np.array([0, -0.02]))
    assert scores[:, 0] == pytest.approx(expected)
    assert scores[:, 0] - scores[:, 1] == pytest.approx(0.02)
