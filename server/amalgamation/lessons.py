"""What a group of teachers has to teach. Teachers never change, so it is computed once."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor

from fedtally.common.compute import to_device
from fedtally.common.datasets.examples import Examples
from fedtally.common.features import outputs
from fedtally.common.task import Task


@dataclass(frozen=True)
class Lessons:
    """Teachers' outputs, with a row for each validation example."""

    weights: Tensor
    """Examples x teachers: w of equation 5."""
    targets: Tensor
    """Examples x classes: the log-probabilities of each example's best teacher."""
    taps: list[Tensor]
    """For each tap, examples x teachers x the tap's own axes."""

    def batch(self, rows: Tensor, device: torch.device) -> "Lessons":
        def pick(cached: Tensor) -> Tensor:
            return cached[rows.to(cached.device)].to(device)

        return Lessons(pick(self.weights), pick(self.targets), [pick(tap) for tap in self.taps])


def record_lessons(
    task: Task, teachers: Sequence[Path], validation: Examples, budget_bytes: int
) -> Lessons:
    """Run each teacher over the validation set, with one teacher in memory at a time."""
    count, classes = len(validation), len(validation.spec.classes)
    log_probabilities = torch.empty(count, len(teachers), classes, device=task.device)
    taps: list[Tensor] = []
    for teacher, path in enumerate(teachers):
        squares = torch.zeros(len(task.layers.taps), dtype=torch.float64)
        for rows, result in outputs(task, load_file(path), validation):
            if not taps:
                shapes = [(count, len(teachers), *tap.shape[1:]) for tap in result.taps]
                taps = _allocate(shapes, budget_bytes, task.device)
            span = slice(rows[0], rows[-1] + 1)
            log_probabilities[span, teacher] = result.logits.log_softmax(1)
            for number, tap in enumerate(result.taps):
                taps[number][span, teacher] = tap
                squares[number] += tap.double().square().sum().cpu()
        # One scale for all, so that a teacher with huge activations can't drown out the others.
        for cached, square in zip(taps, squares.tolist(), strict=True):
            cached[:, teacher] /= math.sqrt(square / cached[:, teacher].numel()) or 1

    examples = torch.arange(count, device=task.device)
    log_probabilities.clamp_(min=-1e4)  # a probability of 0 would make the KL term NaN
    if validation.labelled:
        confidence = log_probabilities[examples, :, to_device(validation.labels, task.device)]
    else:  # appendix A.5: minus the entropy
        confidence = (log_probabilities.exp() * log_probabilities).sum(2)
    return Lessons(confidence.softmax(1), log_probabilities[examples, confidence.argmax(1)], taps)


def _allocate(
    shapes: list[tuple[int, ...]], budget_bytes: int, device: torch.device
) -> list[Tensor]:
    if 4 * sum(map(math.prod, shapes)) <= budget_bytes:
        return [torch.empty(shape, device=device) for shape in shapes]
    spilled = []
    for shape in shapes:
        with tempfile.TemporaryFile() as file:  # the mapping outlives the handle
            spilled.append(torch.from_numpy(np.memmap(file, np.float32, "w+", shape=shape)))
    return spilled
