"""Data that changes during a run is never valued or weighted as the old data."""

import os

import pytest

from fedtally.common.protocol.requests import Embed, Evaluate, Train
from fedtally.server.evidence.store import EvidenceStore
from tests.compat.frozen import receipts_of
from tests.support.consortium import assert_same_weights, blobs
from tests.support.interception import run_with
from tests.support.judges import add_judge, judging_consortium
from tests.support.tampering import change_json, republish, verify

pytestmark = pytest.mark.slow

SOUND = blobs(90, 4)
# The counts are the sound data's, so only a fingerprint can tell the two apart.
ROTATED = SOUND | {"labels": (SOUND["labels"] + 1) % 3}


def changing(change, kind, after=0):
    """Return an interception that calls `change` once, before one of beech's requests."""
    seen = []

    def intercept(name, message, answer):
        if (name, message.metadata.message_type) == ("beech", kind.message_type):
            seen.append(message)
            if len(seen) == after + 1:
                change()
        return answer(message)

    return intercept


@pytest.mark.parametrize("kind", [Train, Embed])
def test_a_repair_in_round_one_gives_the_report_of_a_clean_run(consortium, plain_run, kind):
    consortium.add("beech", **ROTATED)
    run = run_with(consortium, changing(lambda: consortium.add("beech", **SOUND), kind))
    assert run.report["members"] == plain_run.report["members"]
    verify(run.path, *receipts_of(run.path))
    consortium.run("--resume")
    assert_same_weights(run.model(), plain_run.model())


def test_a_holdout_that_changes_before_it_judges_is_asked_again(tmp_path):
    made = judging_consortium(tmp_path)
    run = run_with(made, changing(lambda: add_judge(made, "beech", 90, 4, 30), Evaluate, after=1))
    assert run.members["beech"]["holdout_examples"] == 30
    assert run.report == made.run("--report-only", out="clean").report


def test_a_member_whose_data_never_settles_is_rejected(consortium):
    seeds = iter(range(100, 200))

    def restless(name, message, answer):
        if name == "beech":
            consortium.add("beech", **blobs(90, next(seeds)))
        return answer(message)

    run = run_with(consortium, restless)
    assert run.members["beech"]["reason"] == "kept changing its data"
    assert run.shares["ash"] + run.shares["cherry"] == pytest.approx(1)
    verify(run.path)


def test_an_unfinished_round_one_keeps_only_the_unchanged_members_teachers(
    consortium, plain_run, monkeypatch
):
    consortium.add("beech", **ROTATED)
    with monkeypatch.context() as patch:
        patch.setattr(EvidenceStore, "save", None)
        assert consortium.attempt().exit_code == 1
    teacher = EvidenceStore(consortium.root / "run").teacher_path("ash")
    os.utime(teacher, (0, 0))
    consortium.add("beech", **SOUND)
    assert consortium.run("--resume").report == plain_run.report
    assert teacher.stat().st_mtime == 0


def test_data_that_changes_between_later_rounds_is_left_out_and_named(consortium, caplog):
    halve = changing(lambda: consortium.add("beech", **blobs(45, 4)), Train, after=2)
    run = run_with(consortium, halve, report_only=False, **{"valuation.retrain": "all"})
    assert ["beech" in result["weights"] for result in run.history] == [True, False, False]
    assert caplog.text.count("beech is left out, because its data is no longer") == 1
    assert f"--from {run.path}" in caplog.text
    assert "changed after round one" in (run.path / "report.html").read_text()
    trainings = run.report["retraining"]["trainings"]
    assert not any("beech" in t["members"] for t in trainings if t["kind"] == "retrained")
    verify(run.path)


def test_judgements_by_other_data_are_left_out_and_no_receipt_objects(tmp_path):
    made = judging_consortium(tmp_path)
    replace_holdout = changing(lambda: add_judge(made, "beech", 90, 4, 30), Train, after=1)
    run = run_with(made, replace_holdout, report_only=False, **{"valuation.retrain": 2})
    [part] = EvidenceStore(run.path).load().parts
    assert part.judgements.missed == {"beech": "has changed its data during the run"}
    verify(run.path, *receipts_of(run.path))


def test_an_answer_without_its_members_fingerprint_is_not_used(consortium):
    def downgraded(name, message, answer):
        reply = answer(message)
        if name == "beech" and (consortium.root / "run/report.json").exists():
            reply.content.pop("data", None)
        return reply

    run = run_with(consortium, downgraded, report_only=False)
    assert all(set(result["weights"]) == {"ash", "cherry"} for result in run.history)


def test_verify_finds_answers_that_are_from_other_data(consortium):
    run = consortium.run(settings={"valuation.retrain": 2})
    other = run.members["ash"]["fingerprint"]
    receipt = run.path / "members/beech/receipt.json"
    change_json(receipt, lambda stored: stored["entries"][-1].update(fingerprint=other))
    assert "from other data than the run" in verify(run.path, "--receipt", receipt, code=1)

    part = run.path / "evidence/part-1/part.json"
    change_json(part, lambda stored: stored["fingerprints"].update(beech=other))
    republish(run.path)
    assert "the answers of beech are from other data" in verify(run.path, code=1)
    republish(run.path, lambda metadata: metadata["fingerprints"].update(beech=other))
    assert "the teacher of beech is from other data" in verify(run.path, code=1)
