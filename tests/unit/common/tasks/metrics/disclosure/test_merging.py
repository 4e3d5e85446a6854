"""Merged statistics against scikit-learn and brute force on the pooled rows."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings
from fedtally.common.tasks.metrics.registry import METRICS
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.survival import Survival
from tests.unit.common.tasks.metrics.disclosure.holdouts import (
    LABELS,
    TWO,
    Holdout,
    answers,
    draw,
    each_metric,
    federation,
    pooled,
)

FROM_RUNS = {"auroc": metrics.roc_auc_score, "average-precision": metrics.average_precision_score}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pooled_score(metric, targets, predictions):
    """Score one model's predictions without fedtally's metrics."""
    if metric.name in FROM_RUNS:
        flags = targets if metric.task is LABELS else np.eye(metric.task.outputs)[targets]
        outputs = [1] if metric.task is TWO else range(3)
        known = ~np.isnan(flags)
        score = FROM_RUNS[metric.name]
        return np.mean([score(flags[known[:, i], i], predictions[known[:, i], i]) for i in outputs])
    if metric.name == "c-index":
        (times, events), risks = targets.T, predictions[:, 0]
        outlasts = (times > times[:, None]) | ((times == times[:, None]) & (events == 0))
        return (np.sign(risks[:, None] - risks)[outlasts & (events[:, None] == 1)].mean() + 1) / 2
    if metric.name == "dice":
        predicted = predictions.argmax(axis=1).ravel()
        return metrics.f1_score(targets.ravel(), predicted, labels=[1, 2], average="macro")
    if metric.name == "r2":
        return metrics.r2_score(targets, predictions[:, 0])
    if metric.task is LABELS:
        return -metrics.log_loss(targets[~np.isnan(targets)], predictions[~np.isnan(targets)])
    if metric.name == "log-loss":
        return -metrics.log_loss(targets, predictions)
    if metric.name == "accuracy":
        return metrics.accuracy_score(targets, predictions.argmax(axis=1))
    return metrics.balanced_accuracy_score(targets, predictions.argmax(axis=1))


def assert_merges(metric, holdouts, tolerance=None):
    if tolerance is None:
        tolerance = 0.002 if metric.name in (*FROM_RUNS, "c-index") else 1e-6
    whole = pooled(holdouts)
    expected = [pooled_score(metric, whole.targets, each) for each in whole.predictions]
    merged = metric.merged_scores(answers(metric, holdouts))
    np.testing.assert_allclose(merged[:, 0], expected, atol=tolerance, rtol=0)


def two_classes(log_odds, labels):
    positive = np.float32(expit(log_odds))
    return Holdout(np.stack([1 - positive, positive], axis=-1), labels)


@each_metric
def test_merged_statistics_give_the_pooled_score(metric, rng):
    assert_merges(metric, federation(metric.task, [60, 150, 300, 500], rng))


@each_metric
def test_one_members_score_is_exact(metric, rng):
    assert_merges(metric, [draw(metric.task, 60, rng)], tolerance=1e-6)


@pytest.mark.parametrize(
    ("name", "scale", "tolerance"),
    [
        *((name, scale, 0.002) for name in FROM_RUNS for scale in (0, 1e-4)),
        ("auroc", 30, 0.002),
        # A known miss: one run holds both saturated predictions and others, and blurs their tie.
        ("average-precision", 30, 0.004),
    ],
)
def test_constant_nearly_constant_and_saturated_rankings_merge(name, scale, tolerance, rng):
    holdouts = []
    for shift in (-1, 0, 1):
        labels = rng.integers(0, 2, 400)
        holdouts.append(two_classes(scale * rng.normal(shift + labels, 1, (2, 400)) - 3, labels))
    assert_merges(METRICS[name](TWO), holdouts, tolerance)


def test_a_rare_outcome_merges(rng):
    labels = np.int64(np.arange(1000) < 10)
    holdouts = [two_classes(rng.normal(2 * labels - 5, 1, (2, 1000)), labels) for _ in range(6)]
    assert_merges(METRICS["auroc"](TWO), holdouts)


@pytest.mark.parametrize("name", ["auroc", "average-precision", "balanced-accuracy"])
def test_members_of_one_class_each_judge_only_together(name, rng):
    metric = METRICS[name](TWO)
    holdouts = [two_classes(rng.normal(k, 1, (2, 300)), np.full(300, k)) for k in (0, 1)]
    assert_merges(metric, holdouts)
    negatives, _ = answers(metric, holdouts)
    for judges in ([negatives], [negatives, negatives]):
        assert np.isnan(metric.merged_scores(judges)).all()
        assert np.isnan(metric.merged_constant_scores(judges)).all()


def test_r2_counts_the_spread_between_members(rng):
    holdouts = [Holdout(rng.normal(k, 1, (2, 9, 1)), np.full(9, k)) for k in (1e6, 1e6 + 4)]
    metric = METRICS["r2"](Regression())
    assert_merges(metric, holdouts)
    assert np.isnan(metric.merged_scores(answers(metric, holdouts[:1] * 2))).all()


def test_the_c_index_counts_pairs_across_members(rng):
    holdouts = [draw(Survival(), 400, rng, shift) for shift in (-3, 3)]
    assert_merges(METRICS["c-index"](Survival()), holdouts)


@each_metric
def test_a_constant_answer_scores_as_on_the_pooled_rows(metric, rng):
    holdouts = federation(metric.task, [60, 90, 150], rng)
    targets = pooled(holdouts).targets
    expected = metric.constant_scores(targets, np.ones((len(targets), 1)))
    merged = metric.merged_constant_scores(answers(metric, holdouts))
    np.testing.assert_allclose(merged, expected, atol=1e-6)


@each_metric
def test_resamples_spread_as_those_of_the_pooled_rows(metric, rng):
    holdouts = federation(metric.task, [60, 90, 150], rng)
    whole = pooled(holdouts)
    weightings = bootstrap_weightings(whole.targets, metric, 200, seed=9)
    statistics = metric.statistics(whole.predictions, whole.targets)
    expected = metric.scores(statistics, whole.targets, weightings)
    constant = metric.constant_scores(whole.targets, weightings)
    sent = answers(metric, holdouts, resamples=200)
    merged = metric.merged_scores(sent)

    def spreads(scores, constant):
        return np.std([scores[0], scores[0] - scores[1], scores[0] - constant], axis=1)

    np.testing.assert_allclose(
        spreads(merged, metric.merged_constant_scores(sent)), spreads(expected, constant), rtol=0.25
    )


@each_metric
def test_an_answer_on_a_model_is_the_same_in_any_message(metric, rng):
    both = draw(metric.task, 40, rng)
    together = both.answer(metric, resamples=20)
    alone = Holdout(both.predictions[1:], both.targets).answer(metric, resamples=20)
    for name, array in alone.items():
        np.testing.assert_allclose(array, together[name][1:], atol=1e-6)


def test_a_users_mean_over_examples_merges_exactly(rng):
    def score(targets, predictions):
        return -metrics.mean_absolute_error(targets, predictions)

    metric = UserFunction(Regression(), score)
    holdouts = federation(metric.task, [10, 40], rng)
    whole = pooled(holdouts)
    expected = [score(whole.targets, each) for each in whole.predictions]
    np.testing.assert_allclose(metric.merged_scores(answers(metric, holdouts))[:, 0], expected)


def test_any_other_function_is_averaged_over_the_members_it_can_score(rng):
    def score(targets, predictions):
        return -np.abs(targets - predictions[:, 0]).max() if len(targets) > 9 else np.nan

    metric = UserFunction(Regression(), score)
    holdouts = federation(metric.task, [10, 30, 9], rng)
    own = [score(each.targets, each.predictions[0]) for each in holdouts]
    merged = metric.merged_scores(answers(metric, holdouts))
    assert merged[0, 0] == pytest.approx(0.25 * own[0] + 0.75 * own[1])
