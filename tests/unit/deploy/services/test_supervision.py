"""A deployed member's loop and its forked worker, against a stand-in for its SuperNode."""

import os
import signal
import time
from contextlib import nullcontext
from types import SimpleNamespace as Stub
from unittest.mock import Mock

import httpx
import pytest
from flwr.app import ConfigRecord, Message, Metadata, RecordDict

from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import TERMS
from fedtally.deploy.services import supervision
from fedtally.deploy.services.answering import answer_message


@pytest.fixture
def task():
    content = RecordDict({TERMS: ConfigRecord({"deadline": 600.0})})
    request = Message(content, metadata=Metadata(7, "id", 1, 2, "", "", 0, 1e12, "train"))
    return Mock(pull_message=lambda: (request, None))


def test_a_failed_call_ends_the_supernodes_turn_and_not_the_member():
    client = Mock(AcquireTask=Mock(side_effect=httpx.ReadTimeout("it hangs")))
    supernode = Stub(is_healthy=lambda: True, has_connected=True)
    api = Stub(connect=lambda: nullcontext(client))
    handover = Stub(wait_for_task=lambda _: True)
    supervision._answer_messages(supernode, api, handover, None, None, None)
    assert client.AcquireTask.call_count == 1


@pytest.mark.parametrize(
    ("number", "codes"),
    [(signal.SIGKILL, [Fault.CRASHED]), (signal.SIGTERM, []), (signal.SIGINT, [])],
)
def test_a_killed_worker_has_crashed_but_a_stopped_one_gives_no_reply(task, number, codes):
    answer_message(task, lambda *_: os.kill(os.getpid(), number), Mock(), lambda: True)
    assert [call.args[0].error.code for call in task.push_reply.call_args_list] == codes
    assert task.finish.call_count == 1


def test_work_is_dropped_once_no_reply_can_be_sent(task, tmp_path):
    def work(*_):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    answer_message(task, work, Mock(), lambda: not any(tmp_path.iterdir()))
    [worker] = tmp_path.iterdir()
    with pytest.raises(ProcessLookupError):
        os.kill(int(worker.name), 0)
    assert task.method_calls == []
