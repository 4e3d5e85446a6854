import numpy as np
import pytest

from fedtally.bench.case import cases_of_study
from fedtally.bench.experiment import Experiment
from fedtally.bench.validation_gradient import validation_gradient
from fedtally.common.model.inference import evaluate
from tests.support.task_studies import DRAWS, task_consortium

pytestmark = pytest.mark.patient


def assert_gradient_is_the_slope(experiment, key):
    task, weights = experiment.task, experiment.task.initial_weights(0, experiment.validation)
    step = np.zeros_like(weights[key])
    step.flat[-1] = 0.01
    up, down = (
        evaluate(
            task, weights | {key: weights[key] + s}, experiment.validation, experiment.study.metric
        ).loss
        for s in (step, -step)
    )
    index = sum(weights[name].size for name in task.trainable[: task.trainable.index(key) + 1]) - 1
    assert validation_gradient(experiment, weights)[index] == pytest.approx(
        (up - down) / 0.02, abs=1e-4
    )


def test_the_validation_gradient_is_the_slope_of_the_validation_loss(experiment):
    assert_gradient_is_the_slope(experiment, experiment.task.trainable[-1])


@pytest.mark.parametrize("task", DRAWS)
def test_it_is_the_slope_of_each_tasks_own_loss(tmp_path, task):
    made = task_consortium(tmp_path, task)
    overrides = {"valuation.metric": "auroc"} if task == "classification" else {}
    experiment = Experiment(cases_of_study(made.study, made.sites, 1, overrides)[0])
    # Not the last bias, on which Cox's loss doesn't depend.
    assert_gradient_is_the_slope(experiment, experiment.task.trainable[-2])
