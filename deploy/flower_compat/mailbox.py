"""Handlers for the SuperLink that keep a request and its reply until the ServerApp is done.

Flower hands each of them out once and forgets it, so a restart or one lost HTTP response loses it.
With these handlers every call can be made twice. They need nothing of a member but Flower's own
SuperNode, and `DeployedGrid` is their other half.

Flower internals: the handlers that `install` replaces, with their protobuf messages; `SqlLinkState`
and its tables; `FlowerError`; and that a SuperNode asks for a message only when it holds none.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Final

from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PullMessagesResponse
from flwr.proto.message_pb2 import (
    ConfirmMessageReceivedRequest,
    ConfirmMessageReceivedResponse,
    PullObjectRequest,
    PullObjectResponse,
)
from flwr.proto.runtime_pb2 import PullAppMessagesRequest, PullAppMessagesResponse
from flwr.proto.task_pb2 import Task
from flwr.server.superlink.linkstate import sql_linkstate
from flwr.server.superlink.linkstate.sql_linkstate import SqlLinkState
from flwr.server.superlink.linkstate.utils import (
    convert_sint64_values_in_dict_to_uint64,
    dict_to_message,
)
from flwr.supercore.constant import NodeStatus
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.object_store import ObjectStore
from flwr.supercore.state.schema.corestate_models import (
    ObjectPushSessionPending,
    ObjectPushSessionRoot,
)
from flwr.supercore.state.schema.linkstate_models import MessageIns, MessageRes, Node
from flwr.supercore.utils import uint64_to_int64
from flwr.superlink.servicer.fleet import fleet_handlers
from flwr.superlink.servicer.runtime import runtime_handlers
from sqlalchemy import select, update

MAX_DELIVERIES: Final = 5
"""A request that its member loses this often is given up. It may be what brings its member down."""

log = logging.getLogger("flwr")

_flowers_pull_request = fleet_handlers.pull_messages
_flowers_pull_object = fleet_handlers.pull_object
_flowers_pull_replies = runtime_handlers.pull_messages
_flowers_store_object = SqlLinkState.store_object

_losses: Final[Counter[str]] = Counter()
# For each request that is out, whether its member has heard of it. Until then it has done no harm.
_has_arrived: Final[dict[str, bool]] = {}
_WHOLE_REPLIES: Final = select(MessageRes).where(
    MessageRes.message_id.not_in(
        select(ObjectPushSessionRoot.root_object_id).join(
            ObjectPushSessionPending,
            ObjectPushSessionPending.session_id == ObjectPushSessionRoot.session_id,
        )
    )
)


def install() -> None:
    """Put this module's handlers in place of Flower's."""
    vars(fleet_handlers).update(
        pull_messages=pull_request,
        pull_object=pull_object,
        confirm_message_received=keep_request,
    )
    vars(runtime_handlers).update(pull_messages=pull_replies, confirm_message_received=withdraw)
    SqlLinkState.store_object = store_object  # type: ignore[method-assign,assignment]


def pull_request(
    request: PullMessagesRequest, state: SqlLinkState, store: ObjectStore
) -> PullMessagesResponse:
    """Hand a member its next request. One that it took and never answered comes again."""
    answered = _WHOLE_REPLIES.with_only_columns(MessageRes.reply_to_message_id)
    lost = select(MessageIns.message_id).where(
        MessageIns.dst_node_id == uint64_to_int64(request.node.node_id),
        MessageIns.delivered_at != "",
        MessageIns.message_id.not_in(answered),
    )
    with state.session() as session:
        for request_id in map(str, session.scalars(lost).all()):
            _losses[request_id] += _has_arrived.pop(request_id, False)
            if _losses[request_id] >= MAX_DELIVERIES:
                log.warning("Node %s keeps losing a request. Giving it up.", request.node.node_id)
                _delete_with_reply(state, request_id)
            else:
                log.warning("Node %s lost a request. Sending it again.", request.node.node_id)
                _delete_reply(state, request_id)
                this = MessageIns.message_id == request_id
                session.execute(update(MessageIns).where(this).values(delivered_at=""))
    response = _flowers_pull_request(request, state, store)
    _has_arrived.update({tree.object_id: False for tree in response.message_object_trees})
    return response


def keep_request(
    request: ConfirmMessageReceivedRequest, state: SqlLinkState, store: ObjectStore
) -> ConfirmMessageReceivedResponse:
    """Keep a request that its member has downloaded, since it may need it again."""
    return ConfirmMessageReceivedResponse()


def pull_object(request: PullObjectRequest, state: SqlLinkState) -> PullObjectResponse:
    """Hand a member a piece of a request. Refuse a withdrawn one, as if its run had ended."""
    response = _flowers_pull_object(request, state)
    if not response.object_found:
        raise FlowerError(ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED, "It was withdrawn.")
    if request.object_id in _has_arrived:
        _has_arrived[request.object_id] = True
    return response


def store_object(
    state: SqlLinkState, run_id: int, session_id: str, object_id: str, object_content: bytes
) -> bool:
    """Store a piece of a message, and tell whether it is there now, even from an earlier try."""
    is_new = _flowers_store_object(state, run_id, session_id, object_id, object_content)
    return is_new or state.object_store.get(object_id) == object_content


def pull_replies(
    request: PullAppMessagesRequest, state: SqlLinkState, task: Task
) -> PullAppMessagesResponse:
    """Hand the ServerApp the replies that have arrived whole, even from members now offline.

    A request that was given up, or whose member was revoked, gets Flower's error reply.
    """
    asked: Sequence[str] = list(request.message_ids)
    with state.session() as session:
        rows = session.scalars(_WHOLE_REPLIES.where(MessageRes.reply_to_message_id.in_(asked)))
        replies = [sql_linkstate._message_model_to_dict(row) for row in rows]
        awaited = session.scalars(
            select(MessageIns.message_id)
            .join(Node, Node.node_id == MessageIns.dst_node_id)
            .where(MessageIns.message_id.in_(asked), Node.status != NodeStatus.UNREGISTERED)
        ).all()
    response = PullAppMessagesResponse()
    if hopeless := set(asked).difference(awaited):
        response = _flowers_pull_replies(PullAppMessagesRequest(message_ids=hopeless), state, task)
    for reply in replies:
        if reply["reply_to_message_id"] not in hopeless:
            convert_sint64_values_in_dict_to_uint64(reply, ["run_id", "src_node_id", "dst_node_id"])
            tree = state.object_store.get_object_tree(reply["message_id"])
            response.messages_list.append(message_to_proto(dict_to_message(reply)))
            response.message_object_trees.append(tree)
    return response


def withdraw(
    request: ConfirmMessageReceivedRequest, state: SqlLinkState, task: Task
) -> ConfirmMessageReceivedResponse:
    """Delete a message that the ServerApp is done with, and any reply to it."""
    _delete_with_reply(state, request.message_object_id)
    return ConfirmMessageReceivedResponse()


def _delete_with_reply(state: SqlLinkState, message_id: str) -> None:
    with state.session():
        _delete_reply(state, message_id)
        state.delete_messages({message_id})
        state.object_store.delete(message_id)
    _losses.pop(message_id, None)
    _has_arrived.pop(message_id, None)


def _delete_reply(state: SqlLinkState, request_id: str) -> None:
    """Delete the reply to a request, or as much of it as has arrived."""
    with state.session() as session:
        replies = select(MessageRes).where(MessageRes.reply_to_message_id == request_id)
        if reply := session.scalar(replies):
            state.object_store.delete(str(reply.message_id))
            session.delete(reply)
            session.flush()
