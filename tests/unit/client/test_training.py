"""Every recipe against a plain torch loop, in the later rounds and in a teacher."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedtally.client import training
from fedtally.common.protocol.requests import Train
from fedtally.common.study.study import Study
from fedtally.server.federation.fedavg import Coalition, train_coalition
from tests.support.consortium import TASK, Consortium, blobs
from tests.support.plain_torch import SMOOTHED_LOSS, PlainRecipe, local_trainer

EVERYTHING = PlainRecipe(
    optimizer="adamw",
    learning_rate=0.01,
    weight_decay=0.1,
    schedule="cosine",
    class_weights="balanced",
    proximal=0.5,
    server_optimizer="adam",
)
RECIPES = {
    "sgd": PlainRecipe(),
    "sgd with decay": PlainRecipe(weight_decay=0.1),
    "adam": PlainRecipe(optimizer="adam", learning_rate=0.01),
    "adam with decay": PlainRecipe(optimizer="adam", learning_rate=0.01, weight_decay=0.1),
    "adamw": PlainRecipe(optimizer="adamw", learning_rate=0.01, weight_decay=0.1),
    "cosine": PlainRecipe(schedule="cosine"),
    "class weights": PlainRecipe(class_weights="balanced"),
    "fedprox": PlainRecipe(proximal=2.0),
    "fedadam": PlainRecipe(server_optimizer="adam", server_learning_rate=0.05),
    "fedyogi": PlainRecipe(server_optimizer="yogi", server_learning_rate=0.05),
    "own loss": PlainRecipe(loss="task:smoothed"),
    "everything": EVERYTHING,
}
each_recipe = pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A consortium whose member `lopsided` lacks one class, and has few of another."""
    made = Consortium.create(tmp_path_factory.mktemp("recipes"), TASK + SMOOTHED_LOSS)
    made.add("lopsided", **blobs(50, 9, classes=(0, 0, 0, 0, 2)))
    return made


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def teacher_of(made, settings):
    trainer, initial = local_trainer(made, settings)
    request = Train.for_teacher(50, trainer.settings)
    return training.train(trainer.sites["lopsided"], initial, request), initial


@each_recipe
def test_the_later_rounds_train_as_plain_torch_does(made, recipe):
    trainer, initial = local_trainer(made, recipe.settings)
    sizes = {"ash": 60, "lopsided": 50}
    *_, last = train_coalition(trainer, Coalition(initial, sizes), recipe.rounds)
    assert_close(last.after, recipe.train(made, sizes, initial))


@each_recipe
def test_a_teacher_is_the_federation_of_its_member_alone(made, recipe):
    teacher, initial = teacher_of(made, recipe.settings)
    trainer, _ = local_trainer(made, recipe.settings)
    *_, last = train_coalition(trainer, Coalition(initial, {"lopsided": 1}), recipe.rounds)
    assert_close(teacher, last.after)


def test_a_teacher_with_its_own_epochs_goes_through_the_whole_schedule(made):
    teacher, initial = teacher_of(made, EVERYTHING.settings | {"training.teacher-epochs": 10})
    assert_close(teacher, replace(EVERYTHING, rounds=5).train(made, ["lopsided"], initial))


def teacher_request(made, examples, **changes):
    settings = PlainRecipe(**changes).settings | {"training.batch-size": 10}
    return Train.for_teacher(examples, Study.load(made.study, settings).settings)


def test_a_capped_teacher_goes_through_the_whole_schedule_and_ends_on_a_short_round(made):
    request = teacher_request(made, 10_000, rounds=50, local_epochs=4, schedule="cosine")
    rounds = request.local_rounds()
    assert [each.epochs for each in rounds] == [4, 4, 2]
    np.testing.assert_allclose([each.learning_rate for each in rounds], [0.05, 0.0375, 0.0125])


def test_a_teacher_takes_every_step_of_a_server_optimiser_however_large_its_member(made):
    request = teacher_request(made, 10_000, rounds=50, server_optimizer="yogi")
    assert len(request.local_rounds()) == 50


def test_the_first_recipe_sends_only_the_first_fields(made):
    assert list(teacher_request(made, 50).model_dump()) == Train.first_fields.split()
