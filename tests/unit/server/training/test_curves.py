import numpy as np
import pytest

from fedtally.server.training.curves import curves_of


def test_four_examples_give_the_curves_that_are_worked_by_hand():
    curves = curves_of(np.array([False, False, True, True]), np.array([0.1, 0.4, 0.35, 0.8]))
    assert (curves.examples, curves.positives, curves.auroc) == (4, 2, 0.75)
    assert curves.average_precision == pytest.approx((1 + 2 / 3) / 2)
    assert (curves.roc.x, curves.roc.y) == ((0, 0, 0.5, 0.5, 1), (0, 0.5, 0.5, 1, 1))
    assert curves.precision_recall.x == (0, 0.5, 0.5, 1, 1)
    assert curves.precision_recall.y == (1, 1, 0.5, 0.6667, 0.5)
    assert (curves.calibration.x, curves.calibration.y) == ((0.1, 0.35, 0.4, 0.8), (0, 1, 0, 1))


def test_a_large_set_keeps_few_points_and_its_shape():
    rng = np.random.default_rng(0)
    probabilities = rng.beta(1, 8, 50_000)
    curves = curves_of(rng.random(len(probabilities)) < probabilities, probabilities)
    roc, precision_recall = curves.roc, curves.precision_recall
    assert max(len(roc.x), len(precision_recall.x)) <= 100
    assert (roc.x[0], roc.y[0], roc.x[-1], roc.y[-1]) == (0, 0, 1, 1)
    area = np.diff(roc.x) @ (np.add(roc.y[1:], roc.y[:-1]) / 2)
    assert area == pytest.approx(curves.auroc, abs=0.002)
    area = np.diff(precision_recall.x) @ precision_recall.y[1:]
    assert area == pytest.approx(curves.average_precision, abs=0.01)
    assert len(curves.calibration.x) == 10
    assert curves.calibration.y == pytest.approx(curves.calibration.x, abs=0.02)


def test_a_constant_answer_lies_on_the_chance_lines():
    curves = curves_of(np.arange(20) < 5, np.full(20, 0.3, np.float32))
    assert (curves.auroc, curves.average_precision) == (0.5, 0.25)
    assert (curves.calibration.x, curves.calibration.y) == ((0.3,), (0.25,))
