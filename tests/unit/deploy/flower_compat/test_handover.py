"""Messages pass between a member and its SuperNode as files, and leave none behind."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace as Stub

import numpy as np
import pytest
from flwr.app import Context, Message, Metadata, RecordDict
from flwr.common.serde import context_to_proto
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.runtime_pb2 import PullTaskInputResponse
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_id,
    get_object_tree,
    iterate_object_tree,
)
from flwr.supercore.inflatable.inflatable_utils import (
    UnexpectedObjectContentError,
    inflate_object_from_contents,
)
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState
from flwr.supernode.servicer.runtime import runtime_handlers

from fedtally.common.protocol.messages import arrays_of, pack, to_record
from fedtally.deploy.flower_compat.client_task import ClientTask
from fedtally.deploy.flower_compat.handover import FolderObjectStore, Handover
from fedtally.deploy.flower_compat.local_grid import set_message_id

RUN, NODE = 7, 2
MODEL = {"a": np.arange(5.0), "twin of a": np.arange(5.0), "b": np.eye(3)}


@pytest.fixture
def handover(tmp_path):
    return Handover(tmp_path / "handover")


@pytest.fixture
def store(handover):
    return FolderObjectStore(Handover(handover.path).objects)


@pytest.fixture
def request_message():
    metadata = Metadata(RUN, "", 1, NODE, "", "", 0, 1e12, "train")
    message = Message(pack(None, to_record(MODEL)), metadata=metadata)
    set_message_id(message, message.object_id)
    return message


def task_on(state, handover):
    """Return a task whose calls go straight to Flower's handlers."""
    context = context_to_proto(Context(RUN, NODE, {}, RecordDict(), {}))
    task_input = PullTaskInputResponse(task_id=1, context=context, run={"run_id": RUN})
    own = {"state": state, "task": Stub(run_id=RUN)}
    client = Stub(
        PullTaskInput=lambda _: task_input,
        PullMessages=partial(runtime_handlers.pull_messages, **own),
        PushMessages=partial(runtime_handlers.push_messages, **own),
        ConfirmMessageReceived=partial(runtime_handlers.confirm_message_received, **own),
    )
    return ClientTask(Stub(connect=lambda _: nullcontext(client)), "token", handover.objects)


def test_a_request_and_its_reply_arrive_whole_and_are_then_gone(handover, store, request_message):
    state = InMemoryNodeState(store)
    state.store_message(request_message)
    pieces = get_all_nested_objects(request_message)
    for object_id in store.preregister(RUN, get_object_tree(request_message)):
        assert store.get(object_id) in (b"", pieces[object_id].deflate())
        store.put(object_id, pieces[object_id].deflate())
    task = task_on(state, handover)

    request, context = task.pull_message()
    np.testing.assert_equal(arrays_of(request.content), MODEL)
    assert (request.metadata.message_id, context.node_id) == (request_message.object_id, NODE)
    assert not any(handover.objects.path.iterdir())

    answer = MODEL | {"b": np.ones(2)}
    task.push_reply(Message(pack(None, to_record(answer)), reply_to=request))
    [reply] = state.get_messages_legacy(is_reply=True)
    tree = store.get_object_tree(reply.metadata.message_id)
    contents = {each.object_id: store.get(each.object_id) for each in iterate_object_tree(tree)}
    rebuilt = inflate_object_from_contents(tree.object_id, contents)
    np.testing.assert_equal(arrays_of(rebuilt.content), answer)
    store.delete(tree.object_id)
    assert not any(handover.objects.path.iterdir())
    assert store.get(tree.object_id) is None


def test_an_object_that_was_damaged_on_its_way_is_refused(store, request_message):
    store.preregister(RUN, get_object_tree(request_message))
    with pytest.raises(ValueError, match="does not match its hash"):
        store.put(request_message.object_id, request_message.deflate() + b"!")
    assert store.get(request_message.object_id) == b""


def test_an_object_that_is_not_flowers_is_refused(store):
    content = b"no head and no body"
    object_id = get_object_id(content)
    store.preregister(RUN, ObjectTree(object_id=object_id))
    with pytest.raises(UnexpectedObjectContentError):
        store.put(object_id, content)
    assert store.get(object_id) == b""


@pytest.mark.parametrize("message_id", ["../../ledger.json", "{folder}/ledger.json"])
def test_a_message_id_that_is_a_path_deletes_no_file(tmp_path, store, message_id):
    # Flower deletes by a request's ID, as the SuperLink gave it, if confirming the request fails.
    ledger = tmp_path / "ledger.json"
    ledger.touch()
    store.delete(message_id.format(folder=tmp_path))
    assert ledger.exists()


def test_clearing_removes_what_a_killed_worker_left(handover, store):
    handover.objects.write("a" * 64, b"half of a reply")
    store.clear()
    assert not any(handover.objects.path.iterdir())


def test_each_task_is_announced_once(handover):
    assert not handover.wait_for_task(0)
    Handover(handover.path).announce_task()
    assert [handover.wait_for_task(0), handover.wait_for_task(0)] == [True, False]
