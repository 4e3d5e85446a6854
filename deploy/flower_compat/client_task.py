"""A ClientApp's task on a SuperNode: pulling its one message, and pushing the reply.

This follows `pull_task_input` and `push_message` of the `flwr-clientapp` program, with the objects
in the folder of `handover`.

Flower internals: the Runtime API's protobuf messages, and the functions that take a message apart
into objects and put it together again.
"""

from typing import Final, cast

import httpx
from flwr.app import Context, Message
from flwr.app.message import remove_content_from_message
from flwr.common.serde import context_from_proto, message_to_proto
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest
from flwr.proto.runtime_pb2 import (
    PullAppMessagesRequest,
    PullTaskInputRequest,
    PushAppMessagesRequest,
)
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from fedtally.deploy.flower_compat.handover import ObjectFolder
from fedtally.deploy.flower_compat.joined_arrays import allows_joining, joined, separate
from fedtally.deploy.flower_compat.local_grid import set_message_id
from fedtally.deploy.flower_compat.runtime_api import RuntimeApi
from fedtally.deploy.flower_compat.task_identity import set_task_identity

TRANSFER_ERRORS: Final = (httpx.HTTPError, RuntimeError)
"""Raised when the SuperNode has stopped or hangs, or has no message for the task."""


class ClientTask:
    """The task of answering one message. Each call connects anew, so any process may make it."""

    def __init__(self, api: RuntimeApi, token: str, objects: ObjectFolder) -> None:
        self._api = api
        self._token = token
        self._objects = objects
        self._joins_arrays = False

    def pull_message(self) -> tuple[Message, Context]:
        """Take the message and the node's context, and set this process's task identity."""
        with self._api.connect(self._token) as client:
            task = client.PullTaskInput(PullTaskInputRequest())
            trees = client.PullMessages(PullAppMessagesRequest()).message_object_trees
            if not trees:
                raise RuntimeError("The SuperNode has no message for the task.")
            message_id = trees[0].object_id
            object_ids = {tree.object_id for tree in iterate_object_tree(trees[0])}
            contents = {object_id: self._objects.read(object_id) for object_id in object_ids}
            client.ConfirmMessageReceived(
                ConfirmMessageReceivedRequest(message_object_id=message_id)
            )
        context = context_from_proto(task.context)
        set_task_identity(task_id=task.task_id, run_id=task.run.run_id, node_id=context.node_id)
        message = cast(Message, inflate_object_from_contents(message_id, contents))
        set_message_id(message, message_id)
        self._joins_arrays = allows_joining(message)
        separate(message)
        return message, context

    def push_reply(self, reply: Message) -> None:
        """Hand the reply to the SuperNode, which hears of it only once it is whole."""
        if self._joins_arrays:
            [reply] = joined([reply])
        with no_object_id_recompute():
            set_message_id(reply, reply.object_id)
            for object_id, piece in get_all_nested_objects(reply).items():
                self._objects.write(object_id, piece.deflate())
            request = PushAppMessagesRequest(
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[get_object_tree(reply)],
            )
        with self._api.connect(self._token) as client:
            client.PushMessages(request)

    def finish(self) -> None:
        """End the task, whereupon the SuperNode sends its reply."""
        self._api.finish_task(self._token, has_failed=False)
