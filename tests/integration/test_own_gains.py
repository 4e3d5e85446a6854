"""The later rounds of a study whose members keep holdouts, and what each member gains."""

import shutil

import numpy as np
import pytest
from flwr.app import Error, Message
from safetensors.numpy import load_file

from fedtally.server.run.folder import RunFolder
from tests.support.consortium import Run, fedtally, read_csv
from tests.support.interception import run_with
from tests.support.judges import (
    SIZES,
    add_judge,
    evaluation_in,
    holdouts_of,
    judging_consortium,
    probabilities,
    refusing,
)
from tests.support.tampering import change, remake_checksums, verify
from tests.support.task_studies import DRAWS, task_consortium

NAMES = tuple(SIZES)
WHOLE_TEACHERS = {"training.teacher-epochs": 3}
EVERYTHING = WHOLE_TEACHERS | {"valuation.retrain": "all"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A consortium with no validation set, and its run of every coalition. Don't change them."""
    made = judging_consortium(tmp_path_factory.mktemp("gains"))
    return made, made.run(settings=EVERYTHING)


def accuracy(made, model, *names):
    features, labels = holdouts_of(made, names)
    return np.mean(probabilities(model, features).argmax(axis=1) == labels)


def teacher(run, name):
    return load_file(RunFolder(run.path).evidence.teacher_path(name))


def test_an_own_gain_is_the_final_model_less_the_teacher_on_the_members_holdout(trained):
    made, run = trained
    for name, member in run.members.items():
        own = member["own"]
        alone, together = (
            max(own["baseline"], accuracy(made, model, name))
            for model in (teacher(run, name), run.model())
        )
        assert own["alone"] == {"score": pytest.approx(alone), "is_measured": True}
        assert own["with_everyone"] == {"score": pytest.approx(together), "is_measured": True}
        assert member["own_gain"] == pytest.approx(together - alone)
        low, high = member["own_gain_interval"]
        assert low < member["own_gain"] < high
    for row in read_csv(run.path / "contributions.csv"):
        assert float(row["own_gain"]) == run.members[row["name"]]["own_gain"]
    verify(run.path, "--study", made.study)


def test_round_one_forecasts_it(trained):
    for member in Run(trained[1].path / "earlier" / "1").members.values():
        assert not member["own"]["gain_with_everyone"]["is_measured"]
        assert member["own_gain_interval"][0] < member["own_gain"]


def test_the_history_has_each_sites_curve_and_their_merged_score(trained):
    made, run = trained
    assert run.report["training"]["measured_on"] == "holdouts"
    assert [set(result["own_scores"]) for result in run.history] == [set(NAMES)] * 3
    last = run.history[-1]
    assert last["score"] == last["accuracy"] == pytest.approx(accuracy(made, run.model(), *NAMES))
    assert last["own_scores"] == pytest.approx({n: accuracy(made, run.model(), n) for n in NAMES})


def test_the_cross_site_matrix_has_every_teacher_and_the_final_model_at_every_site(trained):
    made, run = trained
    matrix = run.report["cross_site"]
    models = [*(teacher(run, name) for name in NAMES), run.model()]
    assert matrix["sites"] == list(NAMES)
    assert [row["kind"] for row in matrix["models"]] == ["teacher"] * 3 + ["final"]
    for row, model in zip(matrix["models"], models, strict=True):
        assert row["scores"] == pytest.approx([accuracy(made, model, name) for name in NAMES])


def test_with_all_a_coalitions_score_is_its_models_on_all_the_holdouts(trained):
    made, run = trained
    baseline = run.report["scoring"]["chance_score"]
    [part] = RunFolder(run.path).evidence.load().parts
    scores = {
        tuple(name for name in NAMES if row[name] == "1"): float(row["score"])
        for row in read_csv(run.path / "coalitions.csv")
    }
    for number, training in enumerate(part.metadata.trainings, start=1):
        if not training.repeat:
            model = load_file(run.path / f"evidence/part-1/models/{number}.safetensors")
            expected = max(baseline, accuracy(made, model, *NAMES))
            assert scores[training.members] == pytest.approx(expected)


def test_a_personal_model_is_judged_at_its_member_and_stays_there(trained):
    made, run = trained
    for name, member in run.members.items():
        own = member["own"]
        [path] = (run.path / "members").glob(f"{name}*/personal.safetensors")
        score = max(own["baseline"], accuracy(made, load_file(path), name))
        personal = own["personal"]
        assert personal["score"] == pytest.approx(score)
        assert personal["over_alone"]["gain"] == pytest.approx(score - own["alone"]["score"])
        joint = own["with_everyone"]["score"]
        assert personal["over_joint"]["gain"] == pytest.approx(score - joint)
        # It may be right on the very rows that the joint model is, and that is no certainty.
        assert np.ptp(personal["over_joint"]["interval"]) > 4 / 45


def test_verify_finds_a_flattered_gain(trained, tmp_path):
    run = shutil.copytree(trained[1].path, tmp_path / "run")
    change(run / "report.json", r'"own_gain": -?0\.\d', '"own_gain": 0.9')
    remake_checksums(run)
    assert "own_gain" in verify(run, code=1)


def test_a_run_that_takes_more_rounds_keeps_each_earlier_reports_own_history(tmp_path):
    made = judging_consortium(tmp_path)
    made.run(settings={"training.rounds": 1})
    run = made.run("--resume", settings={"training.rounds": 2})
    assert not (run.path / "earlier/1/history.csv").exists()
    assert [row["round"] for row in read_csv(run.path / "earlier/2/history.csv")] == ["1"]
    assert [row["round"] for row in read_csv(run.path / "history.csv")] == ["1", "2"]
    verify(run.path)


def test_gains_with_everyone_need_no_travel_and_no_retraining(tmp_path):
    made = judging_consortium(tmp_path, given="--validation")
    foreign = []

    def watch(_name, message, answer):
        request = evaluation_in(message)
        foreign.append(bool(request and request.foreign))
        return answer(message)

    run = run_with(made, watch, False, **WHOLE_TEACHERS)
    assert not any(foreign)
    assert run.report["retraining"] is None
    assert run.shares == Run(run.path / "earlier" / "1").shares
    for name, member in run.members.items():
        assert member["own"]["gain_with_everyone"]["is_measured"]
        assert member["own"]["with_everyone"]["score"] == accuracy(made, run.model(), name)
    teachers = [row["scores"] for row in run.report["cross_site"]["models"][:3]]
    assert np.array_equal(np.not_equal(teachers, None), np.eye(3))
    verify(run.path)


def test_a_study_without_holdouts_calls_nothing_an_own_gain(consortium):
    run = consortium.run()
    assert run.report["cross_site"] is None
    for member in run.members.values():
        assert (member["own"], member["own_gain"], member["own_gain_interval"]) == (None,) * 3


@pytest.mark.slow
def test_a_member_that_was_away_judges_when_the_run_is_resumed(trained, tmp_path):
    made = judging_consortium(tmp_path)

    def away_after_round_one(name, message, answer):
        if name == "beech" and evaluation_in(message) and (made.root / "run/report.json").exists():
            return Message(Error(8, ""), reply_to=message)
        return answer(message)

    run = run_with(made, away_after_round_one, False, **EVERYTHING)
    assert not run.members["beech"]["own"]["with_everyone"]["is_measured"]
    assert set(run.history[-1]["own_scores"]) == {"ash", "cherry"}
    verify(run.path)

    made.run("--resume", settings=EVERYTHING)
    assert run.shares == pytest.approx(trained[1].shares)
    assert run.members["beech"]["own"] == trained[1].members["beech"]["own"]
    verify(run.path)
    report = run.report
    made.run("--resume", settings=EVERYTHING)
    assert run.report == report


@pytest.mark.slow
def test_members_that_cannot_or_will_not_judge_everything_still_train_and_are_paid(tmp_path):
    made = judging_consortium(tmp_path)
    add_judge(made, "dogwood", 40, 9, holdout=2)
    run = run_with(made, refusing("ash"), False, **EVERYTHING)
    assert run.members["dogwood"]["own_gain"] is None
    assert run.members["ash"]["own"]["gain_with_everyone"]["is_measured"]
    assert all(share > 0 for share in run.shares.values())
    verify(run.path)


@pytest.mark.slow
@pytest.mark.parametrize("task", DRAWS)
def test_every_task_trains_settles_and_verifies_with_no_validation_set(tmp_path, task):
    made = task_consortium(tmp_path, task, "--set", "data.holdout=0.4", given="--sample")
    run = made.run(settings=WHOLE_TEACHERS | {"valuation.retrain": 2})
    assert len(run.report["retraining"]["trainings"]) == 3 + 1 + 2
    # One member's holdout may have too few of a rare outcome to judge by.
    gains = [m["own"]["gain_with_everyone"] for m in run.members.values() if m["own"]]
    assert len(gains) >= 2
    assert all(gain["is_measured"] for gain in gains)
    assert fedtally("settle", run.path, "--pool", "900", "--cost", "300").exit_code == 0
    verify(run.path, "--study", made.study)
