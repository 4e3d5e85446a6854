"""What the consortium has without any member: docs/forecast.md, "The baseline"."""

from typing import Final

import numpy as np

from fedtally.common.study.settings import Settings
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.schema import Evidence

# The mean of a few random starts still has luck. It counts only this many standard errors ahead.
_STANDARD_ERRORS: Final = 4
# A start is trained once it has this fraction of the best teacher's gain over a constant answer.
_TRAINED: Final = 0.25


def baseline_scores(evidence: Evidence, metric: Metric, weightings: Floats) -> Floats:
    """Return the empty coalition's score under each weighting (examples x weightings).

    The first weighting must be the validation set itself.
    """
    settings = evidence.metadata.settings
    targets = evidence.targets
    starts = None
    if evidence.start_predictions is not None:
        statistics = metric.statistics(evidence.start_predictions, targets)
        starts = metric.scores(statistics, targets, weightings)
    return baseline_among(metric.constant_scores(targets, weightings), starts, settings)


def baseline_among(constant: Floats, starts: Floats | None, settings: Settings) -> Floats:
    """Choose the baseline, from a constant answer's scores and the starting model's.

    `constant` and the result are (weightings,), and `starts` is draws x weightings.
    """
    if settings.valuation.baseline == "chance" and settings.metric.is_accuracy:
        return np.full(len(constant), 1 / len(settings.data.classes))
    if settings.valuation.baseline == "chance" or starts is None:
        return constant
    error = starts[:, 0].std() / np.sqrt(max(1, len(starts) - 1))
    if starts[:, 0].mean() <= constant[0] + _STANDARD_ERRORS * error:
        return constant
    best: Floats = np.maximum(constant, starts.mean(axis=0))
    return best


def starts_trained(evidence: Evidence) -> bool:
    """Tell whether the starting model is known to have learned, however task.py came by it."""
    if evidence.metadata.settings.model.start:
        return True
    # The study's own metric may not be called here, since `verify` has only its recorded answers.
    if evidence.start_predictions is None or isinstance(evidence.metric, UserFunction):
        return False
    metric = evidence.metric
    once_each = np.ones((len(evidence.targets), 1))
    [constant] = metric.constant_scores(evidence.targets, once_each)
    [baseline] = baseline_scores(evidence, metric, once_each)
    best_teacher = max(evidence.metadata.teacher_score.values())
    return is_trained(constant, baseline, best_teacher)


def is_trained(constant: float, baseline: float, best_teacher: float) -> bool:
    """Tell from these three scores whether the starting model has learned."""
    return bool(baseline - constant > _TRAINED * max(0, best_teacher - constant))
