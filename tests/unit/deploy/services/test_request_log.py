"""A member's lasting log of requests and replies."""

import json

import numpy as np
import pytest
from flwr.app import Message

from fedtally.client.app import refusal
from fedtally.common.errors import NewerFormatError
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import pack, to_record
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.protocol.requests import Embed, Limits, Request
from fedtally.deploy.flower_compat.task_identity import set_task_identity
from fedtally.deploy.services import request_words
from fedtally.deploy.services.request_log import RequestLog


@pytest.fixture
def request_message():
    set_task_identity(task_id=1, run_id=7, node_id=1)
    weights = to_record({"weight": np.zeros((2, 5))})
    return Message(pack(Embed(extractors=2), weights), 3, Embed.message_type)


def test_it_describes_what_left_and_holds_none_of_its_values(tmp_path, request_message):
    answer = {"means": np.full((2, 3), 0.123456), "counts": np.array([98765, 43210, 0])}
    reply = Message(pack(Limits(extra_models=4), to_record(answer)), reply_to=request_message)
    log = RequestLog(tmp_path)
    log.received(request_message)
    log.sent(request_message, reply)
    log.sent(request_message, refusal(request_message, Fault.RAISED, "ValueError"))

    asked, answered, refused = map(json.loads, log.path.read_text().splitlines())
    assert (asked["format"], asked["event"], asked["run"]) == (1, "received", "7")
    assert asked["text"] == "Was asked to average a model's features by class."
    assert json.loads(asked["fields"]["body"]["json"])["extractors"] == 2
    assert answered["fields"] == {"body": {"json": '{"extra_models":4}'}}
    assert answered["arrays"]["arrays"] == {
        "count": 2,
        "numbers": 9,
        "sha256": hash_of_arrays(answer),
        "shapes": {"means": [2, 3], "counts": [3]},
    }
    assert refused["text"] == "Sent only that it raised ValueError."
    assert not any(value in log.path.read_text() for value in ("123456", "98765"))


def test_a_line_that_was_cut_short_stays_and_spoils_no_other(tmp_path, request_message):
    log = RequestLog(tmp_path)
    log.received(request_message)
    before = log.path.read_bytes() + b'{"format":1,"ti'
    log.path.write_bytes(before)
    log.received(request_message)
    assert log.path.read_bytes().startswith(before)
    assert [entry and entry.event for entry in log.entries()] == ["received", None, "received"]

    log.path.write_text('{"format": 2}\n')
    with pytest.raises(NewerFormatError):
        list(log.entries())


def test_every_kind_of_request_has_words_and_an_unknown_one_is_logged_too(request_message):
    kinds = {kind for kind in Request.__subclasses__() if kind.__module__.startswith("fedtally")}
    assert kinds == set(request_words._KINDS)
    unknown = Message(pack(), 3, "query.other")
    assert request_words.words_for(unknown).work == "answer an unknown request, 'query.other'"
