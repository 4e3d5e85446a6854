"""Made-up holdouts of members that differ, for every task and metric."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import expit, softmax

from fedtally.common.tasks.classification import Classification
from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings
from fedtally.common.tasks.metrics.registry import METRICS
from fedtally.common.tasks.multi_label import MultiLabel
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.segmentation import Segmentation
from fedtally.common.tasks.survival import Survival

TWO = Classification(("a", "b"))
THREE = Classification(("a", "b", "c"))
LABELS = MultiLabel(("a", "b", "c"))
MASKS = Segmentation(("background", "a", "b"))
TASKS = (TWO, THREE, LABELS, Regression(target_mean=50, target_deviation=9), Survival(), MASKS)
MIN_COUNT = 5

each_metric = pytest.mark.parametrize(
    "metric",
    [METRICS[name](task) for task in TASKS for name in task.metrics],
    ids=lambda metric: f"{metric.task.name}-{metric.task.outputs}-{metric.name}",
)


@dataclass
class Holdout:
    predictions: np.ndarray
    targets: np.ndarray

    def answer(self, metric, resamples=0, seed=0, min_count=MIN_COUNT):
        weightings = bootstrap_weightings(self.targets, metric, resamples, seed)
        return metric.disclosed(self.predictions, self.targets, weightings, min_count)


def draw(task, size, rng, shift=0.0, models=2):
    """Draw a holdout, and the predictions of models that are alike but not the same."""
    shape = (size, task.outputs, *([4, 4] if task is MASKS else []))
    truth = rng.normal(size=shape) * 1.5
    truth[:, -1] += shift
    outputs = truth + rng.normal(size=(models, *shape))
    if task.has_classes or task is MASKS:
        targets = (truth + rng.gumbel(size=shape)).argmax(axis=1)
        return Holdout(np.float32(softmax(outputs, axis=2)), targets)
    if task is LABELS:
        flags = np.where(rng.random(shape) < 0.1, np.nan, rng.random(shape) < expit(truth))
        return Holdout(np.float32(expit(outputs)), np.float32(flags))
    if isinstance(task, Regression):
        return Holdout(50 + 5 * outputs, 50 + 5 * (truth[:, 0] + rng.normal(size=size)))
    times, ends = np.ceil(100 * rng.exponential([np.exp(-truth[:, 0] / 2), np.full(size, 2)]))
    return Holdout(outputs, np.column_stack([np.minimum(times, ends), times <= ends]))


def federation(task, sizes, rng, models=2):
    shifts = np.linspace(-0.5, 0.5, len(sizes))
    return [draw(task, size, rng, shift, models) for size, shift in zip(sizes, shifts, strict=True)]


def pooled(holdouts):
    return Holdout(
        np.concatenate([each.predictions for each in holdouts], axis=1),
        np.concatenate([each.targets for each in holdouts]),
    )


def answers(metric, holdouts, resamples=0):
    return [each.answer(metric, resamples, seed) for seed, each in enumerate(holdouts)]
