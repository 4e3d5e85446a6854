"""Estimating the scores of ensembles that nobody judged."""

import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from fedtally.server.evidence.ensemble_design import designed_coalitions
from fedtally.server.valuation.forecast.interpolation import Interpolation, InterpolationConstants


@pytest.mark.parametrize("metric", [r2_score, roc_auc_score])
def test_it_leaves_a_tenth_of_the_error_of_averaging_the_teachers_scores(metric):
    rng = np.random.default_rng(0)
    members = 14
    signal = rng.normal(size=300)
    targets = signal + rng.normal(size=300)
    targets = targets > 0 if metric is roc_auc_score else targets
    predictions = signal + rng.uniform(0.3, 1.5, (members, 1)) * rng.normal(size=(members, 300))
    sizes = rng.uniform(1, 3, members) ** 2

    def true_scores(weights):
        return np.array([[metric(targets, row @ predictions / row.sum())] for row in weights])

    teachers = true_scores(np.eye(members))
    judged = designed_coalitions(members, 120, rng)[members:] * sizes
    model = Interpolation(teachers, judged, true_scores(judged), InterpolationConstants())
    assert model.scores(np.eye(members)) == pytest.approx(teachers)

    fresh = (rng.random((40, members)) < 0.5) * sizes
    averages = fresh @ teachers / fresh.sum(axis=1, keepdims=True)
    truth = true_scores(fresh)
    assert np.abs(model.scores(fresh) - truth).mean() < 0.1 * np.abs(averages - truth).mean()
