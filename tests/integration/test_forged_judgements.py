"""What `verify` finds when a coordinator tampers with members' judgements."""

import shutil
from dataclasses import replace

import pytest

from fedtally.server.evidence.judgements import Judgements, Subject
from fedtally.server.evidence.panel import merged_teacher_scores
from fedtally.server.evidence.store import JUDGEMENTS_FILE
from fedtally.server.run.folder import RunFolder
from tests.support.judges import judging_consortium
from tests.support.tampering import republish, verify


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    made = judging_consortium(tmp_path_factory.mktemp("judged"))
    made.run("--report-only")
    return made


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made.root / "run", tmp_path / "run")


def forge(run, edit):
    """Let `edit` change each member's list of answers, and make every result follow from them."""
    evidence = RunFolder(run).evidence.load()
    answers = {name: list(each) for name, each in evidence.judgements.answers.items()}
    edit(answers)
    forged = Judgements({name: tuple(each) for name, each in answers.items()})
    (run / JUDGEMENTS_FILE).write_bytes(forged.to_bytes())
    scores = merged_teacher_scores(forged, evidence.names, evidence.metric)
    republish(run, lambda metadata: metadata.update(teacher_score=scores, teacher_accuracy=scores))


def swapping(first, second):
    """Return an edit that credits every answer on one subject to another, and back."""
    others = {first: second, second: first}

    def edit(answers):
        for each in answers.values():
            each[:] = [
                replace(a, subjects=tuple(others.get(s, s) for s in a.subjects)) for a in each
            ]

    return edit


def ensemble(*members):
    return Subject(kind="ensemble", members=members)


def add_a_stranger(answers):
    answers["stranger"] = answers["ash"]


def borrow_statistics(answers):
    answers["ash"][1] = replace(answers["ash"][1], arrays=answers["beech"][1].arrays)


def make_impossible(answers):
    answer = answers["ash"][0]
    arrays = answer.arrays | {"score": answer.arrays["score"] - 2}
    answers["ash"][0] = replace(answer, arrays=arrays)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (swapping(Subject.teacher("ash"), Subject.teacher("cherry")), "about other models"),
        (swapping(ensemble("ash", "beech"), ensemble("ash", "cherry")), "about other models"),
        (
            swapping(ensemble("ash", "beech"), Subject(kind="final", members=("ash",))),
            "never sent together",
        ),
        (add_a_stranger, "stranger judges, and is not a scored member"),
        (make_impossible, "impossible statistics"),
    ],
)
def test_verify_finds_answers_that_do_not_fit_the_evidence(run, edit, fault):
    forge(run, edit)
    assert fault in verify(run, code=1)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (borrow_statistics, "ash never sent the evaluation that the run used"),
        (lambda answers: answers.pop("ash"), "ash also judged"),
        (lambda answers: answers["ash"].pop(), "ash also judged"),
    ],
)
def test_only_a_receipt_shows_that_an_answer_was_replaced_or_dropped(run, edit, fault):
    forge(run, edit)
    verify(run)
    assert fault in verify(run, "--receipt", run / "members/ash/receipt.json", code=1)


def test_only_the_study_shows_that_another_model_stood_for_the_start(made, run):
    def put_teachers_for_starts(answers):
        for each in answers.values():
            starts = tuple(Subject(kind="start", repeat=n) for n in range(len(each[1].subjects)))
            each[0] = replace(each[1], subjects=starts)

    forge(run, put_teachers_for_starts)
    verify(run)
    assert "did not judge the study's starting model" in verify(run, "--study", made.study, code=1)


def test_verify_finds_a_teachers_score_that_the_judgements_do_not_give(run):
    republish(run, lambda metadata: metadata["teacher_score"].update(ash=0.99))
    assert "teacher_score is not what" in verify(run, code=1)


def test_verify_finds_missing_or_damaged_judgements(run):
    path = run / JUDGEMENTS_FILE
    path.write_bytes(path.read_bytes()[:-8])
    assert JUDGEMENTS_FILE in verify(run, code=1)


@pytest.mark.slow
def test_verify_finds_a_retrained_model_that_is_not_the_one_that_was_judged(made):
    run = made.run(out="retrained", settings={"valuation.retrain": 3}).path
    verify(run, "--receipt", run / "members/ash/receipt.json")
    models = run / "evidence/part-1/models"
    shutil.copyfile(models / "1.safetensors", models / "2.safetensors")
    republish(run)
    assert "part-1: an answer of ash is about other models" in verify(run, code=1)
