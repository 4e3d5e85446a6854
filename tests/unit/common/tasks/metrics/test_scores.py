"""The metrics against scikit-learn's, on predictions with many ties."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from fedtally.common.errors import RunError
from fedtally.common.tasks.classification import Classification
from fedtally.common.tasks.metrics.accuracy import Accuracy, BalancedAccuracy
from fedtally.common.tasks.metrics.c_index import CIndex
from fedtally.common.tasks.metrics.log_loss import LogLoss
from fedtally.common.tasks.metrics.r2 import R2
from fedtally.common.tasks.metrics.ranking import Auroc, AveragePrecision
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.common.tasks.multi_label import MultiLabel
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.survival import Survival
from tests.unit.common.tasks.metrics.oracle import EXAMPLES, MODELS, assert_equals_oracle

TWO = ("a", "b")
THREE = ("a", "b", "c")

each_ranking = pytest.mark.parametrize(
    ("metric", "oracle"),
    [(Auroc, metrics.roc_auc_score), (AveragePrecision, metrics.average_precision_score)],
)


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def class_probabilities(classes, rng):
    """Draw probabilities in quarters, so that many are equal, and some are 0 or 1."""
    return np.float32(rng.multinomial(4, [1 / classes] * classes, (MODELS, EXAMPLES)) / 4)


def label_probabilities(rng):
    return np.float32(rng.integers(0, 5, (MODELS, EXAMPLES, 3)) / 4)


def labels_with_gaps(rng):
    """Draw three labels. The last has one yes, which some resamples miss."""
    targets = rng.choice(np.float32([0, 1, np.nan]), (EXAMPLES, 3))
    targets[:, 2] *= 0
    targets[0, 2] = 1
    return targets


def quantities(rng):
    return np.float64(rng.integers(0, 6, (MODELS, EXAMPLES, 1))), rng.integers(0, 6, EXAMPLES) + 0.5


def mean_over_outputs(oracle, flags, predictions):
    scores = []
    for truth, predicted in zip(flags.T, predictions.T, strict=True):
        known = ~np.isnan(truth)
        if len(set(truth[known])) == 2:
            scores.append(oracle(truth[known], predicted[known]))
    return np.mean(scores)


@each_ranking
@pytest.mark.parametrize(("positive", "index"), [("", 1), ("a", 0), ("b", 1)])
def test_ranking_two_classes(metric, oracle, positive, index, rng):
    assert_equals_oracle(
        metric(Classification(TWO, positive)),
        lambda labels, predictions: oracle(labels == index, predictions[:, index]),
        class_probabilities(2, rng),
        np.int64(rng.random(EXAMPLES) < 0.3),
        rng,
    )


@each_ranking
def test_ranking_many_classes(metric, oracle, rng):
    assert_equals_oracle(
        metric(Classification(THREE)),
        lambda labels, predictions: oracle(np.eye(3)[labels], predictions, average="macro"),
        class_probabilities(3, rng),
        rng.choice(3, EXAMPLES, p=[0.5, 0.25, 0.25]),
        rng,
    )


@each_ranking
def test_ranking_labels_of_which_some_are_missing(metric, oracle, rng):
    assert_equals_oracle(
        metric(MultiLabel(THREE)),
        partial(mean_over_outputs, oracle),
        label_probabilities(rng),
        labels_with_gaps(rng),
        rng,
    )


@pytest.mark.parametrize("classes", [TWO, THREE])
def test_log_loss_of_classes(classes, rng):
    assert_equals_oracle(
        LogLoss(Classification(classes)),
        lambda labels, predictions: -metrics.log_loss(labels, predictions),
        class_probabilities(len(classes), rng),
        rng.integers(0, len(classes), EXAMPLES),
        rng,
    )


def test_log_loss_of_labels_of_which_some_are_missing(rng):
    def oracle(targets, predictions):
        known = ~np.isnan(targets)
        return -metrics.log_loss(targets[known], predictions[known])

    metric = LogLoss(MultiLabel(THREE))
    assert_equals_oracle(metric, oracle, label_probabilities(rng), labels_with_gaps(rng), rng)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_r2(offset, rng):
    predictions, targets = quantities(rng)
    metric = R2(Regression())
    assert_equals_oracle(metric, metrics.r2_score, predictions + offset, targets + offset, rng)


def test_the_users_function(rng):
    def own(targets, predictions):
        return -metrics.median_absolute_error(targets, predictions)

    assert_equals_oracle(UserFunction(Regression(), own), own, *quantities(rng), rng)


def test_the_users_function_needs_its_task_file():
    with pytest.raises(RunError, match=r"without its task\.py"):
        UserFunction(Regression()).score(np.zeros((2, 1)), np.zeros(2))


def test_accuracy(rng):
    assert_equals_oracle(
        Accuracy(Classification(THREE)),
        lambda labels, predictions: metrics.accuracy_score(labels, predictions.argmax(1)),
        class_probabilities(3, rng),
        rng.integers(0, 3, EXAMPLES),
        rng,
    )


def test_balanced_accuracy_under_resamples_within_classes(rng):
    metric = BalancedAccuracy(Classification(THREE))
    predictions, labels = class_probabilities(3, rng), rng.choice(3, EXAMPLES, p=[0.6, 0.2, 0.2])
    rows = np.array([rng.choice(np.flatnonzero(labels == label)) for label in labels])
    weightings = np.column_stack([np.ones(EXAMPLES), np.bincount(rows, minlength=EXAMPLES)])
    expected = [
        [metrics.balanced_accuracy_score(labels, each, sample_weight=w) for w in weightings.T]
        for each in predictions.argmax(2)
    ]
    scores = metric.scores(metric.statistics(predictions, labels), labels, weightings)
    np.testing.assert_allclose(scores, expected)


ONE_IN_FOUR = np.array([0, 0, 0, 1])
LABELS = np.float32([[1, 1], [0, 0], [0, np.nan], [0, np.nan]])
LOG_QUARTERS = np.log(1 / 4) + 3 * np.log(3 / 4)


@pytest.mark.parametrize(
    ("metric", "targets", "expected"),
    [
        (Accuracy(Classification(TWO)), ONE_IN_FOUR, 3 / 4),
        (BalancedAccuracy(Classification(TWO)), ONE_IN_FOUR, 1 / 2),
        (Auroc(Classification(TWO)), ONE_IN_FOUR, 1 / 2),
        (AveragePrecision(Classification(TWO)), ONE_IN_FOUR, 1 / 4),
        (AveragePrecision(Classification(TWO, "a")), ONE_IN_FOUR, 3 / 4),
        (LogLoss(Classification(TWO)), ONE_IN_FOUR, LOG_QUARTERS / 4),
        (AveragePrecision(MultiLabel(TWO)), LABELS, (1 / 4 + 1 / 2) / 2),
        (LogLoss(MultiLabel(TWO)), LABELS, (LOG_QUARTERS + 2 * np.log(1 / 2)) / 6),
        (R2(Regression()), np.array([1.0, 2, 3, 10]), 0),
        (
            UserFunction(Regression(), lambda y, p: -metrics.mean_absolute_error(y, p)),
            np.array([1.0, 2, 3, 10]),
            -(1.5 + 0.5 + 0.5 + 7.5) / 4,
        ),
        (CIndex(Survival()), np.array([[1.0, 1], [2, 0], [3, 1], [4, 0]]), 1 / 2),
    ],
)
def test_the_best_constant_answers_score(metric, targets, expected):
    assert metric.constant_scores(targets, np.ones((4, 1))) == pytest.approx([expected])


def test_a_constant_answers_score_follows_the_resample():
    weightings = np.array([[1.0, 1, 1, 1], [1, 0, 0, 3]]).T
    scores = AveragePrecision(Classification(TWO)).constant_scores(ONE_IN_FOUR, weightings)
    assert scores == pytest.approx([1 / 4, 3 / 4])
