"""A ClientApp's task on a SuperNode: pulling its one message, and pushing the reply.

Flower internals: `pull_task_input` and `push_message` of the `flwr-clientapp` program, and
`ObjectPullError`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import httpx
from flwr.app import Context, Message
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message

from fedtally.deploy.flower_compat.runtime_api import RuntimeApi, TaskConnection

TRANSFER_ERRORS: Final = (httpx.HTTPError, ObjectPullError)
"""Raised when the SuperNode is starting or has just stopped, or a download was cut off."""


class ClientTask(TaskConnection):
    """The task of answering one message."""

    def pull_message(self) -> tuple[Message, Context]:
        """Download the message and the node's context, and set this process's task identity."""
        message, context, _run, _bundle = pull_task_input(self._client)
        return message, context

    def push_reply(self, reply: Message, context: Context) -> None:
        """Upload the reply to the SuperNode."""
        push_message(self._client, reply, context)


@contextmanager
def open_client_task(api: RuntimeApi, token: str) -> Iterator[ClientTask]:
    """Connect to the acquired ClientApp task that has this token."""
    with api.connect(token) as client:
        yield ClientTask(client)
