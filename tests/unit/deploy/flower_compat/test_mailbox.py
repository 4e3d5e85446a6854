"""The deployed grid and the SuperLink's handlers together, on Flower's own database."""

import random
from functools import partial
from types import SimpleNamespace as Stub

import httpx
import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, message_pb2
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import TaskType
from flwr.supercore.error import FlowerError
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.superlink.config_loader import get_objectstore_linkstate_factories
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.servicer.fleet import fleet_handlers
from flwr.superlink.servicer.runtime import runtime_handlers

from fedtally.common.errors import RunError
from fedtally.deploy.flower_compat import mailbox, server_task
from fedtally.deploy.flower_compat.local_grid import set_message_id
from fedtally.deploy.flower_compat.runtime_api import RuntimeApi
from fedtally.deploy.flower_compat.task_identity import set_task_identity
from fedtally.server.federation.refusals import failure_of

GRACE = 100
OWNER = "<id:none>"


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    database = str(tmp_path_factory.mktemp("superlink") / "state.db")
    return get_objectstore_linkstate_factories(database, NoOpFederationManager())[1].state()


class Member:
    """Makes the calls of a SuperNode, one at a time."""

    def __init__(self, state, run_id, name):
        self._state, self._run_id = state, run_id
        self.id = state.create_node(OWNER, "", f"{run_id}{name}".encode(), 30, name=name)
        self._node = Node(node_id=self.id)
        self.connect()

    def connect(self):
        assert self._state.activate_node(self.id, 600)

    def leave(self):
        assert self._state.deactivate_node(self.id)

    def pull_object(self, object_id):
        call = message_pb2.PullObjectRequest(run_id=self._run_id, object_id=object_id)
        return mailbox.pull_object(call, self._state).object_content

    def take(self):
        """Download the next request, if there is one."""
        call = fleet_pb2.PullMessagesRequest(node=self._node)
        response = mailbox.pull_request(call, self._state, self._state.object_store)
        if not response.messages_list:
            return None
        [tree] = response.message_object_trees
        contents = {t.object_id: self.pull_object(t.object_id) for t in iterate_object_tree(tree)}
        request = inflate_object_from_contents(tree.object_id, contents)
        set_message_id(request, message_from_proto(response.messages_list[0]).metadata.message_id)
        return request

    def announce(self, request):
        """Begin the reply, which doubles the request's number, and return a call for each piece."""
        reply = Message(content_of(2 * number_in(request)), reply_to=request)
        set_message_id(reply, reply.object_id)
        call = fleet_pb2.PushMessagesRequest(
            node=self._node,
            messages_list=[message_to_proto(remove_content_from_message(reply))],
            message_object_trees=[get_object_tree(reply)],
        )
        response = fleet_handlers.push_messages(call, self._state)
        store = partial(mailbox.store_object, self._state, self._run_id, response.session_id)
        objects = get_all_nested_objects(reply)
        return [partial(store, key, objects[key].deflate()) for key in response.objects_to_push]

    def answer(self):
        assert all(push() for push in self.announce(self.take()))


def content_of(number):
    return RecordDict({"arrays": ArrayRecord([np.full(3, number)])})


def number_in(message):
    return int(message.content["arrays"].to_numpy_ndarrays()[0][0])


@pytest.fixture
def link(state, monkeypatch):
    """A run with two members, whose grid calls the handlers directly and has a clock to set."""
    federation = state.federation_manager.get_federations(OWNER)[0].id
    run_id = state.create_run("app", "1", "hash", {}, federation, None, OWNER, TaskType.SERVER_APP)
    [task] = state.get_tasks(run_ids=[run_id])
    state.claim_task(task.task_id)
    assert state.activate_task(task.task_id)
    set_task_identity(task_id=task.task_id, run_id=run_id, node_id=1)
    clock = Stub(now=0)
    monkeypatch.setattr(server_task, "time", Stub(monotonic=lambda: clock.now))
    handlers = {
        "GetNodes": runtime_handlers.get_nodes,
        "PushMessages": runtime_handlers.push_messages,
        "PushObject": runtime_handlers.push_object,
        "PullObject": runtime_handlers.pull_object,
        "PullMessages": mailbox.pull_replies,
        "ConfirmMessageReceived": mailbox.withdraw,
    }
    grid = server_task.DeployedGrid(RuntimeApi("localhost:1"), "token", GRACE)
    calls = {name: partial(each, state=state, task=task) for name, each in handlers.items()}
    grid._client = Stub(**calls)
    grid.set_run(state.get_run_info(run_ids=[run_id])[0])
    ash, beech = (Member(state, run_id, name) for name in ("ash", "beech"))

    def ask(*members):
        grid.get_nodes()
        return grid.push_messages(Message(content_of(21), each.id, "train") for each in members)

    yield Stub(grid=grid, ash=ash, beech=beech, ask=ask, clock=clock, calls=grid._client)
    state.cleanup_run(run_id)
    for node in state.get_node_info(statuses=["online", "offline"]):
        state.delete_node(OWNER, node.node_id)


def twice(handler, call):
    """Make a call again, as its caller does when the first answer is lost."""
    handler(call)
    return handler(call)


def reasons(replies):
    return [failure_of(reply.error).reason for reply in replies]


def test_a_request_is_not_given_up_while_it_never_reaches_its_member(link, state):
    asked = link.ask(link.ash)
    call = fleet_pb2.PullMessagesRequest(node=Node(node_id=link.ash.id))
    for _ in range(2 * mailbox.MAX_DELIVERIES):  # the line drops each response
        assert mailbox.pull_request(call, state, state.object_store).messages_list
    link.ash.answer()
    assert [number_in(reply) for reply in link.grid.pull_messages(asked)] == [42]


def test_a_lost_request_comes_again_and_an_answered_one_does_not(link, state):
    asked = link.ask(link.ash)
    assert number_in(link.ash.take()) == 21
    link.ash.answer()
    assert link.ash.take() is None
    assert [number_in(reply) for reply in link.grid.pull_messages(asked)] == [42]
    assert len(state.object_store) == 0


def test_a_request_that_is_always_lost_is_given_up(link, state):
    asked = link.ask(link.ash)
    assert len(list(iter(link.ash.take, None))) == mailbox.MAX_DELIVERIES
    assert reasons(link.grid.pull_messages(asked)) == ["lost its connection"]
    assert len(state.object_store) == 0


def test_an_upload_under_way_holds_no_other_reply_up(link):
    slow, punctual = link.ask(link.ash, link.beech)
    *pieces, last = link.ash.announce(link.ash.take())
    assert all(push() for push in pieces)
    link.beech.answer()
    [reply] = link.grid.pull_messages([slow, punctual])
    assert reply.metadata.reply_to_message_id == punctual
    assert last()
    assert [number_in(reply) for reply in link.grid.pull_messages([slow])] == [42]


def test_a_reply_counts_though_its_member_has_left_for_good(link):
    asked = link.ask(link.ash)
    link.ash.answer()
    link.ash.leave()
    link.grid.get_nodes()
    link.clock.now += GRACE
    assert [number_in(reply) for reply in link.grid.pull_messages(asked)] == [42]


def test_a_member_that_goes_offline_has_the_grace_to_come_back(link):
    link.grid.get_nodes()
    link.ash.leave()
    link.beech.leave()
    asked = link.ask(link.ash, link.beech)
    link.clock.now += GRACE - 1
    assert link.grid.pull_messages(asked) == []
    link.ash.connect()
    link.clock.now += 1
    assert reasons(link.grid.pull_messages(asked)) == ["lost its connection"]
    assert list(link.grid.get_node_ids()) == [link.ash.id]
    link.ash.answer()
    assert [number_in(reply) for reply in link.grid.pull_messages(asked[:1])] == [42]


def test_a_revoked_member_is_not_waited_for(link, state):
    asked = link.ask(link.ash)
    state.delete_node(OWNER, link.ash.id)
    assert reasons(link.grid.pull_messages(asked)) == ["lost its connection"]
    assert reasons(link.grid.pull_messages(link.ask(link.ash))) == ["lost its connection"]


def test_a_run_that_the_superlink_has_ended_says_so(link):
    def refuse(_call):
        raise httpx.HTTPStatusError("", request=None, response=httpx.Response(401))

    asked = link.ask(link.ash)
    link.calls.PullMessages = refuse
    with pytest.raises(RunError, match="has ended this run"):
        link.grid.pull_messages(asked)


def test_the_next_exchange_withdraws_a_request_and_its_upload(link):
    [late] = link.ask(link.ash)
    first, *_ = link.ash.announce(link.ash.take())
    assert link.ash.pull_object(late)
    link.ask(link.beech)
    with pytest.raises(FlowerError):
        link.ash.pull_object(late)
    assert not first()
    assert link.ash.take() is None


@pytest.mark.parametrize("seed", range(3))
def test_any_call_may_be_made_twice_and_a_member_may_restart_at_any_step(
    link, state, monkeypatch, seed
):
    rng = random.Random(seed)
    monkeypatch.setattr(type(state), "store_object", mailbox.store_object)
    for name, handler in list(vars(link.calls).items()):
        setattr(link.calls, name, partial(twice, handler))
    asked = link.ask(link.ash, link.beech)
    for member in (link.ash, link.beech):
        for restarts_left in reversed(range(rng.randrange(1, 4))):
            pieces = member.announce(member.take())
            rng.shuffle(pieces)
            for push in pieces[: rng.randrange(len(pieces))] if restarts_left else pieces:
                assert (push(), push()) == (True, True)
    assert [number_in(reply) for reply in link.grid.pull_messages(asked)] == [42, 42]
    assert len(state.object_store) == 0
