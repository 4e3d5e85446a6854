"""A deployed member's loop, against a stand-in for its SuperNode."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace as Stub

from flwr.supercore.inflatable.inflatable_utils import ObjectPullError

from fedtally.deploy.flower_compat import client_task
from fedtally.deploy.services import supervision


def test_a_download_keeps_its_task_alive_and_its_failure_does_not_stop_the_member(monkeypatch):
    beat, alive_meanwhile = threading.Event(), []

    def download(client):
        alive_meanwhile.append(beat.wait(30))
        raise ObjectPullError("weights", "the line went down")

    client = Stub(
        AcquireTask=lambda _: Stub(token="token", task=Stub(run_id=7)),
        SendTaskHeartbeat=lambda _: beat.set() or Stub(success=True),
    )
    supernode = Stub(
        poll=lambda: 0 if len(alive_meanwhile) == 2 else beat.clear(),
        terminate=lambda: None,
        wait=lambda _: None,
    )
    monkeypatch.setattr(client_task, "pull_task_input", download)
    supervision._answer_messages(
        supernode, Stub(connect=lambda *_: nullcontext(client)), None, None, lambda: None
    )
    assert alive_meanwhile == [True, True]
