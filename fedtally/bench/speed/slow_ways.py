"""The plain implementations that amalgamation and scoring are timed against.

They share the product's optimiser and cache.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.nn import functional

from fedtally.common.model.compute import seeded, to_device
from fedtally.common.model.inference import infer
from fedtally.common.model.layers import Outputs
from fedtally.common.model.task import weights_of
from fedtally.common.util.arrays import Arrays, Booleans, Floats, Integers, unit_vectors
from fedtally.server.evidence.amalgamation.cache import Cache
from fedtally.server.evidence.amalgamation.loss import AmalgamationLoss
from fedtally.server.evidence.amalgamation.student import Amalgamator
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.valuation.game import Game


def student_alone(amalgamator: Amalgamator) -> Arrays:
    """Train the student for amalgamation's steps with no teacher, on the validation labels."""
    batches, batch_in = _batches(amalgamator)
    student = amalgamator.new_student(batches)

    def loss_in(step: int) -> Tensor:
        inputs, labels = batch_in(step)
        return functional.cross_entropy(amalgamator.task.layers.logits(student, inputs), labels)

    amalgamator.minimise(loss_in, [student], len(batches), "The student trains alone")
    return weights_of(student)


def papers_loop(amalgamator: Amalgamator, paths: Sequence[Path]) -> Arrays:
    """Amalgamate as the paper does: every teacher, projector and inverse on every example."""
    task = amalgamator.task
    batches, batch_in = _batches(amalgamator)
    teachers = [task.model(load_file(path)) for path in paths]
    student = amalgamator.new_student(batches)
    sample, _ = batch_in(0)
    shapes = [tap.shape[1:] for tap in infer(task, teachers[0], sample).taps]
    with seeded(amalgamator.seed):
        criterion = AmalgamationLoss(len(paths), shapes, amalgamator.settings).to(task.device)

    def loss_in(step: int) -> Tensor:
        inputs, labels = batch_in(step)
        teacher_outputs = [infer(task, teacher, inputs) for teacher in teachers]
        return whole_loss(criterion, task.layers.run(student, inputs), teacher_outputs, labels)

    models: list[nn.Module] = [student, criterion]
    amalgamator.minimise(loss_in, models, len(batches), "The paper's loop")
    return weights_of(student)


def whole_loss(
    criterion: AmalgamationLoss, student: Outputs, teachers: Sequence[Outputs], labels: Tensor
) -> Tensor:
    """Return amalgamation's loss on one batch, summed over all teachers with none sampled.

    See docs/method.md, "Amalgamation".
    """
    examples = torch.arange(len(labels), device=labels.device)
    predictions = torch.stack([teacher.logits.float().log_softmax(1) for teacher in teachers], 1)
    weights = predictions[examples, :, labels].softmax(1)
    loss = criterion.of_predictions(student.logits, predictions[examples, weights.argmax(1)])
    for tap, alignment in enumerate(criterion.alignments):
        projected = alignment.student(student.taps[tap])
        for number, (teacher, w) in enumerate(zip(teachers, weights.T, strict=True)):
            gaps = alignment(projected, number, teacher.taps[tap])
            loss = loss + criterion.of_features(gaps * torch.stack([w, torch.ones_like(w)], 1))
    return loss


def one_by_one(members: Prototypes, validation_means: Floats) -> Game:
    """Return SPACE's game, which builds each coalition's prototypes as equation 9 does."""
    sums = members.means.astype(np.float64) * members.counts[..., None]
    directions = unit_vectors(validation_means.astype(np.float64))

    def score(inside: Booleans) -> float:
        prototypes = sums[inside].sum(0) / members.counts[inside].sum(0).clip(min=1)[:, None]
        odds = np.exp(unit_vectors(prototypes) @ directions.T)
        return float(np.mean(odds.diagonal() / odds.sum(axis=0)))

    return lambda coalitions: np.array([score(inside) for inside in coalitions])


def _batches(
    amalgamator: Amalgamator,
) -> tuple[list[Integers], Callable[[int], tuple[Tensor, Tensor]]]:
    """Return amalgamation's batches of rows, and a function from a step to inputs and labels."""
    device = amalgamator.task.device
    validation = amalgamator.validation
    cache = Cache(amalgamator.settings.cache_megabytes, device)
    inputs = cache.inputs_of(validation)
    labels = to_device(validation.labels, device)
    batches = amalgamator.batches(np.random.default_rng(amalgamator.seed))
    rows = [to_device(batch, device) for batch in batches]
    return batches, lambda step: (cache.fetch(inputs, rows[step]), labels[rows[step]])
