"""Running a model over a whole data set, for its outputs or to evaluate it.

Every pass without gradients goes through `forward_pass`. The later rounds and the benchmarks score
their models with `Evaluator`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fedtally.common.data.examples import Examples
from fedtally.common.model.compute import seeded, to_device
from fedtally.common.model.layers import Outputs
from fedtally.common.model.task import Task
from fedtally.common.model.weights import load_weights
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.metrics.registry import accuracy_beside
from fedtally.common.util.arrays import Arrays, Floats, Integers

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Batch:
    """Some of a data set's inputs, on the model's device."""

    rows: Integers
    inputs: Tensor


@dataclass(frozen=True)
class ModelOutputs:
    """A model's outputs for a data set."""

    predictions: Floats
    """Examples x outputs, such as probabilities, as far as the evidence keeps them."""
    features: Floats
    """Examples x features."""


class Evaluation(NamedTuple):
    """How well a model does on a data set."""

    score: float
    """By the study's metric."""
    loss: float
    """The mean of the task's own loss, or NaN if the model's outputs overflow."""
    accuracy: float | None
    """None if examples have no class."""


def batches_of(examples: Examples, device: torch.device) -> Iterator[Batch]:
    """Yield a data set's inputs in order, reading each batch only when it is needed."""
    for rows in examples.chunks():
        yield Batch(rows, to_device(examples.inputs(rows), device))


def forward_pass(
    forward: Callable[[Tensor], _Result], batches: Iterable[Batch], *, seed_each_batch: bool
) -> Iterator[tuple[Integers, _Result]]:
    """Yield each batch's rows with the result of `forward` on its inputs, without gradients.

    Seeds matter to a model that keeps its dropout on in evaluation mode.
    """
    for batch in batches:
        seeding = seeded(int(batch.rows[0])) if seed_each_batch else nullcontext()
        with seeding, torch.no_grad():
            result = forward(batch.inputs)
        yield batch.rows, result


@torch.no_grad()
def infer(task: Task, model: nn.Module, inputs: Tensor) -> Outputs:
    """Return one batch's logits, features and taps, in parts if it is too large for memory."""
    if len(inputs) > task.layers.max_rows:
        return _joined([infer(task, model, part) for part in inputs.split(task.layers.max_rows)])
    try:
        return task.layers.run(model, inputs)
    except torch.OutOfMemoryError:
        if len(inputs) == 1:
            raise
    return _joined([infer(task, model, half) for half in inputs.chunk(2)])


def _joined(parts: list[Outputs]) -> Outputs:
    return Outputs(
        logits=torch.cat([part.logits for part in parts]),
        features=torch.cat([part.features for part in parts]),
        taps=[torch.cat(tap) for tap in zip(*(part.taps for part in parts), strict=True)],
    )


def _logits(task: Task, model: nn.Module, inputs: Tensor) -> Tensor:
    if len(inputs) <= task.layers.max_rows:
        return task.layers.logits(model, inputs)
    return torch.cat([_logits(task, model, part) for part in inputs.split(task.layers.max_rows)])


def predict_logits(task: Task, model: nn.Module, batches: Iterable[Batch]) -> Tensor:
    """Return the logits alone, as examples x classes. This sets no seed and reads no features."""
    results = forward_pass(partial(_logits, task, model), batches, seed_each_batch=False)
    return torch.cat([logits for _, logits in results])


def predictions_by_batch(task: Task, model: nn.Module, examples: Examples) -> Iterator[Floats]:
    """Yield the predictions for each batch in turn, such as probabilities."""
    for batch in batches_of(examples, task.device):
        yield _predictions(task, predict_logits(task, model, [batch]))


def run_inference(task: Task, weights: Arrays, examples: Examples) -> ModelOutputs | None:
    """Return a model's predictions and features, or None if its outputs overflow."""
    predictions = []
    features = []
    for rows, outputs in _outputs(task, task.model(weights), batches_of(examples, task.device)):
        if not _is_finite(outputs):
            return None
        whole = _predictions(task, outputs.logits)
        predictions.append(task.task_type.kept_predictions(whole, examples.labels, rows))
        features.append(outputs.features.cpu().numpy())
    return ModelOutputs(np.concatenate(predictions), np.concatenate(features))


def class_means(task: Task, weights: Arrays, examples: Examples) -> Floats:
    """Return each class's mean feature vector (SPACE's equation 8), as classes x features.

    A class with no example gets zeros.
    """
    counts = examples.class_counts()
    sums = np.zeros((len(counts), task.layers.feature_width))
    for rows, outputs in _outputs(task, task.model(weights), batches_of(examples, task.device)):
        np.add.at(sums, examples.labels[rows], outputs.features.cpu().numpy())
    return (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)


class Evaluator:
    """Evaluates any number of models on one data set, by loading each into the same module.

    With `keep_batches` the inputs are read once and stay on the device, which is much faster for
    thousands of models, but takes the whole data set's memory.
    """

    def __init__(
        self, task: Task, examples: Examples, metric: Metric, *, keep_batches: bool = False
    ) -> None:
        self._task = task
        self._examples = examples
        self._metric = metric
        self._model = task.model({})
        self._kept_batches = list(batches_of(examples, task.device)) if keep_batches else None

    def evaluate(self, weights: Arrays) -> Evaluation:
        """Return a model's score, loss and accuracy."""
        load_weights(self._model, weights)
        task = self._task
        accuracy = accuracy_beside(self._metric)
        statistics = []
        hits = []
        total_loss = 0.0
        for rows, outputs in _outputs(task, self._model, self._batches()):
            predictions = _predictions(task, outputs.logits)
            statistics.append(self._statistics(self._metric, rows, predictions))
            if accuracy:
                hits.append(self._statistics(accuracy, rows, predictions))
            targets = to_device(self._examples.labels[rows], task.device)
            loss = task.task_type.loss(outputs.logits.double(), targets)
            total_loss += float(loss) * len(rows) if _is_finite(outputs) else float("nan")
        return Evaluation(
            score=self._score_of(self._metric, statistics),
            loss=total_loss / len(self._examples),
            accuracy=self._score_of(accuracy, hits) if accuracy else None,
        )

    def score(self, weights: Arrays) -> float:
        """Return a model's score alone, which saves most of a small model's time."""
        load_weights(self._model, weights)
        forward = partial(_logits, self._task, self._model)
        with seeded(0):
            results = forward_pass(forward, self._batches(), seed_each_batch=False)
            statistics = [
                self._statistics(self._metric, rows, _predictions(self._task, logits))
                for rows, logits in results
            ]
        return self._score_of(self._metric, statistics)

    def _batches(self) -> Iterable[Batch]:
        return self._kept_batches or batches_of(self._examples, self._task.device)

    def _statistics(self, metric: Metric, rows: Integers, predictions: Floats) -> Floats:
        return metric.statistics(predictions[None], self._examples.labels[rows])

    def _score_of(self, metric: Metric, statistics: list[Floats]) -> float:
        merged = np.concatenate(statistics, axis=1)
        once_each = np.ones((len(self._examples), 1))
        return float(metric.scores(merged, self._examples.labels, once_each)[0, 0])


def evaluate(task: Task, weights: Arrays, examples: Examples, metric: Metric) -> Evaluation:
    """Return one model's score, loss and accuracy on a data set."""
    return Evaluator(task, examples, metric).evaluate(weights)


def _predictions(task: Task, logits: Tensor) -> Floats:
    predictions: Floats = task.task_type.predictions(logits).cpu().numpy()
    return predictions


def _outputs(
    task: Task, model: nn.Module, batches: Iterable[Batch]
) -> Iterator[tuple[Integers, Outputs]]:
    return forward_pass(partial(infer, task, model), batches, seed_each_batch=True)


def _is_finite(outputs: Outputs) -> bool:
    return all(x.isfinite().all() for x in (outputs.logits, outputs.features, *outputs.taps))
