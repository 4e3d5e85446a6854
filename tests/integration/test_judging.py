"""Round one at the members' holdouts: who judges what, and what becomes of a missing judge."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedtally.common.errors import RunError
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import arrays_of
from fedtally.server.evidence import judging
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.holdouts.averaging import AveragingLoss
from fedtally.server.valuation.valuations import Valuations
from tests.support.consortium import fedtally
from tests.support.interception import edit, run_with
from tests.support.judges import (
    SIZES,
    add_judge,
    evaluation_in,
    holdouts_of,
    judging_consortium,
    probabilities,
    refusing,
)
from tests.support.tampering import change, verify

NAMES = tuple(SIZES)
COALITIONS = (np.arange(1, 8)[:, None] >> np.arange(3) & 1).astype(bool)
# Teachers that are cut short are no real trainings, so the estimators give the forecast itself.
# Under Adam a validation set gives the ensemble forecast too.
SHORT = {"training.teacher-epochs": 2, "training.optimizer": "adam", "training.learning-rate": 0.01}


@pytest.fixture
def made(tmp_path):
    return judging_consortium(tmp_path)


def evidence_of(run):
    return RunFolder(run.path).evidence.load()


def teachers_of(run):
    return [load_file(RunFolder(run.path).evidence.teacher_path(name)) for name in NAMES]


def ensemble_accuracies(made, run, judges):
    """Return the accuracy of each of `COALITIONS`' ensembles on the judges' holdouts."""
    features, labels = holdouts_of(made, judges)
    by_teacher = np.stack([probabilities(teacher, features) for teacher in teachers_of(run)])
    weights = COALITIONS * np.square(list(SIZES.values()))
    return (np.tensordot(weights, by_teacher, 1).argmax(axis=2) == labels).mean(axis=1)


def verify_with_receipts(made, run):
    receipts = [w for path in run.path.glob("members/*/receipt.json") for w in ("--receipt", path)]
    said = verify(run.path, "--study", made.study, *receipts)
    assert said.count("used exactly what") == len(run.members)


def test_each_member_judges_every_ensemble_and_the_shares_are_those_of_the_pooled_holdouts(
    made, tmp_path
):
    run = made.run("--report-only", settings=SHORT)
    evidence = evidence_of(run)
    for name, estimator in zip(NAMES, Valuations.of(evidence).own, strict=True):
        assert estimator.scores(COALITIONS) == pytest.approx(ensemble_accuracies(made, run, [name]))
    merged = ensemble_accuracies(made, run, NAMES)
    assert [run.members[name]["teacher_score"] for name in NAMES] == pytest.approx(
        merged[[0, 1, 3]]
    )
    assert [member["holdout_examples"] for member in run.members.values()] == [45] * 3
    verify_with_receipts(made, run)

    features, labels = holdouts_of(made, NAMES)
    np.savez(tmp_path / "pooled.npz", features=features, labels=labels)
    change(made.study / "study.toml", 'validation = ""', 'validation = "../pooled.npz"')
    at_coordinator = made.run("--report-only", out="pooled", settings=SHORT)
    assert at_coordinator.report["judged_on"] == "validation"
    assert run.shares == pytest.approx(at_coordinator.shares, abs=0.005)


def test_where_models_do_not_travel_a_member_sees_no_other_teacher_and_has_its_own_gain(tmp_path):
    made = judging_consortium(tmp_path, given="--validation")
    seen = {name: [] for name in NAMES}

    def watch(name, message, answer):
        if request := evaluation_in(message):
            assert not request.foreign
            seen[name] += list(arrays_of(message.content)["0.weight"])
        return answer(message)

    run = run_with(made, watch, **SHORT)
    teachers = teachers_of(run)
    joint = {
        key: np.average([each[key] for each in teachers], 0, list(SIZES.values()))
        for key in teachers[0]
    }
    own = Valuations.of(evidence_of(run)).own
    given = np.load(tmp_path / "given.npz")
    average = np.mean(probabilities(joint, given["features"]).argmax(axis=1) == given["labels"])
    assert evidence_of(run).metadata.average_score == pytest.approx(average)
    scoring = run.report["scoring"]
    loss = AveragingLoss(scoring["chance_score"], average, scoring["score_together"], 1)
    for row, name in enumerate(NAMES):
        saw = [any(np.array_equal(t["0.weight"], w) for w in seen[name]) for t in teachers]
        assert saw == [other == name for other in NAMES]
        features, labels = holdouts_of(made, [name])
        expected = [
            np.mean(probabilities(model, features).argmax(axis=1) == labels)
            for model in (teachers[row], joint)
        ]
        expected[1] = loss.made_good(np.array([[expected[1]]]))[0, 0]
        alone_and_together = np.array([np.arange(3) == row, [True] * 3])
        assert own[row].scores(alone_and_together) == pytest.approx(expected, abs=0.005)
    assert (run.report["judged_on"], run.report["judges"]) == ("validation", [])
    verify_with_receipts(made, run)


@pytest.mark.slow
def test_under_space_avg_members_judge_the_model_that_they_trained_together(tmp_path):
    made = judging_consortium(tmp_path, given="--validation")
    run = made.run("--report-only", settings={"valuation.method": "space-avg"})
    evidence = evidence_of(run)
    model = RunFolder(run.path).evidence.extractor("student")
    features, labels = holdouts_of(made, ["ash"])
    joint = evidence.judgements.of_kind("joint")
    [[score, *_]] = evidence.judgements.own_scores(evidence.metric, "ash", joint)
    assert score == pytest.approx(np.mean(probabilities(model, features).argmax(axis=1) == labels))
    verify_with_receipts(made, run)


@pytest.mark.parametrize(
    ("fault", "reason"), [(Fault.FOREIGN_MODELS, "refuses to judge"), (Fault.LATE, "deadline")]
)
def test_a_member_that_does_not_judge_the_others_is_named_and_still_valued(made, fault, reason):
    run = run_with(made, refusing("beech", fault=fault), **SHORT)
    assert run.report["judges"] == ["ash", "cherry"]
    assert reason in run.members["beech"]["missed_judging"]
    assert (run.members["ash"]["missed_judging"], run.shares["beech"] > 0.2) == (None, True)
    merged = ensemble_accuracies(made, run, ["ash", "cherry"])
    assert run.members["beech"]["teacher_score"] == pytest.approx(merged[1])
    if fault == Fault.FOREIGN_MODELS:
        [alone] = Valuations.of(evidence_of(run)).own[1].scores(COALITIONS[1:2])
        assert alone == pytest.approx(ensemble_accuracies(made, run, ["beech"])[1])
    assert "no holdout of beech" in (run.path / "report.html").read_text()
    verify_with_receipts(made, run)


def test_a_holdout_too_small_to_disclose_judges_nothing(made):
    add_judge(made, "dogwood", 50, 9, holdout=2)
    run = made.run("--report-only")
    dogwood = run.members["dogwood"]
    assert (dogwood["holdout_examples"], dogwood["share"] > 0.1) == (0, True)
    assert "too small" in dogwood["missed_judging"]
    assert run.report["judges"] == list(NAMES)
    assert Valuations.of(evidence_of(run)).own[3] is None
    verify_with_receipts(made, run)


@pytest.mark.slow
def test_a_run_that_nobody_can_judge_stops_and_says_why(made):
    with pytest.raises(RunError, match=r"(?s)can't judge the teachers.*cherry refuses"):
        run_with(made, refusing(*NAMES))
    assert made.run("--resume", "--report-only").report["judges"] == list(NAMES)


@pytest.mark.slow
def test_a_teacher_that_overflows_is_rejected_and_the_rest_are_judged_again(made):
    add_judge(made, "dogwood", 50, 9)

    def overflow(name, message, answer):
        reply = answer(message)
        if name == "dogwood" and message.metadata.message_type.startswith("train"):
            for key in ("0.weight", "2.weight"):
                edit(key, lambda weights: weights * 1e30)(reply.content["arrays"])
        return reply

    run = run_with(made, overflow)
    assert run.members["dogwood"]["status"] == "rejected"
    (made.sites / "dogwood.npz").unlink()
    assert made.run("--report-only", out="without").shares | {"dogwood": None} == run.shares
    verify(run.path)


@pytest.mark.slow
@pytest.mark.parametrize("teachers_in_a_message", [1, 2])
def test_teachers_that_do_not_fit_one_message_travel_in_blocks(
    made, monkeypatch, teachers_in_a_message
):
    add_judge(made, "dogwood", 60, 9, wrong=0.7)
    whole = made.run("--report-only", out="whole")
    model_bytes = sum(array.nbytes for array in teachers_of(whole)[0].values())
    monkeypatch.setattr(judging, "_MESSAGE_BYTES", teachers_in_a_message * model_bytes)
    sizes = set()

    def watch(name, message, answer):
        if (request := evaluation_in(message)) and request.foreign:
            sizes.add(request.models)
        return answer(message)

    run = run_with(made, watch)
    assert sizes == {teachers_in_a_message}
    assert min(run.shares, key=run.shares.get) == "dogwood"
    assert run.shares == pytest.approx(whole.shares, abs=0.1)
    verify_with_receipts(made, run)


@pytest.mark.slow
def test_with_an_unlabelled_set_holdouts_judge_and_the_student_is_made(made, tmp_path):
    np.savez(tmp_path / "inputs.npz", features=holdouts_of(made, NAMES)[0])
    bare = made.run(out="bare", settings={"valuation.retrain": 2})
    (made.study / "study.toml").unlink()
    words = ["--sample", tmp_path / "given.npz", "--model", "task:net"]
    words += ["--set", "data.validation=../inputs.npz", "--set", "data.validation-labels=false"]
    result = fedtally("init", made.study, *words)
    assert result.exit_code == 0, result.output
    run = made.run(settings={"valuation.retrain": 2})
    assert (run.report["judged_on"], run.shares) == ("holdouts", pytest.approx(bare.shares))
    assert bare.members["ash"]["space_share"] is None
    assert sum(member["space_share"] for member in run.members.values()) == pytest.approx(1)
    verify_with_receipts(made, run)


@pytest.mark.slow
def test_holdouts_of_one_class_each_give_no_margin_for_a_ranking_and_stop_the_run(made):
    for label, name in enumerate(NAMES):
        add_judge(made, name, 30, label, classes=(label,))
    result = made.attempt("--report-only", settings={"valuation.metric": "auroc"})
    assert (result.exit_code, "one class each" in " ".join(result.output.split())) == (1, True)
