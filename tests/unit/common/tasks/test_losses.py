"""Each task's loss, against the same quantity worked out another way."""

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.utils.class_weight import compute_sample_weight

from fedtally.common.tasks.classification import Classification
from fedtally.common.tasks.multi_label import MultiLabel
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.survival import Survival

CLASSES = ("a", "b", "c")


def loss_and_gradient(task, outputs, targets, class_weights=None):
    outputs = torch.tensor(outputs, requires_grad=True)
    weights = None if class_weights is None else torch.tensor(class_weights)
    loss = task.loss(outputs, torch.tensor(targets), weights)
    loss.backward()
    return loss.item(), outputs.grad.numpy()


@pytest.mark.parametrize("seed", range(10))
def test_the_cox_loss_is_breslows_partial_likelihood(seed):
    rng = np.random.default_rng(seed)
    times, events, risks = rng.integers(0, 6, 25), rng.random(25) < 0.6, rng.normal(size=25)
    log_likelihood, score = 0, events.astype(float)
    for time in np.unique(times):
        failing = events & (times == time)
        hazards = np.exp(risks) * (times >= time)
        log_likelihood += risks[failing].sum() - failing.sum() * np.log(hazards.sum())
        score -= failing.sum() * hazards / hazards.sum()
    targets = np.column_stack([times, events]).astype(float)
    loss, gradient = loss_and_gradient(Survival(), risks[:, None], targets)
    assert loss == pytest.approx(-log_likelihood / 25)
    np.testing.assert_allclose(gradient[:, 0], -score / 25, atol=1e-12)


def test_the_cox_loss_takes_risks_whose_exponentials_overflow():
    risks = np.float32([[500], [-500], [0]])
    loss, gradient = loss_and_gradient(Survival(), risks, np.array([[3.0, 1], [2, 1], [1, 0]]))
    assert loss == pytest.approx(1000 / 3)
    np.testing.assert_allclose(gradient[:, 0], [1 / 3, -1 / 3, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("task", "targets"),
    [
        (Survival(), np.array([[3.0, 0], [1, 0], [1, 0]])),
        (MultiLabel(("a",)), np.full((3, 1), np.nan)),
    ],
    ids=["no event", "no label"],
)
def test_a_batch_with_nothing_to_learn_has_no_loss_and_no_gradient(task, targets):
    loss, gradient = loss_and_gradient(task, np.array([[0.5], [-2.0], [1.0]]), targets)
    assert loss == 0
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize("batches", [1, 4, 20])
def test_class_weights_balance_an_epoch_whatever_its_batches(batches):
    task = Classification(CLASSES)
    labels = np.repeat([0, 2], [17, 3])  # the member has no example of b
    logits = np.random.default_rng(0).normal(size=(20, 3))
    weights = task.class_weights(labels)
    losses = [
        loss_and_gradient(task, logits[rows], labels[rows], weights)[0]
        for rows in np.split(np.arange(20), batches)
    ]
    expected = log_loss(
        labels,
        torch.tensor(logits).softmax(1).numpy(),
        labels=[0, 1, 2],
        sample_weight=compute_sample_weight("balanced", labels),
    )
    assert np.mean(losses) == pytest.approx(expected)


def test_the_multi_label_loss_is_the_log_loss_of_the_known_labels():
    rng = np.random.default_rng(0)
    targets, logits = rng.choice([0, 1, np.nan], (30, 3)), rng.normal(size=(30, 3))
    known = ~np.isnan(targets)
    loss, gradient = loss_and_gradient(MultiLabel(CLASSES), logits, targets)
    assert loss == pytest.approx(log_loss(targets[known], 1 / (1 + np.exp(-logits[known]))))
    np.testing.assert_array_equal(gradient[~known], 0)


def test_label_weights_balance_each_label_that_has_both_answers():
    task = MultiLabel((*CLASSES, "d"))
    columns = [[1, 0, 0, 0, np.nan], [0] * 5, [1] * 5, [np.nan] * 5]
    targets = np.array(columns).T
    weights = task.class_weights(targets)
    np.testing.assert_array_equal(weights, [3, 1, 1, 1])
    _, gradient = loss_and_gradient(task, np.zeros((5, 4)), targets, weights)
    np.testing.assert_allclose(gradient.sum(axis=0), np.array([0, 2.5, -2.5, 0]) / 14, atol=1e-12)


def test_the_regression_loss_is_the_squared_error_of_its_predictions_in_deviations():
    task = Regression(target_mean=50, target_deviation=8)
    rng = np.random.default_rng(0)
    outputs, targets = rng.normal(size=(20, 1)), rng.normal(50, 8, 20)
    error = mean_squared_error(targets, task.predictions(torch.tensor(outputs)).numpy())
    assert loss_and_gradient(task, outputs, targets)[0] == pytest.approx(error / 64)
