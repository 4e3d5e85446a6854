"""Handing a ClientApp a message of another type, as if the coordinator had sent it.

Flower internals: the constructor `Message(content=..., metadata=...)`, which its own runtimes use.
"""

import copy

from flwr.app import Message, RecordDict


def retyped(message: Message, message_type: str, content: RecordDict) -> Message:
    """Return a message with this type and content, and with the sender and ids of `message`."""
    metadata = copy.copy(message.metadata)
    metadata.message_type = message_type
    return Message(content=content, metadata=metadata)  # type: ignore[call-overload,no-any-return]
