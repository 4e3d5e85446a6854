"""Forward passes and evaluation, against plain torch and scikit-learn."""

import math
import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from torch.nn import functional

from fedtally.common.model.inference import (
    Evaluator,
    batches_of,
    evaluate,
    predict_logits,
    run_inference,
)
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from fedtally.common.tasks.metrics.registry import METRICS
from tests.support.consortium import TASK, Consortium, blobs

# Three batches, of classes so uneven that the two metrics differ.
DATA = blobs(1100, 1, classes=(0, 0, 0, 0, 1, 1, 2))
ORACLES = {"accuracy": accuracy_score, "balanced-accuracy": balanced_accuracy_score}

ALWAYS_DROPS_OUT = """\
from torch import nn

class Dropout(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, training=True)

def net():
    return nn.Sequential(nn.Linear(6, 16), Dropout(), nn.Linear(16, 3))
"""


def study_of(root, task):
    return Study.load(Consortium.of(root, task, DATA, DATA, sites={}).study)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return study_of(tmp_path_factory.mktemp("inference"), TASK)


def random_weights(study, seed):
    return load_task(study).initial_weights(seed, study.validation_set())


@torch.no_grad()
def plain_logits(study, weights):
    model = runpy.run_path(study.folder / "task.py")["net"]()
    model.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
    return model(torch.tensor(DATA["features"]))


@pytest.mark.parametrize("keep_batches", [False, True])
@pytest.mark.parametrize("metric", ORACLES)
def test_one_evaluator_scores_each_model_as_plain_torch_does(study, metric, keep_batches):
    task, examples = load_task(study), study.validation_set()
    by_metric = METRICS[metric](task.task_type)
    evaluator = Evaluator(task, examples, by_metric, keep_batches=keep_batches)
    for seed in range(3):
        weights = random_weights(study, seed)
        logits = plain_logits(study, weights)
        score = ORACLES[metric](DATA["labels"], logits.argmax(1).numpy())
        loss = functional.cross_entropy(logits, torch.tensor(DATA["labels"])).item()
        evaluation = evaluator.evaluate(weights)
        assert evaluation == pytest.approx((score, loss, score))
        assert evaluation == evaluate(task, weights, examples, by_metric)
        assert evaluator.score(weights) == evaluation.score


def test_logits_and_probabilities_are_those_of_plain_torch(study):
    task, examples, weights = load_task(study), study.validation_set(), random_weights(study, 0)
    expected = plain_logits(study, weights)
    logits = predict_logits(task, task.model(weights), batches_of(examples, task.device))
    torch.testing.assert_close(logits.cpu(), expected)
    probabilities = run_inference(task, weights, examples).predictions
    torch.testing.assert_close(probabilities, expected.softmax(1).numpy())


@pytest.mark.parametrize(("keep_batches", "passes"), [(False, 2), (True, 1)])
def test_kept_batches_are_read_once(study, keep_batches, passes):
    examples = study.validation_set()
    rows_read = []

    def counted_inputs(rows):
        rows_read.extend(rows)
        return examples.inputs(rows)

    counted = replace(examples, inputs=counted_inputs)
    evaluator = Evaluator(load_task(study), counted, study.metric, keep_batches=keep_batches)
    evaluator.score(random_weights(study, 0))
    evaluator.evaluate(random_weights(study, 1))
    assert rows_read == passes * list(range(len(examples)))


def test_outputs_that_overflow_have_no_loss_and_no_probabilities(study):
    task, examples = load_task(study), study.validation_set()
    huge = {key: array * np.float32(1e30) for key, array in random_weights(study, 0).items()}
    assert math.isnan(evaluate(task, huge, examples, study.metric).loss)
    assert run_inference(task, huge, examples) is None


def test_a_model_that_always_drops_out_is_evaluated_the_same_each_time(tmp_path):
    study = study_of(tmp_path, ALWAYS_DROPS_OUT)
    evaluator = Evaluator(load_task(study), study.validation_set(), study.metric)
    weights = random_weights(study, 0)
    assert len({evaluator.evaluate(weights) for _ in range(3)}) == 1
    assert len({evaluator.score(weights) for _ in range(3)}) == 1
