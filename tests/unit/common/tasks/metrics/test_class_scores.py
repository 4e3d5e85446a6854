"""Each class's own score, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from fedtally.common.tasks.classification import Classification
from fedtally.common.tasks.metrics.accuracy import Accuracy
from fedtally.common.tasks.metrics.dice import Dice
from fedtally.common.tasks.metrics.log_loss import LogLoss
from fedtally.common.tasks.metrics.r2 import R2
from fedtally.common.tasks.metrics.ranking import Auroc, AveragePrecision
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.segmentation import Segmentation

THREE = ("a", "b", "c")
RNG = np.random.default_rng(0)
LABELS, PROBABILITIES = RNG.integers(0, 3, 60), RNG.dirichlet([1, 1, 1], 60)


def class_scores(metric, predictions, targets):
    statistics = metric.statistics(predictions[None], targets)
    scores = metric.class_scores(statistics, targets, np.ones((len(targets), 1)))
    return {index: each.item() for index, each in scores.items()}


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        (Accuracy, lambda c: metrics.recall_score(c == LABELS, PROBABILITIES.argmax(axis=1) == c)),
        (Auroc, lambda c: metrics.roc_auc_score(c == LABELS, PROBABILITIES[:, c])),
        (
            AveragePrecision,
            lambda c: metrics.average_precision_score(c == LABELS, PROBABILITIES[:, c]),
        ),
        (
            LogLoss,
            lambda c: (
                -metrics.log_loss(LABELS[c == LABELS], PROBABILITIES[c == LABELS], labels=range(3))
            ),
        ),
    ],
)
def test_a_classification_is_scored_class_by_class(metric, oracle):
    scores = class_scores(metric(Classification(THREE)), PROBABILITIES, LABELS)
    assert scores == pytest.approx({index: oracle(index) for index in range(3)})


def test_dice_is_each_classes_f1_without_the_background():
    masks, predictions = (
        LABELS.reshape(5, 3, 4),
        PROBABILITIES.reshape(5, 3, 4, 3).transpose(0, 3, 1, 2),
    )
    f1 = metrics.f1_score(LABELS, PROBABILITIES.argmax(axis=1), average=None)
    assert class_scores(Dice(Segmentation(THREE)), predictions, masks) == pytest.approx(
        {1: f1[1], 2: f1[2]}
    )


def test_one_ranking_or_a_quantity_has_no_classes_to_tell_apart():
    assert class_scores(Auroc(Classification(THREE[:2])), PROBABILITIES[:, :2], LABELS % 2) == {}
    assert class_scores(R2(Regression(())), PROBABILITIES[:, :1], PROBABILITIES[:, 1]) == {}
