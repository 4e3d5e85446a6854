"""The batches that the student learns from. Teachers never change, so all are made beforehand."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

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
_MIN_PROBABILITY: Final = 1e-40


@dataclass(frozen=True)
class Teacher:
    """A model to distil: the file of its weights, and its predictions on the validation set."""

    path: Path
    predictions: Floats
    """Validation examples x classes, as probabilities."""


@dataclass(frozen=True)
class DistillationBatch:
    """All that one step of the student's training needs, on the device."""

    inputs: Tensor
    """Examples x the input's shape."""
    targets: Tensor
    """Examples x classes: the log-probabilities of each example's best teacher."""
    teacher: int
    """The index of the teacher that was drawn for this step."""
    drawn_indices: Tensor
    """The examples of this batch whose features are matched to that teacher's."""
    importance: Tensor
    """Draws x 2, as in `Draws`."""
    teacher_taps: list[Tensor]
    """For each tap, the teacher's scaled features: draws x the tap's own axes."""


def weights_and_targets(teachers: Sequence[Teacher], validation: Examples) -> tuple[Floats, Floats]:
    """Return w of equation 5, and the best teacher's log-probabilities for equation 7.

    They are validation examples x teachers, and validation examples x classes.
    """
    predictions = np.stack([teacher.predictions for teacher in teachers], axis=1, dtype=np.float64)
    log_probabilities = np.log(predictions.clip(_MIN_PROBABILITY))
    rows = np.arange(len(validation))
    if validation.labelled:
        confidence = log_probabilities[rows, :, validation.labels]
    else:  # appendix A.5: minus the entropy
        confidence = (predictions * log_probabilities).sum(axis=2)
    targets = log_probabilities[rows, confidence.argmax(1)].astype(np.float32)
    return softmax(confidence, 1), targets


class DistillationBatches:
    """Every step's `DistillationBatch`, by the step's index.

    Each teacher is loaded once, and is run only on the examples that were drawn for it.
    """

    def __init__(
        self,
        task: Task,
        teachers: Sequence[Teacher],
        validation: Examples,
        batch_rows: Sequence[Integers],
        draws_per_step: int,
        cache: Cache,
        rng: np.random.Generator,
    ) -> None:
        weights, targets = weights_and_targets(teachers, validation)
        draws = Draws.of(weights, batch_rows, draws_per_step, rng)
        self._task = task
        self._cache = cache
        self._step_teachers = draws.teachers.tolist()
        self._inputs = cache.inputs_of(validation)
        self._chunk_size = len(next(validation.chunks()))

        batch_sizes = [len(rows) for rows in batch_rows]
        self._batch_rows = to_device(np.concatenate(batch_rows), task.device).split(batch_sizes)
        self._targets = to_device(targets, task.device)
        self._drawn_rows = to_device(draws.rows, task.device)
        self._drawn_indices = to_device(draws.batch_indices, task.device)
        self._importance = to_device(draws.importance, task.device)

        self.taps: list[Tensor] = []
        """For each tap, the teachers' features: steps x draws x the tap's own axes."""
        self._scales = {
            index: self._cache_taps(teacher, np.flatnonzero(draws.teachers == index))
            for index, teacher in enumerate(teachers)
            if index in draws.teachers
        }

    def __getitem__(self, step: int) -> DistillationBatch:
        """Return one step's batch."""
        rows = self._batch_rows[step]
        teacher = self._step_teachers[step]
        taps_and_scales = zip(self.taps, self._scales[teacher], strict=True)
        return DistillationBatch(
            inputs=self._cache.fetch(self._inputs, rows),
            targets=self._targets[rows],
            teacher=teacher,
            drawn_indices=self._drawn_indices[step],
            importance=self._importance[step],
            teacher_taps=[tap[step].to(self._task.device) / rms for tap, rms in taps_and_scales],
        )

    def _cache_taps(self, teacher: Teacher, steps: Integers) -> list[Tensor]:
        """Cache a teacher's features for its steps, and return each tap's root mean square.

        Features are divided by that, so that a teacher with huge activations can't drown others.
        """
        task = self._task
        all_steps, draws = self._drawn_rows.shape
        model = task.model(load_file(teacher.path))
        steps_per_chunk = max(1, self._chunk_size // draws)
        mean_squares = torch.zeros(len(task.layers.taps), dtype=torch.float64, device=task.device)
        for chunk in to_device(steps, task.device).split(steps_per_chunk):
            inputs = self._cache.fetch(self._inputs, self._drawn_rows[chunk].flatten())
            with seeded(0):
                taps = [tap.unflatten(0, (-1, draws)) for tap in infer(task, model, inputs).taps]
            if not self.taps:  # their shapes are known only now
                self.taps = [self._cache.allocate((all_steps, *tap.shape[1:])) for tap in taps]
            for index, (cached, tap) in enumerate(zip(self.taps, taps, strict=True)):
                cached[chunk.to(cached.device)] = tap.to(cached)
                mean_squares[index] += tap.double().square().mean() * len(chunk) / len(steps)
        return list(torch.where(mean_squares > 0, mean_squares.sqrt(), 1).float())
