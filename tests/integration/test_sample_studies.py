"""Studies that have no validation set, from `init --sample` to `verify`."""

import pytest

from tests.support.consortium import fedtally
from tests.support.tampering import verify
from tests.support.task_studies import DRAWS, task_consortium


@pytest.mark.parametrize("task", DRAWS)
def test_every_task_is_valued_settled_and_verified(tmp_path, task):
    made = task_consortium(tmp_path, task, given="--sample")
    (tmp_path / "validation.npz").unlink()
    run = made.run("--report-only")
    report = run.report
    assert (report["judged_on"], report["validation_examples"]) == ("holdouts", 0)
    assert report["judges"] == ["ash", "beech", "cherry"]
    assert sum(run.shares.values()) == pytest.approx(1)
    for member in report["members"]:
        assert member["interval"][0] <= member["share"] <= member["interval"][1]
    assert fedtally("settle", run.path, "--pool", "1000", "--cost", "300").exit_code == 0
    verify(run.path, "--study", made.study)
