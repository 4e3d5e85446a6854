"""What an answer doesn't tell: a small count, or one example's prediction or target."""

import itertools

import numpy as np
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings
from fedtally.common.tasks.metrics.disclosure.runs import run_sizes
from fedtally.common.tasks.metrics.disclosure.withholding import disclosable
from fedtally.common.tasks.metrics.registry import METRICS
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.survival import Survival
from tests.unit.common.tasks.metrics.disclosure.holdouts import (
    LABELS,
    MASKS,
    MIN_COUNT,
    THREE,
    TWO,
    Holdout,
    answers,
    draw,
    each_metric,
    federation,
    pooled,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_no_count_and_no_remainder_is_small():
    for counts in itertools.product([0, 1, 4, 5, 6, 9, 30], repeat=3):
        classes = np.arange(3).repeat(counts)
        if len(classes) >= MIN_COUNT:
            kept = np.bincount(classes[disclosable(classes, MIN_COUNT)], minlength=3)
            told = [*kept, len(classes) - kept.sum()]
            assert all(count == 0 or count >= MIN_COUNT for count in told), counts


def test_runs_hold_every_value_and_none_is_short():
    for count in range(MIN_COUNT, 400):
        sizes = run_sizes(count, 32, MIN_COUNT)
        assert sizes.sum() == count
        assert sizes.min() >= MIN_COUNT
        assert len(sizes) <= 32


@each_metric
def test_too_small_a_holdout_answers_zeros_and_changes_no_merge(metric, rng):
    tiny, *others = answers(metric, federation(metric.task, [4, 60, 60], rng), resamples=5)
    assert not any(array.any() for array in tiny.values())
    np.testing.assert_allclose(metric.merged_scores([tiny, *others]), metric.merged_scores(others))
    for judges in ([tiny], [tiny, tiny]):
        assert np.isnan(metric.merged_scores(judges)).all()
        assert np.isnan(metric.merged_constant_scores(judges)).all()


@pytest.mark.parametrize(
    "metric",
    [
        *(METRICS[name](THREE) for name in ("balanced-accuracy", "auroc", "average-precision")),
        METRICS["auroc"](LABELS),
        METRICS["c-index"](Survival()),
    ],
    ids=lambda metric: f"{metric.task.name}-{metric.name}",
)
def test_predictions_for_a_rare_class_leave_no_trace(metric, rng):
    holdout = draw(metric.task, 60, rng)
    is_rare = np.arange(60) < MIN_COUNT - 1
    if metric.task is THREE:
        holdout.targets = np.where(is_rare, 2, holdout.targets % 2)
    else:
        holdout.targets[:, 1] = is_rare
    before = holdout.answer(metric, resamples=20)
    holdout.predictions[:, is_rare, -1 if metric.task is not LABELS else 1] = 0.999
    np.testing.assert_equal(holdout.answer(metric, resamples=20), before)


def test_a_class_in_few_masks_leaves_no_trace(rng):
    holdout = draw(MASKS, 20, rng)
    holdout.targets[MIN_COUNT - 1 :] %= 2
    pixels = holdout.answer(METRICS["dice"](MASKS))["pixels"]
    assert pixels[:, :, 0].all()
    assert not pixels[:, :, 1].any()


def test_with_a_class_withheld_the_merge_is_that_of_the_other_rows(rng):
    holdouts = federation(TWO, [200, 200, 200], rng)
    holdouts[0].targets = np.int64(np.arange(200) < 2)
    is_kept = np.concatenate([disclosable(each.targets, MIN_COUNT) for each in holdouts])
    assert np.count_nonzero(~is_kept) == MIN_COUNT
    whole = pooled(holdouts)
    expected = roc_auc_score(whole.targets[is_kept], whole.predictions[0, is_kept, 1])
    metric = METRICS["auroc"](TWO)
    assert metric.merged_scores(answers(metric, holdouts))[0, 0] == pytest.approx(
        expected, abs=2e-3
    )


@pytest.mark.parametrize("name", ["auroc", "average-precision", "log-loss"])
@pytest.mark.parametrize("min_count", [1, MIN_COUNT])
def test_no_number_is_one_examples_prediction(name, min_count, rng):
    holdout = draw(TWO, 14, rng, models=1)
    answer = holdout.answer(METRICS[name](TWO), resamples=100, min_count=min_count)
    sent = np.concatenate([array.ravel() for array in answer.values()])
    secret = np.float64(holdout.predictions).ravel()
    for values in (secret, np.log(secret), logit(secret)):
        assert not np.isclose(sent[:, None], values, rtol=1e-5, atol=0).any()


@pytest.mark.parametrize("stragglers", [1, 2])
def test_predictions_among_saturated_ones_leave_no_trace(stragglers):
    def answer(others):
        positive = np.float32([[0.1] * 5 + others[:stragglers] + [1] * (5 - stragglers)])
        holdout = Holdout(np.stack([1 - positive, positive], axis=2), np.arange(2).repeat(5))
        return holdout.answer(METRICS["auroc"](TWO), resamples=20)

    np.testing.assert_equal(answer([0.6, 0.7]), answer([0.8, 0.9]))


def test_moves_keep_the_resamples_covariances_but_none_of_their_sums(rng):
    """Five errors that are powers of 6 can be read from the digits of a resample's sum of them."""
    errors = np.array([6.0 ** np.arange(5), rng.random(5)])
    targets = np.arange(5.0)
    metric = METRICS["r2"](Regression())
    weightings = bootstrap_weightings(targets, metric, 100, seed=1)
    predictions = (targets + np.sqrt(errors))[:, :, None]
    sent = metric.disclosed(predictions, targets, weightings, MIN_COUNT)["error_moves"]
    plain = errors @ (weightings[:, 1:] - 1)
    np.testing.assert_allclose(sent @ sent.T, plain @ plain.T, rtol=1e-4)
    assert np.mean(np.abs(sent[0] - sent[0].round()) < 0.01) < 0.1

    # Each holdout has a rotation of its own, so one member's tells nothing of another's.
    other = bootstrap_weightings(targets, metric, 100, seed=2)
    other[:, 2:] = weightings[:, 2:]
    resent = metric.disclosed(predictions, targets, other, MIN_COUNT)["error_moves"]
    assert abs(np.corrcoef(sent[0], resent[0])[0, 1]) < 0.4


def test_one_time_and_risk_among_equal_ones_leave_no_trace():
    def answer(time, risk):
        times = [1, 2, 3, 4, 5, time, 365, 365, 365, 365]
        risks = np.array([[5, 4, 3, 2, 1, risk, 0, 0, 0, 0]])[:, :, None]
        holdout = Holdout(risks, np.column_stack([times, np.arange(10) < 5]).astype(float))
        return holdout.answer(METRICS["c-index"](Survival()), resamples=20)

    np.testing.assert_equal(answer(100, 0.2), answer(200, 0.7))
