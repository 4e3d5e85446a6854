import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.utils.flop_counter import FlopCounterMode

from fedtally.bench.speed.slow_ways import papers_loop, student_alone
from fedtally.common.errors import RunError
from fedtally.common.model.inference import evaluate
from fedtally.common.tasks.metrics.accuracy import Accuracy
from fedtally.server.evidence.amalgamation.cache import Cache
from fedtally.server.evidence.amalgamation.student import Amalgamator
from tests.support.consortium import assert_same_weights

pytestmark = pytest.mark.patient


def accuracy_of(task, weights, examples):
    return evaluate(task, weights, examples, Accuracy(task.task_type)).score


def with_rules(amalgamator, **rules):
    return replace(amalgamator, settings=amalgamator.settings.model_copy(update=rules))


def test_the_work_does_not_grow_with_the_teachers(amalgamation):
    amalgamator, teachers = amalgamation

    def operations(count):
        with FlopCounterMode(display=False) as counter:
            with_rules(amalgamator, min_steps=20).train((teachers * 4)[:count], 0, "")
        return counter.get_total_flops()

    assert operations(16) == pytest.approx(operations(2), rel=0.01)


def test_the_baselines_train_good_students_too(amalgamation):
    amalgamator, teachers = amalgamation
    paths = [teacher.path for teacher in teachers]
    for student in (student_alone(amalgamator), papers_loop(amalgamator, paths)):
        assert accuracy_of(amalgamator.task, student, amalgamator.validation) > 0.85


@pytest.mark.parametrize("group_size", [2, 16])
def test_the_student_knows_more_than_any_teacher(amalgamation, group_size):
    amalgamator, teachers = amalgamation
    task, validation = amalgamator.task, amalgamator.validation
    student = with_rules(amalgamator, group_size=group_size).amalgamate(teachers)
    assert max(accuracy_of(task, load_file(t.path), validation) for t in teachers) < 0.7
    assert accuracy_of(task, student, validation) > 0.85


def test_the_hierarchy_trains_a_student_of_its_own_for_each_group(amalgamation, monkeypatch):
    amalgamator, teachers = amalgamation
    taught, original = [], Amalgamator._distil

    def spy(self, group, *where):
        taught.append([load_file(teacher.path)["0.weight"].tobytes() for teacher in group])
        return original(self, group, *where)

    monkeypatch.setattr(Amalgamator, "_distil", spy)
    with_rules(amalgamator, group_size=2, min_steps=1, epochs=1).amalgamate(teachers)
    assert [len(group) for group in taught] == [2, 2, 2, 2]
    assert len({model for group in taught for model in group}) == 8


def test_a_cache_on_disk_gives_the_same_student(amalgamation):
    amalgamator, teachers = amalgamation
    on_disk = with_rules(amalgamator, cache_megabytes=0).amalgamate(teachers)
    assert_same_weights(on_disk, amalgamator.amalgamate(teachers))


def test_a_teacher_with_huge_weights_does_not_spoil_the_student(amalgamation):
    amalgamator, teachers = amalgamation
    huge = {key: array * 1e15 for key, array in load_file(teachers[0].path).items()}
    teachers[0] = amalgamator._as_teacher(huge, teachers[0].path)
    assert (
        accuracy_of(amalgamator.task, amalgamator.amalgamate(teachers), amalgamator.validation)
        > 0.85
    )


def test_nothing_in_the_training_loop_returns_to_the_host(amalgamation, monkeypatch):
    """A meta tensor has no values to read, and doesn't mix with one on the CPU."""
    amalgamator, teachers = amalgamation
    optimisers = sys.modules["torch.optim.optimizer"]
    monkeypatch.setattr(optimisers, "_get_fused_kernels_supported_devices", lambda: ["meta"])
    task = replace(amalgamator.task, device=torch.device("meta"))
    brief = with_rules(replace(amalgamator, task=task), min_steps=1, epochs=2)
    student = brief.train(teachers, 0, "")
    assert {weight.grad.device.type for weight in student.parameters()} == {"meta"}


def mix_precision_on_the_cpu(monkeypatch):
    precision = "fedtally.server.evidence.amalgamation.student.mixed_precision"
    monkeypatch.setattr(precision, lambda _: torch.autocast("cpu", torch.bfloat16))


def test_a_student_trains_under_mixed_precision(amalgamation, monkeypatch):
    amalgamator, teachers = amalgamation
    full = amalgamator.amalgamate(teachers)
    mix_precision_on_the_cpu(monkeypatch)
    mixed = amalgamator.amalgamate(teachers)
    assert not np.array_equal(mixed["0.weight"], full["0.weight"])
    assert accuracy_of(amalgamator.task, mixed, amalgamator.validation) > 0.85


def test_a_model_that_cannot_take_mixed_precision_trains_in_float32(amalgamation, monkeypatch):
    amalgamator, teachers = amalgamation

    def routed(_layer, _inputs, output):
        copied = torch.zeros(output.shape)
        copied[torch.arange(len(output))] = output
        return copied

    def factory():
        model = amalgamator.task.factory()
        model[0].register_forward_hook(routed)
        return model

    routing = replace(amalgamator, task=replace(amalgamator.task, factory=factory))
    full = routing.amalgamate(teachers)
    mix_precision_on_the_cpu(monkeypatch)
    assert_same_weights(routing.amalgamate(teachers), full)


def test_running_out_of_memory_names_the_settings(amalgamation, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Cache, "allocate", full)
    with pytest.raises(RunError, match=r"amalgamation\.batch-size, amalgamation\.cache-megabytes"):
        amalgamation[0].amalgamate(amalgamation[1])
