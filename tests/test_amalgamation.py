from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch.nn import functional

from fedtally.client.training import fit
from fedtally.common.datasets.reader import read_examples
from fedtally.common.features import evaluate
from fedtally.common.layers import Outputs
from fedtally.common.requests import Train
from fedtally.common.settings import AmalgamationSettings
from fedtally.common.study import Study
from fedtally.common.task import load_task, weights_of
from fedtally.server.amalgamation.lessons import Lessons, record_lessons
from fedtally.server.amalgamation.loss import AmalgamationLoss
from fedtally.server.amalgamation.projectors import MapProjectors, VectorProjectors
from fedtally.server.amalgamation.student import Amalgamator
from tests.consortium import assert_same_weights, blobs


@pytest.fixture
def school(consortium):
    """An amalgamator, and five teachers that each know only two of the three classes."""
    study = Study.load(consortium.study)
    task, validation = replace(load_task(study), device=torch.device("cpu")), study.validation_set()
    initial, teachers = task.initial_weights(0, validation), []
    for number in range(5):
        consortium.add("site", **blobs(60, number, classes=(number % 3, (number + 1) % 3)))
        examples = read_examples(consortium.sites / "site.npz", study.settings.data, "train")
        model = task.model(initial)
        fit(model, task.layers, examples, Train.for_teacher(60, study.settings), seed=number)
        teachers.append(consortium.root / f"{number}.safetensors")
        save_file(weights_of(model), teachers[-1])
    rules = AmalgamationSettings(min_steps=100, learning_rate=0.02)
    return Amalgamator(task, initial, validation, rules, seed=0), teachers


def with_rules(amalgamator, **rules):
    return replace(amalgamator, settings=amalgamator.settings.model_copy(update=rules))


def test_lessons_weigh_teachers_by_confidence_in_the_true_class(school):
    amalgamator, teachers = school
    task, validation = amalgamator.task, amalgamator.validation
    lessons = record_lessons(task, teachers, validation, budget_bytes=2**20)
    inputs = torch.tensor(validation.inputs(np.arange(len(validation))))
    models = [task.model(load_file(path)).requires_grad_(False) for path in teachers]
    for row, label in enumerate(validation.labels):
        predictions = torch.stack([model(inputs[row]).softmax(0) for model in models])
        confidence = predictions[:, label]
        torch.testing.assert_close(lessons.weights[row], confidence / confidence.sum())
        torch.testing.assert_close(lessons.targets[row].exp(), predictions[confidence.argmax()])
    before_relu = models[2][0](inputs)
    assert before_relu.min() < 0
    torch.testing.assert_close(
        lessons.taps[0][:, 2], before_relu / before_relu.square().mean().sqrt()
    )


def test_loss_equals_equations_5_to_7():
    torch.manual_seed(0)
    weights, targets = torch.rand(4, 3).softmax(1), torch.randn(4, 5).log_softmax(1)
    taught, own, logits = torch.randn(4, 3, 6), torch.randn(4, 6), torch.randn(4, 5)
    lessons = Lessons(weights, targets, [taught])
    loss = AmalgamationLoss(lessons, AmalgamationSettings(feature_weight=0.7, prediction_weight=2))
    [parts] = loss.alignments

    def project(projectors, model, features):
        return features @ projectors.weight[model] + projectors.bias[model, 0]

    expected = 0
    for row in range(4):
        for teacher in range(3):
            common = project(parts.teachers, teacher, taught[row, teacher])
            distance = (project(parts.student, 0, own[row]) - common).abs().mean()
            error = (project(parts.inverses, teacher, common) - taught[row, teacher]).abs().mean()
            expected += 0.7 * weights[row, teacher] * distance + 0.05 * error
        expected += 2 * (targets[row].exp() * (targets[row] - logits[row].log_softmax(0))).sum()
    torch.testing.assert_close(loss(Outputs(logits, own, [own]), lessons), expected / 4)


def test_each_model_has_two_convolutions_of_its_own():
    projectors, maps = MapProjectors(3, 4, 2), torch.randn(5, 3, 4, 6, 6)
    first, _, second = projectors.convolutions
    own = slice(2, 4)
    hidden = functional.conv2d(maps[:, 1], first.weight[own], first.bias[own], padding=1).relu()
    expected = functional.conv2d(hidden, second.weight[own], second.bias[own], padding=1)
    torch.testing.assert_close(projectors(maps)[:, 1], expected)


def test_token_sequences_are_projected_token_by_token():
    projectors, tokens = VectorProjectors(3, 4, 2), torch.randn(5, 3, 7, 4)
    torch.testing.assert_close(projectors(tokens)[:, :, 6], projectors(tokens[:, :, 6]))


@pytest.mark.parametrize("group_size", [2, 16])
def test_the_student_knows_more_than_any_teacher(school, group_size):
    amalgamator, teachers = school
    task, validation = amalgamator.task, amalgamator.validation
    student = with_rules(amalgamator, group_size=group_size).amalgamate(teachers)
    assert max(evaluate(task, load_file(path), validation)[0] for path in teachers) < 0.7
    assert evaluate(task, student, validation)[0] > 0.85


def test_the_hierarchy_trains_a_student_of_its_own_for_each_group(school, monkeypatch):
    amalgamator, teachers = school
    taught, original = [], Amalgamator._distil

    def spy(self, group, *where):
        taught.append([load_file(path)["0.weight"].tobytes() for path in group])
        return original(self, group, *where)

    monkeypatch.setattr(Amalgamator, "_distil", spy)
    with_rules(amalgamator, group_size=2, min_steps=1, epochs=1).amalgamate(teachers)
    assert [len(group) for group in taught] == [2, 2, 2, 2]
    assert len({model for group in taught for model in group}) == 8


def test_a_cache_on_disk_gives_the_same_student(school):
    amalgamator, teachers = school
    on_disk = with_rules(amalgamator, cache_megabytes=0).amalgamate(teachers)
    assert_same_weights(on_disk, amalgamator.amalgamate(teachers))


def test_a_teacher_with_huge_weights_does_not_spoil_the_student(school):
    amalgamator, teachers = school
    save_file({key: array * 1e15 for key, array in load_file(teachers[0]).items()}, teachers[0])
    assert (
        evaluate(amalgamator.task, amalgamator.amalgamate(teachers), amalgamator.validation)[0]
        > 0.85
    )
