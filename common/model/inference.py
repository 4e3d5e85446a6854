"""Passing a whole data set through a model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedtally.common.data.examples import Examples
from fedtally.common.model.compute import seeded, to_device
from fedtally.common.model.layers import Outputs
from fedtally.common.model.task import Task
from fedtally.common.tasks.metrics import Metric, score_of
from fedtally.common.util.arrays import Arrays, Floats, Integers


@dataclass(frozen=True)
class ModelOutputs:
    """What a model makes of a data set, with a row for each example."""

    probabilities: Floats
    features: Floats


def outputs(task: Task, weights: Arrays, examples: Examples) -> Iterator[tuple[Integers, Outputs]]:
    model = task.model(weights)
    for rows in examples.chunks():
        # Seeded, because some models keep their dropout on in evaluation mode.
        with seeded(int(rows[0])):
            result = infer(task, model, to_device(examples.inputs(rows), task.device))
        yield rows, result


@torch.no_grad()
def infer(task: Task, model: nn.Module, inputs: Tensor) -> Outputs:
    """A batch that is too large for the GPU goes through in halves."""
    try:
        return task.layers.run(model, inputs)
    except torch.OutOfMemoryError:
        if len(inputs) == 1:
            raise
    halves = (infer(task, model, half) for half in inputs.chunk(2))
    parts = zip(*([half.logits, half.features, *half.taps] for half in halves), strict=True)
    logits, features, *taps = map(torch.cat, parts)
    return Outputs(logits, features, taps)


def run_inference(task: Task, weights: Arrays, examples: Examples) -> ModelOutputs | None:
    """None if the model's outputs overflow."""
    probabilities, features = [], []
    for _, result in outputs(task, weights, examples):
        if not _is_finite(result):
            return None
        probabilities.append(result.logits.softmax(1).cpu().numpy())
        features.append(result.features.cpu().numpy())
    return ModelOutputs(np.concatenate(probabilities), np.concatenate(features))


def class_means(task: Task, weights: Arrays, examples: Examples) -> Floats:
    """Equation 8: the mean feature vector of each class, and zeros for a class with no example."""
    counts = examples.class_counts()
    sums = np.zeros((len(counts), task.layers.feature_width))
    for rows, result in outputs(task, weights, examples):
        np.add.at(sums, examples.labels[rows], result.features.cpu().numpy())
    return (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)


def evaluate(
    task: Task, weights: Arrays, examples: Examples, metric: Metric = "accuracy"
) -> tuple[float, float]:
    """The metric and mean cross-entropy. The second is NaN if the model's outputs overflow."""
    hits, loss = np.empty(len(examples), bool), 0.0
    for rows, result in outputs(task, weights, examples):
        labels = to_device(examples.labels[rows], task.device)
        hits[rows] = (result.logits.argmax(1) == labels).cpu().numpy()
        loss += float(functional.cross_entropy(result.logits.double(), labels, reduction="sum"))
        if not _is_finite(result):
            loss = float("nan")
    return score_of(hits, examples.labels, metric), loss / len(examples)


def _is_finite(result: Outputs) -> bool:
    return all(x.isfinite().all() for x in (result.logits, result.features, *result.taps))
