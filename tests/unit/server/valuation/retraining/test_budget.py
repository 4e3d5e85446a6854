"""What `valuation.retrain` stands for."""

from dataclasses import replace

import numpy as np
import pytest

from fedtally.server.evidence.parts import CoalitionTraining, Part, PartMetadata
from fedtally.server.evidence.schema import ModelSize
from fedtally.server.valuation.retraining.budget import (
    automatic_choice,
    remaining_budget,
    retraining_cost,
)
from tests.support.stored import EVIDENCE_DIR, load_evidence

TABLES = ModelSize(weights=1_000, operations=2_000)
SMALL_CNN = ModelSize(weights=100_000, operations=2_000_000)
RESNET_18 = ModelSize(weights=11_000_000, operations=3_600_000_000)


def federation(members, examples, size=None, **settings):
    """Return evidence of so many like members, whose teachers were cut short."""
    rules = {"training.rounds": 20, "training.local-epochs": 1, "training.teacher-epochs": 5}
    evidence = load_evidence(EVIDENCE_DIR / "rare-class", rules | settings)
    profile = next(iter(evidence.metadata.profiles.values()))
    names = [f"m{number:03}" for number in range(members)]
    update = {
        "profiles": dict.fromkeys(names, profile.model_copy(update={"examples": examples})),
        "requests": {name: {"teacher": {"epochs": 5}} for name in names},
        "model_size": size,
    }
    return replace(evidence, metadata=evidence.metadata.model_copy(update=update))


@pytest.mark.parametrize(
    ("members", "examples", "size", "choice"),
    [
        (4, 200, TABLES, "all"),
        (8, 1_000, TABLES, "all"),
        (20, 1_000, TABLES, 80),
        (5, 500, SMALL_CNN, 10),
        (5, 500, RESNET_18, 0),
        (1, 200, TABLES, 0),
    ],
)
def test_auto_goes_by_the_sizes_of_the_model_and_the_data(members, examples, size, choice):
    assert automatic_choice(federation(members, examples), size) == choice


def test_auto_leaves_a_study_that_pays_by_space_alone():
    assert automatic_choice(federation(4, 200, **{"valuation.method": "space"}), TABLES) == 0


def test_a_number_is_a_total_that_everyones_training_is_not_part_of():
    evidence = federation(4, 200)
    trainings = (
        CoalitionTraining(members=evidence.names),
        CoalitionTraining(members=evidence.names, repeat=1),
        CoalitionTraining(members=evidence.names[:2]),
    )
    metadata = PartMetadata(fedtally_version="", source_hash="", changes=(), trainings=trainings)
    evidence = replace(evidence, parts=(Part(metadata, np.zeros((3, 1))),))
    assert [remaining_budget(evidence, n, TABLES) for n in (0, 2, 5)] == [0, 0, 3]
    assert remaining_budget(evidence, "all", TABLES) == (2**4 - 2 - 1) + (4 - 1)


def test_with_none_planned_the_cost_is_that_of_two_trainings_a_member():
    cost = retraining_cost(federation(5, 500, RESNET_18, **{"valuation.retrain": "auto"}))
    assert (cost.is_planned, cost.trainings, cost.is_everything) == (False, 10, False)
    assert (cost.work, cost.megabytes) == (5, 5 * 44)


@pytest.mark.parametrize("smallest", [4, 9])
def test_nothing_is_planned_or_offered_if_only_everyone_is_large_enough(smallest):
    evidence = federation(4, 200, TABLES, **{"valuation.smallest-coalition": smallest})
    assert [remaining_budget(evidence, n, TABLES) for n in ("auto", "all", 5)] == [0, 0, 0]
    assert retraining_cost(evidence) is None


def test_trainings_do_not_cover_every_coalition_if_the_small_ones_are_ruled_out():
    rules = {"valuation.smallest-coalition": 3, "valuation.retrain": "all"}
    cost = retraining_cost(federation(4, 200, TABLES, **rules))
    assert (cost.trainings, cost.is_everything) == (4 + 4, False)
