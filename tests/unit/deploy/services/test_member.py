"""A deployed member's loop, and its SuperNode's, each against a stand-in for the other side."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace as Stub

import pytest
from flwr.app import Message, Metadata, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run, RunNotRunningException
from flwr.supernode import start_client_internal as supernode_loop
from flwr.supernode.nodestate import NodeStateFactory

from fedtally.deploy.flower_compat import supernode_patch
from fedtally.deploy.services import member


def test_a_download_keeps_its_task_alive_and_its_failure_does_not_stop_the_member(monkeypatch):
    beat, alive_meanwhile = threading.Event(), []

    def download(client):
        alive_meanwhile.append(beat.wait(30))
        raise ObjectPullError("weights", "the line went down")

    client = Stub(
        AcquireTask=lambda _: Stub(token="token"),
        SendTaskHeartbeat=lambda _: beat.set() or Stub(success=True),
    )
    supernode = Stub(
        poll=lambda: 0 if len(alive_meanwhile) == 2 else beat.clear(),
        terminate=lambda: None,
        wait=lambda _: None,
    )
    monkeypatch.setattr(member, "pull_task_input", download)
    member._serve(supernode, Stub(client=lambda *_: nullcontext(client)), app=None)
    assert alive_meanwhile == [True, True]


@pytest.mark.parametrize(("tidy", "left"), [(True, None), (False, b"")])
def test_nothing_waits_for_a_message_whose_run_ends_during_its_download(monkeypatch, tidy, left):
    def run_has_ended(*_):
        raise RunNotRunningException

    stores = ObjectStoreFactory()
    state, store = NodeStateFactory(stores).state(), stores.store()
    state.store_run(Run.create_empty(7))
    message = Message(RecordDict(), metadata=Metadata(7, "", 1, 2, "", "", 0, 60, "train"))
    vars(message.metadata)["_message_id"] = message.object_id
    if tidy:  # once Flower does this itself, the other case fails and the module can go
        monkeypatch.setattr(supernode_loop, "pull_objects", supernode_patch.pull_objects)
    received = (message, get_object_tree(message))
    supernode_loop._pull_and_store_message(
        state, store, {}, lambda: received, None, None, run_has_ended, None, None
    )
    # An empty object is one that a ClientApp is told to wait for.
    assert store.get(message.object_id) == left
