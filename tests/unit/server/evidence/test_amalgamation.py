import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch.utils.flop_counter import FlopCounterMode

from fedtally.bench.speed.slow_ways import papers_loop, student_alone, whole_loss
from fedtally.client.training import fit
from fedtally.common.data.loading import read_examples
from fedtally.common.errors import RunError
from fedtally.common.model.inference import evaluate, run_inference
from fedtally.common.model.layers import Outputs
from fedtally.common.model.task import load_task, weights_of
from fedtally.common.protocol.requests import Train
from fedtally.common.study.settings import AmalgamationSettings
from fedtally.common.study.study import Study
from fedtally.server.evidence.amalgamation.batches import (
    DistillationBatch,
    DistillationBatches,
    Teacher,
    weights_and_targets,
)
from fedtally.server.evidence.amalgamation.cache import Cache
from fedtally.server.evidence.amalgamation.draws import Draws
from fedtally.server.evidence.amalgamation.loss import AmalgamationLoss
from fedtally.server.evidence.amalgamation.projectors import Alignment
from fedtally.server.evidence.amalgamation.student import Amalgamator
from tests.support.consortium import assert_same_weights, blobs

pytestmark = pytest.mark.patient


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
        save_file(weights := weights_of(model), path := consortium.root / f"{number}.safetensors")
        teachers.append(Teacher(path, run_inference(task, weights, validation).probabilities))
    rules = AmalgamationSettings(min_steps=100, learning_rate=0.02)
    return Amalgamator(task, initial, validation, rules, seed=0), teachers


def with_rules(amalgamator, **rules):
    return replace(amalgamator, settings=amalgamator.settings.model_copy(update=rules))


def test_teachers_are_weighed_by_confidence_in_the_true_class(school):
    amalgamator, teachers = school
    weights, targets = weights_and_targets(teachers, amalgamator.validation)
    for row, label in enumerate(amalgamator.validation.labels):
        predictions = np.array([teacher.predictions[row] for teacher in teachers])
        confidence = predictions[:, label]
        assert weights[row] == pytest.approx(confidence / confidence.sum())
        assert np.exp(targets[row]) == pytest.approx(predictions[confidence.argmax()], abs=1e-6)


def test_a_lesson_has_its_teachers_features_before_the_activation_at_one_scale(school):
    amalgamator, teachers = school
    task, batches = amalgamator.task, amalgamator.batches(rng := np.random.default_rng(0))
    lessons = DistillationBatches(
        task, teachers, amalgamator.validation, batches, 4, Cache(9, task.device), rng
    )
    own = [lessons[step] for step in range(len(batches)) if lessons[step].teacher == 2]
    layer = task.model(load_file(teachers[2].path))[0]
    before_relu = torch.cat([layer(lesson.inputs[lesson.places]) for lesson in own])
    assert before_relu.min() < 0
    taught = torch.cat([lesson.taps[0] for lesson in own])
    torch.testing.assert_close(taught, before_relu / before_relu.square().mean().sqrt())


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
    [parts], expected = criterion.alignments, 0
    for row, label in enumerate(labels):
        predictions = torch.stack([teacher.logits[row].softmax(0) for teacher in teachers])
        weights = predictions[:, label] / predictions[:, label].sum()
        for number, teacher in enumerate(teachers):
            common = parts.teachers[number](teacher.taps[0][row])
            distance = (parts.student(student.taps[0][row]) - common).abs().mean()
            error = (parts.inverses[number](common) - teacher.taps[0][row]).abs().mean()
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
        places, importance = map(torch.tensor, (draws.places[step], draws.importance[step]))
        taps = [teachers[teacher].taps[0][places]]
        lesson = DistillationBatch(None, student.logits, teacher, places, importance, taps)
        losses.append(criterion(student, lesson).item())
    mean, error = np.mean(losses), np.std(losses) / len(losses) ** 0.5
    assert error < 0.03 * mean
    assert abs(mean - whole_loss(criterion, student, teachers, labels).item()) < 3 * error


@pytest.mark.parametrize("shape", [(4,), (7, 4), (4, 6, 6)])
def test_a_step_touches_only_its_own_teachers_projectors(shape):
    alignment, features = Alignment(3, shape, width=2), torch.randn(5, *shape)
    gaps = alignment(alignment.student(features + 1), 1, features)
    assert gaps.shape == (5, 2)
    gaps.sum().backward()
    moved = {name for name, weight in alignment.named_parameters() if weight.grad is not None}
    assert {name.split(".")[1] for name in moved if not name.startswith("student")} == {"1"}


def test_the_work_does_not_grow_with_the_teachers(school):
    amalgamator, teachers = school

    def operations(count):
        with FlopCounterMode(display=False) as counter:
            with_rules(amalgamator, min_steps=20).train((teachers * 4)[:count], 0, "")
        return counter.get_total_flops()

    assert operations(16) == pytest.approx(operations(2), rel=0.01)


def test_the_baselines_train_good_students_too(school):
    amalgamator, teachers = school
    paths = [teacher.path for teacher in teachers]
    for student in (student_alone(amalgamator), papers_loop(amalgamator, paths)):
        assert evaluate(amalgamator.task, student, amalgamator.validation)[0] > 0.85


@pytest.mark.parametrize("group_size", [2, 16])
def test_the_student_knows_more_than_any_teacher(school, group_size):
    amalgamator, teachers = school
    task, validation = amalgamator.task, amalgamator.validation
    student = with_rules(amalgamator, group_size=group_size).amalgamate(teachers)
    assert max(evaluate(task, load_file(t.path), validation)[0] for t in teachers) < 0.7
    assert evaluate(task, student, validation)[0] > 0.85


def test_the_hierarchy_trains_a_student_of_its_own_for_each_group(school, monkeypatch):
    amalgamator, teachers = school
    taught, original = [], Amalgamator._distil

    def spy(self, group, *where):
        taught.append([load_file(teacher.path)["0.weight"].tobytes() for teacher in group])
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
    huge = {key: array * 1e15 for key, array in load_file(teachers[0].path).items()}
    teachers[0] = amalgamator._as_teacher(huge, teachers[0].path)
    assert (
        evaluate(amalgamator.task, amalgamator.amalgamate(teachers), amalgamator.validation)[0]
        > 0.85
    )


def test_nothing_in_the_training_loop_returns_to_the_host(school, monkeypatch):
    """A meta tensor has no values to read, and doesn't mix with one on the CPU."""
    amalgamator, teachers = school
    optimisers = sys.modules["torch.optim.optimizer"]
    monkeypatch.setattr(optimisers, "_get_fused_kernels_supported_devices", lambda: ["meta"])
    task = replace(amalgamator.task, device=torch.device("meta"))
    brief = with_rules(replace(amalgamator, task=task), min_steps=1, epochs=2)
    student = brief.train(teachers, 0, "")
    assert {weight.grad.device.type for weight in student.parameters()} == {"meta"}


def mix_precision_on_the_cpu(monkeypatch):
    precision = "fedtally.server.evidence.amalgamation.student.mixed_precision"
    monkeypatch.setattr(precision, lambda _: torch.autocast("cpu", torch.bfloat16))


def test_a_student_trains_under_mixed_precision(school, monkeypatch):
    amalgamator, teachers = school
    full = amalgamator.amalgamate(teachers)
    mix_precision_on_the_cpu(monkeypatch)
    mixed = amalgamator.amalgamate(teachers)
    assert not np.array_equal(mixed["0.weight"], full["0.weight"])
    assert evaluate(amalgamator.task, mixed, amalgamator.validation)[0] > 0.85


def test_a_model_that_cannot_take_mixed_precision_trains_in_float32(school, monkeypatch):
    amalgamator, teachers = school

    def routed(_layer, _inputs, output):
        read_batch = torch.zeros(output.shape)
        read_batch[torch.arange(len(output))] = output
        return read_batch

    def factory():
        (model := amalgamator.task.factory())[0].register_forward_hook(routed)
        return model

    routing = replace(amalgamator, task=replace(amalgamator.task, factory=factory))
    full = routing.amalgamate(teachers)
    mix_precision_on_the_cpu(monkeypatch)
    assert_same_weights(routing.amalgamate(teachers), full)


def test_running_out_of_memory_names_the_settings(school, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Cache, "allocate", full)
    with pytest.raises(RunError, match=r"amalgamation\.batch-size, amalgamation\.cache-megabytes"):
        school[0].amalgamate(school[1])
