import numpy as np
import pytest

from fedtally.bench.experiment import Experiment
from fedtally.bench.paper import paper_cases
from fedtally.bench.retraining import train_each
from fedtally.bench.stacks import train_stacked
from fedtally.server.valuation.game import all_coalitions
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
