"""AUROC and average precision, which judge how a model ranks the positive examples.

Each is a mean over the outputs that have both positive and negative examples. See `TaskType.flags`.
"""

from abc import abstractmethod

import numpy as np

from fedtally.common.tasks.metrics.metric import Metric, ratio
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Booleans, Floats


class _RankingMetric(Metric):
    def scores(self, statistics: Floats, targets: Targets, weightings: Floats) -> Floats:
        """Return the mean over the outputs that each weighting can judge."""
        totals = np.zeros((len(statistics), weightings.shape[1]))
        judged = np.zeros(weightings.shape[1])
        for output, flags in enumerate(self.task.flags(targets).T):
            is_positive = flags == 1
            is_negative = flags == 0
            can_judge = (is_positive @ weightings > 0) & (is_negative @ weightings > 0)
            if not can_judge.any():
                continue
            judged += can_judge
            for model, predictions in enumerate(statistics[:, :, output]):
                score = self._of_output(predictions, is_positive, is_negative, weightings)
                totals[model] += np.where(can_judge, score, 0)
        return ratio(totals, judged, otherwise=0.5)

    @abstractmethod
    def _of_output(
        self, predictions: Floats, is_positive: Booleans, is_negative: Booleans, weightings: Floats
    ) -> Floats:
        """Return one model's score for one output, under each weighting."""


class Auroc(_RankingMetric):
    """The chance that a positive example ranks above a negative one. A tie counts as half."""

    name = "auroc"
    title = "AUROC"

    def _of_output(
        self, predictions: Floats, is_positive: Booleans, is_negative: Booleans, weightings: Floats
    ) -> Floats:
        negatives = _Cumulative(predictions[is_negative], weightings[is_negative])
        positives = predictions[is_positive]
        beaten = (negatives.below(positives) + negatives.up_to(positives)) / 2
        weights = weightings[is_positive]
        return ratio((weights * beaten).sum(axis=0), weights.sum(axis=0) * negatives.total, 0.5)


class AveragePrecision(_RankingMetric):
    """The mean, over the positive examples, of the precision among all that rank as high."""

    name = "average-precision"
    title = "average precision"

    def _of_output(
        self, predictions: Floats, is_positive: Booleans, is_negative: Booleans, weightings: Floats
    ) -> Floats:
        thresholds = predictions[is_positive]
        weights = weightings[is_positive]
        positives = _Cumulative(thresholds, weights)
        negatives = _Cumulative(predictions[is_negative], weightings[is_negative])
        true_positives = positives.total - positives.below(thresholds)
        false_positives = negatives.total - negatives.below(thresholds)
        precisions = ratio(true_positives, true_positives + false_positives, 0)
        return ratio((weights * precisions).sum(axis=0), positives.total, 0)


class _Cumulative:
    """The weight of the values under any threshold. Results are thresholds x weightings."""

    def __init__(self, values: Floats, weightings: Floats) -> None:
        order = np.argsort(values)
        self._values = values[order]
        self._sums = np.zeros((len(values) + 1, weightings.shape[1]))
        np.cumsum(weightings[order], axis=0, out=self._sums[1:])
        self.total: Floats = self._sums[-1]

    def below(self, thresholds: Floats) -> Floats:
        return self._sums[np.searchsorted(self._values, thresholds, "left")]

    def up_to(self, thresholds: Floats) -> Floats:
        return self._sums[np.searchsorted(self._values, thresholds, "right")]
