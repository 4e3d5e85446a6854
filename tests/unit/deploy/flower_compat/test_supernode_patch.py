"""The patched SuperNode's loop on Flower's own state, against a stand-in for the SuperLink."""

from types import SimpleNamespace as Stub

import httpx
import pytest
from flwr.app import Error, Message, Metadata, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run
from flwr.supernode.nodestate import NodeStateFactory

from fedtally.deploy.flower_compat import supernode_patch
from fedtally.deploy.flower_compat.local_grid import set_message_id

WITHDRAWN = httpx.HTTPStatusError("", request=None, response=httpx.Response(403))


@pytest.fixture
def node(monkeypatch):
    """`run(probe)` takes a request, and calls `probe` whenever it then asks the SuperLink."""
    monkeypatch.setattr(supernode_patch, "BEAT_SECONDS", 0)
    stores = ObjectStoreFactory()
    state = NodeStateFactory(stores).state()
    state.store_run(Run.create_empty(7))
    request = Message(RecordDict(), metadata=Metadata(7, "", 1, 2, "", "", 0, 1e12, "train"))
    set_message_id(request, request.object_id)
    objects = get_all_nested_objects(request)

    def run(probe):
        return supernode_patch.have_request_answered(
            lambda: None,
            state=state,
            object_store=stores.store(),
            receive=lambda: (request, get_object_tree(request)),
            pull_object=lambda _, key: objects.pop(key).deflate() if key in objects else probe(),
            confirm_message_received=lambda *_: None,
            **dict.fromkeys(("node_config", "get_run", "get_fab", "trusted_entities")),
        )

    def finish(replies, is_whole=True):
        for index in range(replies):
            reply = Message(Error(index), reply_to=request)
            set_message_id(reply, reply.object_id)
            state.store_message(reply)
            stores.store().preregister(7, get_object_tree(reply))
            if is_whole:
                stores.store().put(reply.object_id, reply.deflate())
        [task] = state.get_tasks()
        assert state.finish_task(task.task_id, "failed", "")

    return Stub(run=run, finish=finish, state=state, objects=objects)


def refuse():
    raise WITHDRAWN


def test_no_task_is_offered_for_a_request_that_is_withdrawn_during_its_download(node):
    node.objects.popitem()
    with pytest.raises(RuntimeError, match="no longer wants"):
        node.run(refuse)
    assert not node.state.get_tasks()


def test_the_loop_ends_when_a_request_is_withdrawn_during_its_work(node):
    with pytest.raises(RuntimeError, match="no longer wants"):
        node.run(refuse)
    assert len(node.state.get_tasks()) == 1


def test_a_superlink_that_keeps_no_request_still_gets_its_reply(node):
    def answer_meanwhile():
        node.finish(replies=1)
        raise ObjectPullError("request", "the object could not be found.")

    assert node.run(answer_meanwhile) == 7


@pytest.mark.parametrize(("replies", "is_whole"), [(0, True), (1, False), (2, True)])
def test_the_loop_ends_when_a_task_leaves_no_whole_reply(node, replies, is_whole):
    with pytest.raises(RuntimeError, match="without a whole reply"):
        node.run(lambda: node.finish(replies, is_whole))
