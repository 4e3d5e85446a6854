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
from torch.nn import functional

from fedtally.common.data.examples import Examples
from fedtally.common.model.compute import seeded, to_device
from fedtally.common.model.layers import Outputs
from fedtally.common.model.task import Task
from fedtally.common.tasks.metrics import Metric, score_of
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

    probabilities: Floats
    """Examples x classes."""
    features: Floats
    """Examples x features."""


class Evaluation(NamedTuple):
    """How well a model does on a data set."""

    score: float
    """By the study's metric."""
    loss: float
    """The mean cross-entropy, or NaN if the model's outputs overflow."""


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
    """Return one batch's logits, features and taps, in halves if it is too large for the GPU."""
    try:
        return task.layers.run(model, inputs)
    except torch.OutOfMemoryError:
        if len(inputs) == 1:
            raise
    halves = [infer(task, model, half) for half in inputs.chunk(2)]
    return Outputs(
        logits=torch.cat([half.logits for half in halves]),
        features=torch.cat([half.features for half in halves]),
        taps=[torch.cat(tap) for tap in zip(*(half.taps for half in halves), strict=True)],
    )


def predict_logits(task: Task, model: nn.Module, batches: Iterable[Batch]) -> Tensor:
    """Return the logits alone, as examples x classes. This sets no seed and reads no features."""
    results = forward_pass(partial(task.layers.logits, model), batches, seed_each_batch=False)
    return torch.cat([logits for _, logits in results])


def run_inference(task: Task, weights: Arrays, examples: Examples) -> ModelOutputs | None:
    """Return a model's probabilities and features, or None if its outputs overflow."""
    probabilities = []
    features = []
    for _, outputs in _outputs(task, task.model(weights), batches_of(examples, task.device)):
        if not _is_finite(outputs):
            return None
        probabilities.append(outputs.logits.softmax(1).cpu().numpy())
        features.append(outputs.features.cpu().numpy())
    return ModelOutputs(np.concatenate(probabilities), np.concatenate(features))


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
        """Return a model's score and loss."""
        self._load(weights)
        logits = []
        total_loss = 0.0
        for rows, outputs in _outputs(self._task, self._model, self._batches()):
            logits.append(outputs.logits)
            labels = to_device(self._examples.labels[rows], self._task.device)
            loss = functional.cross_entropy(outputs.logits.double(), labels, reduction="sum")
            total_loss += float(loss) if _is_finite(outputs) else float("nan")
        return Evaluation(self._score_of(torch.cat(logits)), total_loss / len(self._examples))

    def score(self, weights: Arrays) -> float:
        """Return a model's score alone, which saves most of a small model's time."""
        self._load(weights)
        with seeded(0):
            return self._score_of(predict_logits(self._task, self._model, self._batches()))

    def _load(self, weights: Arrays) -> None:
        self._model.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})

    def _batches(self) -> Iterable[Batch]:
        return self._kept_batches or batches_of(self._examples, self._task.device)

    def _score_of(self, logits: Tensor) -> float:
        labels = self._examples.labels
        return score_of(logits.argmax(1).cpu().numpy() == labels, labels, self._metric)


def evaluate(
    task: Task, weights: Arrays, examples: Examples, metric: Metric = "accuracy"
) -> Evaluation:
    """Return one model's score and loss on a data set."""
    return Evaluator(task, examples, metric).evaluate(weights)


def _outputs(
    task: Task, model: nn.Module, batches: Iterable[Batch]
) -> Iterator[tuple[Integers, Outputs]]:
    return forward_pass(partial(infer, task, model), batches, seed_each_batch=True)


def _is_finite(outputs: Outputs) -> bool:
    return all(x.isfinite().all() for x in (outputs.logits, outputs.features, *outputs.taps))
