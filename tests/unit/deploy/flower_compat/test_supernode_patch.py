"""Flower's SuperNode loop, with and without the patch, against a stand-in for the SuperLink."""

import pytest
from flwr.app import Message, Metadata, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run, RunNotRunningException
from flwr.supernode import start_client_internal as supernode_loop
from flwr.supernode.nodestate import NodeStateFactory

from fedtally.deploy.flower_compat import supernode_patch
from fedtally.deploy.flower_compat.local_grid import set_message_id


@pytest.mark.parametrize(("patched", "left"), [(True, None), (False, b"")])
def test_nothing_waits_for_a_message_whose_run_ends_during_its_download(monkeypatch, patched, left):
    def run_has_ended(*_):
        raise RunNotRunningException

    stores = ObjectStoreFactory()
    state, store = NodeStateFactory(stores).state(), stores.store()
    state.store_run(Run.create_empty(7))
    message = Message(RecordDict(), metadata=Metadata(7, "", 1, 2, "", "", 0, 60, "train"))
    set_message_id(message, message.object_id)
    if patched:  # once Flower does this itself, the other case fails and the module can go
        monkeypatch.setattr(supernode_loop, "pull_objects", supernode_patch.pull_objects)
    received = (message, get_object_tree(message))
    supernode_loop._pull_and_store_message(
        state, store, {}, lambda: received, None, None, run_has_ended, None, None
    )
    # An empty object is one that a ClientApp is told to wait for.
    assert store.get(message.object_id) == left
