import numpy as np
import pytest
import torch

from fedtally.bench.speed.slow_ways import whole_loss
from fedtally.common.model.layers import Outputs
from fedtally.common.study.settings import AmalgamationSettings
from fedtally.server.evidence.amalgamation.batches import (
    DistillationBatch,
)
from fedtally.server.evidence.amalgamation.draws import Draws
from fedtally.server.evidence.amalgamation.loss import AmalgamationLoss

pytestmark = pytest.mark.patient


def scattered(criterion):
    """As after training, when projectors are no longer alike."""
    for weight in criterion.parameters():
        weight.requires_grad_(False).normal_()
    return criterion


def test_the_whole_loss_equals_equations_5_to_7():
    torch.manual_seed(0)
    student, *teachers = (Outputs(torch.randn(4, 5), None, [torch.randn(4, 6)]) for _ in range(4))
    labels, rules = torch.tensor([0, 3, 3, 1]), {"feature_weight": 0.7, "prediction_weight": 2}
    criterion = scattered(AmalgamationLoss(3, [(6,)], AmalgamationSettings(**rules)))
    [alignment], expected = criterion.alignments, 0
    for row, label in enumerate(labels):
        predictions = torch.stack([teacher.logits[row].softmax(0) for teacher in teachers])
        weights = predictions[:, label] / predictions[:, label].sum()
        for number, teacher in enumerate(teachers):
            common = alignment.teachers[number](teacher.taps[0][row])
            distance = (alignment.student(student.taps[0][row]) - common).abs().mean()
            error = (alignment.inverses[number](common) - teacher.taps[0][row]).abs().mean()
            expected += 0.7 * weights[number] * distance + 0.05 * error
        best = predictions[weights.argmax()]
        expected += 2 * (best * (best.log() - student.logits[row].log_softmax(0))).sum()
    torch.testing.assert_close(whole_loss(criterion, student, teachers, labels), expected / 4)


@pytest.mark.parametrize("term", ["feature_weight", "reconstruction_weight"])
def test_the_drawn_loss_is_the_whole_loss_on_average(term):
    torch.manual_seed(0)
    student, *teachers = (
        Outputs(3 * torch.randn(6, 3), None, [scale * torch.randn(6, 4)]) for scale in (1, 1, 3, 9)
    )
    labels, nothing = torch.arange(6) % 3, {"feature_weight": 0, "reconstruction_weight": 0}
    rules = AmalgamationSettings(**nothing | {term: 1}, prediction_weight=0)
    criterion = scattered(AmalgamationLoss(3, [(4,)], rules))
    right = torch.stack([t.logits.double().softmax(1)[range(6), labels] for t in teachers], 1)
    weights = (right / right.sum(1, keepdim=True)).numpy()
    draws, losses = Draws.of(weights, [np.arange(6)] * 2000, 8, np.random.default_rng(0)), []
    for step, teacher in enumerate(draws.teachers.tolist()):
        indices, importance = map(torch.tensor, (draws.batch_indices[step], draws.importance[step]))
        taps = [teachers[teacher].taps[0][indices]]
        batch = DistillationBatch(None, student.logits, teacher, indices, importance, taps)
        losses.append(criterion(student, batch).item())
    mean, error = np.mean(losses), np.std(losses) / len(losses) ** 0.5
    assert error < 0.03 * mean
    assert abs(mean - whole_loss(criterion, student, teachers, labels).item()) < 3 * error
