"""Members that fail or lie, in process. test_flower.py has the same through Flower's engine."""

import shutil

import numpy as np
import pytest
from flwr.app import Array, Error, Message, RecordDict

from fedtally.common.errors import RunError
from fedtally.common.protocol.messages import TERMS, arrays_of
from fedtally.deploy.simulation.inline import InlineGrid
from tests.support.consortium import FAULTY_TASK, Run, blobs, read_csv
from tests.support.interception import edit, put, run_with


def assert_others_scored(run, *failed):
    for name, member in run.members.items():
        assert (member["status"] == "scored") == (name not in failed)
        if name in failed:
            assert [member[key] for key in ("share", "value", "examples", "interval")] == [None] * 4
    assert sum(filter(None, run.shares.values())) == pytest.approx(1)


@pytest.mark.slow
def test_members_that_raise_hang_or_diverge_are_named_and_change_nothing(consortium):
    consortium.write_task(FAULTY_TASK)
    without = consortium.run(out="without")
    for name, marker in (("raises", 1001), ("hangs", 1002), ("diverges", 1003)):
        consortium.add_marked(name, marker)
    result = consortium.attempt(settings={"federation.deadline": 3})
    run = Run(consortium.root / "run")

    assert result.exit_code == 0
    assert "raises is absent: it raised ValueError." in result.output
    assert "hangs is absent: it did not answer by its deadline." in result.output
    assert "diverges is rejected: it sent NaN" in result.output
    assert_others_scored(run, "raises", "hangs", "diverges")
    assert run.shares == without.shares | dict.fromkeys(["raises", "hangs", "diverges"])
    assert run.history == without.history
    assert [row["share"] for row in read_csv(run.path / "contributions.csv")].count("") == 3
    assert list(read_csv(run.path / "coalitions.csv")[0]) == ["ash", "beech", "cherry", "score"]


def test_the_text_of_an_error_stays_at_the_site(consortium):
    consortium.write_task(FAULTY_TASK)
    consortium.add_marked("raises", 1001)
    reasons = []

    def listen(name, message, answer):
        reply = answer(message)
        reasons.extend([reply.error.reason] if reply.has_error() else [])
        return reply

    run_with(consortium, listen)
    assert reasons == ["ValueError"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message_type", "spoil", "reason"),
    [
        ("train.fedtally", edit("0.weight", lambda a: a * np.nan), "NaN"),
        ("train.fedtally", edit("0.weight", lambda a: a.T), "wrong shape"),
        ("train.fedtally", edit("0.weight", lambda a: a.astype(np.int32)), "wrong shape or type"),
        ("train.fedtally", edit("0.weight", lambda a: np.zeros(10**5)), "wrong shape"),
        (
            "train.fedtally",
            edit("0.weight", lambda a: np.full_like(a, 3e38)),
            "outputs are NaN or infinite",
        ),
        (
            "train.fedtally",
            put("0.bias", lambda a: Array(a.dtype, a.shape, a.stype, b"junk")),
            "be read",
        ),
        (
            "train.fedtally",
            put("0.bias", lambda a: Array(a.dtype, a.shape, a.stype, Array(np.zeros(2, "f")).data)),
            "wrong shape",
        ),
        ("train.fedtally", lambda record: record.pop("0.bias"), "other arrays"),
        ("train.fedtally", lambda record: record.update(extra=Array(np.zeros(1))), "other arrays"),
        ("query.fedtally_hello", edit("counts", lambda a: a[:2]), "wrong shape"),
        ("query.fedtally_hello", edit("counts", lambda a: -a), "impossible counts"),
        ("query.fedtally_hello", edit("examples", np.ones_like), "impossible counts"),
        (
            "query.fedtally_hello",
            edit("examples", lambda a: np.asarray(a + 1)),
            "impossible counts",
        ),
        ("evaluate.fedtally", edit("means", lambda a: a + np.inf), "infinite"),
        ("evaluate.fedtally", edit("means", lambda a: a[:, :2]), "wrong shape"),
        ("evaluate.fedtally", edit("counts", lambda a: a * 10), "other class counts"),
    ],
)
def test_a_bad_answer_is_rejected(consortium, message_type, spoil, reason):
    def spoil_beech(name, message, answer):
        reply = answer(message)
        if (name, message.metadata.message_type) == ("beech", message_type):
            spoil(reply.content["arrays"])
        return reply

    run = run_with(consortium, spoil_beech)
    assert_others_scored(run, "beech")
    assert run.members["beech"]["status"] == "rejected"
    assert reason in run.members["beech"]["reason"]


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (RecordDict(), "rejected"),
        (Error(2, "Traceback: /private/path"), "absent"),
    ],
)
def test_a_bad_greeting(consortium, content, status):
    def replace(name, message, answer):
        if (name, message.metadata.message_type) == ("beech", "query.fedtally_hello"):
            return Message(content, reply_to=message)
        return answer(message)

    run = run_with(consortium, replace)
    assert_others_scored(run, "beech")
    assert run.members["beech"]["status"] == status
    assert "private" not in str(run.report)


@pytest.mark.parametrize(
    ("term", "reason"), [("study", "of the study"), ("protocol", "of fedtally")]
)
def test_a_member_refuses_other_terms(consortium, term, reason):
    def other_terms(name, message, answer):
        if name == "beech" and TERMS in message.content:
            message.content[TERMS][term] = "other"
        return answer(message)

    beech = run_with(consortium, other_terms).members["beech"]
    assert (beech["status"], beech["reason"].endswith(reason)) == ("rejected", True)


@pytest.mark.slow
def test_the_coordinator_stops_waiting_for_a_reply_that_never_comes(consortium, monkeypatch):
    pull = InlineGrid.pull_messages

    def lossy(self, ids):
        return [reply for reply in pull(self, ids) if reply.metadata.group_id != "lost"]

    def lose_beech(name, message, answer):
        reply = answer(message)
        if (name, message.metadata.message_type) == ("beech", "evaluate.fedtally"):
            reply.metadata.group_id = "lost"
        return reply

    monkeypatch.setattr(InlineGrid, "pull_messages", lossy)
    run = run_with(consortium, lose_beech, **{"federation.deadline": 1, "federation.grace": 0})
    assert_others_scored(run, "beech")
    assert run.members["beech"]["reason"] == "did not answer by its deadline"


def test_a_member_misses_a_later_round_and_comes_back(consortium):
    def miss_round_two(name, message, answer):
        if name == "beech" and '"round":2' in message.content["body"]["json"]:
            return Message(Error(5), reply_to=message)
        return answer(message)

    first, second, third = run_with(consortium, miss_round_two, report_only=False).history
    assert second["weights"] == pytest.approx({"ash": 60 / 105, "cherry": 45 / 105})
    assert second["missed"]["beech"]["status"] == "absent"
    assert third["weights"] == first["weights"]


def test_a_member_that_fails_to_be_rescored_counts_as_missing(consortium):
    embeddings = []

    def stop_embedding(name, message, answer):
        if (name, message.metadata.message_type) == ("beech", "evaluate.fedtally"):
            embeddings.append(message)
            if len(embeddings) > 1:
                return Message(Error(5), reply_to=message)
        return answer(message)

    dynamic = {"training.weights": "dynamic"}
    history = run_with(consortium, stop_embedding, False, **dynamic).history
    assert [list(result["missed"]) for result in history] == [[], ["beech"], ["beech"]]
    embeddings.clear()
    shutil.rmtree(consortium.root / "run")
    with pytest.raises(RunError, match="2 of 3 members are answering"):
        run_with(consortium, stop_embedding, False, **dynamic, **{"federation.quorum": 3})


def test_below_the_quorum_the_run_fails_and_says_who_is_missing(consortium):
    consortium.write_task(FAULTY_TASK)
    consortium.add_marked("raises", 1001)
    result = consortium.attempt(settings={"federation.quorum": 4})
    assert result.exit_code == 1
    assert "3 of 4 members are answering" in result.output
    assert "raises raised ValueError" in result.output
    assert not (consortium.root / "run/report.json").exists()


def test_divergence_names_the_setting(consortium):
    result = consortium.attempt(settings={"training.learning-rate": 1e30})
    assert (result.exit_code, "lower training.learning-rate" in result.output) == (1, True)


def test_members_get_no_head_and_withhold_small_classes(consortium):
    data = blobs(40, 8, classes=(0, 1))
    data["labels"][:4] = 2
    consortium.add("shy", **data)
    seen = {}

    def listen(name, message, answer):
        reply = answer(message)
        if (name, message.metadata.message_type) == ("shy", "evaluate.fedtally"):
            seen.update(got=set(arrays_of(message.content)), sent=arrays_of(reply.content))
        return reply

    shy = run_with(consortium, listen).members["shy"]
    assert seen["got"] == {"0.weight", "0.bias"}
    assert seen["sent"]["means"].any(axis=2).tolist() == [[True, True, False]] * 2
    assert (shy["examples"], shy["class_counts"]) == (36, [18, 18, 0])
    assert [(f["kind"], f["classes"]) for f in shy["findings"]] == [("missing-classes", ["2"])]
