"""Every task, from `init` to `verify`."""

import pytest

from tests.support.consortium import fedtally
from tests.support.task_studies import quantities, task_consortium

# A constant answer scores 0.5 in AUROC and C-index, 0 in R2, and about 0.33 in Dice.
LEARNED = {
    "classification": ("auroc", 0.8),
    "regression": ("r2", 0.8),
    "multi-label": ("auroc", 0.8),
    "survival": ("c-index", 0.72),
    "segmentation": ("dice", 0.55),
}


@pytest.mark.parametrize("task", LEARNED)
def test_a_task_is_valued_trained_settled_and_verified(tmp_path, task):
    metric, least = LEARNED[task]
    made = task_consortium(tmp_path, task, "--set", f"valuation.metric={metric}")
    run = made.run(settings={"training.rounds": 12, "training.teacher-epochs": 12})
    assert run.report["metric"] == metric
    assert run.history[-1]["score"] > least
    assert sum(run.shares.values()) == pytest.approx(1)
    assert min(run.shares.values()) > 0.1
    has_classes = task == "classification"
    assert (run.history[-1]["accuracy"] is not None) == has_classes
    assert (run.members["ash"]["space_share"] is not None) == has_classes

    assert fedtally("settle", run.path, "--pool", 1000).exit_code == 0
    receipt = run.path / "members/ash/receipt.json"
    verified = fedtally("verify", run.path, "--study", made.study, "--receipt", receipt)
    assert verified.exit_code == 0, verified.output


def test_a_member_whose_unit_makes_its_training_overflow_is_told_the_cause(tmp_path):
    made = task_consortium(tmp_path, "regression")
    data = quantities(160, 9)
    made.add("grams", **data | {"labels": 1000 * data["labels"]})
    grams = made.run("--report-only").members["grams"]
    assert grams["status"] == "rejected"
    assert grams["reason"].endswith("so check their unit")
