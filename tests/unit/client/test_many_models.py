"""Models that a member trains in a stack, against the same models in a plain loop."""

from pathlib import Path

import numpy as np
import pytest

from fedtally.client import many_models, stack_trial, training
from fedtally.client.many_models import ByRecipe, answer_of
from fedtally.client.site import Site
from fedtally.common.model.task import load_task
from fedtally.common.protocol.many_models import joined, models_in_answer
from fedtally.common.protocol.requests import Train, TrainMany
from fedtally.common.study.study import Study
from tests.support import own_models
from tests.support.consortium import TASK, Consortium, assert_same_weights
from tests.support.plain_torch import SMOOTHED_LOSS
from tests.support.task_studies import task_consortium

MODELS = """

class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm, self.head = nn.Linear(6, 7), nn.LayerNorm(7), nn.Linear(7, 3)

    def forward(self, x):
        return self.head(nn.functional.gelu(self.norm(self.body(x))))

class Branching(Plain):
    def forward(self, x):
        outputs = super().forward(x)
        return outputs if outputs.sum() > 0 else outputs / 2

def dropout():
    return nn.Sequential(nn.Linear(6, 16), nn.Dropout(0.3), nn.ReLU(), nn.Linear(16, 3))

def batch_norm():
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))

def frozen():
    return nn.Sequential(nn.Linear(6, 16).requires_grad_(False), nn.ReLU(), nn.Linear(16, 3))

def large():
    return nn.Sequential(nn.Linear(6, 20_000), nn.ReLU(), nn.Linear(20_000, 3))
"""
ADAMW = {"optimizer": "adamw", "learning_rate": 0.01, "weight_decay": 0.1}


class Models:
    """Five models for ash, at two rounds under three seeds."""

    def __init__(self, made, settings=None, **recipe):
        study = Study.load(made.study, settings or {})
        self.site = Site("ash", study, "", made.sites / "ash.npz", threads=2)
        task = load_task(study)
        initial = task.initial_weights(0, study.validation_set())
        rng = np.random.default_rng(0)

        def moved(array):
            return array + rng.normal(0, 0.05, array.shape).astype(array.dtype)

        self.starts = [initial | {k: moved(initial[k]) for k in task.trainable} for _ in range(5)]
        usual = Train.in_round(2, study.settings).model_copy(update={"batch_size": 37, **recipe})
        self.recipes = [
            usual.model_copy(update={"seed": seed, "round": number})
            for seed, number in [(0, 2), (1, 2), (0, 2), (0, 3), (2, 2)]
        ]

    def work(self, rows):
        recipes = tuple(self.recipes[row] for row in rows)
        request = TrainMany(recipes=recipes, may_stack=(True,) * len(rows))
        return ByRecipe(self.site, request, joined([self.starts[row] for row in rows]))

    def trained(self, rows):
        answer = models_in_answer(answer_of(self.work(rows), 3600))
        return {row: answer[index] for index, row in enumerate(rows)}

    def chunk_sizes(self):
        return [len(rows) for rows in self.work(range(5)).chunks()]

    def check(self):
        """Each ends as it does in the loop, and to the last bit as it does in another stack."""
        together = self.trained(range(5))
        for row, weights in together.items():
            plain = training.train(self.site, self.starts[row], self.recipes[row])
            for key, array in plain.items():
                np.testing.assert_allclose(weights[key], array, atol=1e-5, strict=True)
        for rows in ([2], [4, 0]):
            for row, weights in self.trained(rows).items():
                assert_same_weights(weights, together[row])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    source = Path(own_models.__file__).read_text() + TASK + MODELS + SMOOTHED_LOSS
    return Consortium.create(tmp_path_factory.mktemp("stacks"), source)


@pytest.mark.parametrize(
    ("recipe", "sizes"),
    [
        ({"epochs": 2, "restart_every": 2, "weight_decay": 0.1}, [5]),
        (ADAMW | {"optimizer": "adam"}, [5]),
        (ADAMW | {"proximal": 0.5, "class_weights": "balanced"}, [5]),
        ({"cosine_rounds": 3}, [4, 1]),
        ({"loss": "task:smoothed", "proximal": 2.0}, [5]),
    ],
    ids=["sgd", "adam", "adamw with fedprox and class weights", "cosine", "own loss"],
)
def test_every_recipe_is_stacked(made, recipe, sizes):
    models = Models(made, **recipe)
    assert models.chunk_sizes() == sizes
    models.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "recipe"),
    [
        ("regression", {}),
        ("multi-label", {"class_weights": "balanced"}),
        ("survival", {"proximal": 0.1}),
    ],
)
def test_every_task_of_tables_is_stacked(tmp_path, task, recipe):
    models = Models(task_consortium(tmp_path, task, "--model", "mlp"), **recipe)
    assert models.chunk_sizes() == [5]
    models.check()


@pytest.mark.slow
def test_segmentation_goes_through_the_loop(tmp_path):
    models = Models(task_consortium(tmp_path, "segmentation"))
    assert models.chunk_sizes() == [1] * 5
    models.check()


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("Plain", [5]),
        ("tied", [5]),
        ("frozen", [5]),
        ("dropout", [2, 1, 1, 1]),  # only models with one seed and round draw the same masks
        ("batch_norm", [1] * 5),
        ("Branching", [1] * 5),
        ("group_norm", [1] * 5),
        pytest.param("Recurrent", [1] * 5, marks=pytest.mark.slow),
        pytest.param("large", [1] * 5, marks=pytest.mark.slow),
    ],
)
def test_a_users_model_is_stacked_or_else_goes_through_the_loop(made, name, sizes):
    models = Models(made, {"model.name": f"task:{name}"})
    assert models.chunk_sizes() == sizes
    models.check()


def test_a_stack_is_no_larger_than_its_bound(made, monkeypatch):
    monkeypatch.setattr(stack_trial, "_MAX_MODELS", 2)
    models = Models(made)
    assert models.chunk_sizes() == [2, 2, 1]
    models.check()


def test_a_machine_on_which_a_models_bits_depend_on_its_place_uses_the_loop(made, monkeypatch):
    def unsteady(*arguments):
        *others, last = many_models.train_stack(*arguments)
        return [*others, {key: np.nextafter(array, np.inf) for key, array in last.items()}]

    assert Models(made).chunk_sizes() == [5]
    monkeypatch.setattr(stack_trial, "train_stack", unsteady)
    assert Models(made).chunk_sizes() == [1] * 5
