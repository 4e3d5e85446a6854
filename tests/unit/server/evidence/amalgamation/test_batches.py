import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from fedtally.server.evidence.amalgamation.batches import (
    DistillationBatches,
    weights_and_targets,
)
from fedtally.server.evidence.amalgamation.cache import Cache

pytestmark = pytest.mark.patient


def test_teachers_are_weighed_by_confidence_in_the_true_class(amalgamation):
    amalgamator, teachers = amalgamation
    weights, targets = weights_and_targets(teachers, amalgamator.validation)
    for row, label in enumerate(amalgamator.validation.labels):
        predictions = np.array([teacher.predictions[row] for teacher in teachers])
        confidence = predictions[:, label]
        assert weights[row] == pytest.approx(confidence / confidence.sum())
        assert np.exp(targets[row]) == pytest.approx(predictions[confidence.argmax()], abs=1e-6)


def test_a_batch_has_its_teachers_features_before_the_activation_at_one_scale(amalgamation):
    amalgamator, teachers = amalgamation
    task = amalgamator.task
    rng = np.random.default_rng(0)
    batch_rows = amalgamator.batches(rng)
    batches = DistillationBatches(
        task, teachers, amalgamator.validation, batch_rows, 4, Cache(9, task.device), rng
    )
    of_teacher = [batches[step] for step in range(len(batch_rows)) if batches[step].teacher == 2]
    layer = task.model(load_file(teachers[2].path))[0]
    before_relu = torch.cat([layer(batch.inputs[batch.drawn_indices]) for batch in of_teacher])
    assert before_relu.min() < 0
    taught = torch.cat([batch.teacher_taps[0] for batch in of_teacher])
    torch.testing.assert_close(taught, before_relu / before_relu.square().mean().sqrt())
