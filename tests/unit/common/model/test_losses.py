"""The user's own loss: what it gets, and what is said when it can't train."""

import pytest
import torch

from fedtally.client import training
from fedtally.common.errors import InputError
from fedtally.common.model.losses import check_own_loss
from fedtally.common.protocol.requests import Train
from fedtally.common.study.study import Study
from tests.support.consortium import TASK
from tests.support.plain_torch import local_trainer
from tests.support.task_studies import task_consortium

# Each task's own loss, as a user would write it from the manual.
OWN_LOSSES = {
    "classification": "F.cross_entropy(outputs, targets)",
    "regression": "(outputs - targets).square().mean()",
    "multi-label": "F.binary_cross_entropy_with_logits("
    "outputs[~targets.isnan()], targets[~targets.isnan()])",
    "survival": "(((targets[:, 0] >= targets[:, :1]).float() @ outputs.exp()).log() - outputs)"
    ".mul(targets[:, 1:]).mean()",
}


def with_loss(source, body):
    return f"{source}\nimport torch.nn.functional as F\ndef loss(outputs, targets): return {body}\n"


def check(made, settings=()):
    study = Study.load(made.study, {"model.loss": "task:loss", **dict(settings)})
    check_own_loss(study, study.validation_set())


@pytest.mark.parametrize("task", OWN_LOSSES)
def test_a_tasks_loss_written_by_the_user_trains_the_same_model(tmp_path, task):
    made = task_consortium(tmp_path, task, "--model", "linear")
    made.write_task(with_loss("", OWN_LOSSES[task]))
    unweighted = {"training.class-weights": "none"}
    check(made, unweighted)
    trainer, initial = local_trainer(made, unweighted)
    request = Train.in_round(1, trainer.settings)
    own = request.model_copy(update={"loss": "task:loss"})
    site = trainer.sites["ash"]
    torch.testing.assert_close(
        training.train(site, initial, own), training.train(site, initial, request)
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "F.mse_loss(outputs[:, :2].T, outputs)",
            r"line \d+: .* of shape \[32, 3\] and targets of",
        ),
        ("F.cross_entropy(outputs, targets).item()", "returns a float"),
        ("F.cross_entropy(outputs, targets, reduction='none')", "returns 32 numbers"),
        ("(outputs.argmax(1) != targets).float().mean()", "has no gradient"),
        ("F.nll_loss(outputs.log(), targets)", "NaN or infinite"),
    ],
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_loss_that_cant_train_is_refused_with_the_cause(consortium, body, words):
    consortium.write_task(with_loss(TASK, body))
    with pytest.raises(InputError, match=words):
        check(consortium)


def test_a_misspelt_loss_is_refused(consortium):
    consortium.write_task(with_loss(TASK, OWN_LOSSES["classification"]))
    with pytest.raises(InputError, match=r"no function 'los'\. Did you mean 'loss'"):
        check(consortium, {"model.loss": "task:los"})


def test_class_weights_are_not_dropped_in_silence(consortium):
    consortium.write_task(with_loss(TASK, OWN_LOSSES["classification"]))
    with pytest.raises(InputError, match="class-weights can't weight the loss task:loss"):
        check(consortium, {"training.class-weights": "balanced"})
