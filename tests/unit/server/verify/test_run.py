import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.server.run.folder import RunFolder
from tests.support.consortium import SCRIPTS, Run, blobs, fedtally
from tests.support.stored import stored_run
from tests.support.tampering import (
    ARRAYS,
    METADATA,
    change,
    change_array,
    remake_checksums,
    republish,
    verify,
)

RULES = {"training.groups": "each", "training.rounds": 1, "settlement.base-fee": 10}
RULES |= {"groups.benefit": "quality"}  # the sound members in one group, and the other alone


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    made = stored_run("verify", tmp_path_factory.mktemp("verify"))
    fedtally("settle", made.root / "run", "--pool", 1000, "--cost", 90)
    return made


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made.root / "run", tmp_path / "run")


def receipt(run, name):
    return "--receipt", run / "members" / name / "receipt.json"


def test_a_moved_run_verifies_with_nothing_but_its_results(run):
    for private in ("members", "logs", "checkpoints"):
        shutil.rmtree(run / private)
    said = verify(run)
    assert "1,000.00" in said
    assert "settlement.base-fee = 10.0 (agreed: 0.0)" in said


@pytest.mark.parametrize(
    ("name", "pattern", "new"),
    [
        (METADATA, r'"examples": 60', '"examples": 61'),
        ("report.json", r'"share": 0\.', '"share": 0.0'),
        ("report.json", r'"loss": ', '"loss": 1'),
        ("report.json", r'"groups": "each"', '"groups": "best"'),
        ("report.json", r'(?s)"history": \[.*\]', '"history": []'),
        ("report.html", r"1,000\.00", "1,000.01"),
        ("statements/ash.html", r"You get ", "You get 1"),
        ("statements/ash.html", r"You get ", 'You get <svg xmlns=""><text>1</text></svg>'),
        ("contributions.csv", r",60,", ",61,"),
        ("coalitions.csv", r"1,1,1,1,0\.", "1,1,1,1,0.0"),
        ("history.csv", r"\n1,", "\n2,"),
        ("settlement.csv", r"ash,", "ash,1"),
        ("settlement.json", r'"payout": "', '"payout": "1'),
        ("settlement.json", r'"pool": "1000', '"pool": "1'),
        ("settlement.json", r'"pool": "1000.00', '"pool": "1e999999'),
        ("run.json", r'"base-fee": 10', '"base-fee": 11'),
    ],
)
def test_one_changed_number_fails_and_names_its_file_whatever_the_checksums(
    run, name, pattern, new
):
    change(run / name, pattern, new)
    assert f"  {name}: it was changed" in verify(run, code=1)
    remake_checksums(run)
    assert name in verify(run, code=1)


@pytest.mark.parametrize("name", [ARRAYS, "models/group-1.safetensors", "report.json", "run.json"])
def test_a_missing_file_fails(run, name):
    (run / name).unlink()
    assert f"{name}: it is missing" in verify(run, code=1)
    remake_checksums(run)
    assert f"{name}: " in verify(run, code=1)


def test_a_changed_array_fails_whatever_the_checksums(run):
    change_array(run / ARRAYS, "counts", lambda counts: counts + np.eye(4, 3, -3, int))
    assert f"{ARRAYS}: it was changed" in verify(run, code=1)
    remake_checksums(run)
    assert f"{ARRAYS}: report.json was made from other evidence" in verify(run, code=1)


def test_naming_another_version_hides_no_change(run):
    change(run / "report.json", r'"fedtally_version": "[^"]*', '"fedtally_version": "0.0.0')
    change(run / "statements/ash.html", "You get ", "You get 1")
    remake_checksums(run)
    assert re.search(r"(?s)fedtally 0\.0\.0.*statements/ash\.html", verify(run, code=1))


@pytest.mark.parametrize(
    "edit",
    [
        lambda metadata: metadata["teacher_hashes"].pop("ash"),
        lambda metadata: metadata["teacher_hashes"].update(
            ash=metadata["teacher_hashes"].pop("ash")
        ),
        lambda metadata: metadata["teacher_accuracy"].update(ash=0.125),
        lambda metadata: metadata.update(validation_counts=[31, 30, 29]),
    ],
)
def test_evidence_that_contradicts_itself_fails(run, edit):
    republish(run, edit)
    assert f"{METADATA}: " in verify(run, code=1)


def test_bad_input_exits_2(made, run, tmp_path):
    verify(tmp_path / "nowhere", code=2)
    verify(run / "statements/ash.html", code=2)
    verify(run, "--receipt", run / "report.json", code=2)
    verify(run / "statements/beech.html", *receipt(run, "ash"), code=2)
    verify(run / ARRAYS, *receipt(run, "ash"), code=2)
    without_data = shutil.copytree(made.study, tmp_path / "study")
    assert "needs the validation set" in verify(run, "--study", without_data, code=2)
    (unfinished := tmp_path / "unfinished").mkdir()
    shutil.copy(run / "run.json", unfinished)
    assert "finished round one" in verify(unfinished, code=2)


@pytest.mark.slow
def test_a_run_verifies_under_other_arithmetic(run):
    assert_verifies_on_an_old_processor(run)


@pytest.mark.slow
def test_sampled_values_verify_under_other_arithmetic(consortium):
    for number in range(6):
        consortium.add(f"member {number}", **blobs(30, 10 + number))
    settings = {"valuation.exact-up-to": 0, "valuation.tolerance": 1e-4}
    run = consortium.run("--report-only", settings=settings | {"valuation.max-coalitions": 500})
    assert run.report["scoring"]["sampled"] == 500
    assert_verifies_on_an_old_processor(run.path)


def assert_verifies_on_an_old_processor(run):
    found = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", []))
    old = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": found}
    words = [SCRIPTS / "fedtally", "verify", run]
    result = subprocess.run(words, env=os.environ | old, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("method", ["space", "space-avg"])
def test_runs_by_the_other_methods_verify(made, method):
    run = made.run("--report-only", out=method, settings={"valuation.method": method}).path
    assert "exactly what ash sent" in verify(run, *receipt(run, "ash"), "--study", made.study)


def test_guessed_labels_are_guessed_again(made):
    run = made.run(
        "--report-only", out="guessed", settings={"data.validation-labels": "false"}
    ).path
    assert "data.validation-labels = false" in verify(run, "--study", made.study)
    change_array(run / ARRAYS, "validation-labels", lambda labels: np.roll(labels, 1))
    republish(run)
    assert f"{ARRAYS}: its labels are not" in verify(run, code=1)


def test_a_run_is_replayed_only_on_the_validation_set_that_it_used(made, tmp_path):
    other = shutil.copytree(made.study, tmp_path / "study")
    np.savez(tmp_path / "validation.npz", **blobs(60, 9))
    elsewhere = {"data.validation": tmp_path / "validation.npz"}
    run = made.run("--report-only", out="elsewhere", settings=elsewhere).path
    assert "another validation set" in verify(run, "--study", other)
    assert "differ in validation set" in verify(run, "--study", made.study, code=1)


def test_a_resumed_run_verifies_even_if_it_was_cut_off(made, run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    more = {"out": run, "settings": RULES | {"training.rounds": 2}}
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save_model", interrupt)
        assert made.attempt("--resume", **more).exit_code == 130
    verify(run)
    made.run("--resume", **more)
    assert "training.rounds = 2" in verify(run, *receipt(run, "ash"))


def test_honest_receipts_pass_against_the_run_or_a_statement_alone(run):
    said = verify(run, *receipt(run, "ash"), *receipt(run, "wrong"), *receipt(run, "offline"))
    assert (said.count("used exactly what"), "offline was not scored" in said) == (2, True)
    statement = (run / "statements/ash.html").rename(run.parent / "mine.html")
    said = verify(statement, *receipt(run, "ash"))
    assert ("settlement.base-fee = 10" in said, "money were not checked" in said) == (True, True)
    change(statement, Run(run).members["ash"]["sent"]["teacher"], "0" * 64)
    assert "prints other hashes" in verify(statement, *receipt(run, "ash"), code=1)


def swap_teacher(run):
    folder = RunFolder(run)
    other = load_file(folder.evidence.teacher_path("wrong"))
    folder.evidence.save_teacher("ash", folder.evidence.load().metadata.profiles["ash"], other)
    republish(run, lambda metadata: metadata["teacher_hashes"].update(ash=hash_of_arrays(other)))


def forge_prototypes(run):
    change_array(run / ARRAYS, "probe-means", lambda means: means[[1, 1, 2, 3]])
    republish(run)


def hide_a_rule(run):
    change(run / "run.json", '"base-fee": 10', '"base-fee": 0')
    republish(run, lambda metadata: metadata["rules"].update({"settlement.base-fee": 0.0}))


@pytest.mark.parametrize(
    ("forge", "fault"),
    [
        (swap_teacher, "ash never sent the teacher"),
        (forge_prototypes, "ash never sent the prototypes"),
        (hide_a_rule, "ash sent its prototypes under other rules"),
    ],
)
def test_only_a_receipt_shows_that_something_else_was_used(run, forge, fault):
    forge(run)
    verify(run)
    for shown in (run, run / "statements/ash.html"):
        assert fault in verify(shown, *receipt(run, "ash"), code=1)


def test_a_member_that_finished_can_show_that_it_was_left_out(run):
    change(receipt(run, "ash")[1], '"ash"', '"offline"')
    assert "offline was not scored, though" in verify(run, *receipt(run, "ash"), code=1)


def test_only_the_study_shows_that_predictions_were_forged(made, run):
    verify(run, "--study", made.study)
    change_array(run / ARRAYS, "predictions", lambda rows: rows[[3, 1, 2, 3]])

    def copy_the_score(metadata):
        for scores in (metadata["teacher_accuracy"], metadata["teacher_score"]):
            scores["ash"] = scores["wrong"]

    republish(run, copy_the_score)
    verify(run, *receipt(run, "ash"))
    assert re.findall(r"predictions for (\w+)", verify(run, "--study", made.study, code=1)) == [
        "ash"
    ]


def test_each_member_gets_its_own_groups_model_or_none(made):
    best = made.run(out="best", settings=RULES | {"training.groups": "best"})
    sound = dict.fromkeys(("ash", "beech", "cherry"), "group-1")
    for run, owed in ((Run(made.root / "run"), sound | {"wrong": "group-2"}), (best, sound)):
        labels = {path.read_bytes(): path.stem for path in run.path.glob("models/*")}
        kept = run.path.glob("members/*/*.safetensors")
        held = sorted((path.parent.name, path.name, labels[path.read_bytes()]) for path in kept)
        assert held == [(name, "model.safetensors", label) for name, label in owed.items()]
