"""Findings of every task, in studies that have no validation set."""

import numpy as np
import pytest

from tests.support.task_studies import DRAWS, quantities, shuffled, task_consortium

RECIPE = {"training.rounds": 10, "training.teacher-epochs": 10}
INVERSIONS = {
    "classification": lambda labels: 1 - labels,
    "regression": lambda labels: 100 - labels,
    "multi-label": lambda labels: 1 - labels,
    "survival": lambda labels: np.column_stack([np.ceil(1e4 / labels[:, 0]), labels[:, 1]]),
    "segmentation": lambda labels: 1 - labels,
}


def sample_consortium(root, task):
    return task_consortium(root, task, "--set", "data.holdout=0.4", given="--sample")


@pytest.mark.slow
@pytest.mark.parametrize("task", DRAWS)
def test_shuffled_and_inverted_targets_are_found(tmp_path, task):
    made = sample_consortium(tmp_path, task)
    draw = DRAWS[task]
    for seed, name in enumerate(["ash", "beech", "cherry", "damson"]):
        made.add(name, **draw(400, seed))
    made.add("shuffled", **shuffled(draw(400, 8)))
    data = draw(400, 9)
    made.add("inverted", **data | {"labels": INVERSIONS[task](data["labels"])})
    run = made.run("--report-only", settings=RECIPE)
    about_labels = {
        name: [kind for kind in kinds if kind in ("label-noise", "swapped-classes")]
        for name, kinds in run.findings.items()
    }
    assert {name: kinds for name, kinds in about_labels.items() if kinds} == {
        "shuffled": ["label-noise"],
        "inverted": ["swapped-classes"],
    }


def test_another_unit_a_copy_and_a_small_site_are_found_and_the_rest_is_said(tmp_path):
    made = sample_consortium(tmp_path, "regression")
    data = quantities(200, 8)
    made.add("tenths", **data | {"labels": data["labels"] / 10})
    made.add("alias", **{key: rows[::-1] for key, rows in quantities(160, 3).items()})
    made.add("tiny", **quantities(8, 9))
    run = made.run("--report-only", settings=RECIPE)
    seen = {
        name: {
            each["code"]: each["parameters"] for f in m["findings"] for each in f["observations"]
        }
        for name, m in run.members.items()
    }
    assert [name for name in seen if "target-scale" in seen[name]] == ["tenths"]
    assert seen["tenths"]["target-scale"]["factor"] == pytest.approx(10, abs=0.5)
    copies = {name: seen[name]["same-holdout"] for name in seen if "same-holdout" in seen[name]}
    assert copies == {"alias": {"other_member": "ash"}, "ash": {"other_member": "alias"}}
    assert "small-site" in seen["tiny"]
    assert run.members["tiny"]["unchecked"] == ["shuffled", "inverted", "unit", "overlap", "counts"]
    assert run.members["beech"]["unchecked"] == ["overlap", "counts"]
    assert not run.report["labels_checked"]
    assert "another unit at tiny" in (run.path / "report.html").read_text("utf-8")
