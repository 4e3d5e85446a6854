"""Where the student starts, and a study that does without one."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedtally.common.study.study import Study
from tests.support.consortium import fedtally

WITHOUT_SPACE = {"valuation.space": "false"}


def verify_in_full(consortium, run):
    receipt = run.path / "members/ash/receipt.json"
    return fedtally("verify", run.path, "--study", consortium.study, "--receipt", receipt)


def test_without_space_the_shares_findings_and_model_are_the_same(consortium, plain_run):
    consortium.agree({"valuation.space": False})
    run = consortium.run()
    assert run.shares == plain_run.shares
    assert run.findings == plain_run.findings
    assert run.history == plain_run.history
    assert {member["space_share"] for member in run.members.values()} == {None}
    assert not (run.path / "evidence/student.safetensors").exists()
    assert "which this study turned off" in (run.path / "report.html").read_text()
    result = verify_in_full(consortium, run)
    assert result.exit_code == 0, result.output
    sheet = fedtally("check", consortium.study, consortium.sites / "ash.npz").output
    assert "An average of the model's" in " ".join(sheet.split())


@pytest.mark.slow
def test_a_private_run_without_space_verifies(consortium):
    consortium.agree({"valuation.space": False, "privacy.epsilon": 8.0})
    result = verify_in_full(consortium, consortium.run("--report-only"))
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("valuation.method", "space"),
        ("valuation.method", "space-avg"),
        ("training.start", "student"),
        ("training.weights", "dynamic"),
        ("training.selection", "clustered-prototype"),
        ("groups.benefit", "quality"),
    ],
)
def test_what_needs_space_is_refused_without_it(consortium, key, value):
    result = consortium.attempt(settings=WITHOUT_SPACE | {key: value})
    assert result.exit_code == 2
    assert f"{key} = {value} needs SPACE" in " ".join(result.output.split())


@pytest.mark.parametrize("start", ["probe", "initial"])
def test_a_student_that_hardly_learns_stays_where_it_started(consortium, start):
    still = {"amalgamation.learning-rate": 1e-9, "amalgamation.min-steps": 2}
    run = consortium.run("--report-only", settings=still | {"amalgamation.start": start})
    student, probe = (
        load_file(run.path / f"evidence/{m}.safetensors") for m in ("student", "probe")
    )
    is_the_probe = all(np.allclose(student[key], probe[key], atol=1e-6) for key in probe)
    assert is_the_probe == (start == "probe")


@pytest.mark.parametrize(
    ("choice", "student"),
    [
        ("training.rounds=5", ("probe", 2, 32)),
        ("valuation.method=space", ("initial", 15, 300)),
        ("training.start=student", ("initial", 15, 300)),
    ],
)
def test_a_new_student_is_brief_unless_money_or_training_rests_on_it(consortium, choice, student):
    study = consortium.root / "another"
    data = ("--validation", consortium.root / "validation.npz")
    assert fedtally("init", study, *data, "--set", choice).exit_code == 0
    settings = Study.load(study).settings.amalgamation
    assert (settings.start, settings.epochs, settings.min_steps) == student
