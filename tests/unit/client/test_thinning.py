"""Thinned teachers, against a plain torch loop, and the studies that get them."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedtally.client import training
from fedtally.client.thinning import thinned_epochs
from fedtally.common.model.task import load_task
from fedtally.common.protocol.requests import Train
from fedtally.common.study.study import Study
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.valuation.retraining.judge import has_whole_teacher
from tests.support.consortium import TASK, Consortium, fedtally
from tests.support.plain_torch import SMOOTHED_LOSS, local_trainer

THINNED = {"training.teacher-thinning": 4, "training.rounds": 10, "training.momentum": 0.0}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return Consortium.create(tmp_path_factory.mktemp("thinned"), TASK + SMOOTHED_LOSS)


@pytest.mark.parametrize(("examples", "steps", "thinning"), [(90, 3, 4), (34, 2, 4), (16, 1, 2)])
def test_the_epochs_take_turns_to_go_through_every_example(examples, steps, thinning):
    epochs = thinned_epochs(examples, steps, thinning, np.random.default_rng(0))
    for _ in range(2):
        turn = [next(epochs) for _ in range(thinning)]
        batches = [rows for epoch in turn for rows in epoch]
        assert {len(epoch) for epoch in turn} == {steps}
        assert sorted(np.concatenate(batches)) == list(range(examples))
        assert min(map(len, batches)) >= 4


def test_it_takes_the_usual_steps_and_ends_on_the_mean_of_the_last_tenth(made):
    trainer, initial = local_trainer(made, THINNED | {"training.teacher-epochs": 10})
    site = trainer.sites["beech"]
    request = Train.for_teacher(90, trainer.settings)
    teacher = training.train(site, initial, request)

    rng = np.random.default_rng(training.training_seed(site, request))
    rng.permutation(90)  # which counts the usual steps
    quarters = [rows for _ in range(3) for rows in np.array_split(rng.permutation(90), 4)]
    data = np.load(made.sites / "beech.npz")
    inputs = torch.tensor(site.examples.inputs(np.arange(90)))
    labels = torch.tensor(data["labels"])
    model = load_task(site.study).model(initial)
    optimiser = torch.optim.SGD(model.parameters(), request.learning_rate)
    path = []
    for rows in (rows for quarter in quarters[:10] for rows in np.array_split(quarter, 3)):
        optimiser.zero_grad()
        functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimiser.step()
        path.append({key: value.clone() for key, value in model.state_dict().items()})
    assert len(path) == 30
    for key, weight in teacher.items():
        expected = torch.stack([state[key] for state in path[-3:]]).mean(0)
        np.testing.assert_allclose(weight, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "examples", "thinning"),
    [
        ({}, 500, 4),
        ({}, 20, 2),
        ({}, 7, 1),
        ({"training.batch-size": 24}, 500, 3),
        ({"training.teacher-epochs": 5}, 500, 2),
        ({"training.teacher-epochs": 1}, 500, 1),
        ({"training.optimizer": "adam"}, 500, 1),
        ({"training.server-optimizer": "yogi"}, 500, 1),
        ({"training.class-weights": "balanced"}, 500, 1),
        ({"model.loss": "task:smoothed"}, 500, 1),
        ({"privacy.epsilon": 3.0}, 500, 1),
    ],
)
def test_only_plain_sgd_is_thinned_and_never_too_far(made, settings, examples, thinning):
    study = Study.load(made.study, THINNED | settings)
    assert Train.for_teacher(examples, study.settings).thinning == thinning
    assert Train.in_round(1, study.settings).thinning == 1


def test_init_thins_teachers_for_images_alone(made, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)
    np.savez(tmp_path / "images.npz", images=images, labels=np.arange(20) % 2)
    result = fedtally("init", tmp_path / "study", "--validation", tmp_path / "images.npz")
    assert result.exit_code == 0, result.output
    assert Study.load(tmp_path / "study").settings.training.teacher_thinning == 3
    assert Study.load(made.study).settings.training.teacher_thinning == 1


@pytest.mark.parametrize(("thinning", "is_whole"), [(1, True), (4, False)])
def test_a_thinned_teacher_is_no_real_training(made, thinning, is_whole):
    settings = {"training.teacher-thinning": thinning, "training.rounds": 4}
    run = made.run("--report-only", out=f"run-{thinning}", settings=settings)
    assert has_whole_teacher(EvidenceStore(run.path).load()).tolist() == [is_whole] * 3
