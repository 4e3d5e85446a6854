"""What the teachers teach in each step. They never change, so it is all computed beforehand."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from scipy.special import softmax
from torch import Tensor

from fedtally.common.data.examples import Examples
from fedtally.common.model.compute import seeded, to_device
from fedtally.common.model.inference import infer
from fedtally.common.model.task import Task
from fedtally.common.util.arrays import Floats, Integers
from fedtally.server.evidence.amalgamation.cache import Cache
from fedtally.server.evidence.amalgamation.draws import Draws

# A probability of 0 would make the KL term NaN.
_LEAST_PROBABILITY = 1e-40


@dataclass(frozen=True)
class Teacher:
    path: Path
    predictions: Floats
    """Validation examples x classes, as probabilities."""


@dataclass(frozen=True)
class DistillationBatch:
    """One step. `places` and what follows are that step's row of `Draws`."""

    inputs: Tensor
    targets: Tensor
    teacher: int
    places: Tensor
    importance: Tensor
    taps: list[Tensor]


def weights_and_targets(teachers: Sequence[Teacher], validation: Examples) -> tuple[Floats, Floats]:
    """For each example, w of equation 5 and the log-probabilities of its best teacher."""
    predictions = np.stack([teacher.predictions for teacher in teachers], axis=1, dtype=np.float64)
    logarithms, examples = np.log(predictions.clip(_LEAST_PROBABILITY)), np.arange(len(validation))
    if validation.labelled:
        confidence = logarithms[examples, :, validation.labels]
    else:  # appendix A.5: minus the entropy
        confidence = (predictions * logarithms).sum(axis=2)
    return softmax(confidence, 1), logarithms[examples, confidence.argmax(1)].astype(np.float32)


class DistillationBatches:
    """Each teacher is loaded once, and sees only the examples that were drawn for it."""

    def __init__(
        self,
        task: Task,
        teachers: Sequence[Teacher],
        validation: Examples,
        batches: Sequence[Integers],
        draws_a_step: int,
        cache: Cache,
        rng: np.random.Generator,
    ) -> None:
        weights, targets = weights_and_targets(teachers, validation)
        draws = Draws.of(weights, batches, draws_a_step, rng)
        self._task, self._cache, self._teachers = task, cache, draws.teachers.tolist()
        self._inputs, self._chunk = cache.inputs_of(validation), len(next(validation.chunks()))
        self._batches = to_device(np.concatenate(batches), task.device).split([*map(len, batches)])
        self._targets, self._rows, self._places, self._importance = (
            to_device(array, task.device)
            for array in (targets, draws.rows, draws.places, draws.importance)
        )
        self.taps: list[Tensor] = []
        """For each tap, steps x draws x the tap's own axes."""
        self._scales = {
            number: self._record(teacher, np.flatnonzero(draws.teachers == number))
            for number, teacher in enumerate(teachers)
            if number in draws.teachers
        }

    def __getitem__(self, step: int) -> DistillationBatch:
        rows, teacher = self._batches[step], self._teachers[step]
        taught = zip(self.taps, self._scales[teacher], strict=True)
        return DistillationBatch(
            self._cache.fetch(self._inputs, rows),
            self._targets[rows],
            teacher,
            self._places[step],
            self._importance[step],
            [tap[step].to(self._task.device) / scale for tap, scale in taught],
        )

    def _record(self, teacher: Teacher, steps: Integers) -> list[Tensor]:
        """Returns each tap's root mean square: one with huge activations must not drown others."""
        task, (all_steps, draws) = self._task, self._rows.shape
        model, at_once = task.model(load_file(teacher.path)), max(1, self._chunk // draws)
        squares = torch.zeros(len(task.layers.taps), dtype=torch.float64, device=task.device)
        for some in to_device(steps, task.device).split(at_once):
            inputs = self._cache.fetch(self._inputs, self._rows[some].flatten())
            with seeded(0):
                taps = [tap.unflatten(0, (-1, draws)) for tap in infer(task, model, inputs).taps]
            self.taps = self.taps or [self._cache.allocate((all_steps, *t.shape[1:])) for t in taps]
            for number, (cached, tap) in enumerate(zip(self.taps, taps, strict=True)):
                cached[some.to(cached.device)] = tap.to(cached)
                squares[number] += tap.double().square().mean() * len(some) / len(steps)
        return list(torch.where(squares > 0, squares.sqrt(), 1).float())
