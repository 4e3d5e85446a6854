import numpy as np
import pytest

from fedtally.bench.case import cases_of_study
from fedtally.bench.experiment import Experiment
from fedtally.bench.paper import paper_cases
from fedtally.bench.retraining import train_each
from fedtally.bench.stacks import as_stacks, train_stacked
from fedtally.common.errors import InputError
from fedtally.server.valuation.game import all_coalitions
from tests.support.town import TASK
from tests.unit.bench.digits import source

pytestmark = pytest.mark.patient


# Not a mean over examples, so it would be wrong to join the models' batches.
OWN_LOSS = """
def worst(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets, reduction="none").logsumexp(0)
"""


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "training.weight-decay": 0.1,
            "training.schedule": "cosine",
            "training.class-weights": "balanced",
            "training.proximal": 1.0,
            "training.server-optimizer": "adam",
        },
        {
            "training.optimizer": "adamw",
            "training.learning-rate": 1e-3,
            "training.weight-decay": 0.1,
            "training.server-optimizer": "yogi",
            "model.loss": "task:worst",
        },
    ],
)
def test_training_a_stack_gives_what_training_each_gives(data, tmp_path, changes):
    recipe = {"training.rounds": 2, "training.local-epochs": 2, "training.momentum": 0.5} | changes
    [case] = paper_cases(source(data, tmp_path), ["cifar10-noniid"], [0.4], recipe)
    np.savez(path := case.sites[0][1], **{key: array[:20] for key, array in np.load(path).items()})
    with (case.study / "task.py").open("a") as task_file:
        task_file.write(OWN_LOSS)
    experiment = Experiment(case)
    coalitions = all_coalitions(5)[[1, 6, 13, 31]]
    pairs = zip(
        train_stacked(experiment, coalitions, 7), train_each(experiment, coalitions, 7), strict=True
    )
    for stacked, plain in pairs:
        for key, array in plain.items():
            np.testing.assert_allclose(stacked[key], array, atol=1e-5, strict=True)


UNSTACKABLE = """
def normalised():
    return nn.Sequential(nn.BatchNorm1d(24), nn.Linear(24, 6))

def frozen():
    return nn.Sequential(nn.Linear(24, 8).requires_grad_(False), nn.Linear(8, 6))
"""


def test_only_a_plain_model_is_stacked(made):
    made.write_task(TASK + UNSTACKABLE)
    [case] = as_stacks(cases_of_study(made.study, made.sites, 1, {}))
    assert case.is_stackable
    for name in ("task:normalised", "task:frozen"):
        with pytest.raises(InputError, match="--stack is only for"):
            as_stacks(cases_of_study(made.study, made.sites, 1, {"model.name": name}))
