"""Scoring the retrained models' stored predictions for the validation set."""

from collections.abc import Callable

import numpy as np

from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.retraining.validation_set import weightings_of


def validation_scores(
    predictions: Callable[[int], Floats], trainings: int, evidence: Evidence, metric: Metric
) -> Floats:
    """Return trainings x weightings. There are no weightings if holdouts judge the study."""
    if evidence.judged_on == "holdouts":
        return np.empty((trainings, 0))
    weightings = weightings_of(evidence)
    scores = np.empty((trainings, weightings.shape[1]))
    for row in range(trainings):
        statistics = metric.statistics(predictions(row)[None], evidence.targets)
        [scores[row]] = metric.scores(statistics, evidence.targets, weightings)
    return scores
