import numpy as np
import pytest

from fedtally.bench.method_runner import validation_gradient
from fedtally.common.model.inference import evaluate

pytestmark = pytest.mark.patient


def test_the_validation_gradient_is_the_slope_of_the_validation_loss(experiment):
    task, weights = experiment.task, experiment.task.initial_weights(0, experiment.validation)
    key, step = task.trainable[-1], np.zeros_like(weights[task.trainable[-1]])
    step[-1] = 0.01
    up, down = (
        evaluate(
            task, weights | {key: weights[key] + s}, experiment.validation, experiment.study.metric
        ).loss
        for s in (step, -step)
    )
    assert validation_gradient(experiment, weights)[-1] == pytest.approx(
        (up - down) / 0.02, abs=1e-4
    )
